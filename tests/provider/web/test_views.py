"""The page's data, on SQLite and, where its SQL is more than plain, on PostgreSQL."""

import csv
import io
from datetime import timedelta
from types import SimpleNamespace
from urllib.parse import urlsplit

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import update

from slackwater.common.times import to_epoch
from slackwater.errors import InputError
from slackwater.feeds.ingest import ingest
from slackwater.reporting.views.stacking import GpuSpan, mean_load, stack
from slackwater.reporting.views.timeline import MAX_BLOCKS
from slackwater.signals.events import GridEvent
from slackwater.signals.kinds import GENERATED, PRICE, SeriesKey
from slackwater.signals.store.events import replace_events
from slackwater.signals.store.forecasts import OWN, save_forecast
from slackwater.store.schema import receipts
from slackwater_airflow import CheapWindowSensor, ShiftedPodOperator
from testkit.crowd import add_waiting
from testkit.projects import HOUR, T0, Project, site
from testkit.web import serve

HOSTILE = '=HYPERLINK("x"),<b>%_\n;@1'


def data(client, path, **params):
    return client("viewer").get(f"/data/{path}", params=params).raise_for_status().json()


def submit(project, name, dag, **more):
    request = project.request(name, **more)
    project.ledger.submit(request.model_copy(update={"owner": request.owner.model_copy(update={"dag_id": dag})}))


@pytest.fixture
def worked(tmp_path, store_url, monkeypatch):
    """8 GPUs draw 8 kW. `gain` waits an hour and saves 0.64 USD; `loss`, a day later, waits for a price that rises."""
    project = Project(tmp_path, store_url)
    project.prices("TEXAS", [100, 20] + [100] * 22, source=GENERATED)
    submit(project, "gain", "nightly")
    project.start("gain")
    project.finish("gain", HOUR)
    project.now = T0 + 26 * HOUR
    project.prices("VIRGINIA", [50, 10] + [50] * 20)
    submit(project, "loss", HOSTILE, task=HOSTILE, home="virginia", sites=("virginia",))
    project.start("loss")
    project.prices("VIRGINIA", [75])
    project.finish("loss", HOUR)
    submit(project, "waits", "nightly", task="gain", not_before=project.now + HOUR)
    return project, serve(project, monkeypatch)


def test_savings_add_up_by_day_site_and_dag_and_export_as_text(worked):
    project, client = worked
    found = data(client, "savings")

    def saved(rows):
        return [(row["key"], round(row["saving_usd"], 6)) for row in rows]

    assert saved(found["by_day"]) == [("2030-01-07", 0.64), ("2030-01-08", -0.2)]
    assert saved(found["by_site"]) == [("texas", 0.64), ("virginia", -0.2)]
    assert saved(found["by_dag"]) == [("nightly", 0.64), (HOSTILE, -0.2)]
    expected = {"jobs": 2, "on_time": 2, "negative": 1, "generated": 1, "estimated": 0, "baseline_usd": 1.2}
    assert {name: found["total"][name] for name in expected} == pytest.approx(expected)
    assert found["total"]["saving_kg"] is None
    assert saved(data(client, "savings", days=1)["by_site"]) == [("virginia", -0.2)]
    assert saved(data(client, "savings", dag_id="nightly")["by_site"]) == [("texas", 0.64)]

    for by in ("dag", "job"):
        text = client("viewer").get("/api/v1/savings.csv", params={"by": by}).text
        last = list(csv.DictReader(io.StringIO(text)))[-1]
        assert (last["dag"], last["saving_usd"], last["saving_kg"]) == (f"'{HOSTILE}", "-0.2", "")

    with project.store.write() as tx:
        tx.execute(update(receipts).where(receipts.c.dag_id == "nightly").values(baseline_kind="unqueued"))
    total = data(client, "savings")["total"]
    figures = [total[name] for name in ("jobs", "saving_usd", "unqueued", "unqueued_saving_usd")]
    assert figures == pytest.approx([2, -0.2, 1, 0.64])


