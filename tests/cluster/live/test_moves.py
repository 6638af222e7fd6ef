"""The short form of `make drills`."""

import pytest

from tests.cluster.live.rig import MIGRATE, SWEEP, Rig
from tests.cluster.moves import RISKY, step_pods, whole_at

pytestmark = pytest.mark.slow


@pytest.fixture
def rig(live, clusters, gateway):
    return Rig(live, clusters, gateway)


def test_a_price_spike_moves_an_endpoint_and_brings_it_home_though_a_step_pod_is_killed(rig):
    with rig.endpoint() as chat, chat.load(rate=15) as load, rig.killing({"shift-100"}) as killed:
        away, home = rig.spike_and_calm(chat)
        rig.wait_for(lambda: load.requests >= 2000, "2,000 requests")

        assert [(one.state, one.target) for one in (away, home)] == [("moved", "virginia"), ("moved", "texas")]
        assert (whole_at(chat), load.failures, killed) == ("texas", [], ["shift-100"])
        assert min(load.streams, *(load.served_by()[site] for site in rig.clusters)) > 50
        assert rig.live.finish(MIGRATE, home.run_id) == "success"
        rig.wait_for(lambda: not step_pods(rig.clusters), "the step pods to be removed")


def test_an_approved_canary_whose_run_dies_is_rolled_back_by_the_sweep(rig):
    airflow, live = rig.live.airflow, rig.live
    with rig.endpoint(RISKY, {"approval": True, "bake": "10m"}) as chat, chat.load(rate=10) as load:
        run = rig.start(chat, "virginia", steps="100")
        question = live.question(MIGRATE, run)
        second = rig.start(chat, "virginia")
        airflow.api("PATCH", question, {"chosen_options": ["Approve"], "params_input": {}})
        assert live.finish(MIGRATE, second) == "failed"
        assert "has another migration open" in live.log(MIGRATE, "begin")

        rig.reached(chat, 0, "bake")
        assert chat.route_weights() == {"texas": 0, "virginia": 100}
        airflow.api("PATCH", f"dags/{MIGRATE}/dagRuns/{run}/taskInstances/settle", {"new_state": "failed"})
        airflow.unpause(SWEEP)
        ended = rig.ended(chat, 0)

        assert (ended.state, ended.outcome) == ("rolled_back", "Its DAG run ended or was removed.")
        assert (whole_at(chat), load.failures) == ("texas", [])
