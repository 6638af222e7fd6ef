"""The page in Chromium, on stores that the demo never has: empty, hostile, crowded and down."""

import re
import socket
import threading

import pytest
import uvicorn
from playwright.sync_api import expect

from slackwater.batch.jobs import JobLabels
from slackwater.endpoints.canary.verdict import Judgement
from slackwater.endpoints.migration.records import JournalLine, Migration
from slackwater.endpoints.migration.store import save_migration
from slackwater.feeds.manual import ManualEvents
from slackwater.signals.events import GridEvent
from slackwater.signals.kinds import GENERATED
from slackwater.signals.store.events import replace_events
from slackwater_airflow.web import data
from testkit.browser import LAYOUT_FAULTS, chromium, tab
from testkit.crowd import add_waiting
from testkit.pipelines import Run, Task
from testkit.projects import HOUR, MINUTE, T0, Project, add_two_teams, site, store_down
from testkit.rights import rights_on_one_dag
from testkit.web import api_server, serve, token_of

HOSTILE = '<a href="/x">a</a><b>b</b><img src=x>&amp;%{x}'
AIRFLOW = """<body><script>
onpopstate = () => {
  const [, inner] = location.href.split("/plugin/slackwater");
  if (!inner) document.body.replaceChildren();
  else if (!frames.length) document.body.innerHTML = `<iframe src="${inner}" width="1200" height="700"></iframe>`;
};
onpopstate();
</script>"""
"""Like Airflow's router, it has the page's frame only at the plugin's addresses."""


@pytest.fixture(scope="module")
def window():
    with socket.create_server(("127.0.0.1", 0)) as listener, chromium() as browser:
        server = uvicorn.Server(uvicorn.Config(api_server(), log_config=None))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield browser, f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join()


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Project(tmp_path)
    serve(project, monkeypatch)
    return project


@pytest.fixture
def page(window, project):
    with tab(*window) as page:
        page.context.add_cookies([{"name": "_token", "value": token_of("op"), "url": window[1]}])
        yield page


def show(page, name):
    page.get_by_role("navigation", name="Slackwater").get_by_role("link", name=name).click()


def test_empty_views_say_what_to_do_and_a_store_that_is_down_is_announced(page, project):
    page.goto("/slackwater/")
    expect(page.get_by_role("status")).to_contain_text("Add a feed to fleet.yaml")
    for name, advice in {
        "Jobs": "Put a",
        "Savings": "when a job ends",
        "Endpoints": "List them",
        "Feeds": "Add one",
    }.items():
        show(page, name)
        expect(page.locator(".empty")).to_contain_text(advice)
    with store_down(project):
        show(page, "Jobs")
        expect(page.get_by_role("alert")).to_contain_text("cannot be used")
    show(page, "Feeds")
    expect(page.get_by_role("alert")).to_be_empty()


def test_hostile_names_stay_text_in_lists_charts_and_canary_figures(page, project):
    project.write_fleet(site("texas"), endpoints=[{"name": "chat", "home": "texas", "slo": {"p95_ms": 800}}])
    for name, hours in (("ended", 1), ("open", 40)):
        request = project.request(name, duration=hours * HOUR, task=HOSTILE)
        project.ledger.submit(
            request.model_copy(update={"owner": request.owner.model_copy(update={"dag_id": HOSTILE})})
        )
    project.start("ended")
    project.finish("ended", HOUR)
    judged = Judgement(verdict="fail", reason=HOSTILE, requests=150, p95_ms=1240, error_rate=0.02)
    step = JournalLine(step="shift-10", site="virginia", started_at=T0, ended_at=T0, ok=False, judgement=judged)
    move = {"endpoint": "chat", "source": "texas", "target": "virginia", "move_class": "risky", "steps": (10, 100)}
    with project.store.write() as tx:
        save_migration(tx, Migration(id="m", reason=HOSTILE, started_at=T0, journal=(step,), **move))
        event = GridEvent(id="e", site="texas", stress="high", reason=HOSTILE, start=T0, end=T0 + 9 * HOUR)
        replace_events(tx, "manual", [event], T0)

    def stays_text(selector):
        expect(page.locator(selector).filter(has_text=HOSTILE).first).to_be_visible()
        assert page.locator("main :is(img, b, [href='/x']), .chart a").count() == 0

    page.goto("/slackwater/")
    stays_text(".bartext")
    box = page.locator(".bartext").filter(has_text=HOSTILE).bounding_box()
    page.mouse.move(box["x"] + 5, box["y"] + 5)
    stays_text(".hovertext")
    page.mouse.click(box["x"] + 5, box["y"] + 5)
    stays_text(".job-title")
    for name, selector in {"Jobs": "td.name", "Savings": "td.name", "Endpoints": "td"}.items():
        show(page, name)
        expect(page.locator(".top [aria-current]")).to_have_text(name)
        stays_text(selector)
    expect(page.get_by_role("row", name="shift-10")).to_contain_text("Fail0 s1501,240 ms–2%")  # noqa: RUF001
    show(page, "Sites")
    stays_text(".events li")


