"""The past weeks as a scenario: the store's jobs, signals and power limits."""

from dataclasses import dataclass, replace
from datetime import timedelta

from slackwater.batch.estimates import experience_of
from slackwater.batch.jobs import JobRecord, JobState, check_feasible
from slackwater.batch.ledger import Ledger
from slackwater.batch.ledger.configuration import Configuration
from slackwater.billing.rates import series_of
from slackwater.config.review import ReviewOptions
from slackwater.errors import InputError, SlackwaterError
from slackwater.evaluation.backtest.scenario import Scenario
from slackwater.evaluation.review.store import count_submitted, power_limits_between, succeeded_since
from slackwater.planner.model import Job
from slackwater.signals.covariates import with_covariates
from slackwater.signals.outlook import HISTORY
from slackwater.signals.store.series import SignalStore

MIN_JOBS, MIN_DAYS = 30, 7


class TooLittleHistoryError(SlackwaterError):
    """There is nothing to review yet. The message says what is lacking."""


@dataclass(frozen=True)
class ReviewHistory:
    scenario: Scenario
    entries: list[JobRecord]
    """The jobs that succeeded, replayed or not."""
    notes: list[str]


def load_history(ledger: Ledger, options: ReviewOptions) -> ReviewHistory:
    config = ledger.config
    with ledger.reading() as tx:
        now, since = tx.now, tx.now - timedelta(weeks=options.weeks)
        entries = succeeded_since(tx, since, options.max_jobs)
        submitted = count_submitted(tx, since)
        limits = power_limits_between(tx, [site.name for site in config.fleet.sites], since, now)
    # A job whose deadline is still ahead could be replayed into hours that have no signal yet.
    jobs = [_as_admitted(one) for one in entries if one.request.job.deadline <= now and _still_fits(one, config)]
    _require_enough(jobs, options, len(entries) == options.max_jobs)
    first = min(job.submitted for job in jobs)
    keys = with_covariates(series_of(config.fleet, config.policy))
    signals = SignalStore(ledger.store).table(keys, first - HISTORY, now)
    experiences = ((one.id, experience_of(one, config.fleet)) for one in entries)
    actual = {name: timedelta(seconds=max(round(one.real_seconds), 1)) for name, one in experiences if one}
    scenario = Scenario(
        config.fleet, config.policy, jobs, signals[signals["known_at"] <= now], "the store", limits, actual
    )
    notes = []
    if len(entries) == options.max_jobs:
        notes.append(f"Only the latest {options.max_jobs:,} jobs that succeeded were read, which is max_jobs.")
    if submitted > len(jobs):
        notes.append(
            f"Of {submitted:,} jobs submitted, {len(jobs):,} were replayed: those that succeeded, whose deadline has "
            "passed, and which today's fleet can hold."
        )
    return ReviewHistory(scenario, entries, notes)


def _require_enough(jobs: list[Job], options: ReviewOptions, capped: bool) -> None:
    days = len({job.submitted.date() for job in jobs})
    if len(jobs) < MIN_JOBS or days < MIN_DAYS:
        raise TooLittleHistoryError(
            f"A review needs {MIN_JOBS} jobs that succeeded and whose deadline has passed, from {MIN_DAYS} "
            f"different days. The last {7 * options.weeks} days have {len(jobs):,}, from {days}."
            + f" Only the latest {options.max_jobs:,} were read: raise max_jobs."
            * capped
        )


def _still_fits(entry: JobRecord, config: Configuration) -> bool:
    try:
        check_feasible(entry.request, config.fleet, config.policy)
    except InputError:
        return False
    return entry.state is JobState.SUCCEEDED


def _as_admitted(entry: JobRecord) -> Job:
    """The job as the planner saw it at admission: with its estimated duration, not the real one."""
    job = entry.remaining if len(entry.runs) == 1 else entry.request.job
    return replace(job, at_once=None, avoid=frozenset(), baseline=None, stage=None, deadline=job.latest_end)
