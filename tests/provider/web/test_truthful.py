"""Notices, grid events and allowances: what the page is told is so at that moment."""

import pytest

from slackwater.common.times import to_epoch
from slackwater.feeds.manual import ManualEvents
from slackwater.reporting.scope import DagScope
from slackwater.reporting.views.job_detail import explain_job
from testkit.projects import HOUR, SECOND, T0, site


def data(client, path, **params):
    return client("viewer").get(f"/data/{path}", params=params).raise_for_status().json()


def notices(client):
    return {notice["title"]: notice["text"] for notice in data(client, "status")["notices"]}


def limit(project, kw, after=0 * HOUR, name="cap"):
    events, start = ManualEvents(project.store, project.ledger.config.fleet), project.now + after
    events.enter(project.now, id=name, site="texas", limit_kw=kw, start=start, end=start + 3 * HOUR)


def test_a_job_at_risk_is_told_what_is_really_in_its_way(client, project):
    project.write_fleet(site("texas", 32))
    project.submit("running", gpus=4, duration=9 * HOUR, slack=0 * HOUR)
    project.start("running")
    limit(project, 4)
    project.submit("limited", gpus=4, slack=HOUR)
    advice = notices(client)["1 job may miss its deadline."]
    assert ("power limit" in advice, "GPUs" in advice) == (True, False)

    assert client("user").post("/data/end-event", json={"name": "cap"}).status_code == 403
    assert client("op").post("/data/end-event", json={"name": "cap"}).status_code == 204
    project.submit("large", gpus=32, slack=HOUR)
    assert notices(client)["1 job may miss its deadline."].startswith("Too few GPUs are free")


def test_a_site_over_its_limit_is_the_first_notice_and_one_that_will_be_is_a_warning(client, project):
    project.submit("firm", duration=5 * HOUR, slack=0 * HOUR)
    project.start("firm")
    project.settings.policy_path.write_text("version: [")
    limit(project, 3, after=HOUR)
    assert "8.0 kW of jobs that cannot be interrupted" in notices(client)["texas will be over its power limit."]

    project.now += HOUR
    (title, text), second, *_ = notices(client).items()
    assert (title, second[0]) == ("texas is over its power limit.", "The configuration is broken.")
    assert "8.0 kW against 3 kW" in text
    project.now += 3 * HOUR
    assert not any("power limit" in title for title in notices(client))


def test_a_site_over_its_max_kw_has_a_notice_too(client, project):
    project.submit("firm", slack=0 * HOUR)
    project.start("firm")
    project.write_fleet(site("texas", max_kw=6))
    assert "8.0 kW against 6 kW as its `max_kw`" in notices(client)["texas is over its power limit."]


def test_events_are_listed_open_ones_first_and_ending_one_that_is_over_says_so(client, project):
    limit(project, 1, name="old")
    limit(project, 2, after=9 * HOUR, name="ahead")
    project.now += 4 * HOUR
    limit(project, 3, name="now")
    listed = [(row["event"]["id"], row["state"], row["can_end"]) for row in data(client, "events")["rows"]]
    assert listed == [("now", "in_force", True), ("ahead", "ahead", True), ("old", "over", False)]
    reply = client("op").post("/data/end-event", json={"name": "old"})
    assert (reply.status_code, "old was already over" in reply.text) == (409, True)
    assert "Did you mean 'ahead'" in client("op").post("/data/end-event", json={"name": "ahed"}).text


def test_the_load_that_a_round_expects_is_drawn_and_named_as_the_rival_of_a_job(client, project):
    project.write_fleet(site("texas"))
    for day in range(3):
        project.now = T0 + (24 * day - 70) * HOUR
        project.submit(f"daily{day}", slack=0 * HOUR)
        project.ledger.close(f"daily{day}", "Only its arrival counts.")
    project.now = T0
    project.prices("TEXAS", [500, 500, 10, 20] + [500] * 70)
    project.submit("job")
    project.ledger.replan()

    expected = data(client, "timeline", site="texas", hours=12)["expected"]
    assert {start // 3600 for start, _, _, gpus in expected if gpus > 1} == {to_epoch(T0 + 2 * HOUR) // 3600}
    rivals = data(client, "job", id="job")["why"]["rivals"]
    assert (rivals["jobs"], rivals["expected_gpus"]) == ([], pytest.approx(8, rel=0.1))


def test_a_rival_of_a_dag_that_the_reader_may_not_see_is_only_counted(project):
    project.prices("TEXAS", [90, 90, 10, 50] + [90] * 20)
    secret = project.request("secret")
    project.ledger.submit(secret.model_copy(update={"owner": secret.owner.model_copy(update={"dag_id": "other"})}))
    project.submit("job")
    with project.ledger.reading() as tx:
        scopes = DagScope(), DagScope(frozenset({"dag"}))
        found = [explain_job(tx, scope, "job").rivals for scope in scopes]
    assert [([job.id for job in one.jobs], one.more_jobs) for one in found] == [(["secret"], 0), ([], 1)]


@pytest.mark.parametrize(("short_by", "stale"), [(SECOND, False), (0 * SECOND, True)])
def test_the_page_the_api_and_the_planner_agree_on_when_a_series_is_stale(client, project, short_by, stale):
    project.write_fleet(site("texas"))
    project.prices("TEXAS", [50])
    project.now += HOUR + project.ledger.config.policy.stale_after - short_by
    said = {
        "feeds": data(client, "feeds")["series"][-1]["state"] == "stale",
        "timeline": not data(client, "timeline", site="texas")["series"][0]["trusted"],
        "api": client("viewer").get("/api/v1/signals").json()["items"][-1]["stale"],
        "planner": not project.curves(),
    }
    assert said == dict.fromkeys(said, stale)