def test_the_monthly_statement_is_served_and_exported(worked):
    _, client = worked
    found = data(client, "statements")
    totals = {row["site"]: (row["baseline"], row["actual"]) for row in found["rows"] if row["line"] == "total"}
    assert (found["months"], sum(was - now for was, now in totals.values())) == (["2030-01"], pytest.approx(0.44))
    rows = list(csv.DictReader(io.StringIO(client("viewer").get("/data/statements.csv").text)))
    assert [row["line"] for row in rows] == ["energy", "demand", "rent", "egress", "fixed", "total"] * 2
    assert sum(float(row["saving"]) for row in rows if row["line"] == "total") == pytest.approx(0.44)


def test_jobs_are_listed_searched_and_found_from_their_tasks(worked):
    _, client = worked

    def ids(**params):
        found = data(client, "jobs", **params)
        return found["total"], [row["id"] for row in found["rows"]]

    assert ids() == (1, ["waits"])
    assert ids(shown="ended") == (2, ["loss", "gain"])
    assert ids(shown="all", offset=1, limit=1) == (3, ["loss"])
    assert ids(shown="all", search="NIGHTLY gain") == (2, ["waits", "gain"])
    assert ids(shown="all", search="%") == (1, ["loss"])
    assert ids(shown="late") == (0, [])
    starts = [row["started_at"] for row in data(client, "jobs", shown="all", search="nightly")["rows"]]
    assert starts == [None, "2030-01-07T01:00:00Z"]
    assert [block["job_id"] for block in data(client, "timeline", site="virginia")["blocks"]] == ["loss"]
    overview = data(client, "overview")
    assert (overview["running"]["total"], overview["waiting"]["total"], overview["saved"]["jobs"]) == (0, 1, 2)
    assert [notice["title"] for notice in data(client, "status")["notices"]] == [
        "Signals are stale or missing for 2 zones."
    ]

    def linked(operator, **task):
        link = operator.operator_extra_links[0].get_link(None, ti_key=SimpleNamespace(run_id="run", **task))
        assert urlsplit(link).path == "/plugin/slackwater/slackwater/"
        return client("viewer").get("/data" + urlsplit(link).fragment)

    assert (
        linked(CheapWindowSensor, dag_id="nightly", task_id="gain", map_index=-1).json()["why"]["job"]["id"] == "waits"
    )
    assert linked(CheapWindowSensor, dag_id="nightly", task_id="gain", map_index=1).status_code == 404
    why = linked(ShiftedPodOperator, dag_id=HOSTILE, task_id=HOSTILE, map_index=None).json()["why"]
    weighed = why["placing"]["options"]
    assert [weighed[name]["cost_usd"] for name in ("chosen", "runner_up", "baseline")][::2] == pytest.approx(
        [0.08, 0.4]
    )
    assert weighed["runner_up"]["score"] > weighed["chosen"]["score"]
    assert why["receipt"]["actual"]["cost_usd"] == pytest.approx(0.6)


