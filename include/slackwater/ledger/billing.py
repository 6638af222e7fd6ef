"""Issue receipts from the store, and issue one again only when something that it depends on has changed.

That is the end of the jobs ahead of it in the baseline, a signal that has been published, or a reading of its power.
"""

import math
from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import cache

from slackwater.accounts import Evidence, Priced, Pricer, Ran
from slackwater.billing.meter import Meter, Usage
from slackwater.billing.rates import series_of
from slackwater.jobs import Entry, Run, speed_at
from slackwater.ledger.baseline import month_start
from slackwater.ledger.book import Book
from slackwater.ledger.configuration import Configuration, stored_configuration
from slackwater.planning.baseline import Baseline
from slackwater.planning.model import MAX_HORIZON
from slackwater.receipts import REPLAY, Awaited, Receipt
from slackwater.signals.curve import Curve
from slackwater.signals.events import surcharged
from slackwater.signals.kinds import PRICE, SeriesKey
from slackwater.signals.outlook import LONGEST_GAP
from slackwater.store import billing, jobs, loads, receipts
from slackwater.store.billing import Queued
from slackwater.store.events import surcharges_since
from slackwater.store.forecasts import forecast_curve
from slackwater.store.power import pod_watts, read_until
from slackwater.store.signals import is_generated, known_curve
from slackwater.telemetry.readings import GPU_WATTS, LATE, LONGEST_HISTORY
from slackwater.times import from_epoch, to_epoch

SETTLE_WITHIN = timedelta(days=7)
"""After this long, a receipt stops waiting for signals and stays marked as estimated."""
BATCH = 200
"""The most jobs that one transaction prices."""


def close(book: Book, entry: Entry, closed_at: datetime) -> None:
    """Give a job that has just ended its receipt."""
    if not (own := billing.places(book.connection, [entry.id])):
        billing.enqueue(book.connection, entry.request.job, shifted=True)
        own = billing.places(book.connection, [entry.id])
    issue(book, [*billing.stale(book.connection, BATCH, ahead_of=own[0].rank), entry.id], {entry.id: closed_at})


def due(book: Book) -> list[str]:
    """The next jobs to be priced again."""
    given_up = to_epoch(book.now - MAX_HORIZON - SETTLE_WITHIN)
    return (
        billing.ready_to_finalise(book.connection, given_up, BATCH)
        or billing.stale(book.connection, BATCH)
        or _published(book)[:BATCH]
    )


def _published(book: Book) -> list[str]:
    """The jobs for which a value that they wait for has come, or which wait no longer."""
    waiting = billing.awaiting(book.connection)
    since = from_epoch(min((one.at for _, awaits, _ in waiting for one in awaits), default=0)) - LONGEST_GAP
    curve = cache(lambda key: known_curve(book.connection, key, since, book.now).bridged(LONGEST_GAP))
    read = {f"{site}/{pool}": to_epoch(until) for (site, pool), until in read_until(book.connection).items()}

    @cache
    def has_come(one: Awaited) -> bool:
        if one.signal == GPU_WATTS:
            return read.get(one.zone, one.at) >= one.at
        return not math.isnan(curve(SeriesKey(one.zone, one.signal)).at(one.at))

    return [job_id for job_id, awaits, due_at in waiting if due_at <= book.now or any(map(has_come, awaits))]


