from dataclasses import replace

import pytest
import typer
from typer.testing import CliRunner

from slackwater.cli.doctor.checks import examine
from slackwater.cli.doctor.command import doctor
from slackwater.cli.doctor.context import CheckContext
from slackwater.feeds import FeedError
from testkit.http import Response
from tests.feeds.project import POOL, SITE, ZONE
from tests.feeds.services import HOUR

BOTH = {"weights": {"cost": 1, "carbon": 1}}


def problems(project):
    results = examine(CheckContext(project.settings, project.now, project.credentials, project.clock))
    return [f"{result.subject}: {result.text}" for result in results if result.level == "problem"]


def command(home):
    app = typer.Typer()
    app.command()(doctor)
    return CliRunner().invoke(app, ["--home", str(home)])


def test_a_sound_project_has_no_problem_and_nothing_that_was_tried_is_stored(project):
    project.write(*map(project.feed, ("ercot", "neso", "openadr")), batch=BOTH)
    assert problems(project) == []
    assert {request.path.split("/")[1] for request in project.server.requests} == {"ercot", "neso", "openadr"}
    assert project.rows() == project.rows("feeds") == project.rows("grid_events") == 0


def test_each_feed_that_is_wrong_is_named_with_its_cause(project):
    project.password, project.services.empty = "not-the-key", True
    project.write(project.feed("pjm"), project.feed("neso"), project.feed("neso", "typo", {"regio": 1}))
    found = problems(project)
    causes = [
        "feed pjm: PJM answered 401",
        "feed neso: It answers, but has no recent",
        "feed typo: ",
        "Z price_usd_per_mwh: No",
    ]
    assert [text[: len(cause)] for text, cause in zip(found, causes, strict=True)] == causes


def test_carbon_of_the_other_kind_is_an_error_as_a_source_and_as_a_fallback(project):
    project.write(project.feed("caiso"), project.feed("watttime"), batch=BOTH)
    (found,) = problems(project)
    assert "plans on average carbon, but the feeds give marginal_carbon_g_per_kwh" in found
    project.write(
        project.feed("caiso"), project.feed("neso", fallback="watttime"), project.feed("watttime"), batch=BOTH
    )
    assert problems(project) == [
        "feed neso: Its fallback watttime cannot stand in: it gives Z marginal_carbon_g_per_kwh."
    ]


def test_a_feed_that_answers_but_is_stale_is_a_problem(project):
    project.write(project.feed("caiso", options={"market": "real-time"}, stale_after="1m"))
    (found,) = problems(project)
    assert "past its limit of 1m" in found


def test_a_feed_that_fails_in_the_dag_or_is_no_longer_run_is_a_problem(project):
    project.services.fault = lambda _: Response(status=403)
    with pytest.raises(FeedError):
        project.run("caiso")
    project.services.fault = None
    project.advance(HOUR)
    failed, stopped = problems(project)
    assert "last try, at 2026-06-10T12:02:00Z, failed: CAISO answered 403" in failed
    assert "Is slackwater_ingest running?" in stopped


def test_a_pool_larger_than_its_cloud_quota_is_a_problem(project):
    pool = POOL | {"purchase": "spot", "market": ZONE, "gpus": 16}
    project.write(project.feed("aws"), sites=[SITE | {"energy": "included", "pools": [pool]}])
    assert problems(project) == ["pool home/main: It has 16 GPUs, but the account's quota allows 8. Raise it."]


def test_feeds_are_still_tried_when_the_policy_and_the_store_are_broken(project, tmp_path):
    project.write(project.feed("caiso"), project.feed("neso"), slot="7m")
    (tmp_path / "junk.db").write_text("This is no database." * 100)
    project.settings = replace(project.settings, store_url=f"sqlite:///{tmp_path}/junk.db")
    assert [text.partition(":")[0] for text in problems(project)] == ["policy", "store"]
    assert project.server.requests


def test_the_command_exits_with_1_on_a_finding_and_creates_no_store(project, tmp_path):
    project.write(project.feed("generated"))
    assert command(tmp_path).exit_code == 0
    (empty := tmp_path / "empty").mkdir()
    result = command(empty)
    assert (result.exit_code, list(empty.iterdir())) == (1, [])
    assert "fleet.yaml: cannot be read" in result.output
