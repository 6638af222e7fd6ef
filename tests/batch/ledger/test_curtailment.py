import csv
import io
import math

import pytest
from typer.testing import CliRunner

from slackwater.batch.estimates import after_interruption
from slackwater.batch.jobs import JobState, RunOutcome
from slackwater.batch.ledger import Ledger, compliance, curtailment, drills
from slackwater.batch.ledger.store import loads
from slackwater.batch.ledger.store.pod_power import prune_power
from slackwater.cli import app
from slackwater.common.times import to_epoch
from slackwater.endpoints.store import replicas as endpoints
from slackwater.errors import InputError
from slackwater.feeds.manual import ManualEvents
from slackwater.planner.compliance import periods, verdict
from slackwater.store.schema import pool_power, power_sources
from testkit.projects import HOUR, MINUTE, SECOND, T0, site


def announce(project, kw, start, end):
    events = ManualEvents(project.store, project.ledger.config.fleet)
    events.enter(project.now, id="cap", site="texas", limit_kw=kw, start=start, end=end)
    return events


def run(project, name, gpus, **more):
    project.submit(name, gpus=gpus, **{"duration": 4 * HOUR, "interruptible": True} | more)
    return project.start(name)


def obey(project, name):
    """What the job's task does once it sees that it is to stop."""
    entry, fleet = project.ledger.entry(name), project.ledger.config.fleet
    assert entry.stop_reason
    ended = entry.open_run.ended(RunOutcome.PAUSED, project.now)
    ended, rest = after_interruption(entry.remaining, entry.request.job.duration, ended, None, fleet, project.now)
    return project.ledger.report(entry.request, ended, rest)


def serve(project, replicas):
    with project.ledger.locked() as tx:
        endpoints.save_booking(tx, "chat", "texas", "h100", 1, replicas)
        loads.note_replicas(tx, "chat", "texas", "h100", replicas, tx.now)


def test_a_running_job_is_told_to_stop_in_time_once_and_resumes_after_the_limit(project):
    project.write_policy(batch={"margins": {}})
    run(project, "easy", 4)
    run(project, "tight", 4, slack=HOUR)
    announce(project, 4, T0 + HOUR, T0 + 3 * HOUR)
    project.now = T0 + 50 * MINUTE
    assert not project.ledger.needs_repair()
    assert project.ledger.replan().pausing == 0

    project.now += MINUTE
    assert project.ledger.needs_repair()
    assert project.ledger.replan().pausing == 1
    assert not project.ledger.needs_repair()
    assert project.ledger.replan().pausing == 0
    rest = obey(project, "easy")
    assert (rest.placement.start, rest.at_risk) == (T0 + 3 * HOUR, False)


def test_a_claim_keeps_a_limit_that_no_round_has_seen_and_a_lifted_limit_frees_the_job(project):
    project.submit("a", slack=HOUR)
    events = announce(project, 4, T0 + 30 * MINUTE, T0 + 3 * HOUR)
    assert project.ledger.needs_repair()
    entry = project.ledger.claim("a")
    assert (entry.state, entry.placement.start, entry.at_risk) == (JobState.WAITING, T0 + 3 * HOUR, True)
    events.end(project.now, "cap")
    assert project.ledger.needs_repair()
    project.ledger.replan()
    assert project.ledger.claim("a").state is JobState.RUNNING


def test_a_reason_names_a_limit_no_longer_than_it_holds(project):
    project.prices("TEXAS", [20, 90, 10] + [90] * 20)
    project.submit("a")
    events = announce(project, 0, T0, T0 + HOUR)
    project.ledger.replan()
    assert "keeps clear of the power limit of 0 kW" in project.ledger.reason("a")
    events.end(project.now, "cap")
    assert project.ledger.replan().moved == 0
    assert "limit" not in project.ledger.reason("a")


def test_jobs_that_stop_one_by_one_do_not_take_back_the_power_that_they_gave_up(project):
    announce(project, 4, T0, T0 + 6 * HOUR)
    run(project, "a", 2)
    run(project, "b", 2)
    project.submit("urgent", gpus=4, slack=HOUR)
    assert all(project.ledger.entry(name).stop_reason for name in "ab")
    assert project.ledger.claim("urgent").state is JobState.WAITING
    for name in "ab":
        project.now += MINUTE
        assert obey(project, name).placement.start > T0 + HOUR
    assert not project.start("urgent").at_risk


def test_a_long_job_runs_up_to_a_limit_pauses_and_ends_on_time(project):
    project.write_policy(batch={"margins": {}})
    announce(project, 0, T0 + 5 * HOUR, T0 + 8 * HOUR)
    assert not project.submit("long", duration=10 * HOUR, slack=4 * HOUR, interruptible=True).at_risk
    project.now += MINUTE
    assert project.start("long").open_run.pause_by == T0 + 5 * HOUR
    assert project.ledger.replan().pausing == 0
    project.now = T0 + 5 * HOUR - 9 * MINUTE
    assert project.ledger.needs_repair()
    project.ledger.replan()
    rest = obey(project, "long")
    assert (rest.placement.start, rest.at_risk) == (T0 + 8 * HOUR, False)


