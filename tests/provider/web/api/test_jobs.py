import pytest

from slackwater.batch.intake.store import submissions
from slackwater.batch.intake.submitting import NotOursError, check_first_job, take
from slackwater.batch.jobs import JobLabels
from slackwater.common.times import format_instant
from slackwater.errors import InputError
from slackwater_airflow.tasks.submissions import sweep_submissions
from testkit.projects import HOUR, MINUTE, T0

JOB = {"image": "example/embed:1", "duration": "1h", "deadline": "12h"}


@pytest.fixture
def plan(project):
    """Books submissions, as their DAG runs would."""

    def book(*ids):
        for job_id in ids:
            checked = take(project.ledger, job_id, f"run-{job_id}")
            request = project.request(job_id, gpus=1, team=checked["team"] or None)
            project.ledger.submit(request.model_copy(update={"labels": JobLabels(**checked)}))

    return book


def test_a_repeat_gives_the_first_answer_until_its_key_expires(project, post, airflow):
    first = post("jobs", JOB, "key")
    take(project.ledger, first.json()["id"], "a run")
    project.now += HOUR
    airflow.problem = "The DAG is paused."
    again = post("jobs", dict(reversed(JOB.items())) | {"gpus": 1}, "key")

    assert (first.status_code, first.json()["deadline"]) == (202, format_instant(T0 + 12 * HOUR))
    assert (again.text, again.headers["Idempotent-Replayed"], len(airflow.started)) == (first.text, "true", 1)
    assert first.headers["Location"] == f"/slackwater/api/v1/jobs/{first.json()['id']}"
    assert "different request" in post("jobs", JOB | {"gpus": 2}, "key").json()["detail"]
    assert "different request" in post(f"jobs/{first.json()['id']}/cancel", key="key").json()["detail"]
    assert post("jobs", JOB, "other").status_code == 503

    airflow.problem = ""
    theirs = post("jobs", JOB, "key", role="admin")
    project.now += 7 * 24 * HOUR
    assert len({reply.json()["id"] for reply in (first, theirs, post("jobs", JOB, "key"))}) == 3


def test_a_key_that_outlasts_its_submission_still_starts_nothing(project, post, airflow):
    first = post("jobs", JOB, "key").json()["id"]
    post(f"jobs/{first}/cancel")
    with project.store.write() as tx:
        submissions.tidy(tx, closed_before=T0 + HOUR)

    assert (post("jobs", JOB, "key").json()["id"], len(airflow.started)) == (first, 1)


def test_a_submission_that_cannot_be_on_time_is_refused_unless_its_sender_insists(post):
    for change in ({"deadline": "59m"}, {"not_before": "11h1m"}, {"deadline": "119m", "speeds": {"H100": 0.5}}):
        refused = post("jobs", JOB | change)
        assert (refused.status_code, "at least 1m after" in refused.text, "allow_late" in refused.text) == (
            422,
            True,
            True,
        )

    changes = [
        {"not_before": "11h"},
        {"deadline": "40m", "speeds": {"H100": 2}},
        {"deadline": "1m", "allow_late": True},
    ]
    answers = [post("jobs", JOB | change).json() for change in changes]
    assert [one["at_risk"] for one in answers] == [False, False, True]
    assert "be late" in answers[-1]["reason"]


def test_a_retry_ends_what_a_crash_left_half_done(project, post, get, airflow):
    airflow.dies = True
    with pytest.raises(ConnectionError):
        post("jobs", JOB, "submit")
    job_id = post("jobs", JOB, "submit").json()["id"]
    assert [one.id for one in airflow.started.values()] == [one["id"] for one in get("jobs")["items"]] == [job_id]

    project.submit("task")
    airflow.dies = True
    with pytest.raises(ConnectionError):
        post("jobs/task/cancel", key="cancel")
    replies = [post("jobs/task/cancel", key="cancel").json() for _ in range(2)]
    assert [(one["state"], one["reason"]) for one in replies] == [("cancelled", "Cancelled by user.")] * 2
    assert (project.submit("task").state, project.placement("task")) == ("cancelled", None)


def test_one_run_takes_a_submission_and_none_takes_one_that_is_cancelled_or_no_longer_allowed(project, post, get):
    taken, cancelled, banned = (post("jobs", JOB | {"not_before": "1h"}).json()["id"] for _ in range(3))
    post(f"jobs/{cancelled}/cancel")
    project.now += HOUR

    assert take(project.ledger, taken, "first") == take(project.ledger, taken, "first")
    assert take(project.ledger, taken, "first")["not_before"] == format_instant(T0 + HOUR)
    with pytest.raises(NotOursError, match="belongs to the run first"):
        take(project.ledger, taken, "second")
    with pytest.raises(NotOursError, match="Cancelled by user"):
        take(project.ledger, cancelled, "run")
    check_first_job(project.ledger, taken)
    project.submit(taken)
    with pytest.raises(InputError, match="has had its one job"):
        check_first_job(project.ledger, taken)

    project.write_policy()
    with pytest.raises(InputError, match="does not allow"):
        take(project.ledger, banned, "run")
    assert [get(f"jobs/{one}")["state"] for one in (taken, cancelled, banned)] == ["waiting", "cancelled", "failed"]