def test_an_event_is_ended_by_its_name_and_no_reason_or_notice_outlives_it(page, project):
    project.prices("TEXAS", [20, 90, 10] + [90] * 20)
    project.submit("firm", gpus=1, slack=0 * HOUR)
    project.start("firm")
    project.submit("job", gpus=4)
    events = ManualEvents(project.store, project.ledger.config.fleet)
    events.enter(T0, id="heat wave", site="texas", limit_kw=0, start=T0, end=T0 + HOUR, reason="The utility called.")
    project.ledger.replan()
    page.goto("/slackwater/#/job?id=job")
    expect(page.locator(".reason")).to_contain_text("keeps clear of the power limit of 0 kW")

    show(page, "Overview")
    expect(page.locator(".notice").first).to_contain_text("texas is over its power limit.")
    page.get_by_role("link", name="See the events").click()
    expect(page.locator(".top [aria-current]")).to_have_text("Sites")
    expect(page.locator(".events li")).to_contain_text(re.compile("heat wave.*In force.*The utility called."))
    project.now += MINUTE
    page.get_by_role("button", name="End now").click()
    page.get_by_role("dialog").get_by_role("button", name="End now").click()
    expect(page.locator(".events li")).to_contain_text("Over")
    expect(page.get_by_role("status")).not_to_contain_text("power limit")
    page.goto("/slackwater/#/job?id=job")
    expect(page.locator(".reason")).to_contain_text("Wait until 7 Jan 02:00")
    expect(page.locator(".reason")).not_to_contain_text("limit")


def test_a_reason_prices_the_cheaper_hour_and_names_who_has_it(page, project):
    project.write_policy(batch={"late_penalty": 3.5})
    project.prices("TEXAS", [90, 90, 10, 50] + [90] * 20)
    for name in ("first", "second"):
        project.submit(name)
    page.goto("/slackwater/#/job?id=second")
    expect(page.locator(".reason")).to_contain_text("at 7 Jan 02:00 would save 0.32 USD, and start 1h sooner, but")
    expect(page.get_by_role("row", name="Passed over")).to_contain_text("1 h sooner$0.08−$0.32")  # noqa: RUF001
    expect(page.locator("main")).not_to_contain_text(re.compile("score", re.IGNORECASE))
    expect(page.locator(".window i.margin")).to_be_visible()
    page.locator(".rivals").get_by_role("link", name="first").click()
    expect(page.locator(".reason")).to_contain_text("the best free room")
    show(page, "Overview")
    expect(page.locator(".legend")).to_contain_text("Risk margin")


def test_the_late_tile_opens_just_the_jobs_that_it_counts(page, project):
    for name, home, days in (("old", "texas", 40), ("here", "texas", 0), ("there", "virginia", 0)):
        project.submit(name, home=home, sites=(home,), slack=0 * HOUR)
        project.start(name)
        project.finish(name, 2 * HOUR)
        project.now += days * 24 * HOUR
    for view, late in {"": ["there", "here"], "savings?site=texas": ["here"]}.items():
        page.goto(f"/slackwater/#/{view}")
        page.locator("a.tile", has_text=f"{len(late)} late").click()
        expect(page.locator("td.name a")).to_have_text(late)
    page.get_by_role("link", name="Last days: 30").click()
    expect(page.locator("td.name a")).to_have_text(["here", "old"])


