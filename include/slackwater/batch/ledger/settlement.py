"""Issue receipts from the store, and issue one again only when something that it depends on has changed.

That is the end of the jobs ahead of it in the baseline, a signal that has been published, or a reading of its power.
"""

import math
from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import cache

from slackwater.batch.jobs import JobRecord, Run, speed_at
from slackwater.batch.ledger.baseline import month_start
from slackwater.batch.ledger.configuration import Configuration, stored_configuration
from slackwater.batch.ledger.store import billing, jobs, loads
from slackwater.batch.ledger.store.billing import BaselineEntry
from slackwater.batch.ledger.store.pod_power import pod_watts
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.batch.pipelines.store import stage_input
from slackwater.batch.receipts import store as receipts
from slackwater.batch.receipts.pricing import JobPricer, KnownSeries, PricedJob, RunToPrice
from slackwater.batch.receipts.records import REPLAY, AwaitedValue, Receipt
from slackwater.billing.meter import Meter, Usage
from slackwater.billing.rates import series_of
from slackwater.common.times import from_epoch, to_epoch
from slackwater.planner.baseline import Baseline
from slackwater.planner.model import MAX_HORIZON
from slackwater.signals.curve import Curve
from slackwater.signals.events import surcharged
from slackwater.signals.kinds import PRICE, SeriesKey
from slackwater.signals.outlook import LONGEST_GAP
from slackwater.signals.power.readings import GPU_WATTS, LATE, LONGEST_HISTORY
from slackwater.signals.store.events import surcharges_since
from slackwater.signals.store.forecasts import forecast_curve
from slackwater.signals.store.power import read_until
from slackwater.signals.store.series import is_generated, known_curve

SETTLE_WITHIN = timedelta(days=7)
"""After this long, a receipt stops waiting for signals and stays marked as estimated."""
BATCH = 200
"""The most jobs that one transaction prices."""


def close(tx: LedgerTransaction, entry: JobRecord, closed_at: datetime) -> None:
    """Give a job that has just ended its receipt."""
    if not (own := billing.places(tx, [entry.id])):
        billing.enqueue(tx, entry.request.job, shifted=True)
        own = billing.places(tx, [entry.id])
    issue(tx, [*billing.stale(tx, BATCH, ahead_of=own[0].rank), entry.id], {entry.id: closed_at})


def due(tx: LedgerTransaction) -> list[str]:
    """The next jobs to be priced again."""
    given_up = to_epoch(tx.now - MAX_HORIZON - SETTLE_WITHIN)
    return billing.ready_to_finalise(tx, given_up, BATCH) or billing.stale(tx, BATCH) or _published(tx)[:BATCH]


def _published(tx: LedgerTransaction) -> list[str]:
    """The jobs for which a value that they wait for has come, or which wait no longer."""
    waiting = billing.awaiting(tx)
    since = from_epoch(min((one.at for _, awaits, _ in waiting for one in awaits), default=0)) - LONGEST_GAP
    curve = cache(lambda key: known_curve(tx, key, since, tx.now).bridged(LONGEST_GAP))
    read = {f"{site}/{pool}": to_epoch(until) for (site, pool), until in read_until(tx).items()}

    @cache
    def has_come(one: AwaitedValue) -> bool:
        if one.signal == GPU_WATTS:
            return read.get(one.zone, one.at) >= one.at
        return not math.isnan(curve(SeriesKey(one.zone, one.signal)).at(one.at))

    return [job_id for job_id, awaits, due_at in waiting if due_at <= tx.now or any(map(has_come, awaits))]


