"""A job on two real nodes, under a real scheduler and triggerer."""

import pytest

from slackwater.batch.jobs import RunOutcome
from slackwater.common.times import utcnow
from slackwater.endpoints.autoscaling.observation import release_stale_bookings
from slackwater.signals.events import GridEvent
from slackwater.signals.store.events import replace_events
from testkit.projects import MINUTE, site
from testkit.tools import wait_for
from tests.cluster.kueue.queues import QUEUE, kueue_queue
from tests.cluster.pod_jobs import fleet_sites, job_pods
from tests.cluster.ranks import MEET, holding_gpus, wait_until_nothing_is_left

pytestmark = pytest.mark.slow


class Ranks:
    """The task `ranks`, whose runs wait to be interrupted until the last."""

    def __init__(self, live, clusters, runs, **pool):
        self.live, self.clusters = live, clusters
        live.project.write_fleet(site("texas", 16, pool | {"gpus_per_node": 8}, kubernetes_conn_id="k8s_texas"))
        release_stale_bookings(live.project.ledger)  # Those of earlier tests' endpoints.
        live.project.prices("TEXAS", list(range(30, 9000, 50)), step=MINUTE)  # Sooner is always cheaper.
        live.airflow.unpause("ranks")
        script = MEET + f"[ $SLACKWATER_RUN -ge {runs} ] || {{ sleep 900 & wait $!; }}"
        self.run_id = live.airflow.trigger("ranks", {"script": script})

    def limit_power(self, *limits):
        now, project = utcnow(), self.live.project
        events = [GridEvent(id="limit", site="texas", start=now, end=now + 5 * MINUTE, limit_kw=kw) for kw in limits]
        with project.store.write() as tx:
            replace_events(tx, "test", events, now)
        project.ledger.replan()

    def wait_for(self, condition):
        return self.live.job("ranks", lambda entry: entry.request.owner.run_id == self.run_id and condition(entry))

    def meet(self, number):
        entry = self.wait_for(lambda entry: len(entry.runs) == number and entry.runs[-1].started_at)
        texas, name = self.clusters["texas"], entry.runs[-1].pod.name
        wait_for(lambda: "rank 0 was found" in texas.kubectl("logs", f"job/{name}", "--all-pods"), "the ranks to meet")
        assert len({pod.spec.node_name for _, pod in job_pods(self.clusters)}) == 2

    def pause_and_resume(self):
        """The pool's 16 GPUs draw 16 kW."""
        self.limit_power(15)
        self.wait_for(lambda entry: entry.runs[-1].outcome)
        assert holding_gpus(self.clusters) == []
        self.limit_power()

    def outcomes(self):
        assert self.live.finish("ranks", self.run_id) == "success"
        wait_until_nothing_is_left(self.clusters)
        runs, logs = self.wait_for(lambda _: True).runs, self.live.airflow.home / "logs/dag_id=ranks"
        log = (logs / f"run_id={self.run_id}/task_id=ranks/attempt=1.log").read_text()
        assert log.count("rank 0 was found") == sum(bool(run.started_at) for run in runs)
        return [run.outcome for run in runs]


@pytest.fixture(autouse=True)
def _usual_fleet_afterwards(live, clusters):
    yield
    live.project.write_fleet(*fleet_sites(clusters))


def test_ranks_on_two_nodes_meet_pause_resume_and_succeed(live, clusters):
    with clusters["texas"].real_node():
        ranks = Ranks(live, clusters, runs=2)
        ranks.meet(1)
        ranks.pause_and_resume()
        assert ranks.outcomes() == [RunOutcome.PAUSED, RunOutcome.SUCCEEDED]


def test_under_kueue_they_also_wait_for_quota_are_preempted_and_lose_a_node(live, clusters):
    texas = clusters["texas"]
    with kueue_queue(texas, gpus=16) as queue:
        with texas.real_node() as (node, kill):
            queue.add("first", 8)
            ranks = Ranks(live, clusters, runs=4, kueue={"local_queue": QUEUE})
            ranks.wait_for(lambda entry: entry.open_run and "insufficient unused quota" in str(entry.open_run.queued))
            queue.remove("first")
            ranks.meet(1)
            ranks.pause_and_resume()
            ranks.meet(2)
            queue.add("urgent", 8, urgent=True)
            ranks.wait_for(lambda entry: len(entry.runs) == 3 and entry.runs[-1].queued)
            queue.remove("urgent")
            ranks.meet(3)

            kill()
            texas.kubectl("taint", "node", node, "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute")
            ranks.wait_for(lambda entry: len(entry.runs) >= 4 and entry.runs[3].outcome)
            assert holding_gpus(clusters) == []
        with texas.real_node():
            paused, *lost, not_started, succeeded = ranks.outcomes()
    assert (paused, lost) == (RunOutcome.PAUSED, [RunOutcome.PREEMPTED] * 2)
    assert (not_started, succeeded) == (RunOutcome.NOT_STARTED, RunOutcome.SUCCEEDED)
    assert "It waits in Kueue's queue research" in live.log("ranks", "ranks")