def test_a_job_in_kueues_queue_is_not_shown_as_running(page, project):
    project.submit("job", slack=0 * HOUR)
    entry = project.ledger.claim("job")
    project.ledger.report(entry.request, entry.open_run.model_copy(update={"queued": "Kueue has no quota for it."}))
    page.goto("/slackwater/#/job?id=job")
    expect(page.locator(".job-title")).to_contain_text("In Kueue's queue")
    expect(page.locator("main .notice")).to_have_text("It has not started. Kueue has no quota for it.")
    expect(page.locator("main")).not_to_contain_text("Running")
    show(page, "Overview")
    expect(page.locator(".brief").first).to_contain_text("in Kueue's queue")


def test_on_a_phone_no_view_squeezes_overlaps_or_cuts_off_its_text(page, project):
    project.write_fleet(site("texas"), endpoints=[{"name": "chat", "home": "texas", "slo": {"p95_ms": 800}}])
    project.prices("TEXAS", [90, 9000, 10, 50] + [90] * 20, source=GENERATED)
    Run(project, [Task("prepare"), Task("embed", ("prepare",))], 12 * HOUR).submit("prepare")
    move = {"endpoint": "chat", "source": "texas", "target": "virginia", "move_class": "risky", "steps": (10, 100)}
    with project.store.write() as tx:
        save_migration(tx, Migration(id="m", reason="Stress.", started_at=T0, drill="drill", **move))
        event = GridEvent(id="heat", site="texas", stress="high", limit_kw=6, start=T0, end=T0 + HOUR)
        replace_events(tx, "manual", [event], T0)
    page.set_viewport_size({"width": 390, "height": 800})
    stage = project.find("dag.prepare").id
    views = {"": ".legend", "sites": ".legend", "jobs": "td", "endpoints": ".columns", "feeds": "td"}
    for view, last in (views | {f"job?id={stage}": ".history"}).items():
        page.goto(f"/slackwater/#/{view}")
        expect(page.locator(f"main[aria-busy=false] {last}").first).to_be_visible()
        assert page.evaluate(LAYOUT_FAULTS) == [], view


def test_back_retraces_each_step_inside_a_frame_that_comes_and_goes(page, project, monkeypatch):
    monkeypatch.setattr(data, "all_dag_ids", lambda: ["dag"])
    project.submit("job")
    page.route("**/plugin/**", lambda route: route.fulfill(content_type="text/html", body=AIRFLOW))
    page.goto("/plugin/slackwater/slackwater/#/feeds")
    frame = page.frame_locator("iframe")
    show(frame, "Jobs")
    frame.get_by_role("link", name="All", exact=True).click()
    frame.get_by_role("link", name="job", exact=True).click()
    frame.get_by_role("link", name="Open the task").click()
    expect(page.locator("iframe")).to_have_count(0)
    for shown, text in ((".job-title", "job"), (".choices [aria-current]", "All"), (".choices [aria-current]", "Open")):
        page.evaluate("history.back()")
        expect(frame.locator(shown)).to_contain_text(text)
    page.evaluate("history.back()")
    expect(frame.locator(".top [aria-current]")).to_have_text("Feeds")


def test_the_keyboard_alone_pages_searches_and_pauses(page, project):
    project.submit("model", gpus=1)
    add_waiting(project.ledger, "model", 60)
    page.goto("/slackwater/#/jobs")

    page.get_by_role("button", name="Next").press("Enter")
    expect(page.locator(".pager")).to_contain_text("26 to 50 of 61")
    expect(page.get_by_role("button", name="Next")).to_be_focused()
    page.get_by_role("searchbox").press_sequentially("team_17")
    expect(page.locator("tbody tr")).to_have_count(2)

    page.get_by_role("button", name="Pause shifting").press("Enter")
    page.keyboard.type("A drill\n")
    expect(page.get_by_role("status")).to_contain_text("op paused it at 7 Jan 00:00: “A drill”")
    expect(page.get_by_role("button", name="Resume shifting")).to_be_focused()


