"""What a run costs, emits and scores. The lowest score wins, and an unknown signal gives an unknown score."""

from collections.abc import Iterable, Mapping
from itertools import chain
from statistics import fmean
from typing import NamedTuple

import numpy as np

from slackwater.billing import rates as pricing
from slackwater.billing.rates import known
from slackwater.billing.tariffs import mean_fee
from slackwater.common.times import from_epoch
from slackwater.planner.capacity import CapacityTimeline
from slackwater.planner.model import Fallback, Job, Option
from slackwater.planner.planned_job import Candidate, PlannedJob, run_time, seconds
from slackwater.signals.curve import Floats, Ints
from slackwater.signals.kinds import CARBON, MARGINAL_CARBON, PRICE, SPOT_PRICE, SeriesKey

_DEFAULT_SCALES = {PRICE: 50.0, CARBON: 400.0, MARGINAL_CARBON: 400.0, SPOT_PRICE: 1.0}
"""Default scales for a signal of which the fleet has no value but zero. They are never reported as values."""
_BLOCK = 256
"""Rates are worked out for a multiple of this many slots, so that the admissions of one instant can share them."""
_SWING_SECONDS = 2 * 86400


class ScoreTerms(NamedTuple):
    """The weighted signals that are known well enough for a job to be planned on them."""

    price: bool
    carbon: bool


class ScoreRates(NamedTuple):
    """The score of one GPU-hour in each pool and slot. At the fleet's usual prices it is the sum of the weights."""

    values: Floats
    """Where a signal is unknown this holds the usual score, which may be used only to forecast load."""
    known_until: Ints
    """When the known data that begins in each slot runs out, in epoch seconds."""
    all_known_until: float
    swing: float
    """The standard deviation of `values` over the next two days, as a mean of the pools."""


class _References(NamedTuple):
    """The fleet's usual cost and carbon of a GPU-hour, and each pool's rent and whole cost at fleet-average signals."""

    usual_usd: float
    usual_kg: float
    rent_at_par: list[float]
    usd_without_signals: Floats


