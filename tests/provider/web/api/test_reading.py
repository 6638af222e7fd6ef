import pandas as pd
import pytest

from slackwater.common.times import format_instant
from slackwater.signals.kinds import PRICE, SeriesKey
from slackwater.signals.store.forecasts import OWN, save_forecast
from testkit.projects import HOUR, T0, site

NEEDS = {"duration": "1h", "deadline": "12h"}


@pytest.fixture
def store_url():
    """SQLite alone."""


def test_signals_give_the_latest_revision_and_forecasts_the_latest_issue(project, get):
    project.now += HOUR
    project.prices("TEXAS", [55], source="generated")
    for issued, mean in ((T0, 1), (T0 + HOUR, 2)):
        frame = pd.DataFrame({"start": [T0 + 14 * HOUR], "end": T0 + 15 * HOUR, "mean": mean, "p10": 0, "p90": 3})
        with project.store.write() as tx:
            save_forecast(tx, SeriesKey("TEXAS", PRICE), OWN, issued, frame)

    carbon, price = get("signals", site="texas", until=format_instant(T0 + 3 * HOUR))["items"]
    (forecast,) = get("forecasts")["items"]

    assert ([one["value"] for one in price["values"]], price["stale"], price["generated"]) == (
        [90, 55, 90],
        False,
        True,
    )
    assert (carbon["values"], carbon["stale"], carbon["known_until"]) == ([], True, None)
    assert [(one["mean"], one["p10"], one["p50"], one["p90"]) for one in forecast["values"]] == [(2, 0, None, 3)]


def test_receipts_come_in_pages_and_one_by_one_with_their_lines(project, get):
    for name in "abc":
        project.submit(name)
        project.start(name)
        project.finish(name, HOUR)

    first = get("receipts", limit=2)
    last = get("receipts", limit=2, cursor=first["next_cursor"])
    whole = get("receipts/a")

    assert ([one["job_id"] for one in first["items"] + last["items"]], last["next_cursor"]) == (["c", "b", "a"], None)
    assert whole["saving_usd"] == last["items"][0]["saving_usd"] == pytest.approx(8 * (90 - 10) / 1000)
    assert [line["usd_per_mwh"] for line in whole["actual_lines"] + whole["baseline_lines"]] == [10, 90]
    assert get("receipts", site="virginia")["items"] == []


def test_a_repeated_wake_does_not_lengthen_the_stay(project, post, get):
    chat = {"name": "chat", "kind": "Deployment", "home": "texas", "slo": {"p95_ms": 1000}, "scaling": {}}
    project.write_fleet(site("texas", kubernetes_conn_id="texas"), endpoints=[chat])
    first = post("endpoints/chat/wake", {"stay": "2h"}, "key")
    project.now += HOUR

    assert (first.status_code, first.json()["until"], first.json()["acts"]) == (
        202,
        format_instant(T0 + 2 * HOUR),
        False,
    )
    assert post("endpoints/chat/wake", {"stay": "2h"}, "key").json() == first.json()
    assert [one["wake"] for one in get("endpoints")["items"]] == [first.json()]
    assert post("endpoints/chat/wake").json()["until"] == format_instant(T0 + 1.5 * HOUR)
    assert "Did you mean 'chat'?" in post("endpoints/caht/wake").json()["detail"]
    project.now += HOUR
    assert get("endpoints/chat")["wake"] is None


def test_the_openapi_document_has_every_route_its_login_and_examples_that_work(get, post):
    document = get("openapi.json")
    operations = [one for path in document["paths"].values() for one in path.values()]
    schemas = document["components"]["schemas"]

    assert {path.split("/")[3] for path in document["paths"]} == {
        *("pause", "resume", "shifting", "savings", "savings.csv"),
        *("jobs", "decisions", "signals", "forecasts", "receipts", "endpoints"),
    }
    assert all(one["security"] and "401" in one["responses"] for one in operations)
    assert schemas["JobResponse"]["examples"][0].keys() <= schemas["JobResponse"]["properties"].keys()
    assert post("jobs", schemas["Submission"]["examples"][0]).status_code == 202
    assert post("decisions", schemas["Question"]["examples"][0]).status_code == 200


def test_bad_input_is_refused_with_its_cause(client, airflow):
    user, job = client("user"), NEEDS | {"image": "example/a"}
    refusals = [
        ("decisions", {"json": NEEDS | {"gpsu": 2}}, 422, "gpsu: unknown key. Did you mean 'gpus'?"),
        (
            "decisions",
            {"json": {"duration": 5}},
            422,
            "Give a unit, as in 90s, 15m, 1h30m or 2d.\ndeadline: is required",
        ),
        ("decisions", {"json": NEEDS | {"deadline": "2030-01-08T00:00"}}, 422, "has no time zone"),
        ("decisions", {"json": NEEDS | {"deadline": "99d"}}, 422, "at most 31d ahead"),
        ("decisions", {"json": NEEDS | {"gpus": 9}}, 422, "No pool at texas can hold the job"),
        ("decisions", {"json": NEEDS | {"home": "texsa"}}, 422, "Did you mean 'texas'?"),
        ("decisions", {"json": []}, 422, "must be a JSON object"),
        ("decisions", {"data": NEEDS}, 422, "Content-Type: application/json"),
        ("decisions", {"content": "{", "headers": {"Content-Type": "application/json"}}, 422, "not JSON"),
        ("jobs", {"json": job | {"image": "other"}}, 403, "not in allow.images"),
        ("jobs", {"json": job | {"command": "a\0"}}, 422, "command: must not hold a NUL"),
        ("jobs", {"json": job | {"command": "x" * 300_000}}, 413, "256 KiB"),
        ("jobs", {"json": job, "headers": {"Idempotency-Key": "k" * 256}}, 422, "at most 255 characters"),
        ("jobs?cursor=nonsense", None, 422, "cursor: this is not"),
        ("jobs?state=wating", None, 422, "Did you mean 'waiting'?"),
        ("jobs?limit=501", None, 422, "limit: should be less than or equal to 500"),
        ("receipts?since=yesterday", None, 422, "since: 'yesterday' is not a time"),
        ("receipts/absent", None, 404, "No job has this id"),
        ("signals?signal=price_usd_per_kwh", None, 422, "Did you mean 'price_usd_per_mwh'?"),
        ("signals?since=2020-01-01T00:00Z&until=2021-01-01T00:00Z", None, 422, "at most 92d"),
    ]
    for path, sent, status, cause in refusals:
        reply = user.request("POST" if sent else "GET", f"/api/v1/{path}", **sent or {})
        assert (reply.status_code, cause in reply.json()["detail"]) == (status, True), (path, reply.text)
    assert airflow.started == {}
