"""Weekly reviews, and the jobs and power limits that they replay."""

from dataclasses import asdict, dataclass
from datetime import datetime

from sqlalchemy import delete, func, select, update

from slackwater.batch.jobs import JobRecord, JobState
from slackwater.batch.ledger.store.jobs import entries_with
from slackwater.evaluation.backtest.limits_file import MAX_LIMITS, AnnouncedLimit
from slackwater.planner.model import PowerLimit
from slackwater.store.database import Transaction, insert_into
from slackwater.store.schema import grid_events, jobs
from slackwater.store.schema.review import reviews

KEPT = 60
_c = reviews.c
_LATEST = select(_c.id, _c.made_at, _c.verdict, _c.proposal, _c.outcome).order_by(_c.made_at.desc(), _c.id)


@dataclass(frozen=True)
class StoredReview:
    id: str
    made_at: datetime
    verdict: str
    proposal: str | None
    """The `PolicyProposal` as JSON."""
    outcome: str | None = None
    """What became of the proposal, in words."""


def save_review(tx: Transaction, review: StoredReview, report: str) -> None:
    """A review is never replaced, so that what a person approves is what they were shown."""
    row = asdict(review) | {"report": report}
    tx.execute(insert_into(tx, reviews).values(row).on_conflict_do_nothing())
    tx.execute(delete(reviews).where(_c.id.not_in([one.id for one in latest_reviews(tx)])))


def save_outcome(tx: Transaction, review_id: str, outcome: str) -> None:
    tx.execute(update(reviews).where(_c.id == review_id).values(outcome=outcome))


def find_review(tx: Transaction, review_id: str) -> StoredReview | None:
    row = tx.execute(_LATEST.where(_c.id == review_id)).first()
    return StoredReview(*row) if row else None


def latest_reviews(tx: Transaction, most: int = KEPT) -> list[StoredReview]:
    return [StoredReview(*row) for row in tx.execute(_LATEST.limit(most))]


def report_of(tx: Transaction, review_id: str) -> str | None:
    report: str | None = tx.scalar(select(_c.report).where(_c.id == review_id))
    return report


def succeeded_since(tx: Transaction, since: datetime, most: int) -> list[JobRecord]:
    """The latest `most` jobs that succeeded and were submitted since then, oldest first."""
    c = jobs.c
    query = select(c.id).where(c.state == JobState.SUCCEEDED, c.submitted_at >= since)
    ids = tx.scalars(query.order_by(c.submitted_at.desc(), c.id).limit(most)).all()
    found = {entry.id: entry for entry in entries_with(tx, ids)}
    return [found[job_id] for job_id in reversed(ids) if job_id in found]


def count_submitted(tx: Transaction, since: datetime) -> int:
    return tx.scalar(select(func.count()).where(jobs.c.submitted_at >= since)) or 0


def power_limits_between(tx: Transaction, sites: list[str], start: datetime, end: datetime) -> list[AnnouncedLimit]:
    """The latest `MAX_LIMITS` power limits at these sites that overlap the period."""
    c = grid_events.c
    query = select(c.known_at, c.site, c.starts_at, c.ends_at, c.limit_kw).order_by(c.starts_at.desc())
    query = query.where(c.limit_kw.is_not(None), c.site.in_(sites), c.ends_at > start, c.starts_at < end)
    return [AnnouncedLimit(known_at, PowerLimit(*limit)) for known_at, *limit in tx.execute(query.limit(MAX_LIMITS))]