class Scorer:
    """Combines cost, carbon and delay into one score, by the policy's weights."""

    def __init__(self, timeline: CapacityTimeline, until: int) -> None:
        """Rates will be given for the slots up to the instant `until`."""
        snapshot = timeline.pools.snapshot
        self._timeline, self._snapshot = timeline, snapshot
        self.slots, self._swing_slots = timeline.end_slot(until) + 2, -(-_SWING_SECONDS // timeline.slot)
        weights = snapshot.policy.batch.weights
        total = weights.latency + weights.cost + weights.carbon
        self.latency, self._cost, self._carbon = weights.latency / total, weights.cost / total, weights.carbon / total
        self.all_terms = ScoreTerms(self._cost > 0, self._carbon > 0)
        self._billing = pricing.Rates(snapshot.curves, snapshot.policy, timeline.origin)
        self._kw = [pricing.kw_per_gpu(site, pool) for site, pool in timeline.pools.all]
        self._edges = timeline.origin + timeline.slot * np.arange(self.slots + 1)
        self._inputs = (snapshot.fleet, snapshot.policy, *chain(*snapshot.curves.items(), *snapshot.typical.items()))
        references = snapshot.memo.get("references", self._inputs, self._references)
        self._usual_usd, self._usual_kg, self._rent_at_par, self._usd_without_signals = references
        self._rates: dict[ScoreTerms, ScoreRates] = {}
        self._rents: dict[tuple[int, bool], Floats] = {}

    def terms(self, planned: PlannedJob, current: Candidate | None) -> ScoreTerms:
        """The signals known for the job's quickest first run at home, and for the run that it has booked."""
        longest = max(planned.runs.values()) if planned.runs else planned.run
        if max(current.start if current else 0, planned.first) + longest <= self.rates(self.all_terms).all_known_until:
            return self.all_terms
        nearest = planned.pools[planned.away[:, 0] == planned.away[0, 0]].tolist()
        candidates = [Candidate(min(nearest, key=planned.run_in), planned.first), *([current] if current else [])]
        starts = [(candidate.pool, max(candidate.start, planned.first)) for candidate in candidates]
        runs = [
            self._billing.price(*self._timeline.pools.all[pool], start, start + planned.run_in(pool), 1, 1)
            for pool, start in starts
        ]
        return ScoreTerms(
            self.all_terms.price and _all_known(run.cost_usd for run in runs),
            self.all_terms.carbon and _all_known(run.carbon_kg for run in runs),
        )

    def fallback(self, terms: ScoreTerms) -> Fallback | None:
        if terms == self.all_terms:
            return None
        if not any(terms):
            return Fallback.NO_SIGNAL
        return Fallback.NO_CARBON if terms.price else Fallback.NO_PRICE

    def usual(self, terms: ScoreTerms) -> float:
        """What a run scores at the fleet's usual prices, with no wait."""
        return self._cost + self._carbon * terms.carbon

    def usd_score(self, usd: float) -> float:
        """Convert USD to score units (a rate times hours)."""
        return self._cost * usd / self._usual_usd

    def rates(self, terms: ScoreTerms) -> ScoreRates:
        if terms not in self._rates:
            slots = -(-max(self.slots, self._swing_slots) // _BLOCK) * _BLOCK
            inputs, memo = (self._snapshot.now, *self._inputs), self._snapshot.memo
            values, until, swing = memo.get((terms, slots), inputs, lambda: self._rate_table(terms, slots))
            until = np.minimum(until[:, : self.slots], self._edges[-1])
            self._rates[terms] = ScoreRates(values[:, : self.slots], until, float(until[:, 0].min()), swing)
        return self._rates[terms]

    def _rate_table(self, terms: ScoreTerms, slots: int) -> tuple[Floats, Ints, float]:
        """The `values`, `known_until` and `swing` of `ScoreRates`."""
        timeline = self._timeline
        edges, values = timeline.origin + timeline.slot * np.arange(slots + 1), np.zeros((len(self._kw), slots))
        for index, (site, pool) in enumerate(timeline.pools.all):
            usd, kg = self._billing.per_gpu_hour(site, pool, np.maximum(edges[:-1], timeline.now), edges[1:])
            values[index] = (usd if terms.price else self._usd_without_signals[index]) * self.usd_score(1)
            values[index] += self._carbon * kg / self._usual_kg if terms.carbon else 0
        unknown = np.isnan(values)
        until = np.minimum.accumulate(np.where(unknown, edges[:-1], edges[-1])[:, ::-1], axis=1)[:, ::-1]
        guess = self._usd_without_signals[:, None] * self.usd_score(1) + self._carbon * terms.carbon
        values = np.where(unknown, guess, values)
        return values, until, float(values[:, : self._swing_slots].std(axis=1).mean())

    def rates_for(
        self,
        job: Job,
        pool: int,
        terms: ScoreTerms,
        rented: Floats | float = 1.0,
        low: int = 0,
        high: int | None = None,
    ) -> Floats:
        """A pool's rates from slot `low`, at the job's own watts and with `rented` GPUs paid for each that it uses."""
        if (pool, terms.price) not in self._rents:
            starts, ends = np.maximum(self._edges[:-1], self._timeline.now), self._edges[1:]
            rent = self._billing.rent(self._timeline.pools.all[pool][1]).means(starts, ends)
            rent = np.where(np.isnan(rent) | (not terms.price), self._rent_at_par[pool], rent)
            self._rents[pool, terms.price] = rent * self.usd_score(1)
        rent = self._rents[pool, terms.price][low:high]
        return rent * rented + (self.rates(terms).values[pool, low:high] - rent) * self._draw(job, pool)

    def option(self, planned: PlannedJob, candidate: Candidate, terms: ScoreTerms) -> Option:
        """Price a candidate for an unassigned job. One of no GPUs is scored as one GPU, and costs only its move."""
        job, (site, pool) = planned.job, self._timeline.pools.all[candidate.pool]
        start, gpus = max(candidate.start, planned.first), max(job.gpus, 1)
        run = max(seconds(run_time(job, pool.gpu)), 1) if job.speeds else planned.run
        move = planned.move_usd if site.name != (job.data_at or job.home) else 0.0
        draw, rented = self._draw(job, candidate.pool), self._rented(job, candidate.pool, start, start + run)
        charges = self._billing.price(
            site, pool, start, start + run, gpus * draw * self._kw[candidate.pool], gpus * rented
        )
        usd, kg, par = charges.cost_usd, charges.carbon_kg, self._rent_at_par[candidate.pool]
        at_par = (par * rented + (self._usd_without_signals[candidate.pool] - par) * draw) * gpus * run / 3600
        score = self.usd_score((usd if terms.price else at_par) + move)
        score += self._carbon * kg / self._usual_kg if terms.carbon else 0
        score = score / (gpus * planned.run / 3600) + self.latency * min((start - planned.earliest) / slack(planned), 1)
        if self.fallback(terms) is Fallback.NO_SIGNAL:
            score = np.nan
        usd, kg = (usd + move, kg) if job.gpus else (move, 0)
        return Option(site.name, pool.name, from_epoch(candidate.start), known(usd), known(kg), known(score))

    def _draw(self, job: Job, pool: int) -> float:
        """The ratio of the job's power per GPU to the pool's default."""
        site, settings = self._timeline.pools.all[pool]
        return pricing.kw_per_gpu(site, settings, job.watts_on(settings.gpu)) / self._kw[pool] if job.watts else 1

    def _rented(self, job: Job, pool: int, start: int, end: int) -> float:
        """`CapacityTimeline.rented`, as a mean over an interval."""
        timeline = self._timeline
        if pool not in timeline.billed:
            return 1
        low, high = timeline.span(start, end - start)
        weights = np.diff(np.clip(timeline.origin + timeline.slot * np.arange(low, high + 1), start, end)).astype(
            np.float64
        )
        return float(timeline.rented(job, pool, low, high) @ weights / (end - start))

    def _references(self) -> _References:
        snapshot, places = self._snapshot, self._timeline.pools.all
        keys = pricing.series_of(snapshot.fleet, snapshot.policy)
        sizes: dict[SeriesKey | None, float] = {key: size for key in keys if (size := self._size(key)) > 0}
        par = {
            signal: fmean([size for key, size in sizes.items() if key and key.signal == signal] or [default])
            for signal, default in _DEFAULT_SCALES.items()
        }

        def usd(index: int, given: Mapping[SeriesKey | None, float]) -> float:
            site, pool = places[index]
            power, candidate = (
                given.get(key, par[key.signal]) if key else 0
                for key in (pricing.price_series(site), pricing.spot_price_series(pool))
            )
            return pool.rent_per_gpu_hour + candidate + pricing.energy_usd(self._kw[index], power + mean_fee(site))

        gpus, indexes = [max(pool.gpus, 1) for _, pool in places], range(len(places))
        # Rent is many times the price of power. Beside it, no wait for cheap power would seem worth while.
        paid_for = [count * pool.is_paid_for for (_, pool), count in zip(places, gpus, strict=True)]
        usual = (fmean([usd(index, sizes) for index in indexes], counts) for counts in (paid_for, gpus) if any(counts))
        grams = {index: sizes.get(pricing.carbon_series(places[index][0], snapshot.policy), 0) for index in indexes}
        grams = {index: size for index, size in grams.items() if size} or dict.fromkeys(indexes, par[CARBON])
        kg = [pricing.carbon_kg(self._kw[index], size) for index, size in grams.items()]
        return _References(
            abs(next(filter(None, usual), 1.0)),
            fmean(kg, [gpus[index] for index in grams]),
            [pool.rent_per_gpu_hour + par[SPOT_PRICE] * (pool.purchase == "spot") for _, pool in places],
            np.array([usd(index, {}) for index in indexes]),
        )

    def _size(self, key: SeriesKey) -> float:
        if (typical := self._snapshot.typical.get(key, 0.0)) > 0 or key not in self._snapshot.curves:
            return typical
        start, end, value = self._snapshot.curves[key].intervals()
        return float(np.average(np.abs(value), weights=end - start)) if len(value) else 0.0


def slack(planned: PlannedJob) -> int:
    """The seconds that the job could wait in all, counted from its submission so that rounds agree."""
    return max(planned.deadline + planned.grace - planned.earliest - planned.run, 1)


def _all_known(values: Iterable[float]) -> bool:
    return all(value == value for value in values)