def test_the_timeline_has_known_values_then_the_band_over_capacity_and_limits(client, project):
    now = to_epoch(T0)
    project.write_fleet(site("texas", pool={"maintenance": [{"start": T0 + 6 * HOUR, "end": T0 + 7 * HOUR}]}))
    project.prices("TEXAS", [30, 40])
    starts = pd.date_range(T0 + HOUR, periods=2, freq=HOUR)
    frame = pd.DataFrame({"start": starts, "end": starts + HOUR, "mean": 50.0, "p10": 45.0, "p50": 50.0, "p90": 60.0})
    limit = GridEvent(id="dr", site="texas", stress="high", limit_kw=3, start=T0 + 4 * HOUR, end=T0 + 5 * HOUR)
    with project.store.write() as tx:
        save_forecast(tx, SeriesKey("TEXAS", PRICE), OWN, T0, frame)
        replace_events(tx, "manual", [limit], T0)
    project.submit("first", gpus=2, slack=timedelta(0))
    project.start("first")
    project.submit("second", gpus=4, slack=timedelta(0))

    found = data(client, "timeline", site="texas", hours=8)
    price, carbon = found["series"]
    assert price["known"] == [[now, now + 3600, 30], [now + 3600, now + 7200, 40]]
    assert (price["forecast"], price["band"]) == ([[now + 7200, now + 10800, 50]], [[now + 7200, now + 10800, 45, 60]])
    assert (price["trusted"], carbon["trusted"], carbon["known"]) == (True, False, [])
    assert [gpus for *_, gpus in found["capacity"]] == [8, 0, 8]
    assert [(step["kw"], step["gpus"]) for step in found["power_limits"]] == [(3, 3)]
    assert [(block["kind"], block["strips"]) for block in found["blocks"]] == [
        ("running", [[0, 2]]),
        ("planned", [[2, 4]]),
    ]

    add_waiting(project.ledger, "second", MAX_BLOCKS, hours=4)
    crowded = data(client, "timeline", site="texas", hours=8)
    assert (crowded["blocks"], max(crowded["load"]["gpus"]["running"])) == ([], 2)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 10), st.integers(1, 6), st.integers(1, 5)), max_size=12), st.integers(0, 12))
def test_blocks_never_overlap_and_rise_above_capacity_only_where_the_load_does(shapes, capacity):
    spans = [GpuSpan(start, start + length, gpus) for start, length, gpus in shapes]
    placed, load = stack(spans, capacity), mean_load(spans, range(17))
    for at in range(16):
        strips = [
            strip for span, own in zip(spans, placed, strict=True) if span.start <= at < span.end for strip in own
        ]
        gpus = [gpu for low, height in strips for gpu in range(low, low + height)]
        assert len(gpus) == len(set(gpus)) == load[at]
        assert max(gpus, default=-1) < max(capacity, *load)


def test_feeds_and_notices_say_what_is_wrong_and_what_to_do(client, project):
    def notices():
        return {notice["title"]: notice["text"] for notice in data(client, "status")["notices"]}

    def states():
        return {feed["name"]: feed["state"] for feed in data(client, "feeds")["feeds"]}

    assert "Add a feed to `fleet.yaml`" in notices()["There are no signals yet."]
    made = {"name": "made", "type": "generated", "options": {"history": "1d"}, "fallback": "spare"}
    broken = {"name": "broken", "type": "file", "options": {"path": "absent.csv"}}
    project.write_fleet(site("texas"), feeds=[made, broken, broken | {"name": "spare"}])
    assert states() == {"made": "unfetched", "broken": "unfetched", "spare": "standby"}

    ingest(project.settings, "made", T0)
    with pytest.raises(InputError):
        ingest(project.settings, "broken", T0)
    assert states() == {"made": "ok", "broken": "failing", "spare": "standby"}
    assert list(notices()) == ["1 feed is failing or overdue."]

    project.submit("hopeless", slack=-HOUR / 2)
    project.now += 12 * HOUR
    project.settings.policy_path.write_text("version: [")
    assert list(notices()) == [
        "The configuration is broken.",
        "1 job may miss its deadline.",
        "1 job has been due for over 10m.",
        "No planning round has run.",
        "Signals are stale or missing for 1 zone.",
        "2 feeds are failing or overdue.",
    ]


def test_what_shadow_mode_would_have_saved_stands_apart(client, project):
    project.write_policy(rollout="shadow")
    project.prices("TEXAS", [100, 20] + [100] * 22)
    project.submit("job")

    assert data(client, "status")["rollout"]["title"] == "Shadow mode."
    assert "Wait until" in data(client, "job", id="job")["why"]["shadow"]["reason"]
    overview = data(client, "overview")
    assert (overview["shadow"]["jobs"], overview["saved"]["saving_usd"]) == (1, None)

    project.write_policy(rollout="0%")
    assert "nothing is saved" in data(client, "status")["rollout"]["text"]
