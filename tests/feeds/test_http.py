import gzip
import time
from email.utils import format_datetime
from itertools import pairwise

import pytest

from slackwater.errors import InputError
from slackwater.feeds import FeedError, Token, http
from testkit.http import Response, drip, serve
from tests.feeds.services import HOUR, MINUTE, zipped


@pytest.mark.parametrize("head", [b"HTTP/1.1 200 OK\r\n\r\n", b"HTTP/1.1 200 OK\r\nX-Slow: "], ids=["body", "headers"])
def test_a_reply_that_drips_for_ever_ends_at_the_timeout(project, head):
    project.services.fault = lambda _: drip(head)
    project.write(project.feed("neso", timeout="1s"))
    with pytest.raises(FeedError, match="did not answer within"):
        project.ingest("neso")


@pytest.mark.parametrize(
    ("kind", "response"),
    [
        ("neso", Response(b" " * 2_000_000)),
        ("neso", Response(gzip.compress(b" " * 2_000_000), headers={"Content-Encoding": "gzip"})),
        ("neso", Response(b" " * 2_000_000, 302, {"Location": "/neso/again"})),
        ("caiso", Response(zipped("prices.csv", " " * 2_000_000))),
    ],
    ids=["plain", "gzip", "redirect", "zip"],
)
def test_a_reply_past_the_size_limit_is_refused(project, monkeypatch, kind, response):
    for module in ("http", "caiso"):
        monkeypatch.setattr(f"slackwater.feeds.{module}.MAX_REPLY_BYTES", 1_000_000)
    project.services.fault = lambda _: response
    with pytest.raises(FeedError, match="the limit of 1,000,000 bytes"):
        project.run(kind)
    assert len(project.server.requests) == 1


def test_xml_that_declares_entities_is_refused(project):
    project.services.fault = lambda _: Response('<!DOCTYPE a [<!ENTITY b "bb">]><EmergencyProcedures/>')
    with pytest.raises(FeedError, match="not with XML"):
        project.run("pjm_postings")


def test_a_reply_that_is_cut_short_is_fetched_again(project):
    faults = [Response('{"data": []}', headers={"Content-Length": 500})]
    project.services.fault = lambda _: faults.pop() if faults else None
    assert project.run("neso") > 90


def test_paging_that_never_ends_is_stopped(project, monkeypatch):
    monkeypatch.setattr(http, "MAX_REQUESTS", 5)
    project.services.fault = lambda _: Response({"skus": [], "nextPageToken": "again"})
    with pytest.raises(FeedError, match="limit of 5 requests"):
        project.run("gcp")


def test_a_key_follows_a_redirect_on_the_same_server_only(project):
    project.services.fault = lambda r: (
        "moved" not in r.query and Response(b"", 307, {"Location": f"{r.target}&moved=1"})
    )
    assert project.run("pjm") > 0
    with serve() as other:
        project.services.fault = lambda _: Response(b"", 302, {"Location": other.url})
        with pytest.raises(FeedError, match="another host"):
            project.run("gcp")
        project.services.fault = lambda _: Response({"Items": [], "NextPageLink": other.url})
        with pytest.raises(FeedError, match="another host"):
            project.run("azure")
    assert other.requests == []


def test_feeds_that_share_an_account_share_its_rate_limit(project):
    times = []
    project.services.fault = lambda _: times.append(project.clock.now())
    project.write(*(project.feed("caiso", name) for name in "abc"))
    for name in "abc":
        project.ingest(name)
    assert len(times) == 3
    assert all(later - earlier >= 4 for earlier, later in pairwise(times))


@pytest.mark.parametrize("as_date", [False, True])
def test_a_long_retry_after_is_kept_by_later_runs_and_holds_up_no_other_service(project, as_date):
    wait = format_datetime(project.now + 12 * MINUTE) if as_date else 720
    project.services.fault = lambda _: Response(b"", 429, {"Retry-After": wait})
    project.write(project.feed("caiso"), project.feed("neso"))
    with pytest.raises(FeedError, match="429"):
        project.ingest("caiso")
    project.services.fault = None
    project.advance(5 * MINUTE)
    with pytest.raises(FeedError, match="rate limit allows no request"):
        project.ingest("caiso")
    assert len(project.server.requests) == 1
    assert project.ingest("neso") > 0
    project.advance(10 * MINUTE)
    assert project.ingest("caiso") > 0


def test_an_old_token_is_renewed_before_it_is_refused():
    logins = iter(["first-token", "second-token"])
    token, start = Token(lambda: next(logins), HOUR.total_seconds()), time.time()
    sent = [token.header(start + seconds)["Authorization"] for seconds in (0, 3599, 3600)]
    assert sent == ["Bearer first-token", "Bearer first-token", "Bearer second-token"]


@pytest.mark.parametrize("url", ["ftp://127.0.0.1/a", "http://me:hunter22@127.0.0.1", "http://127.0.0.1/?key=hunter22"])
def test_a_url_that_is_unsafe_for_keys_is_refused_without_being_repeated(project, url):
    with pytest.raises(InputError, match=r"line \d+: feeds\[0\].options.base_url") as failure:
        project.run("pjm", base_url=url)
    assert "hunter22" not in str(failure.value)
