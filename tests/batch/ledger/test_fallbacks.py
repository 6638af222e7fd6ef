import pytest

from slackwater.batch.forecasting import refresh_forecasts
from slackwater.batch.jobs import JobState, Run, RunOutcome
from slackwater.errors import InputError
from slackwater.planner import planner
from slackwater.planner.model import Fallback, Placement
from testkit.projects import HOUR, MINUTE, T0


def test_with_no_signal_a_job_takes_the_earliest_room_home_first(project):
    first, second = (project.submit(name, home="virginia", sites=("texas", "virginia")) for name in "ab")

    assert (first.placement.site, first.placement.start) == ("virginia", T0)
    assert (second.placement.site, second.placement.start) == ("texas", T0)
    assert project.fallbacks("a") == {Fallback.NO_SIGNAL}


def test_a_stale_signal_is_not_trusted(project):
    project.prices("TEXAS", [500] * 3, start=T0 - 10 * HOUR)
    project.prices("VIRGINIA", [1] * 3, start=T0 - 10 * HOUR)

    assert project.submit("a", sites=("texas", "virginia")).placement.site == "texas"
    assert project.fallbacks("a") == {Fallback.NO_SIGNAL}


def test_with_carbon_missing_the_price_still_counts(project):
    project.write_policy(batch={"weights": {"cost": 1, "carbon": 1}})
    project.prices("TEXAS", [100, 10, 100])

    assert project.submit("a").placement.start == T0 + HOUR
    assert project.fallbacks("a") == {Fallback.NO_CARBON}


def test_with_feeds_and_forecasts_down_a_job_keeps_its_last_reservation(project):
    project.prices("TEXAS", ([100] * 10 + [10] * 2 + [100] * 12) * 14, start=T0 - 14 * 24 * HOUR)
    refresh_forecasts(project.store, project.ledger.config, T0)
    booked = project.submit("a").placement
    assert booked.start >= T0 + 9 * HOUR

    project.now += 8 * HOUR
    project.ledger.replan()
    assert project.start("a").placement == booked
    assert Fallback.LAST_RESERVATION in project.fallbacks("a")


def test_with_the_planner_down_a_job_starts_at_its_last_reservation(project):
    project.prices("TEXAS", [100, 100, 10, 100])
    booked = project.submit("a").placement

    run = project.start("a").open_run
    assert (run.placement, run.fallback) == (booked, Fallback.LAST_RESERVATION)


def test_a_planner_that_fails_on_the_signals_still_books_the_earliest_room(project, monkeypatch):
    def fragile(snapshot, job, queue):
        if snapshot.curves:
            raise FloatingPointError
        return planner.admit(snapshot, job, queue)

    monkeypatch.setattr("slackwater.batch.ledger.transaction.admit", fragile)
    project.prices("TEXAS", [100, 10])

    assert project.submit("a").placement.start == T0
    assert project.fallbacks("a") == {Fallback.PLANNER_ERROR}


def test_a_broken_fleet_file_does_not_stop_a_waiting_job(project):
    project.prices("TEXAS", [100, 10])
    project.write_policy(slot="1h")
    project.submit("a")
    project.ledger.replan()
    project.settings.fleet_path.write_text("sites: [")
    project.now += 50 * MINUTE
    project.ledger.replan()

    assert "fleet.yaml" in project.ledger.config.problem
    assert project.start("a").state is JobState.RUNNING
    assert project.fallbacks("a") == {Fallback.LAST_GOOD_CONFIG}


def test_a_broken_fleet_file_with_no_good_one_before_it_is_an_error_and_makes_no_store(project):
    (project.settings.home / "slackwater.db").unlink()
    project.settings.fleet_path.write_text("sites: [")
    with pytest.raises(InputError, match=r"fleet\.yaml"):
        _ = project.ledger
    assert not list(project.settings.home.glob("*.db"))


def test_a_run_that_began_while_the_store_was_down_is_recorded_afterwards(project):
    project.prices("TEXAS", [100] * 3)
    request = project.request("a")
    placement = Placement("texas", "h100", T0, T0 + HOUR)
    run = Run(number=1, placement=placement, ready_at=T0, started_at=T0, fallback=Fallback.STORE_DOWN)

    project.ledger.report(request, run)
    assert project.submit("b").placement.start == T0 + HOUR
    project.ledger.report(request, run.ended(RunOutcome.SUCCEEDED, T0 + HOUR))
    assert project.ledger.receipt("a").actual.cost_usd == pytest.approx(0.8)
    assert project.fallbacks("a") == {Fallback.STORE_DOWN}


def test_a_broken_planning_round_does_not_undo_a_report(project, monkeypatch):
    project.submit("a")
    project.start("a")
    assert project.submit("late", slack=0 * HOUR).at_risk
    monkeypatch.setattr("slackwater.planner.wakeups.replan", None)

    assert project.finish("a", after=MINUTE).state is JobState.SUCCEEDED
