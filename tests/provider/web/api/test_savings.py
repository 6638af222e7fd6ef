import csv
import io

import pytest

from testkit.projects import Project, add_two_teams
from testkit.rights import rights_on_one_dag


@pytest.fixture
def project(tmp_path, store_url):
    add_two_teams(project := Project(tmp_path, store_url))
    return project


def saved(report):
    return [(one["key"], round(one["saving_usd"], 6)) for one in report["items"]]


def rows(reply):
    return list(csv.DictReader(io.StringIO(reply.raise_for_status().text)))


def test_savings_are_summed_and_filtered_by_team_dag_site_and_month(get):
    assert saved(get("savings", by="team")) == [("vision", 0.64), ("speech", 0.32)]
    assert saved(get("savings", by="dag")) == [("vision_dag", 0.64), ("speech_dag", 0.32)]
    assert saved(get("savings", by="site")) == [("texas", 0.96)]
    assert saved(get("savings", by="month")) == [("2030-01", 0.64), ("2030-02", 0.32)]
    for filters in ({"team": "speech"}, {"dag_id": "speech_dag"}, {"days": 1}, {"since": "2030-02-01T00:00:00Z"}):
        assert saved(get("savings", **filters)) == [("2030-02", 0.32)]
    assert get("savings", until="2030-02-01T00:00:00Z")["total"]["saving_usd"] == pytest.approx(0.64)
    assert [(one["job_id"], one["team"]) for one in get("receipts", team="vision")["items"]] == [
        ("vision-ended", "vision")
    ]


def test_a_csv_has_the_team_and_its_name_says_its_filter(client):
    viewer = client("viewer")

    def name(**params):
        return (
            viewer.get("/api/v1/savings.csv", params=params).headers["Content-Disposition"].removeprefix("attachment; ")
        )

    assert [row["team"] for row in rows(viewer.get("/api/v1/savings.csv?by=job"))] == ["vision", "speech"]
    assert name(by="team") == 'filename="slackwater-savings-by-team-to-2030-02-01.csv"'
    assert name(by="job", team='a"\r\n/b', site="texas", days=7) == (
        'filename="slackwater-savings-by-job-team-a_b-site-texas-from-2030-01-26-to-2030-02-01.csv"'
    )
    assert name(dag_id="café", until="2030-02-01T00:00:00Z") == (
        "filename*=UTF-8''slackwater-savings-by-month-dag-caf%C3%A9-to-2030-01-31.csv"
    )
    assert "statements-2030-01.csv" in viewer.get("/data/statements.csv?month=2030-01").headers["Content-Disposition"]


def test_a_user_with_rights_on_one_dag_sees_and_changes_only_its_jobs(client, airflow, monkeypatch):
    user, admin = client("user"), client("admin")
    lists = ["api/v1/jobs", "api/v1/jobs?search=ended", "api/v1/receipts", "api/v1/savings?by=team"]
    lists += [f"api/v1/savings.csv?by={by}" for by in ("job", "team", "dag")]
    lists += [f"data/{path}" for path in ("overview", "jobs?shown=all", "timeline?site=texas", "savings")]
    asked_for = [
        "api/v1/jobs?team=speech",
        "api/v1/receipts?dag_id=speech_dag",
        "api/v1/savings.csv?by=job&team=speech",
    ]
    hidden = ["api/v1/jobs/speech-waits", "api/v1/receipts/speech-ended", "api/v1/decisions?job_id=speech-waits"]
    hidden += ["data/job?id=speech-waits", "data/task?dag_id=speech_dag&run_id=run&task_id=speech-waits"]

    with rights_on_one_dag(monkeypatch):
        for path in lists:
            text = user.get(path).raise_for_status().text
            assert ("vision" in text, "speech" in text, "speech" in admin.get(path).text) == (True, False, True), path
        assert [path for path in asked_for if "speech" in user.get(path).raise_for_status().text] == []
        assert [row["saving_usd"] for row in rows(user.get("api/v1/savings.csv?by=site"))] == ["0.64"]
        assert [user.get(path).status_code for path in hidden] == [404] * len(hidden)
        assert [block["kind"] for block in user.get("data/timeline?site=texas").json()["blocks"]].count("planned") == 2
        assert user.get("data/statements.csv").status_code == 403
        for order, status in (("run-now", 200), ("cancel", 202)):
            replies = [user.post(f"api/v1/jobs/{team}-waits/{order}") for team in ("vision", "speech")]
            assert [reply.status_code for reply in replies] == [status, 404]
    assert airflow.stopped == ["vision-waits"]
