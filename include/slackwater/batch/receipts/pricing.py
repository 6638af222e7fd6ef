"""Price jobs one after another, as they ran and as they would have in the baseline. Pure."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from slackwater.batch.jobs import Run, speed_at
from slackwater.batch.receipts.records import AwaitedValue, Bill, Line
from slackwater.billing import rates as pricing
from slackwater.billing.meter import Meter, Usage
from slackwater.billing.rates import Charges, Rates, known
from slackwater.common.times import from_epoch, to_epoch
from slackwater.config import Fleet, Policy, Pool, Site
from slackwater.planner.baseline import Baseline
from slackwater.planner.model import Job
from slackwater.signals.curve import Curve, Ints
from slackwater.signals.kinds import CARBON, MARGINAL_CARBON, SeriesKey


class KnownSeries(NamedTuple):
    """What is known of one series: published values, and an estimate for the time that they do not cover yet."""

    actual: Curve
    estimate: Curve


class RunToPrice(NamedTuple):
    """A run, with what is needed to price it."""

    run: Run
    fleet: Fleet
    """The fleet configuration in force when the run began."""
    watts: Curve = Curve.empty()
    """Its pod's power, where that was read."""


@dataclass
class PricedJob:
    """One job's charges under one schedule, actual or baseline."""

    lines: list[Line] = field(default_factory=list)
    usages: list[Usage] = field(default_factory=list)
    egress_usd: float = 0
    penalty_usd: float = 0
    series: set[SeriesKey] = field(default_factory=set)
    """The series that it was priced on."""
    awaits: dict[SeriesKey, AwaitedValue] = field(default_factory=dict)

    @property
    def bill(self) -> Bill:
        moves = {"egress_usd": self.egress_usd, "migration_penalty_usd": self.penalty_usd}
        return Bill(lines=tuple(self.lines), demand_usd=sum(one.charges.demand_usd for one in self.usages), **moves)


@dataclass(frozen=True)
class _Draw:
    """The watts of all of a run's GPUs, where they are known from readings."""

    watts: Curve
    as_read: bool = True

    def moved(self, origin: datetime, start: datetime, slowdown: float, ratio: float) -> "_Draw":
        """The same work begun at `start`, on GPUs that take `slowdown` times as long and draw `ratio` times as much."""
        starts, ends, watts = self.watts.intervals()
        starts, ends = (to_epoch(start) + np.round((edges - to_epoch(origin)) * slowdown) for edges in (starts, ends))
        return _Draw(Curve.from_intervals(starts, ends, watts * ratio), as_read=slowdown == ratio == 1)

    def cuts(self) -> Ints:
        """Where readings begin and end."""
        starts, ends, _ = self.watts.intervals()
        return np.setxor1d(starts, ends)

    def mean(self, start: int, end: int) -> float | None:
        watts = float(self.watts.means([start, end])[0]) if end > start else np.nan
        return None if np.isnan(watts) else watts


