"""Every source that makes requests, against each way in which a service fails."""

import logging
import traceback
from base64 import b64encode
from urllib.parse import quote_plus

import pytest

from slackwater.feeds import FeedError, http
from slackwater.feeds.registry import BUILT_IN, feed_type
from testkit.http import Response, hang
from tests.feeds.project import OPTIONS
from tests.feeds.services import HOUR, LOGIN, SECRET, SUBSCRIPTION, acknowledgement, caiso_error

every_source = pytest.mark.parametrize("kind", OPTIONS)
SECRETS = (SECRET, quote_plus(SECRET), SUBSCRIPTION, "t0ken-", b64encode(f"{LOGIN}:{SECRET}".encode()).decode())
ERRORS_IN_A_200 = {
    "caiso": caiso_error(1003),
    "entsoe": acknowledgement("The amount of requested data exceeds allowed limit"),
    "pjm": Response({"errors": [{"field": "pnode_id", "message": "Invalid"}], "totalRows": 0}),
    "aws": Response("<Response><Errors><Error><Code>InternalError</Code></Error></Errors></Response>"),
    "dcgm": Response({"status": "error", "errorType": "timeout", "error": "query timed out"}),
    "azure_monitor": Response({"value": [{"name": {"value": "power_draw"}, "errorCode": "Throttled"}]}),
    "openadr": Response({"title": "Internal Server Error", "status": 500}),
    "ercot": Response({"code": 500, "status": "ERROR", "message": "Try later", "data": {}}),
}


def echo(status):
    """Some gateways quote the whole request in their error page."""
    return lambda request: Response(f"{request.target} {list(request.headers.values())[::-1]}", status)


def test_the_matrix_covers_every_source_that_makes_requests():
    assert set(BUILT_IN) - set(OPTIONS) == {"file", "generated", "tariff", "price_stress"}


@every_source
def test_a_failure_is_named_and_stores_nothing_and_shows_no_secret(project, kind, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG)
    faults = {
        "401": echo(401),
        "503": echo(503),
        "but not with": lambda _: ERRORS_IN_A_200.get(kind, Response({"error": {"message": "Trouble"}})),
        "not with.*Down for maintenance": lambda _: Response("<html><p>Down for maintenance</html>"),
        "an empty reply": lambda _: Response(b""),
        "429.*rate limit": echo(429),
        "did not answer within": lambda _: hang,
    }
    project.write(project.feed(kind))
    shown = ""
    for expected, project.services.fault in faults.items():
        if "did not answer" in expected:
            monkeypatch.setattr(http, "REQUEST_SECONDS", 0.01)
        project.advance(HOUR)
        with pytest.raises(FeedError, match=expected) as failure:
            project.ingest(kind)
        assert project.health(kind).error == str(failure.value)
        shown += "".join(traceback.format_exception(failure.value))
    assert project.rows() == project.rows("grid_events") == project.rows("pool_power") == 0
    assert "HTTP/1.1" in caplog.text, "the libraries' own logs were not captured"
    assert [secret for secret in SECRETS if secret in shown + caplog.text] == []


@every_source
def test_it_backs_off_and_recovers_and_a_second_fetch_adds_no_rows(project, kind):
    faults = [Response(status=502), Response("Slow down", 429, {"Retry-After": 40})]
    project.services.fault = lambda _: faults.pop() if faults else None
    project.write(project.feed(kind, every="1s"))
    assert project.ingest(kind) > 0
    assert 40 in project.slept
    stored = [project.rows(table) for table in ("signals", "forecasts", "grid_events", "pool_power")]
    asked = len(project.server.requests)
    project.advance(HOUR / 60)
    assert project.ingest(kind) == 0
    assert len(project.server.requests) > asked
    assert [project.rows(table) for table in ("signals", "forecasts", "grid_events", "pool_power")] == stored


@every_source
def test_a_reply_with_no_data_is_no_error_and_no_zero(project, kind):
    project.services.empty = True
    project.run(kind)
    assert project.health(kind).error is None
    assert project.rows() == project.rows("pool_power") == 0


@pytest.mark.parametrize("kind", ["ercot", "watttime", "openadr", "azure_monitor"])
def test_a_token_that_has_expired_is_renewed_once(project, kind):
    expiries = ["another token"]
    project.services.fault = lambda _: expiries and project.services.tokens.update({kind: expiries.pop()})
    assert project.run(kind) > 0
    assert sum(request.path.endswith(("login", "token")) for request in project.server.requests) == 2


@pytest.mark.parametrize("kind", [kind for kind in OPTIONS if feed_type(kind).needs])
def test_a_wrong_password_points_at_the_credentials_and_is_not_tried_again_and_again(project, kind):
    project.password = "wr0ng pass/word"
    with pytest.raises(FeedError, match=r"Check the|token is wrong") as failure:
        project.run(kind)
    assert "wr0ng" not in str(failure.value)
    assert len(project.server.requests) <= 2