def issue(tx: LedgerTransaction, ids: Collection[str], closing: Mapping[str, datetime] = {}) -> None:
    """Price these jobs in the order of the baseline's queue, each after the stored runs of those ahead of it."""
    fleet = tx.config.fleet
    places = billing.places(tx, ids)
    if not places:
        return
    entries = {entry.id: entry for entry in jobs.entries_with(tx, list(ids))}
    stored, since = receipts.closings(tx, ids), places[0].rank[0]
    bills = _Bills(tx, since)
    ahead = deque(billing.runs_ahead(tx, fleet, since, places[-1].rank, but=ids))
    blocker = billing.first_not_final(tx, but=ids) or (math.inf, 0)
    for place in places:
        while ahead and ahead[0].job.rank < place.rank:
            bills.note(*ahead.popleft())
        entry, was = entries[place.job_id], stored.get(place.job_id)
        if entry.state.is_open and from_epoch(place.rank[0]) >= tx.now - MAX_HORIZON - SETTLE_WITHIN:
            blocker = min(blocker, place.rank)
        final, keeps = place.rank < blocker, bool(was and was.settled and was.baseline_kind != REPLAY)
        actual, baseline = bills.price(place, entry, as_run=keeps)
        billing.save_usages(tx, entry.id, "actual", actual.usages)
        billing.save_usages(tx, entry.id, "baseline", baseline.usages)
        if (closed_at := closing.get(entry.id, was and was.closed_at)) and not keeps:
            _save(tx, entry, closed_at, bills.config_of(entry), (actual, baseline), final)
        else:
            billing.mark_priced(tx, entry.id, final)


class _Bills:
    """The actual bill, the baseline bill and the baseline's queue, built up job by job."""

    def __init__(self, tx: LedgerTransaction, since: int) -> None:
        fleet, self._tx, self._since = tx.config.fleet, tx, from_epoch(since)
        others = loads.other_loads(tx, fleet, month_start(fleet, since), tx.now)
        self._meters, self._queue = {"actual": Meter(others), "baseline": Meter(others)}, Baseline()
        self._queue.note(others)
        self._shifted_until = 0
        self._pricers: dict[frozenset[str], JobPricer] = {}

    def note(self, job: BaselineEntry, schedule: str, usage: Usage) -> None:
        self._meters[schedule].note([usage])
        self._queue.note([usage] if schedule == "baseline" else [])
        self._count(job, [usage])

    def _count(self, job: BaselineEntry, usages: Iterable[Usage]) -> None:
        self._shifted_until = max([self._shifted_until, *(usage.end for usage in usages if job.shifted)])

    def config_of(self, entry: JobRecord) -> Configuration:
        return next(iter(self._configs(entry)), self._tx.config)

    def _configs(self, entry: JobRecord) -> list[Configuration]:
        return configs_of(self._tx, entry) if entry.runs else []

    def price(self, place: BaselineEntry, entry: JobRecord, as_run: bool) -> tuple[PricedJob, PricedJob]:
        """Price a job in both schedules. An unshifted job with no shifted job in its way is its own baseline."""
        tx, job, used = self._tx, entry.request.job, self._configs(entry) or [self._tx.config]
        if (key := frozenset(config.id for config in used)) not in self._pricers:
            self._pricers[key] = JobPricer(_known_series(tx, used, self._since), used[0].policy)
        pricer, actual_meter, baseline_meter = self._pricers[key], self._meters["actual"], self._meters["baseline"]
        runs = [
            RunToPrice(_as_expected(tx, entry, run), config.fleet, pod_watts(tx, run, job.gpus))
            for run, config in zip(entry.runs, used, strict=False)
        ]
        origin = stage_input(tx, job)
        actual = pricer.as_run(job, runs, actual_meter, origin.site)
        if entry.state.is_open and not actual.lines:
            start = self._queue.start(
                tx.config.fleet, tx.config.policy, job, place.rank[0], job.duration.total_seconds()
            )
            baseline = PricedJob(usages=baseline_meter.add(*start) if start else [])
        elif as_run or (not (place.shifted or origin.lead_seconds) and self._shifted_until <= place.rank[0]):
            baseline = pricer.as_run(job, runs, baseline_meter, origin.site)
            self._queue.note(baseline.usages)
        else:
            baseline = pricer.at_once(job, runs, baseline_meter, self._queue, origin.baseline_site, origin.lead_seconds)
        self._count(place, [*actual.usages, *baseline.usages])
        return actual, baseline


def _as_expected(tx: LedgerTransaction, entry: JobRecord, run: Run) -> Run:
    """Give an unfinished run the end that its duration predicts."""
    if run.ended_at or not run.started_at:
        return run
    speed = speed_at(entry.remaining, tx.config.fleet, run.placement.site, run.placement.pool)
    return run.model_copy(update={"ended_at": max(run.started_at + entry.remaining.duration / speed, tx.now)})


