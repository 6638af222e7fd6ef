import csv
import getpass
import io
import json

import pytest

from slackwater.batch.ledger import Ledger
from slackwater.common.times import format_instant
from testkit.projects import HOUR, Project, add_two_teams


@pytest.fixture
def project(tmp_path, monkeypatch):
    add_two_teams(project := Project(tmp_path))
    monkeypatch.setattr(Ledger, "open", lambda _: project.ledger)
    return project


@pytest.fixture
def ask(slackwater, project):
    def as_json(*arguments):
        code, printed = slackwater(*arguments, "--json", "--home", project.settings.home)
        assert code == 0, printed
        return json.loads(printed)

    return as_json


def test_jobs_are_listed_and_filtered(slackwater, project, ask):
    def ids(*options):
        return sorted(job["id"] for job in ask("jobs", "list", *options))

    assert ids("--team", "vision") == ids("--dag", "vision_dag") == ["vision-ended", "vision-waits"]
    assert ids("--state", "waiting", "--search", "SPEECH") == ["speech-waits"]
    assert ids("--to", "2030-01-31T22:00:00Z") == ["vision-ended"]
    assert ids("--late") == ids("--at-risk") == ids("--site", "virginia") == []
    project.submit("hopeless", slack=-HOUR / 2)
    assert ids("--at-risk") == ["hopeless"]
    project.start("hopeless")
    project.finish("hopeless", HOUR)
    assert ids("--late") == ["hopeless"]
    printed = slackwater("jobs", "list", "--limit", 3)[1]
    assert ("vision_dag" in printed, "ended" in printed, "only the latest 3" in printed) == (True, False, True)


def test_a_job_is_run_now_given_a_priority_and_cancelled(slackwater, project, ask):
    assert project.placement("vision-waits").start > project.now
    assert ask("jobs", "run-now", "vision-w")["instance"]["start"] == format_instant(project.now)
    assert "with priority -3" in slackwater("jobs", "priority", "vision-waits", -3)[1]
    cancelled = ask("jobs", "cancel", "vision_dag.vision-waits")
    assert (cancelled["state"], cancelled["reason"]) == ("cancelled", f"Cancelled by {getpass.getuser()}.")
    assert ask("jobs", "cancel", "vision-waits") == cancelled
    assert ask("explain", "vision-waits")["decisions"][-1]["reason"] == cancelled["reason"]


def test_pause_starts_every_job_until_resumed_and_status_says_so(slackwater, project, ask):
    assert slackwater("pause", "--reason", "an audit")[0] == 0
    status = ask("status")
    assert (status["paused"], status["pause"]["reason"], status["waiting"]) == (True, "an audit", 2)
    assert {job["instance"]["start"] for job in status["jobs"]} == {format_instant(project.now)}
    assert [one["team"] for one in status["receipts"]] == ["speech", "vision"]
    assert "an audit" in slackwater("status")[1]
    assert [slackwater("resume")[1] for _ in range(2)] == ["Shifting has resumed.\n", "Shifting was not paused.\n"]
    assert project.submit("later", gpus=1).placement.start > project.now


def test_savings_are_the_same_as_text_csv_and_json(slackwater, ask):
    rows = csv.DictReader(io.StringIO(slackwater("savings", "--by", "team", "--csv")[1]))
    assert [(row["team"], row["saving_usd"]) for row in rows] == [("vision", "0.64"), ("speech", "0.32")]
    assert [one["key"] for one in ask("savings", "--team", "speech")["items"]] == ["2030-02"]
    lines = [line.replace("00 USD", "").split()[:4] for line in slackwater("savings", "--by", "team")[1].splitlines()]
    assert lines[3:6] == [["vision", "1", "0", "0.64"], ["speech", "1", "0", "0.32"], ["Total", "2", "0", "0.96"]]


def test_the_other_reports_take_json(ask):
    assert ask("curtailment", "report") == []
    assert ask("drill", "grid-stress").keys() == {"lines", "passed"}


def test_bad_input_is_refused_with_its_cause_and_changes_nothing(slackwater, project):
    causes = {
        ("jobs", "cancel", "vision"): "could be any of 2 jobs",
        ("jobs", "cancel", ""): "No job has the id ''",
        ("jobs", "cancel", "vision-ended"): "has ended already",
        ("jobs", "run-now", "vision-ended"): "its state is succeeded",
        ("jobs", "priority", "vision-waits", 10**12): "priority: should be less than",
        ("jobs", "list", "--state", "wating"): "Did you mean 'waiting'?",
        ("savings", "--from", "2030-02-01T00:00Z", "--to", "2030-01-01T00:00Z"): "--from must be before",
        ("savings", "--csv", "--json"): "not both",
        ("pause", "--reason", "x" * 301): "at most 300",
    }
    before = project.ledger.entry("vision-waits")
    for arguments, cause in causes.items():
        code, printed = slackwater(*arguments)
        assert (code, cause in printed) == (1, True), printed
    assert project.ledger.entry("vision-waits") == before
