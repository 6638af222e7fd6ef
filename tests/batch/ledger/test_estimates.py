import pytest

from slackwater.batch.estimates import after_interruption
from slackwater.batch.jobs import JobState, RunOutcome
from slackwater.batch.ledger.drills import spot_eviction
from slackwater.signals.kinds import SPOT_AVAILABLE, SPOT_PRICE
from testkit.projects import HOUR, MINUTE, T0, site


def run_nightly(project, minutes, delay=0, outcome=RunOutcome.SUCCEEDED, **job):
    request = project.request(f"night-{project.now:%d%H%M}", task="nightly", **job)
    project.ledger.submit(request)
    project.now += delay * MINUTE
    project.start(request.job.id)
    project.finish(request.job.id, after=minutes * MINUTE, outcome=outcome)


def planned(project, **job):
    return project.ledger.informed(project.request("next", task="nightly", **job))


def test_a_recurring_job_is_planned_on_a_high_quantile_of_its_own_runs(project):
    for minutes in (100, 95):
        run_nightly(project, minutes, delay=12)
    run_nightly(project, 1, outcome=RunOutcome.FAILED)
    assert planned(project).duration == HOUR

    for minutes in (400, *range(81, 99)):
        run_nightly(project, minutes, delay=12)
    assert (planned(project).duration, planned(project).startup) == (98 * MINUTE, 12 * MINUTE)
    assert planned(project, duration=2 * HOUR).duration == 2 * HOUR


def test_learning_a_shorter_duration_keeps_a_job_that_takes_its_stated_one_on_time(project):
    for _ in range(3):
        run_nightly(project, 10)
    job = planned(project)
    assert (job.duration, job.deadline - job.duration + HOUR) == (10 * MINUTE, project.now + 13 * HOUR)


@pytest.mark.parametrize(
    ("interruptible", "outcome", "saved", "left", "lost"),
    [
        (True, RunOutcome.PREEMPTED, 0.25, 45, 15),
        (True, RunOutcome.PREEMPTED, None, 60, 30),
        (True, RunOutcome.PAUSED, None, 30, 0),
        (False, RunOutcome.PREEMPTED, 0.5, 60, 30),
    ],
)
def test_what_is_left_after_an_interruption(project, interruptible, outcome, saved, left, lost):
    project.submit("a", interruptible=interruptible)
    entry, now = project.start("a"), T0 + 30 * MINUTE
    ended = entry.open_run.ended(outcome, now)

    run, job = after_interruption(entry.remaining, HOUR, ended, saved, project.ledger.config.fleet, now)
    assert (job.duration, run.lost, job.data_at) == (left * MINUTE, lost * MINUTE, "texas")


def test_the_baseline_of_an_interrupted_job_is_one_unbroken_run_without_the_lost_work(project):
    project.prices("TEXAS", [100] * 3)
    project.submit("a", interruptible=True)
    entry = project.start("a")
    project.now += 30 * MINUTE
    ended = entry.open_run.ended(RunOutcome.PREEMPTED, project.now)
    rest = after_interruption(entry.remaining, HOUR, ended, 0.25, project.ledger.config.fleet, project.now)
    project.ledger.report(entry.request, *rest)
    project.now += 10 * MINUTE
    project.start("a")

    receipt = project.finish("a", after=45 * MINUTE)
    assert (receipt.baseline.lines[0].start, receipt.baseline.lines[-1].end) == (T0, T0 + HOUR)
    assert receipt.saving_usd == pytest.approx(-0.2)


@pytest.fixture
def on_spot(project):
    texas = site("texas", pool={"purchase": "on-demand", "usd_per_gpu_hour": 3}, energy="included")
    texas["pools"].append(
        texas["pools"][0] | {"name": "spot", "purchase": "spot", "usd_per_gpu_hour": 0, "market": "A"}
    )
    project.write_fleet(texas)
    project.signal("A", SPOT_AVAILABLE, [1] * 100, start=T0 - 98 * HOUR)
    project.signal("A", SPOT_PRICE, [1] * 124, start=T0 - 98 * HOUR)
    return project


def test_a_drill_reports_where_an_evicted_job_would_go_and_changes_nothing(on_spot):
    on_spot.submit("a", duration=4 * HOUR, slack=30 * MINUTE, interruptible=True)
    before = on_spot.start("a")
    assert before.placement.pool == "spot"
    on_spot.now += HOUR
    made = on_spot.decisions("a")

    (eviction,) = spot_eviction(on_spot.ledger).evictions
    assert (eviction.is_sample, eviction.survives, eviction.after.remaining.duration) == (False, True, 3 * HOUR)
    assert eviction.after.placement.pool == "h100"
    assert (on_spot.ledger.entry("a"), on_spot.decisions("a")) == (before, made)


def test_a_drill_evicts_several_jobs_at_once(on_spot):
    for name in "ab":
        on_spot.submit(name, gpus=2, duration=4 * HOUR, slack=30 * MINUTE, interruptible=True)
        on_spot.start(name)
    on_spot.now += HOUR
    assert [eviction.survives for eviction in spot_eviction(on_spot.ledger).evictions] == [True, True]


def test_a_drill_on_an_idle_fleet_uses_a_sample_job(on_spot):
    (eviction,) = spot_eviction(on_spot.ledger).evictions
    assert (eviction.is_sample, eviction.after.state) == (True, JobState.WAITING)
    assert on_spot.ledger.entry(eviction.after.id) is None
