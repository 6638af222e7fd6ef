"""Small jobs are packed, and do not take the node that a large one has booked."""

import pytest

from slackwater.batch.jobs import JobState
from slackwater.kube.state import NodeState, PoolState
from slackwater.planner.model import EndpointHold
from slackwater_airflow.execution.outage import CapacitySnapshot
from testkit.projects import HOUR, MINUTE, T0, site
from testkit.simulation import arrival, late, project_with, simulate

DIP_AT_6 = [100] * 6 + [20] * 6 + [100] * 36


def observe(project, *nodes):
    states = [
        NodeState(**{"name": f"n{n}", "gpus": 8, "usable": True, "foreign": 0, "jobs": {}} | one)
        for n, one in enumerate(nodes)
    ]
    project.ledger.observe("texas", {"h100": PoolState(nodes=states)})


def pool_of(project, *nodes):
    project.write_fleet(site("texas", gpus=8 * len(nodes), pool={"gpus_per_node": 8}))
    observe(project, *nodes)


def run(project, name, **terms):
    project.submit(name, **{"slack": 0 * HOUR} | terms)
    return project.start(name).open_run.node


def hours_until(project, names, **terms):
    return [(project.submit(name, **terms).placement.start - project.now) / HOUR for name in names]


@pytest.mark.parametrize(("slack", "large_waits"), [(16 * HOUR, True), (30 * MINUTE, False)])
def test_no_job_is_late_although_the_scheduler_spreads_pods(tmp_path, slack, large_waits):
    project = project_with(tmp_path, site("texas", gpus=16, pool={"gpus_per_node": 8}), default_policy=True)
    project.prices("TEXAS", DIP_AT_6)
    project.carbon("TEXAS", [400] * 48)
    nodes = [{}, {}]

    def spread(running):
        nodes[:] = [{job: gpus for job, gpus in node.items() if job in running} for node in nodes]
        for job in sorted(running.keys() - {job for node in nodes for job in node}):
            emptiest = min(nodes, key=lambda node: sum(node.values()))
            emptiest[job] = 8 if job == "large" else 1
            assert sum(emptiest.values()) <= 8
        observe(project, *({"jobs": node} for node in nodes))

    small = [arrival(name, 3 * HOUR, 8 * HOUR, slack, gpus=1) for name in "ab"]
    receipts = simulate(
        project, [arrival("large", duration=2 * HOUR, slack=10 * HOUR), *small], 5 * MINUTE, watch=spread
    )

    assert late(receipts) == []
    assert (receipts["large"].actual.lines[0].start >= T0 + 6 * HOUR) == large_waits


def test_jobs_that_start_between_two_sweeps_fill_one_node_first(project):
    pool_of(project, {}, {})

    assert [run(project, name, gpus=2) for name in "abcde"] == ["n0"] * 4 + ["n1"]


def test_a_job_joins_the_node_that_stays_busy_for_as_long(project):
    pool_of(project, {}, {}, {})
    run(project, "short", gpus=4)
    run(project, "long", gpus=2, duration=9 * HOUR)
    observe(project, {"jobs": {"short": 4}}, {"jobs": {"long": 2}}, {})

    assert run(project, "brief", gpus=1, duration=30 * MINUTE) == "n0"
    assert run(project, "lasting", gpus=1, duration=8 * HOUR) == "n1"


def test_a_job_takes_a_node_that_others_have_split_and_no_closed_one(project):
    pool_of(project, {}, {"foreign": 6, "usable": False}, {"foreign": 1})

    assert run(project, "a", gpus=1) == "n2"


def test_a_job_leaves_the_half_node_that_another_has_booked(project):
    pool_of(project, {"foreign": 4}, {"foreign": 1})
    for name in "ab":
        project.submit(name, gpus=4, not_before=T0 + HOUR)

    assert run(project, "small", gpus=1, duration=4 * HOUR) == "n1"


def test_no_node_is_named_before_the_first_sweep(project):
    project.write_fleet(site("texas", gpus=16, pool={"gpus_per_node": 8}))

    assert run(project, "a", gpus=1) is None


