from functools import partial

import pytest
from sqlalchemy import func, select

from slackwater.endpoints.canary.verdict import Judgement
from slackwater.endpoints.drills import live
from slackwater.endpoints.drills.plan import DrillRequest
from slackwater.endpoints.drills.rehearsal import rehearse
from slackwater.endpoints.migration.records import JournalLine, MigrationState
from slackwater.errors import InputError
from slackwater.signals.store.events import events_between
from slackwater.store import schema
from testkit.projects import HOUR, MINUTE
from tests.endpoints import command
from tests.endpoints.watching import Watching, endpoint, three_sites


@pytest.fixture
def project(tmp_path):
    return Watching(tmp_path)


@pytest.fixture
def slackwater(monkeypatch, capsys):
    return partial(command.run, monkeypatch, capsys)


def rows(project):
    with project.store.read() as tx:
        return [tx.scalar(select(func.count()).select_from(one)) for one in schema.metadata.sorted_tables]


def events(project):
    with project.store.read() as tx:
        return events_between(tx, project.clock(), project.clock() + 24 * HOUR)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("grid-stress", ["sample-chat would move to", "sample-search would NOT move", "1.8 kW of endpoints cannot"]),
        ("bad-canary", ["the judge's verdict is fail", "would be rolled back"]),
        ("curtailment", ["Batch jobs: 0 paused, 1 moved", "sample-chat would move to", "The limit would hold"]),
    ],
)
def test_a_fresh_project_is_drilled_on_samples(slackwater, tmp_path, name, expected):
    slackwater("init", tmp_path)
    code, printed = slackwater("drill", name, "--home", tmp_path)
    assert code == 0
    assert [text for text in [*expected, "given samples", "Nothing was changed"] if text not in printed] == []


def test_a_rehearsal_leaves_nothing_in_the_store(tmp_path, store_url):
    project = Watching(tmp_path, store_url).set_up(endpoint(), endpoint("search", moving={"local_data": True}))
    before = rows(project)
    report = rehearse(project.ledger, DrillRequest("curtailment", limit_kw=1))
    assert not report.passed
    assert "chat would move to virginia" in str(report)
    assert "stays 1.0 kW over its limit" in str(report)
    assert rehearse(project.ledger, DrillRequest("bad-canary", fault="errors")).passed
    assert rehearse(project.ledger, DrillRequest("grid-stress", site="california")).passed
    assert rows(project) == before


def test_a_rehearsal_fails_where_an_endpoint_would_find_no_room(project):
    project.set_up(endpoint(), sites=three_sites(virginia={"gpus": 1}), mode="observe")
    assert live.begin(project.ledger, DrillRequest("grid-stress"), HOUR) is None
    report = rehearse(project.ledger, DrillRequest("grid-stress"))
    assert (report.passed, "room for 1 of its 2" in str(report)) == (False, True)


def test_a_live_drill_moves_the_endpoint_and_back_without_using_up_its_moves(project):
    ledger = project.set_up(endpoint()).ledger
    underway = live.begin(ledger, DrillRequest("grid-stress"), HOUR)
    assert [(event.source, event.end - event.start) for event in events(project)] == [("drill", HOUR)]
    with pytest.raises(InputError, match="Wait for it"):
        live.begin(ledger, DrillRequest("bad-canary"), HOUR)

    (order,) = project.watch().orders
    migration = project.begin(order)
    assert (order.drill, live.is_over(ledger, underway)) == (underway.drill.name, False)
    project.end(migration)
    assert live.is_over(ledger, underway)
    live.end(ledger, underway)
    assert live.report_on(ledger, underway).passed

    assert project.carry_out(15 * MINUTE).drill == underway.drill.name
    project.event(stress="high")
    assert [(order.target, order.drill) for order in project.watch().orders] == [("virginia", None)]


@pytest.mark.parametrize(("verdict", "passed"), [("fail", True), ("inconclusive", False)])
def test_a_bad_canary_is_tried_once_and_must_be_caught_by_the_judge(project, verdict, passed):
    ledger = project.set_up(endpoint("other"), endpoint()).ledger
    underway = live.begin(ledger, DrillRequest("bad-canary", endpoint="chat", fault="errors"), HOUR)
    judged = Judgement(verdict=verdict, reason="")
    line = JournalLine(step="judge-10", site="virginia", started_at=project.now, ok=False, judgement=judged)

    order = project.carry_out(state=MigrationState.ROLLED_BACK, journal=(line,))
    assert (order.endpoint, order.conf()["fault"]) == ("chat", "errors")
    assert project.watch().orders == []
    assert live.is_over(ledger, underway)
    assert live.report_on(ledger, underway).passed is passed
    project.event(stress="high")
    assert project.choice().action == "move"


@pytest.mark.parametrize(("took", "verdict"), [(MINUTE, "kept"), (20 * MINUTE, "EXCEEDED")])
def test_a_live_curtailment_is_judged_by_the_compliance_report(project, took, verdict):
    ledger = project.set_up(endpoint(), endpoint("other")).ledger
    underway = live.begin(ledger, DrillRequest("curtailment"), 30 * MINUTE)
    project.carry_out(took=took)
    assert not live.is_over(ledger, underway)
    project.watch(underway.until - project.now)
    report = live.report_on(ledger, underway)
    assert (report.passed, f": {verdict}" in str(report), "texas, 3.000 kW" in str(report)) == (
        took == MINUTE,
        True,
        True,
    )


def test_the_command_ends_its_event_and_says_so_if_no_watch_runs(slackwater, tmp_path, monkeypatch):
    monkeypatch.setattr("slackwater.cli.drill._POLL_SECONDS", 0.05)
    project = Watching(tmp_path, now=None).set_up(endpoint())
    code, printed = slackwater("drill", "grid-stress", "--home", tmp_path, "--follow", "1s")
    assert (code, "Is slackwater_watch_grid unpaused?" in printed, events(project)) == (1, True, [])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("grid-stress --site texsa", "Did you mean 'texas'"),
        ("grid-stress --for 2d", "between 1m and 6h"),
        ("grid-stress --follow soon", "--follow: 'soon' is not a duration"),
        ("curtailment --limit-kw nan", "A power limit is between"),
        ("bad-canary --endpoint search", "never moved"),
    ],
)
def test_a_bad_drill_is_refused_and_stores_nothing(slackwater, tmp_path, arguments, cause):
    project = Watching(tmp_path, now=None).set_up(endpoint("search", moving={"local_data": True}))
    code, printed = slackwater("drill", *arguments.split(), "--home", tmp_path)
    assert (code, cause in printed, events(project)) == (1, True, [])
