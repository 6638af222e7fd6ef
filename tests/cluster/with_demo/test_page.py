"""The page inside the demo's Airflow, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from slackwater.batch.jobs import JobState
from testkit.browser import chromium, tab
from testkit.tools import wait_for


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def log_in(page, demo, user):
    """From the address that the demo prints. Returns the page's frame."""
    page.goto(re.search(r"page: (\S+)", demo.printed)[1])
    page.locator("input[name=username]").fill(user)
    page.locator("input[name=password]").fill(demo.password)
    page.keyboard.press("Enter")
    frame = page.frame_locator("iframe[title=Slackwater]")
    expect(frame.get_by_role("heading", name="Slackwater")).to_be_visible()
    return frame


@pytest.fixture(scope="module")
def page(browser, demo):
    with tab(browser, demo.url) as page:
        log_in(page, demo, "admin")
        yield page


@pytest.fixture
def frame(page):
    return page.frame_locator("iframe[title=Slackwater]")


def trigger_by_form(page, dag_id, **fields):
    """Returns the run's id."""
    page.goto(f"/dags/{dag_id}")
    page.get_by_test_id("trigger-dag-button").click()
    form = page.get_by_role("dialog")
    for name, value in fields.items():
        form.locator(f"[name=element_{name}]").fill(value)
        form.locator(f"[name=element_{name}]").blur()
    with page.expect_response(lambda reply: reply.request.method == "POST" and "dagRuns" in reply.url) as made:
        form.get_by_test_id("trigger-dag-submit").click()
    run = made.value.json()
    page.goto("about:blank")  # The run's page keeps the API server busy.
    assert {name: str(run["conf"][name]) for name in fields} == fields
    return run["dag_run_id"]


@pytest.fixture(scope="module")
def job_of(page, demo):
    """The sample jobs, submitted by form. Gives the id of a task's job, once it has one."""
    run_id, session = trigger_by_form(page, "slackwater_demo", gpus="2"), demo.session("admin")

    def look_up(task_id):
        task = {"dag_id": "slackwater_demo", "run_id": run_id, "task_id": task_id}
        reply = session.get(f"{demo.url}/slackwater/data/task", params=task)
        return reply.ok and reply.json()["why"]["job"]["id"]

    return lambda task_id: wait_for(lambda: look_up(task_id), f"the job of {task_id}", 300)


def test_run_now_starts_a_long_job_that_was_waiting_for_a_cheaper_hour(page, frame, demo, job_of):
    job_id = job_of("evaluate")
    planned = demo.ledger.entry(job_id).placement.start
    page.goto(f"/plugin/slackwater/slackwater/#/job?id={job_id}")
    expect(frame.locator(".reason")).to_contain_text("Wait until")

    frame.get_by_role("button", name="Run now").click()
    frame.get_by_role("dialog").get_by_role("button", name="Run now").click()

    expect(frame.locator(".reason")).to_contain_text("admin asked")
    wait_for(lambda: demo.ledger.entry(job_id).state is not JobState.WAITING, "the task to start")
    assert demo.ledger.entry(job_id).runs[0].placement.start < planned


def test_the_page_is_in_the_navigation_and_follows_airflows_theme(page, frame, demo, job_of):
    site = demo.ledger.entry(job_of("finetune")).placement.site
    page.get_by_role("link", name="Home").first.click()
    page.get_by_role("link", name="Slackwater", exact=True).click()

    expect(frame.locator(".tile .label")).to_contain_text(["Running", "Waiting", "Saved", "avoided", "On time"])
    expect(frame.locator(".brief").last).to_contain_text(re.compile("prepare|embed|evaluate|finetune"))
    # The chart opens on the site of whichever job is running.
    frame.get_by_role("navigation", name="Site").get_by_role("link", name=site).click()
    expect(frame.locator(".chart")).to_contain_text("Power price, $/MWh · generated, not real")
    expect(frame.locator(".chart")).to_contain_text("finetune")
    expect(frame.locator(".legend")).to_contain_text("80% band")
    for theme in ("dark", "light"):
        page.emulate_media(color_scheme=theme)
        expect(page.locator("html")).to_have_class(re.compile(theme))
        expect(frame.locator("html")).to_have_attribute("data-theme", theme)

    frame.get_by_role("link", name="Feeds", exact=True).click()
    expect(frame.get_by_role("row", name="generated generated")).to_contain_text("Healthy")
    expect(page).to_have_url(re.compile("/plugin/slackwater/slackwater/#/feeds$"))


def test_the_why_view_shows_the_runner_up_and_leads_to_its_task_and_back(page, frame, job_of):
    page.goto("/plugin/slackwater/slackwater/#/jobs")
    frame.locator(f"a[href$='{job_of('finetune')}']").click()
    expect(frame.locator("tbody tr")).to_contain_text(
        ["Chosen", re.compile("Runner-up|Passed over"), "At once, at home"]
    )

    frame.get_by_role("link", name="Open the task").click()
    expect(page.get_by_role("link", name="Details")).to_be_visible()
    for shown in (".job-title", ".choices"):
        page.evaluate("history.back()")
        expect(frame.locator(shown)).to_be_visible()
    page.evaluate("history.forward()")
    frame.get_by_role("link", name="Open the task").click()
    page.get_by_role("link", name="Details").click()
    page.get_by_role("link", name="Why here, why then").click()

    expect(frame.locator(".facts")).to_contain_text(job_of("finetune"))


def test_a_pipeline_is_drawn_as_one_timeline(page, frame, job_of):
    page.goto(f"/plugin/slackwater/slackwater/#/job?id={job_of('prepare')}")
    card = frame.locator(".card", has_text="Its pipeline")
    expect(card.get_by_role("link")).to_have_text(["prepare", "transcribe", "index"])
    expect(card.locator(".stages i.critical")).to_have_count(3)
    expect(card.locator(".facts")).to_contain_text(re.compile(r"Slack left\d.*Expected saving-?\$\d"))

    card.get_by_role("link", name="index").click()
    expect(frame.locator(".reason")).to_contain_text("booked in advance, to follow transcribe")


def test_a_job_from_the_form_is_listed_by_its_name_and_runs_to_its_end(page, frame, demo):
    trigger_by_form(page, "slackwater_submit_job", name="from-the-form", duration="1s", deadline="2m")
    page.goto("/plugin/slackwater/slackwater/#/jobs?shown=all&search=from-the-form")
    expect(frame.locator("td.name")).to_have_text("from-the-formexample/embed:1by admin")
    page.goto("about:blank")

    def receipts():
        return session.get(f"{demo.url}/slackwater/api/v1/receipts?search=from-the-form").json()["items"]

    session = demo.session("viewer")
    assert wait_for(receipts, "the form's job to end", 300)[0]["state"] == "succeeded"


def test_anonymous_is_refused_and_a_viewer_only_looks(browser, demo, job_of):
    data, body = f"{demo.url}/slackwater/data", {"id": job_of("finetune")}
    assert demo.session(None).get(f"{data}/overview").status_code == 401
    assert demo.session(None).get(f"{demo.url}/slackwater").status_code == 401
    assert demo.session("viewer").post(f"{demo.url}/slackwater/api/v1/jobs/{body['id']}/run-now").status_code == 403

    with tab(browser, demo.url) as page:
        frame = log_in(page, demo, "viewer")
        frame.locator(f"a[href$='{body['id']}']").click()
        expect(frame.get_by_role("button", name="Run now")).to_be_disabled()
        expect(frame.get_by_role("button", name="Pause shifting")).to_be_disabled()