@pytest.mark.parametrize(
    ("foreign", "gpus", "starts"),
    [((0, 4, 4), 8, [0, 1]), ((2, 2), 4, [0, 0, 1]), ((5, 5), 2, [0, 0, 1]), ((0, 0, 4), 8, [0, 0, 1])],
)
def test_bookings_do_not_count_on_the_same_part_of_a_node(project, foreign, gpus, starts):
    pool_of(project, *({"foreign": count} for count in foreign))

    assert hours_until(project, "abc"[: len(starts)], gpus=gpus) == starts


def test_a_node_is_whole_again_when_its_small_job_ends(project):
    pool_of(project, {}, {}, {})
    for name in "ab":
        run(project, name, gpus=1, duration=2 * HOUR)
    observe(project, {"jobs": {"a": 1}}, {"jobs": {"b": 1}}, {})

    assert hours_until(project, "cd", duration=5 * HOUR) == [0, 2]


def test_a_job_on_a_cordoned_node_takes_no_place_on_another(project):
    pool_of(project, {}, {})
    run(project, "a")
    observe(project, {"jobs": {"a": 8}, "usable": False}, {})

    assert hours_until(project, "bc", duration=2 * HOUR) == [0, 2]


def test_gated_work_counts_on_the_worst_node_until_the_sweep_sees_it(project):
    pool_of(project, {}, {})
    assert [run(project, name, gpus=1, starts_pod=False) for name in "ab"] == [None, None]
    assert hours_until(project, "c") == [1]

    observe(project, {"jobs": {"a": 1, "b": 1}}, {})
    assert hours_until(project, "d") == [0]


@pytest.mark.parametrize("starts_pod", [True, False])
@pytest.mark.parametrize(("large_slack", "waits"), [(3 * HOUR, True), (20 * HOUR, False)])
def test_a_small_job_waits_only_if_the_large_one_could_be_late(project, starts_pod, large_slack, waits):
    pool_of(project, {}, {})
    run(project, "first", gpus=1, duration=8 * HOUR)
    project.submit("large", not_before=T0 + 2 * HOUR, slack=large_slack)
    project.submit("small", gpus=1, duration=8 * HOUR, starts_pod=starts_pod)

    assert (project.ledger.claim("small").state is JobState.WAITING) == waits
    assert any("node that job large needs" in made.reason for made in project.decisions("small")) == waits
    project.ledger.replan()
    assert (project.placement("small").start > T0 + 2 * HOUR) == waits
    assert not project.ledger.entry("large").at_risk


def test_where_neither_job_can_move_the_small_one_starts_on_the_busy_node(project):
    pool_of(project, {}, {})
    busy = run(project, "first", gpus=1, duration=8 * HOUR)
    project.submit("large", not_before=T0 + 2 * HOUR, slack=3 * HOUR)

    assert run(project, "small", gpus=1, duration=8 * HOUR) == busy
    assert project.placement("large").start == T0 + 2 * HOUR
    assert not project.ledger.needs_repair()


def test_no_job_waits_for_a_reservation_that_nobody_claims(project):
    pool_of(project, {}, {})
    run(project, "first", gpus=1, duration=8 * HOUR)
    project.submit("large", slack=3 * HOUR)
    project.now += 20 * MINUTE
    project.submit("small", gpus=1, duration=8 * HOUR)

    assert project.ledger.claim("small").state is JobState.RUNNING


def test_the_snapshot_for_an_outage_keeps_the_places(project):
    pool_of(project, {}, {"foreign": 4}, {"foreign": 4})

    (limit,) = CapacitySnapshot.model_validate_json(CapacitySnapshot.of(project.ledger).model_dump_json()).limits
    assert dict(limit.places)[8] == 1


@pytest.mark.parametrize(("seen", "whole"), [({"chat": 8}, 2), ({}, 2), ({"other": 8}, 1)])
def test_a_booked_replica_is_left_for_the_planner_to_count(project, seen, whole):
    project.write_fleet(site("texas", gpus=32, pool={"gpus_per_node": 8}))
    observe(project, {"endpoints": seen}, {}, {"foreign": 4}, {"foreign": 4})
    with project.ledger.reading() as tx:
        (limit,) = tx.assuming(EndpointHold("chat", "texas", "h100", 8, 1)).capacity().limits

    assert dict(limit.places)[8] == whole