class JobPricer:
    """Prices one job's runs on the signals, against the runs that a meter has so far."""

    def __init__(self, known_series: Mapping[SeriesKey, KnownSeries], policy: Policy) -> None:
        self._known_series, self._policy = known_series, policy
        self._rates = Rates({key: one.actual.over(one.estimate) for key, one in known_series.items()}, policy)

    def as_run(self, job: Job, runs: Sequence[RunToPrice], meter: Meter, data_at: str | None = None) -> PricedJob:
        priced, where = PricedJob(), data_at or job.home
        for run, fleet, watts in runs:
            if run.started_at and run.ended_at:
                at, times = run.placement, (to_epoch(run.started_at), to_epoch(run.ended_at))
                if place := fleet.find(at.site, at.pool):
                    self._add(priced, meter, *place, job.usage(*place, *times), _Draw(watts))
                else:
                    priced.lines.append(_unknown(at.site, at.pool, *times))
                where = self._move(priced, job, fleet, where, at.site, times[0])
        return priced

    def at_once(
        self, job: Job, runs: Sequence[RunToPrice], meter: Meter, queue: Baseline, data_at: str, lead: int
    ) -> PricedJob:
        """Price the baseline: each try queues as early as it could have, and runs unbroken at its pool's speed.

        `lead` is how many seconds earlier the job would have been ready.
        """
        priced, where, behind = PricedJob(), data_at, lead
        for waited, parts in _tries(runs):
            began, fleet = parts[0].run.started_at, parts[0].fleet
            assert began is not None
            speeds = [speed_at(job, one.fleet, one.run.placement.site, one.run.placement.pool) for one in parts]
            works = [
                (one.run.elapsed - one.run.lost).total_seconds() * at for one, at in zip(parts, speeds, strict=True)
            ]
            ready = to_epoch(began - waited) - behind
            if (start := queue.start(fleet, self._policy, job, ready, sum(works))) is None:
                priced.lines.append(_unknown(job.home, "", ready, ready + round(sum(works))))
                continue
            site, pool, usage = start
            speed, watts, at = job.speed_on(pool.gpu) or 1, Curve.empty(), usage.start
            as_read = True
            for one, was, work in zip(parts, speeds, works, strict=True):
                used = one.fleet.find(one.run.placement.site, one.run.placement.pool)
                ratio = _watts_per_gpu(job, pool) / _watts_per_gpu(job, used[1]) if used else 1
                moved = _Draw(one.watts).moved(one.run.started_at or began, from_epoch(at), was / speed, ratio)
                watts, as_read, at = moved.watts.over(watts), as_read and moved.as_read, at + round(work / speed)
            self._add(priced, meter, site, pool, usage, _Draw(watts, as_read))
            where = self._move(priced, job, fleet, where, site.name, usage.start)
            behind = to_epoch(parts[-1].run.ended_at or began) - usage.end
        return priced

    def _move(self, priced: PricedJob, job: Job, fleet: Fleet, origin: str, site: str, at: int) -> str:
        if site != origin:
            priced.egress_usd += pricing.egress_usd(fleet, job.data_gb)
            priced.penalty_usd += self._policy.batch.migration_penalty_usd
            priced.usages.append(Usage.move(origin, at, pricing.move_usd(fleet, self._policy, job.data_gb)))
        return site

    def _add(self, priced: PricedJob, meter: Meter, site: Site, pool: Pool, usage: Usage, draw: _Draw) -> None:
        """The peak is charged on the run's mean power, and the energy line by line."""
        rates = (self._rates.power(site), self._rates.carbon(site), self._rates.rent(pool))
        edges = np.concatenate([draw.cuts(), *(rate.curve.edges for rate in rates if rate.curve)])

        def stretches(part: Usage) -> Iterator[tuple[int, int, float, bool]]:
            inner = np.unique(edges[(edges > part.start) & (edges < part.end)]).tolist()
            for start, end in pairwise([part.start, *inner, part.end]):
                read = draw.mean(start, end)
                kw = usage.kw if read is None else usage.gpus * pricing.kw_per_gpu(site, pool, read / usage.gpus or 1)
                yield start, end, kw, read is not None

        whole = list(stretches(usage))
        measured = any(was_read for *_, was_read in whole)
        mean_kw = (
            sum(kw * (end - start) for start, end, kw, _ in whole) / (usage.end - usage.start) if measured else usage.kw
        )
        for piece in meter.add(site, pool, replace(usage, kw=mean_kw)):
            parts = [piece.charges]
            for start, end, kw, was_read in stretches(piece):
                parts.append(self._rates.price(site, pool, start, end, kw, piece.rented_gpus))
                line = Line(
                    site=site.name,
                    pool=pool.name,
                    start=from_epoch(start),
                    end=from_epoch(end),
                    kw=kw,
                    kwh=kw * (end - start) / 3600,
                    usd_per_mwh=known(rates[0].mean(start, end)) if pricing.price_series(site) else None,
                    g_per_kwh=known(rates[1].mean(start, end)),
                    instance_usd=known(parts[-1].rent_usd),
                    energy_usd=known(parts[-1].energy_usd),
                    carbon_kg=known(parts[-1].carbon_kg),
                    estimated=self._note_signals(priced, site, pool, start),
                    energy_basis="measured" if was_read and draw.as_read else "modelled",
                    rented_gpus=piece.rented_gpus,
                )
                priced.lines.append(line)
            priced.usages.append(replace(piece, charges=Charges.sum(parts)))

    def _note_signals(self, priced: PricedJob, site: Site, pool: Pool, at: int) -> bool:
        """Whether a published value may still replace an estimate. A price is awaited even if none was ever seen."""
        keys = (pricing.price_series(site), pricing.carbon_series(site, self._policy), pricing.spot_price_series(pool))
        estimated = False
        for key in filter(None, keys):
            priced.series.add(key)
            unpublished = key in self._known_series and bool(np.isnan(self._known_series[key].actual.at(at)))
            if unpublished or (key not in self._known_series and key.signal not in (CARBON, MARGINAL_CARBON)):
                priced.awaits.setdefault(key, AwaitedValue(*key, at))
            estimated |= unpublished
        return estimated


def _tries(runs: Iterable[RunToPrice]) -> Iterator[tuple[timedelta, list[RunToPrice]]]:
    """Group runs into tries, joining those that an interruption split. Each has the wait that Slackwater added."""
    waited, parts = timedelta(0), list[RunToPrice]()
    for one in runs:
        if not parts:
            waited += max(one.run.placement.start - one.run.ready_at, timedelta(0))
        if one.run.started_at and one.run.ended_at:
            parts.append(one)
            if not one.run.was_interrupted:
                yield waited, parts
                waited, parts = timedelta(0), []
    if parts:
        yield waited, parts


def _watts_per_gpu(job: Job, pool: Pool) -> float:
    return job.watts_on(pool.gpu) or pool.watts_per_gpu


def _unknown(site: str, pool: str, start: int, end: int) -> Line:
    """A line with unknown figures, for a pool that the fleet does not have."""
    figures = dict.fromkeys(("usd_per_mwh", "g_per_kwh", "instance_usd", "energy_usd", "carbon_kg"))
    times = {"start": from_epoch(start), "end": from_epoch(end)}
    return Line.model_validate({"site": site, "pool": pool, "kw": 0, "kwh": 0, "estimated": False} | times | figures)
