import pytest

from slackwater.batch.jobs import JobState, RunOutcome
from slackwater.batch.ledger.store.controls import Pause, paused
from slackwater.errors import InputError
from testkit.projects import HOUR, MINUTE, T0, busiest

CHEAP_AT_SIX = [100] * 6 + [10] * 4 + [100] * 14


@pytest.fixture(autouse=True)
def _prices(project):
    project.prices("TEXAS", CHEAP_AT_SIX)
    project.prices("VIRGINIA", [50] * 24)


def test_a_job_that_is_run_now_starts_at_once_and_never_waits_for_a_saving_again(project):
    own_copy = project.submit("a", interruptible=True).remaining
    assert project.placement("a").start == T0 + 6 * HOUR

    entry = project.ledger.run_now("a", by="operator")
    assert entry.placement.start == T0
    assert "operator asked for it to run now" in project.ledger.reason("a")
    project.ledger.replan()
    assert project.placement("a").start == T0

    run = project.start("a").open_run
    project.now += 20 * MINUTE
    assert project.ledger.replan().pausing == 0
    assert project.ledger.run_now("a", by="operator").state is JobState.RUNNING
    project.ledger.report(entry.request, run.ended(RunOutcome.PREEMPTED, project.now), own_copy)
    assert project.placement("a").start == project.now


def test_run_now_moves_jobs_that_can_wait_but_makes_none_late(project):
    project.submit("urgent", slack=0 * HOUR, not_before=T0)
    project.submit("flexible", duration=4 * HOUR, slack=18 * HOUR)
    project.submit("long", duration=6 * HOUR, slack=16 * HOUR)
    assert project.placement("flexible").start == T0 + 6 * HOUR

    assert project.ledger.run_now("long", by="operator").placement.start == T0 + HOUR
    assert project.ledger.reason("long").startswith("Wait until 2030-01-07T01:00:00Z")
    entries = [project.ledger.entry(name) for name in ("urgent", "flexible", "long")]
    assert busiest(entries) == 8
    assert not any(entry.at_risk for entry in entries)


def test_a_job_that_was_run_now_takes_room_that_comes_free_early(project):
    project.submit("first", duration=3 * HOUR, slack=0 * HOUR)
    project.start("first")
    project.submit("a")
    assert project.ledger.run_now("a", by="operator").placement.start == T0 + 3 * HOUR
    project.finish("first", after=HOUR)
    project.ledger.replan()
    assert project.placement("a").start == T0 + HOUR


def test_while_shifting_is_paused_every_job_takes_the_earliest_room_at_home_unless_that_is_late(project):
    both = {"sites": ("texas", "virginia")}
    project.submit("a", **both)
    pause = project.ledger.pause_shifting("operator", "prices look wrong")
    assert project.ledger.pause_shifting("another", "again") == pause == Pause("operator", T0, "prices look wrong")
    project.submit("b", slack=0 * HOUR, **both)
    project.submit("c", **both)
    places = [(project.placement(name).site, project.placement(name).start) for name in "abc"]
    assert places == [("texas", T0), ("virginia", T0), ("texas", T0 + HOUR)]
    assert "paused by operator" in project.ledger.reason("c")
    assert not project.fallbacks("c")

    assert project.ledger.resume_shifting("operator")
    assert not project.ledger.resume_shifting("operator")
    assert project.placement("c").start == T0 + 6 * HOUR
    with project.store.read() as tx:
        assert paused(tx) is None


def test_no_running_job_is_stopped_for_a_saving_while_shifting_is_paused(project):
    project.ledger.pause_shifting("operator")
    project.submit("a", duration=3 * HOUR, interruptible=True)
    project.start("a")
    project.now += 30 * MINUTE
    assert project.ledger.replan().pausing == 0
    project.ledger.resume_shifting("operator")
    assert project.ledger.entry("a").stop_reason.startswith("Pause until")


def test_orders_that_cannot_be_followed_are_refused(project):
    project.submit("a")
    with pytest.raises(InputError, match="Say who asks"):
        project.ledger.run_now("a", by=" \n")
    with pytest.raises(InputError, match="at most 300"):
        project.ledger.pause_shifting("operator", "x" * 301)
    with pytest.raises(InputError, match="not in the plan"):
        project.ledger.run_now("b", by="operator")
    project.ledger.close("a", "Cancelled.")
    with pytest.raises(InputError, match="its state is cancelled"):
        project.ledger.run_now("a", by="operator")


def test_a_higher_priority_wins_the_only_room_that_is_on_time_and_outlasts_a_retry(project):
    def late():
        return [name for name in "ab" if project.ledger.entry(name).at_risk]

    for name in "ab":
        project.submit(name, slack=HOUR / 2)
    assert late() == ["b"]
    project.ledger.set_priority("b", 5, "operator")
    assert late() == ["a"]
    project.ledger.set_priority("b", -5, "operator")
    assert late() == ["b"]
    assert "operator changed its priority from 5 to -5." in [made.reason for made in project.decisions("b")]

    entry = project.start("b")
    project.ledger.report(entry.request, entry.open_run.ended(RunOutcome.FAILED, project.now), entry.request.job)
    assert project.ledger.entry("b").remaining.priority == -5