def _save(
    tx: LedgerTransaction,
    entry: JobRecord,
    closed_at: datetime,
    config: Configuration,
    bills: tuple[PricedJob, PricedJob],
    final: bool,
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
        generated=_is_generated(tx, actual.series | baseline.series, job.earliest, last),
        carbon_kind=config.policy.carbon,
        baseline_kind=REPLAY,
        provisional=bool(actual.lines) and not final,
    )
    awaits = dict.fromkeys((*actual.awaits.values(), *baseline.awaits.values()), last + SETTLE_WITHIN)
    awaits = {one: until for one, until in (awaits | _unread(tx, entry.runs)).items() if until > tx.now}
    receipts.save_receipt(tx, receipt, settled=not (receipt.provisional or awaits))
    billing.mark_priced(tx, job.id, final, list(awaits), min(awaits.values(), default=None))


def _unread(tx: LedgerTransaction, runs: Sequence[Run]) -> dict[AwaitedValue, datetime]:
    """The ends of runs that their pool's power feed has not been read well past, each with the last moment to wait."""
    ended = [(run.placement, run.ended_at) for run in runs if run.pod and run.started_at and run.ended_at]
    read = read_until(tx) if ended else {}
    return {
        AwaitedValue(f"{at.site}/{at.pool}", GPU_WATTS, to_epoch(end + LATE)): end + LONGEST_HISTORY
        for at, end in ended
        if read.get((at.site, at.pool), end + LATE) < end + LATE
    }


def _is_generated(tx: LedgerTransaction, series: Iterable[SeriesKey], start: datetime, end: datetime) -> bool:
    since = min(start, end) - tx.config.policy.stale_after
    return any(is_generated(tx, key, since, tx.now, end + LONGEST_GAP) for key in series)


def configs_of(tx: LedgerTransaction, entry: JobRecord) -> list[Configuration]:
    """For each run, the configuration under which it began."""
    ids = jobs.run_configs(tx, entry.id)
    configs = {config_id: stored_configuration(tx, config_id) for config_id in set(ids.values())}
    return [configs[ids[run.number]] for run in entry.runs]


def in_shadow(
    tx: LedgerTransaction,
    entry: JobRecord,
    versions: tuple[Sequence[Run], Sequence[Run]],
    config: Configuration,
    until: datetime,
) -> tuple[PricedJob, PricedJob, bool]:
    """A job as it ran and as it would have, on published signals and rated watts, and whether any is generated."""
    job = entry.request.job
    published = {
        key: one._replace(estimate=Curve.empty()) for key, one in _known_series(tx, [config], job.earliest).items()
    }
    others = loads.other_loads(tx, config.fleet, month_start(config.fleet, to_epoch(job.earliest)), until)
    earlier = billing.shadow_context(tx, config.fleet, to_epoch(job.earliest), but=job.id)
    was, would_be = (
        JobPricer(published, config.policy).as_run(
            job, [RunToPrice(run, config.fleet) for run in runs], Meter([*others, *ran])
        )
        for runs, ran in zip(versions, earlier, strict=True)
    )
    return was, would_be, _is_generated(tx, was.series | would_be.series, job.earliest, until)


def _known_series(
    tx: LedgerTransaction, used: Sequence[Configuration], since: datetime
) -> dict[SeriesKey, KnownSeries]:
    stale_after, found = tx.config.policy.stale_after, {}
    since = min(since, tx.now) - stale_after
    for key in {key for config in used for key in series_of(config.fleet, used[0].policy)}:
        actual = known_curve(tx, key, since, tx.now)
        starts, ends, values = actual.intervals()
        if len(starts):
            last_value = Curve.from_intervals(starts, ends + round(stale_after.total_seconds()), values)
            estimate = forecast_curve(tx, key, tx.now, stale_after).over(last_value)
            extra = surcharges_since(tx, since) if key.signal == PRICE else []
            found[key] = KnownSeries(
                *(surcharged(one, extra, key.zone) for one in (actual.bridged(LONGEST_GAP), estimate))
            )
    return found
