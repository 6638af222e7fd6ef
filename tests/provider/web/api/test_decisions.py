from concurrent.futures import ThreadPoolExecutor

from sqlalchemy import func, select

from slackwater.batch.intake.bookings import sweep_booking
from slackwater.batch.ledger.store import jobs
from slackwater.common.times import format_instant
from slackwater.store import schema
from testkit.projects import HOUR, MINUTE, T0, busiest, site

NEEDS = {"gpus": 8, "duration": "2h", "deadline": "14h", "home": "texas"}
BOOK = NEEDS | {"book": True}


def row_counts(project):
    with project.store.read() as tx:
        counts = {name: tx.scalar(select(func.count()).select_from(t)) for name, t in schema.metadata.tables.items()}
        return counts, tx.scalar(select(schema.ledger.c.revision))


def test_an_unbooked_decision_gives_the_instance_and_neither_locks_nor_stores(project, post):
    toleration = {"key": "gpu", "operator": "Exists", "value": None, "effect": None}
    project.write_fleet(site("texas", pool={"node_selector": {"pool": "big"}, "tolerations": [toleration]}))
    before = row_counts(project)

    with project.ledger.dry_run():
        advice = post("decisions", NEEDS | {"team": None}, role="viewer").raise_for_status().json()

    assert advice["instance"] == {
        "site": "texas",
        "pool": "h100",
        "start": format_instant(T0 + 5 * HOUR),
        "end": format_instant(T0 + 7 * HOUR),
        "cloud_region": None,
        "instance_type": None,
        "gpu": "H100",
        "gpus": 8,
        "nodes": 1,
        "purchase": "owned",
        "node_selector": {"pool": "big"},
        "tolerations": [toleration],
        "resources": {"requests": {"nvidia.com/gpu": "8"}, "limits": {"nvidia.com/gpu": "8"}},
        "labels": {},
    }
    assert round(advice["expected_saving"]["usd"], 6) == 16 * (90 - 10) / 1000
    assert advice["runner_up"]["cost_usd"] > advice["chosen"]["cost_usd"]
    assert (advice["job_id"], advice["on_time"], row_counts(project)) == (None, True, before)


def test_advice_follows_the_ledger_and_is_what_a_booking_then_gets(project, post):
    first = post("decisions", NEEDS).json()
    project.submit("rival", duration=2 * HOUR)
    second, booked = post("decisions", NEEDS).json(), post("decisions", BOOK)

    assert booked.status_code == 201
    assert first["instance"]["start"] < second["instance"]["start"] == booked.json()["instance"]["start"]


def test_a_booking_is_never_moved_and_ends_by_the_clock(project, post, get):
    job_id = post("decisions", BOOK).json()["job_id"]
    where = project.placement(job_id)
    assert project.submit("earlier", duration=2 * HOUR, slack=2 * HOUR).placement.end <= where.start

    project.prices("TEXAS", [1] * 5 + [500] * 9, known_at=T0)
    project.submit("urgent", duration=2 * HOUR, not_before=where.start, slack=5 * HOUR, priority=9)
    project.ledger.replan()
    entries = [project.ledger.entry(name) for name in (job_id, "earlier", "urgent")]
    assert (project.placement(job_id), busiest(entries)) == (where, 8)

    for at, state in ((where.start - MINUTE, "waiting"), (where.start, "running"), (where.end - MINUTE, "running")):
        project.now = at
        assert not sweep_booking(project.ledger, project.ledger.entry(job_id))
        assert get(f"jobs/{job_id}")["state"] == state

    project.now = where.end
    with project.ledger.reading() as tx:
        assert tx.capacity().running == [], "free even before the sweep has run"
    assert sweep_booking(project.ledger, project.ledger.entry(job_id))
    receipt = get(f"receipts/{job_id}")
    assert (receipt["state"], receipt["verified"], receipt["on_time"]) == ("succeeded", False, True)
    assert [step["kind"] for step in get("decisions", job_id=job_id)["items"]] == [
        "admitted",
        "booked",
        "started",
        "ended",
    ]


def test_cancelling_a_booking_frees_it_before_or_after_its_start(project, post, get, airflow):
    first = post("decisions", BOOK).json()
    assert post(f"jobs/{first['job_id']}/cancel").json()["state"] == "cancelled"
    second = post("decisions", BOOK).json()
    assert second["instance"]["start"] == first["instance"]["start"]

    project.now += 6 * HOUR
    (run,) = post(f"jobs/{second['job_id']}/cancel").json()["runs"]
    assert (run["outcome"], run["ended_at"]) == ("cancelled", format_instant(project.now))
    assert (get("jobs", state=["waiting", "running"])["items"], airflow.stopped) == ([], [])


def test_one_key_books_once_however_many_ask_at_once(project, post, get):
    post("decisions", NEEDS)
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda _: post("decisions", BOOK, "key"), range(6)))

    assert {(reply.status_code, reply.text) for reply in replies} == {(201, replies[0].text)}
    assert sum("Idempotent-Replayed" not in reply.headers for reply in replies) == len(get("jobs")["items"]) == 1


def test_what_may_not_be_booked_changes_nothing(project, post):
    post("decisions", BOOK | {"deadline": "2h"}).raise_for_status()
    before = row_counts(project)
    refusals = [
        (post("decisions", BOOK, role="viewer"), 403, "right to trigger slackwater_submit_job"),
        (post("decisions", BOOK | {"sites": ["virginia"]}), 403, "'virginia' is not in allow.sites"),
        (post("decisions", BOOK | {"speeds": {"H100": 0.5}}), 403, "32 GPU-hours"),
        (post("decisions", BOOK | {"deadline": "3h"}), 409, "cannot be on time"),
    ]

    assert [(reply.status_code, cause in reply.text) for reply, _, cause in refusals] == [
        (s, True) for _, s, _ in refusals
    ]
    assert row_counts(project) == before
    assert post("decisions", NEEDS | {"deadline": "3h"}).json()["on_time"] is False
    with project.store.read() as tx:
        assert jobs.WaitingJobs(tx).bookings() == []
