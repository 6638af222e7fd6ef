"""Whatever route is added to the app, these tests walk it."""

import re
import subprocess
import sys

import pytest
from airflow.api_fastapi.app import get_auth_manager
from fastapi.routing import APIRoute

from slackwater_airflow.web.limits import MAX_BODY_BYTES
from testkit.projects import store_down
from testkit.web import APP, client_of, token_of

ROUTES = [(method, re.sub(r"\{.*?\}", "x", route.path)) for route in APP.routes for method in route.methods]
CHANGE_NOTHING = {("POST", "/api/v1/decisions")}
"""The (method, path) of routes that are not GET, and that a viewer may call all the same."""
WRITES = [route for route in ROUTES if route[0] not in ("GET", "HEAD")]


def answers(client, routes, **more):
    return {(method, path): client.request(method, path, **more).status_code for method, path in routes}


def test_every_route_answers_401_to_anonymous(client):
    assert all(isinstance(route, APIRoute) for route in APP.routes), "only these get the app's dependencies"
    assert {("GET", "/"), ("POST", "/api/v1/pause")} <= set(ROUTES)
    assert answers(client(None), ROUTES) == dict.fromkeys(ROUTES, 401)
    assert "Log in to Airflow" in client(None).get("/", headers={"Accept": "text/html"}).text


def test_fastapis_own_documentation_is_not_served(client):
    assert {client(None).get(path).status_code for path in ("/docs", "/redoc", "/openapi.json")} == {404}


def test_a_viewer_reads_every_route_and_writes_none(client):
    writes = [route for route in WRITES if route not in CHANGE_NOTHING]
    reads = answers(client("viewer"), set(ROUTES) - set(writes))

    assert answers(client("viewer"), writes, json={}) == dict.fromkeys(writes, 403)
    assert {route: status for route, status in reads.items() if status in (401, 403) or status >= 500} == {}


def test_every_route_of_the_api_refuses_a_parameter_that_it_does_not_know(client):
    admin, routes = client("admin"), [route for route in ROUTES if route[1].startswith("/api/")]
    refusals = {
        route: "'colour' is not a parameter" in admin.request(*route, params={"colour": 1}).text for route in routes
    }
    assert refusals == dict.fromkeys(routes, True)


def test_a_cookie_writes_only_from_the_page(client):
    browser, intent = client(None), {"X-Requested-With": "Slackwater"}
    browser.cookies["_token"] = token_of("admin")

    assert answers(browser, WRITES) == dict.fromkeys(WRITES, 403)
    assert answers(browser, WRITES, headers=intent | {"Sec-Fetch-Site": "same-site"}) == dict.fromkeys(WRITES, 403)
    assert browser.post("/api/v1/pause", headers=intent | {"Sec-Fetch-Site": "same-origin"}).status_code == 200


def test_a_user_runs_a_job_now_and_only_an_op_pauses(client, project):
    project.prices("TEXAS", [90] * 5 + [10] * 9)
    for name in ("hurried", "other"):
        assert project.submit(name, gpus=4).placement.start > project.now

    assert client("user").post("/api/v1/jobs/hurried/run-now").status_code == 200
    assert client("user").post("/api/v1/pause").status_code == 403
    assert project.placement("hurried").start == project.now < project.placement("other").start
    assert "user asked" in project.ledger.reason("hurried")

    assert client("op").post("/api/v1/pause", json={"reason": "a test"}).status_code == 200
    status = client("viewer").get("/data/status").json()
    assert (status["pause"]["by"], status["pause"]["reason"], status["may_pause"]) == ("op", "a test", False)
    assert project.placement("other").start == project.now
    client("op").post("/api/v1/resume")
    assert client("op").get("/data/status").json()["pause"] is None


