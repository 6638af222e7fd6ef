"""The judge of `make chaos` catches each kind of breach, and its scenarios hold what they promise."""

from dataclasses import replace

import pytest

from tests.cluster.chaos.invariants import Copy, Evidence, Hold, breaches, figures
from tests.cluster.chaos.scenario import FAULTS, KINDS, WAVE_SECONDS, Fault, Job, draw, outage_seconds


@pytest.fixture
def evidence():
    """A job that is due at 710. Its first pod died, and its second filled the pool at once and finished."""
    return Evidence(
        jobs=[Job("a", "xcom", wave=0, seconds=10, slack=700, gpus=2, home="texas", sites=("texas",), pool="hungry")],
        pools={"hungry": 2, "scarce": 1},
        submitted={"a": 0},
        faults=[Fault("kill-worker", "worker", 100, 200)],
        copies=[Copy("a", "a-1", 12, 15), Copy("a", "a-2", 22, 32, finished=True)],
        holds=[Hold("a", "a-1", "texas", "hungry", 2, 10, 20), Hold("a", "a-2", "texas", "hungry", 2, 20, 35)],
        task_states={"a": "success"},
        xcoms={"a": "a-2"},
        ledger_states={"a": ["succeeded"]},
    )


def broken(evidence):
    return {name for name, found in breaches(evidence).items() if found}


def test_a_sound_run_has_no_breach(evidence):
    assert broken(evidence) == set()
    assert figures(evidence).items() >= {"held_to_deadline": 1, "least_spare_s": 678, "pods": 2}.items()


@pytest.mark.parametrize(
    ("breach", "changes"),
    [
        ("lost", {"task_states": {"a": "deferred"}}),
        ("lost", {"task_states": {"a": "failed"}}),
        ("lost", {"task_states": {}, "ledger_states": {}, "copies": []}),
        ("lost", {"ledger_states": {"a": ["cancelled"]}}),
        ("doubled", {"copies": [Copy("a", "a-1", 12, 23), Copy("a", "a-2", 22, 32, finished=True)]}),
        (
            "doubled",
            {"holds": [Hold("a", "a-1", "virginia", "hungry", 2, 9), Hold("a", "a-2", "texas", "hungry", 2, 20)]},
        ),
        (
            "overbooked",
            {"holds": [Hold("b", "b", "texas", "hungry", 1, 0, 21), Hold("a", "a", "texas", "hungry", 2, 20)]},
        ),
        ("leaked", {"pods_left": ["texas/a-1"]}),
        ("leaked", {"reservations_left": ["a"]}),
        ("false_successes", {"copies": [Copy("a", "a-2", 22, 32)]}),
        ("false_successes", {"xcoms": {"a": "a-1"}}),
        ("late", {"copies": [Copy("a", "a-2", 701, 711, finished=True)]}),
    ],
)
def test_each_breach_is_caught_and_named(evidence, breach, changes):
    assert broken(replace(evidence, **changes)) == {breach}


def test_two_ranks_are_one_copy_and_must_end_together(evidence):
    evidence.jobs = [replace(evidence.jobs[0], kind="ranks")]
    evidence.holds = [Hold("a", "a-2", "texas", "hungry", 1, 20, end) for end in (35, 40)]
    assert broken(evidence) == set()
    evidence.holds[1].end = 135
    assert broken(evidence) == {"halved"}


def test_a_job_that_is_meant_to_fail_must_not_succeed(evidence):
    evidence.jobs, evidence.copies = [replace(evidence.jobs[0], kind="doomed")], evidence.copies[:1]
    assert broken(evidence) == {"lost", "false_successes"}
    assert broken(replace(evidence, task_states={"a": "failed"}, ledger_states={"a": ["failed"]})) == set()


@pytest.mark.parametrize(
    ("fault", "excused"),
    [
        (Fault("refuse", "texas", 300, 301), True),
        (Fault("refuse", "texas", 110, 190), False),  # within the other outage
        (Fault("refuse", "texas", 710, 800), False),  # after the deadline
        (Fault("feed-hangs", "texas", 300, 600), False),
    ],
)
def test_only_outages_that_leave_less_than_ten_minutes_of_slack_excuse_a_late_job(evidence, fault, excused):
    evidence.copies[1].end = 900
    evidence.faults.append(fault)
    assert broken(evidence) == (set() if excused else {"late"})


def test_a_scenario_repeats_has_every_kind_and_keeps_slack_near_the_bound():
    scenario = draw(7, 200, 20)
    assert scenario == draw(7, 200, 20) != draw(8, 200, 20)
    assert ({job.kind for job in scenario.jobs}, {one.kind for one in scenario.faults}) == (set(KINDS), set(FAULTS))
    for job in (job for job in scenario.jobs if job.kind != "urgent"):
        start = job.wave * WAVE_SECONDS
        assert 600 <= job.slack - outage_seconds(scenario.faults, start, start + job.seconds + job.slack) <= 660