def test_the_shortfall_is_what_remains_once_batch_has_given_way(project):
    serve(project, 3)
    run(project, "firm", 2, duration=2 * HOUR, interruptible=False)
    run(project, "soft", 2)
    announce(project, 2, T0 + HOUR, T0 + 3 * HOUR)
    with project.ledger.reading() as tx:
        found = [(one.start, one.end, one.over_kw, one.batch_kw) for one in curtailment.shortfalls(tx)]
        assert found == [(T0 + HOUR, T0 + 2 * HOUR, 3, 2), (T0 + 2 * HOUR, T0 + 3 * HOUR, 1, 0)]
        assert curtailment.headroom_kw(tx, "texas", T0 + 2 * HOUR, T0 + 9 * HOUR) == -1
        assert curtailment.headroom_kw(tx, "virginia", T0, T0 + 9 * HOUR) == math.inf
        assert curtailment.load_kw(tx, "texas", T0) == 7


def test_the_drill_tells_what_would_give_way_and_changes_nothing(project):
    run(project, "firm", 1, interruptible=False)
    run(project, "pauses", 2)
    run(project, "roams", 2, sites=("texas", "virginia"))
    project.submit("waits", gpus=1, not_before=T0 + HOUR)
    project.submit("late", gpus=1, not_before=T0 + HOUR, slack=HOUR)
    before = [project.ledger.entry(name) for name in ("pauses", "roams", "waits", "late")]

    drill = drills.curtailment(project.ledger, "texas", 0.5, T0 + HOUR, T0 + 3 * HOUR)
    changed = [{change.before.id for change in kind} for kind in (drill.paused, drill.moved, drill.deferred)]
    assert changed == [{"pauses"}, {"roams"}, {"waits", "late"}]
    assert [entry.id for entry in drill.newly_at_risk] == ["late"]
    assert (drill.load_kw, [one.over_kw for one in drill.shortfalls]) == (7, [0.5])
    assert [project.ledger.entry(entry.id) for entry in before] == before
    with pytest.raises(InputError, match="0 kW or more"):
        drills.curtailment(project.ledger, "texas", math.nan, T0, T0 + HOUR)


@pytest.fixture
def exceeded(project):
    """5 kW against a limit of 3 for a minute and a half, then 1 kW. The fourth minute was measured."""
    project.write_fleet(
        site("texas"),
        feeds=[{"name": "cards", "type": "dcgm", "conn_id": "power", "options": {"site": "texas", "pool": "h100"}}],
    )
    serve(project, 1)
    run(project, "firm", 4, interruptible=False)
    announce(project, 3, T0 + HOUR, T0 + HOUR + 5 * MINUTE)
    project.finish("firm", after=HOUR + 1.5 * MINUTE)
    source, start = project.ledger.config.fleet.feeds[0].source, to_epoch(T0 + HOUR + 3 * MINUTE)
    with project.store.write() as tx:
        about = {"site": "texas", "pool": "h100", "gpu": "H100", "read_until": project.now}
        tx.execute(power_sources.insert().values(source=source, **about))
        tx.execute(pool_power.insert().values(source=source, starts_at=start, ends_at=start + 60, gpus=1, watts=400))
    project.now += 48 * HOUR
    prune_power(project.store, project.ledger.config.fleet, project.now)
    return project


def test_the_report_has_each_minute_with_its_shortfall_and_says_what_was_measured(exceeded):
    serve(exceeded, 0)
    with exceeded.ledger.reading() as tx:
        minutes = compliance.report(tx, T0, tx.now)
        assert not compliance.report(tx, T0, T0 + HOUR)
    assert [(one.load_kw, one.shortfall_kw, one.basis) for one in minutes] == [
        (5, 2, "modelled"),
        (3, 0, "modelled"),
        (1, 0, "modelled"),
        (0.5, 0, "measured"),
        (1, 0, "modelled"),
    ]


@pytest.mark.parametrize(("second_kw", "times"), [(2, ["5m2s"]), (3, ["5m2s"]), (1, ["1m10s", "2m5s", "1m47s"])])
def test_overlapping_events_are_exceeded_for_as_long_as_they_held(project, second_kw, times):
    run(project, "firm", 4, interruptible=False)
    start = T0 + 30 * SECOND
    events = announce(project, 2, start, start + 302 * SECOND)
    events.enter(T0, id="more", site="texas", limit_kw=second_kw, start=start + 70 * SECOND, end=start + 195 * SECOND)
    project.now += HOUR
    with project.ledger.reading() as tx:
        found = periods(compliance.report(tx, T0, tx.now))
    assert [verdict(one).split("EXCEEDED for ")[1].split(",")[0] for one in found] == times


def test_the_report_command_prints_a_table_or_csv_and_tells_of_a_shortfall(exceeded, monkeypatch):
    monkeypatch.setattr(Ledger, "open", lambda settings: exceeded.ledger)

    def report(*options):
        command = ["curtailment", "report", "--home", str(exceeded.settings.home), *options]
        return CliRunner().invoke(app, command, catch_exceptions=False)

    table = report()
    assert (table.exit_code, "EXCEEDED for 1m, by up to 2.000 kW" in table.output) == (3, True)
    rows = list(csv.DictReader(io.StringIO(report("--csv").output)))
    assert [row["modelled_batch_kw"] for row in rows] == ["4.0", "2.0", "0.0", "0.0", "0.0"]
    assert report("--from", "2030-01-07T01:01:00Z").exit_code == 0
    with pytest.raises(InputError, match="--from must be before"):
        report("--from", "2031-01-01T00:00:00Z")