def test_the_statement_shows_the_demand_charge_in_the_currency_of_the_fleet(page, project):
    texas = site("texas") | {"demand_charges": [{"usd_per_kw": 10}]}
    project.write_fleet(texas, currency={"code": "EUR", "usd_rate": 2})
    project.prices("TEXAS", [100] * 24)
    project.submit("job", slack=HOUR / 4)
    project.start("job")
    project.finish("job", HOUR)
    project.ledger.settle()
    page.goto("/slackwater/#/savings")
    expect(page.get_by_role("row", name="Demand")).to_contain_text("€40.00")
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV of all months").click()
    assert '"demand","EUR",40.0,40.0,0.0' in download.value.path().read_text()


def test_a_submitted_job_is_found_by_its_image_and_then_given_a_priority_hurried_and_cancelled(
    page, project, monkeypatch
):
    def confirm(button, action=None, text=None):
        page.get_by_role("button", name=button).click()
        if text:
            page.get_by_role("dialog").get_by_label("Priority", exact=True).fill(text)
        page.get_by_role("dialog").get_by_role("button", name=action or button).click()
        expect(page.get_by_role("dialog")).to_have_count(0)

    monkeypatch.setattr("slackwater_airflow.web.store.fail_task", (failed := []).append)
    project.prices("TEXAS", [90] * 5 + [10] * 9)
    for name, image, user in ((HOSTILE, "ml/embed:1", "ada"), ("tune", "ml/train:2", "grace")):
        labels = JobLabels(name=name, image=image, submitter=user)
        project.ledger.submit(project.request(user, gpus=1, task="run").model_copy(update={"labels": labels}))
    page.goto("/slackwater/#/jobs")
    page.get_by_role("searchbox").fill("ml/embed")
    expect(page.locator("td.name")).to_have_text([f"{HOSTILE}ml/embed:1by ada"])
    page.locator("td.name a").click()
    expect(page.locator(".facts")).to_contain_text("Imageml/embed:1Submitted byada")

    confirm("Priority", "Change priority", "-7")
    assert project.ledger.entry("ada").remaining.priority == -7
    confirm("Run now")
    assert project.placement("ada").start == T0 < project.placement("grace").start
    confirm("Cancel job")
    expect(page.locator(".job-title")).to_contain_text("Cancelled")
    expect(page.locator("[data-job]")).to_have_count(0)
    assert [owner.task_id for owner in failed] == ["run"]


def test_a_user_with_rights_on_one_dag_sees_its_jobs_its_savings_and_its_csv(page, window, project, monkeypatch):
    add_two_teams(project)
    page.context.add_cookies([{"name": "_token", "value": token_of("user"), "url": window[1]}])
    with rights_on_one_dag(monkeypatch):
        page.goto("/slackwater/#/savings")
        teams = page.locator(".card", has_text="By team")
        expect(teams.locator("tbody tr")).to_have_text([re.compile(r"vision1\$0\.64")])
        teams.get_by_role("link", name="vision").click()
        expect(page.locator(".filter")).to_contain_text("Team: vision")
        with page.expect_download() as download:
            page.get_by_role("group", name="Export CSV").get_by_role("link", name="Jobs").click()
        assert download.value.suggested_filename.startswith("slackwater-savings-by-job-team-vision-from-2030-01-03")
        assert [line.split(",")[0] for line in download.value.path().read_text().split()] == ['"job"', '"vision-ended"']

        page.goto("/slackwater/#/jobs?shown=all")
        expect(page.locator("td.name a")).to_have_text(["vision-waits", "vision-ended"])
        page.get_by_role("link", name="vision-waits").click()
        expect(page.get_by_role("button", name="Run now")).to_be_enabled()
        expect(page.get_by_role("button", name="Priority")).to_be_disabled()
        page.goto("/slackwater/#/job?id=speech-waits")
        expect(page.locator(".empty")).to_contain_text("No job to show")