def issue(book: Book, ids: Collection[str], closing: Mapping[str, datetime] = {}) -> None:
    """Price these jobs in the order of the baseline's queue, each after the stored runs of those ahead of it."""
    connection, fleet = book.connection, book.config.fleet
    places = billing.places(connection, ids)
    if not places:
        return
    entries = {entry.id: entry for entry in jobs.entries_with(connection, list(ids))}
    stored, since = receipts.closings(connection, ids), places[0].rank[0]
    accounts = _Accounts(book, since)
    ahead = deque(billing.runs_ahead(connection, fleet, since, places[-1].rank, but=ids))
    blocker = billing.first_not_final(connection, but=ids) or (math.inf, 0)
    for place in places:
        while ahead and ahead[0].job.rank < place.rank:
            accounts.note(*ahead.popleft())
        entry, was = entries[place.job_id], stored.get(place.job_id)
        if entry.state.is_open and from_epoch(place.rank[0]) >= book.now - MAX_HORIZON - SETTLE_WITHIN:
            blocker = min(blocker, place.rank)
        final, keeps = place.rank < blocker, bool(was and was.settled and was.baseline_kind != REPLAY)
        actual, baseline = accounts.price(place, entry, as_run=keeps)
        billing.save_usages(connection, entry.id, "actual", actual.usages)
        billing.save_usages(connection, entry.id, "baseline", baseline.usages)
        if (closed_at := closing.get(entry.id, was and was.closed_at)) and not keeps:
            _save(book, entry, closed_at, accounts.config_of(entry), (actual, baseline), final)
        else:
            billing.mark_priced(connection, entry.id, final)


class _Accounts:
    """The two bills and the baseline's queue, as far as the jobs that they have been given."""

    def __init__(self, book: Book, since: int) -> None:
        fleet, self._book, self._since = book.config.fleet, book, from_epoch(since)
        others = loads.other_loads(book.connection, fleet, month_start(fleet, since), book.now)
        self._meters, self._queue = {"actual": Meter(others), "baseline": Meter(others)}, Baseline()
        self._queue.note(others)
        self._shifted_until = 0
        self._pricers: dict[frozenset[str], Pricer] = {}

    def note(self, job: Queued, schedule: str, usage: Usage) -> None:
        self._meters[schedule].note([usage])
        self._queue.note([usage] if schedule == "baseline" else [])
        self._count(job, [usage])

    def _count(self, job: Queued, usages: Iterable[Usage]) -> None:
        self._shifted_until = max([self._shifted_until, *(usage.end for usage in usages if job.shifted)])

    def config_of(self, entry: Entry) -> Configuration:
        return next(iter(self._configs(entry)), self._book.config)

    def _configs(self, entry: Entry) -> list[Configuration]:
        return configs_of(self._book, entry) if entry.runs else []

    def price(self, place: Queued, entry: Entry, as_run: bool) -> tuple[Priced, Priced]:
        """A job that nothing shifted, with no shifted job in its way, is its own baseline."""
        book, job, used = self._book, entry.request.job, self._configs(entry) or [self._book.config]
        if (key := frozenset(config.id for config in used)) not in self._pricers:
            self._pricers[key] = Pricer(_evidence(book, used, self._since), used[0].policy)
        pricer, actual_meter, baseline_meter = self._pricers[key], self._meters["actual"], self._meters["baseline"]
        runs = [
            Ran(_as_expected(book, entry, run), config.fleet, pod_watts(book.connection, run, job.gpus))
            for run, config in zip(entry.runs, used, strict=False)
        ]
        actual = pricer.as_run(job, runs, actual_meter)
        if entry.state.is_open and not actual.lines:
            start = self._queue.start(
                book.config.fleet, book.config.policy, job, place.rank[0], job.duration.total_seconds()
            )
            baseline = Priced(usages=baseline_meter.add(*start) if start else [])
        elif as_run or (not place.shifted and self._shifted_until <= place.rank[0]):
            baseline = pricer.as_run(job, runs, baseline_meter)
            self._queue.note(baseline.usages)
        else:
            baseline = pricer.at_once(job, runs, baseline_meter, self._queue)
        self._count(place, [*actual.usages, *baseline.usages])
        return actual, baseline


def _as_expected(book: Book, entry: Entry, run: Run) -> Run:
    """A run that goes on is given the end that its duration says."""
    if run.ended_at or not run.started_at:
        return run
    speed = speed_at(entry.remaining, book.config.fleet, run.placement.site, run.placement.pool)
    return run.model_copy(update={"ended_at": max(run.started_at + entry.remaining.duration / speed, book.now)})