def test_past_the_backlog_writes_get_429_and_advice_goes_on(project, post):
    needs = {"duration": "1h", "deadline": "12h"}
    project.submit("a DAG's job does not count", gpus=1)
    booking = post("decisions", needs | {"book": True}).json()["job_id"]
    post("jobs", JOB, "early")
    post("jobs", JOB)

    for refused in (post("jobs", JOB, "late"), post("decisions", needs | {"book": True})):
        assert (refused.status_code, refused.headers["Retry-After"]) == (429, "60")
    assert (post("jobs", JOB, "early").status_code, post("decisions", needs).status_code) == (202, 200)
    post(f"jobs/{booking}/cancel")
    assert post("jobs", JOB, "late").status_code == 202


def test_a_running_job_keeps_its_gpus_until_its_pod_is_gone_and_an_ended_one_cannot_be_cancelled(
    project, post, airflow
):
    for name, starts_pod in (("pod", True), ("sensor", False)):
        project.submit(name, gpus=1, slack=0 * HOUR, starts_pod=starts_pod)
        project.start(name)

    assert post("jobs/pod/cancel").json()["state"] == "running"
    assert "does not run them" in post("jobs/sensor/cancel").json()["detail"]
    assert airflow.stopped == ["pod"]
    project.finish("sensor", HOUR)
    assert (post("jobs/sensor/cancel").status_code, post("jobs/absent/cancel").status_code) == (409, 404)


def test_pages_hold_each_job_once_while_more_arrive(project, post, get):
    names = []
    for number in range(3):
        names += [post("jobs", JOB).json()["id"], *(project.submit(f"{number}{n}", gpus=1).id for n in "ab")]
        project.now += MINUTE
    seen, page = [], {"next_cursor": ""}
    while page["next_cursor"] is not None:
        page = get("jobs", limit=2, cursor=page["next_cursor"])
        seen += page["items"]
        project.submit(f"later-{len(seen)}", gpus=1, home="virginia", sites=("virginia",))

    def ids(**filters):
        return sorted(one["id"] for one in get("jobs", **filters)["items"])

    assert sorted(one["id"] for one in seen) == sorted(names)
    assert [one["submitted_at"] for one in seen] == sorted((one["submitted_at"] for one in seen), reverse=True)
    assert ids(state="accepted") == ids(dag_id="slackwater_submit_job") == sorted(names[::3])
    assert ids(site="texas", since=format_instant(T0 + MINUTE), until=format_instant(T0 + 2 * MINUTE)) == ["1a", "1b"]
    assert ids(task_id="2b", state=["waiting", "running"]) == ["2b"]


def test_submissions_are_shown_and_found_by_name_image_sender_and_team_before_and_after_they_are_planned(
    post, get, plan
):
    first = post("jobs", JOB | {"name": "Nightly 100%", "team": "vision"}).json()["id"]
    second = post("jobs", JOB | {"image": "example/whisper:3@sha256:0a"}, role="admin").json()["id"]

    def ids(**filters):
        return [one["id"] for one in get("jobs", **filters)["items"]]

    for state in ("accepted", "waiting"):
        shown = {one["id"]: (one["name"], one["image"], one["sender"]) for one in get("jobs", state=state)["items"]}
        assert shown == {
            first: ("Nightly 100%", "example/embed:1", "user"),
            second: ("whisper:3", "example/whisper:3@sha256:0a", "admin"),
        }
        assert ids(team="vision") == ids(search="nightly EMBED") == ids(search="0%") == ids(sender="user") == [first]
        assert ids(search="admin") == ids(search="example/whisper") == ids(search=second[:9]) == [second]
        assert ids(team="vis") == ids(search="nightly whisper") == []
        plan(first, second)


def test_a_job_that_is_booked_just_after_its_submission_was_cancelled_is_cancelled_by_the_sweep(project, post, get):
    job_id = post("jobs", JOB).json()["id"]
    take(project.ledger, job_id, "run")
    post(f"jobs/{job_id}/cancel")
    project.submit(job_id)

    sweep_submissions(project.ledger)
    assert [get(f"jobs/{job_id}")[name] for name in ("state", "reason")] == ["cancelled", "Cancelled by user."]


def test_run_now_priority_and_pause_answer_with_what_is_then_so(project, post, get):
    project.submit("task", gpus=1)
    assert get("jobs/task")["instance"]["start"] > format_instant(T0)
    assert post("jobs/task/run-now").json()["instance"]["start"] == format_instant(T0)
    assert post("jobs/task/priority", {"priority": 5}).status_code == 403
    assert post("jobs/task/priority", {"priority": 5}, role="op").json()["priority"] == 5
    assert {post("jobs/task/priority", {"priority": bad}, role="op").status_code for bad in (1.5, True, 10**10)} == {
        422
    }

    assert post("pause", {"reason": "audit"}, role="op").json() == get("shifting")
    assert get("shifting")["pause"] == {"by": "op", "since": format_instant(T0), "reason": "audit"}
    assert post("resume", role="op").json() == get("shifting") == {"pause": None}

    post("jobs/task/cancel")
    names = ("task", post("jobs", JOB).json()["id"], "absent")
    assert [post(f"jobs/{name}/run-now").status_code for name in names] == [409, 409, 404]