def test_the_right_to_edit_one_dag_is_enough_for_its_jobs_and_for_nothing_else(client, project, monkeypatch):
    def only_its_own(method, user, access_entity=None, details=None):
        return method == "GET" or (details is not None and details.id == "dag")

    project.submit("ours", gpus=1)
    theirs = project.request("theirs", gpus=1)
    project.ledger.submit(theirs.model_copy(update={"owner": theirs.owner.model_copy(update={"dag_id": "other"})}))
    user = client("user")
    monkeypatch.setattr(get_auth_manager(), "is_authorized_dag", only_its_own)
    monkeypatch.setattr(get_auth_manager(), "get_authorized_dag_ids", lambda user, method="GET": {"dag"})

    assert [user.post(f"/api/v1/jobs/{name}/run-now").status_code for name in ("ours", "theirs")] == [200, 403]
    assert {user.post(f"/api/v1/{path}").status_code for path in ("jobs/theirs/cancel", "endpoints/x/wake")} == {403}


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/data/timeline?site=texsa", None, 422, "Did you mean 'texas'?"),
        ("/data/jobs?limit=1000", None, 422, "query.limit: Input should be less than or equal to 100."),
        ("/data/jobs?search=%00", None, 422, "NUL"),
        ("/data/job?id=none", None, 404, "no such job"),
        ("/static/absent.js", None, 404, "no such file"),
        ("/api/v1/jobs/x/priority", {}, 422, "priority: is required."),
        ("/api/v1/jobs?taem=vision", None, 422, "'taem' is not a parameter of this route. Did you mean 'team'?"),
        ("/api/v1/jobs?team=a&team=b", None, 422, "team may be given only once"),
        ("/api/v1/savings?by=tema", None, 422, "Did you mean 'team'?"),
        ("/data/jobs?user=ada", None, 422, "not a parameter"),
        ("/api/v1/pause", {"reason": "x" * 301}, 422, "300"),
        ("/api/v1/pause", {"reason": "x" * MAX_BODY_BYTES}, 413, "256 KiB"),
    ],
)
def test_bad_input_is_refused_with_its_cause(client, path, body, status, cause):
    reply = client("admin").request("GET" if body is None else "POST", path, json=body)
    assert reply.status_code == status
    assert cause in reply.json()["detail"]


def test_a_store_that_is_down_is_503_and_the_page_still_loads(client, project):
    client("admin").get("/data/status")
    with store_down(project):
        reply, page = client("admin").get("/data/overview"), client("admin").get("/")
    assert reply.status_code == 503
    assert "cannot be used" in reply.json()["detail"]
    assert "script-src 'self';" in page.headers["Content-Security-Policy"]


def test_the_server_reads_the_project_that_airflow_names_and_sees_its_edits(project, monkeypatch):
    monkeypatch.setenv("SLACKWATER_HOME", str(project.settings.home / "absent"))
    reply = client_of("admin").get("/data/sites")
    assert reply.status_code == 503
    assert "fleet.yaml" in reply.json()["detail"]

    monkeypatch.setenv("SLACKWATER_HOME", str(project.settings.home))
    assert client_of("admin").get("/data/sites").json()[0]["name"] == "texas"
    project.settings.fleet_path.write_text(project.settings.fleet_path.read_text().replace("texas", "ohio"))
    assert client_of("admin").get("/data/sites").json()[0]["name"] == "ohio"


def test_the_page_is_found_without_its_slash_and_plotly_is_sent_once(client):
    assert "<title>Slackwater" in client("viewer").get("http://testserver/slackwater").text
    first = client("viewer").get("/static/plotly.min.js")
    again = client("viewer").get("/static/plotly.min.js", headers={"If-None-Match": first.headers["ETag"]})
    assert "plotly.js" in first.text[:100]
    assert (again.status_code, again.content) == (304, b"")


def test_importing_the_plugin_loads_neither_the_app_nor_the_ledger():
    code = "import sys, slackwater_airflow.plugin; print([m for m in sys.argv[1:] if m in sys.modules])"
    heavy = ["slackwater_airflow.web.app", "slackwater.batch.ledger", "pandas", "plotly"]
    assert subprocess.check_output([sys.executable, "-c", code, *heavy], text=True).splitlines()[-1] == "[]"