def _save(
    book: Book, entry: Entry, closed_at: datetime, config: Configuration, bills: tuple[Priced, Priced], final: bool
) -> None:
    job, (actual, baseline) = entry.request.job, bills
    last = max([closed_at, *(line.end for line in baseline.lines)])
    receipt = Receipt(
        job_id=job.id,
        state=entry.state,
        closed_at=closed_at,
        deadline=job.deadline,
        gpus=job.gpus,
        actual=actual.bill,
        baseline=baseline.bill,
        verified=all(run.verified for run in entry.runs),
        generated=_is_generated(book, actual.series | baseline.series, job.earliest, last),
        carbon_kind=config.policy.carbon,
        baseline_kind=REPLAY,
        provisional=bool(actual.lines) and not final,
    )
    awaits = dict.fromkeys((*actual.awaits.values(), *baseline.awaits.values()), last + SETTLE_WITHIN)
    awaits = {one: until for one, until in (awaits | _unread(book, entry.runs)).items() if until > book.now}
    receipts.save_receipt(book.connection, receipt, settled=not (receipt.provisional or awaits))
    billing.mark_priced(book.connection, job.id, final, list(awaits), min(awaits.values(), default=None))


def _unread(book: Book, runs: Sequence[Run]) -> dict[Awaited, datetime]:
    """The ends of runs that their pool's power feed has not been read well past, each with the last moment to wait."""
    ended = [(run.placement, run.ended_at) for run in runs if run.pod and run.started_at and run.ended_at]
    read = read_until(book.connection) if ended else {}
    return {
        Awaited(f"{at.site}/{at.pool}", GPU_WATTS, to_epoch(end + LATE)): end + LONGEST_HISTORY
        for at, end in ended
        if read.get((at.site, at.pool), end + LATE) < end + LATE
    }


def _is_generated(book: Book, series: Iterable[SeriesKey], start: datetime, end: datetime) -> bool:
    since = min(start, end) - book.config.policy.stale_after
    return any(is_generated(book.connection, key, since, book.now, end + LONGEST_GAP) for key in series)


def configs_of(book: Book, entry: Entry) -> list[Configuration]:
    """For each run, the configuration under which it began."""
    ids = jobs.run_configs(book.connection, entry.id)
    configs = {config_id: stored_configuration(book.connection, config_id) for config_id in set(ids.values())}
    return [configs[ids[run.number]] for run in entry.runs]


def in_shadow(
    book: Book, entry: Entry, versions: tuple[Sequence[Run], Sequence[Run]], config: Configuration, until: datetime
) -> tuple[Priced, Priced, bool]:
    """A job as it ran and as it would have, on published signals and rated watts, and whether any is generated."""
    job = entry.request.job
    published = {
        key: one._replace(estimate=Curve.empty()) for key, one in _evidence(book, [config], job.earliest).items()
    }
    others = loads.other_loads(book.connection, config.fleet, month_start(config.fleet, to_epoch(job.earliest)), until)
    earlier = billing.shadow_context(book.connection, config.fleet, to_epoch(job.earliest), but=job.id)
    was, would_be = (
        Pricer(published, config.policy).as_run(job, [Ran(run, config.fleet) for run in runs], Meter([*others, *ran]))
        for runs, ran in zip(versions, earlier, strict=True)
    )
    return was, would_be, _is_generated(book, was.series | would_be.series, job.earliest, until)


def _evidence(book: Book, used: Sequence[Configuration], since: datetime) -> dict[SeriesKey, Evidence]:
    connection, stale_after, found = book.connection, book.config.policy.stale_after, {}
    since = min(since, book.now) - stale_after
    for key in {key for config in used for key in series_of(config.fleet, used[0].policy)}:
        actual = known_curve(connection, key, since, book.now)
        starts, ends, values = actual.intervals()
        if len(starts):
            last_value = Curve.from_intervals(starts, ends + round(stale_after.total_seconds()), values)
            estimate = forecast_curve(connection, key, book.now, stale_after).over(last_value)
            extra = surcharges_since(connection, since) if key.signal == PRICE else []
            found[key] = Evidence(
                *(surcharged(one, extra, key.zone) for one in (actual.bridged(LONGEST_GAP), estimate))
            )
    return found
