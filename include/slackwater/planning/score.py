"""What a run costs, emits and scores. The lowest score wins, and an unknown signal gives an unknown score."""

from bisect import bisect_right
from collections.abc import Iterable
from functools import lru_cache
from statistics import fmean
from typing import NamedTuple

import numpy as np

from slackwater.planning import cost
from slackwater.planning.board import Board
from slackwater.planning.model import Fallback, Job, Option
from slackwater.planning.request import Request, Spot, run_time, seconds
from slackwater.signals.curve import Curve, Floats, Ints
from slackwater.signals.kinds import CARBON, MARGINAL_CARBON, PRICE, SPOT_PRICE, SeriesKey
from slackwater.times import from_epoch

_YARDSTICKS = {PRICE: 50.0, CARBON: 400.0, MARGINAL_CARBON: 400.0, SPOT_PRICE: 1.0}
"""The scale of a signal of which the fleet has no value but zero. It is never reported as a value."""


class Terms(NamedTuple):
    """The weighted signals that are known well enough for a job to be planned on them."""

    price: bool
    carbon: bool


class _Series:
    """A curve from now on, ready to be summed over any interval."""

    def __init__(self, curve: Curve, now: int) -> None:
        skip = max(int(np.searchsorted(curve.edges, now, side="right")) - 1, 0)
        self.curve = Curve(curve.edges[skip:], curve.values[skip:])
        values = np.nan_to_num(self.curve.values)
        self._edges: list[int] = self.curve.edges.tolist()
        self._values: list[float] = [*values.tolist(), 0.0]
        self._sums: list[float] = [0.0, *np.cumsum(values * np.diff(self.curve.edges)).tolist()]
        self._gaps: list[int] = [0, *np.cumsum(np.isnan(self.curve.values)).tolist()]

    def means(self, edges: Ints) -> Floats:
        """As `Curve.means`, but quicker for a curve with no gap."""
        if self._gaps[-1] or len(self._edges) < 2:
            return self.curve.means(edges)
        sums = np.interp(edges, self.curve.edges, self._sums, left=np.nan, right=np.nan)
        return np.asarray((sums[1:] - sums[:-1]) / (edges[1:] - edges[:-1]), np.float64)

    def mean(self, start: int, end: int) -> float:
        low, high = bisect_right(self._edges, start) - 1, bisect_right(self._edges, end - 1) - 1
        if low < 0 or high >= len(self._edges) - 1 or self._gaps[high + 1] > self._gaps[low]:
            return np.nan
        before = self._sums[low] + self._values[low] * (start - self._edges[low])
        return (self._sums[high] + self._values[high] * (end - self._edges[high]) - before) / (end - start)


_series = lru_cache(maxsize=64)(_Series)
"""Curves never change, and the admissions of one slot usually share them."""


class Rates(NamedTuple):
    """The score of one GPU-hour in each pool and slot. At the fleet's usual prices it is the sum of the weights."""

    values: Floats
    """Where a signal is unknown this holds the usual score, which may be used to foresee load and for nothing else."""
    known_until: Ints
    """When the known data that begins in each slot runs out, in epoch seconds."""
    all_known_until: float


class Scorer:
    def __init__(self, board: Board, until: int) -> None:
        """Rates will be given for the slots up to the instant `until`."""
        situation = board.pools.situation
        self._board, self._situation = board, situation
        self.slots = board.end_slot(until) + 2
        weights = situation.policy.batch.weights
        total = weights.latency + weights.cost + weights.carbon
        self.latency, self._cost, self._carbon = weights.latency / total, weights.cost / total, weights.carbon / total
        self.all_terms = Terms(self._cost > 0, self._carbon > 0)
        self._fixed: list[float] = []
        self._usd: list[list[tuple[SeriesKey, float]]] = []
        self._kg: list[tuple[SeriesKey | None, float]] = []
        for site, pool in board.pools.all:
            kw = cost.kw_per_gpu(site, pool)
            parts = [(cost.price_series(site), cost.energy_usd(kw, 1.0)), (cost.spot_price_series(pool), 1.0)]
            self._fixed.append(pool.usd_per_gpu_hour)
            self._usd.append([(key, factor) for key, factor in parts if key])
            self._kg.append((cost.carbon_series(site, situation.policy), cost.carbon_kg(kw, 1.0)))
        keys = sorted({key for parts in self._usd for key, _ in parts} | {key for key, _ in self._kg if key})
        self._series = {key: _series(situation.curves[key], board.origin) for key in keys if key in situation.curves}
        self._set_references(keys)
        self._rates: dict[Terms, Rates] = {}
        self._rents: dict[tuple[int, bool], Floats] = {}

    def terms(self, request: Request, current: Spot | None) -> Terms:
        """The signals known for the job's first run at home, and for the run that it has booked."""
        longest = max(request.runs.values()) if request.runs else request.run
        if max(current.start if current else 0, request.first) + longest <= self.rates(self.all_terms).all_known_until:
            return self.all_terms
        spots = [Spot(int(request.pools[0]), request.first), *([current] if current else [])]
        starts = [(spot.pool, max(spot.start, request.first)) for spot in spots]
        runs = [(pool, start, start + request.run_in(pool)) for pool, start in starts]
        return Terms(
            self.all_terms.price and _all_known(self._usd_rate(*run) for run in runs),
            self.all_terms.carbon and _all_known(self._kg_rate(*run) for run in runs),
        )

    def fallback(self, terms: Terms) -> Fallback | None:
        if terms == self.all_terms:
            return None
        if not any(terms):
            return Fallback.NO_SIGNAL
        return Fallback.NO_CARBON if terms.price else Fallback.NO_PRICE

    def usual(self, terms: Terms) -> float:
        """What a run scores at the fleet's usual prices, with no wait."""
        return self._cost + self._carbon * terms.carbon

    def usd_score(self, usd: float) -> float:
        """Money, in the unit of a rate times hours."""
        return self._cost * usd / self._usual_usd

    def rates(self, terms: Terms) -> Rates:
        if terms not in self._rates:
            edges = self._board.origin + self._board.slot * np.arange(self.slots + 1)
            means = {
                key: series.means(np.maximum(edges, self._board.now))
                for key, series in self._series.items()
                if (terms.carbon if key.signal in (CARBON, MARGINAL_CARBON) else terms.price)
            }
            values = np.zeros((len(self._fixed), self.slots))
            for pool, row in enumerate(values):
                usd = self._fixed[pool] + sum(factor * means.get(key, np.nan) for key, factor in self._usd[pool])
                row += (usd if terms.price else self._usd_without_signals[pool]) * self.usd_score(1)
                if terms.carbon:
                    key, factor = self._kg[pool]
                    row += self._carbon * factor * (means.get(key, np.nan) if key else np.nan) / self._usual_kg
            unknown = np.isnan(values)
            until = np.minimum.accumulate(np.where(unknown, edges[:-1], edges[-1])[:, ::-1], axis=1)[:, ::-1]
            guess = self._usd_without_signals[:, None] * self.usd_score(1) + self._carbon * terms.carbon
            self._rates[terms] = Rates(np.where(unknown, guess, values), until, float(until[:, 0].min()))
        return self._rates[terms]

    def rates_for(
        self, job: Job, pool: int, terms: Terms, rented: Floats | float = 1.0, low: int = 0, high: int | None = None
    ) -> Floats:
        """A pool's rates from slot `low`, at the job's own watts and with `rented` GPUs paid for each that it uses."""
        if (pool, terms.price) not in self._rents:
            rent, key = (
                np.full(self.slots, self._rent_at_par[pool]),
                cost.spot_price_series(self._board.pools.all[pool][1]),
            )
            if terms.price and key in self._series:
                edges = np.maximum(self._board.origin + self._board.slot * np.arange(self.slots + 1), self._board.now)
                market = self._series[key].means(edges)
                rent = np.where(np.isnan(market), rent, self._fixed[pool] + market)
            self._rents[pool, terms.price] = rent * self.usd_score(1)
        rent = self._rents[pool, terms.price][low:high]
        return rent * rented + (self.rates(terms).values[pool, low:high] - rent) * self._draw(job, pool)

    def option(self, request: Request, spot: Spot, terms: Terms) -> Option:
        """Where whole nodes are billed, the score has those that the job adds, and the cost its share of all."""
        site, pool = self._board.pools.all[spot.pool]
        start = max(spot.start, request.first)
        run = max(seconds(run_time(request.job, pool.gpu)), 1) if request.job.speeds else request.run
        gpu_hours = max(request.job.gpus, 1) * run / 3600
        move = request.move_usd if site.name != (request.job.data_at or request.job.home) else 0.0
        usd_rate, kg = self._usd_rate(spot.pool, start, start + run), self._kg_rate(spot.pool, start, start + run)
        planned = usd_rate if terms.price else self._usd_without_signals[spot.pool]
        if request.job.watts or spot.pool in self._board.billed:
            draw, key = self._draw(request.job, spot.pool), cost.spot_price_series(pool)
            added, share = self._rented(request.job, spot.pool, start, start + run)
            rent = self._fixed[spot.pool] + (self._mean(key, start, start + run) if key else 0)
            planned_rent = rent if terms.price else self._rent_at_par[spot.pool]
            planned = planned_rent * added + (planned - planned_rent) * draw
            usd_rate, kg = rent * share + (usd_rate - rent) * draw, kg * draw
        usd, kg = usd_rate * gpu_hours + move, kg * gpu_hours
        score = self.usd_score(planned * gpu_hours + move)
        score += self._carbon * kg / self._usual_kg if terms.carbon else 0
        score = score / gpu_hours * (run / request.run) + self.latency * min(
            (start - request.earliest) / slack(request), 1
        )
        if self.fallback(terms) is Fallback.NO_SIGNAL:
            score = np.nan
        return Option(site.name, pool.name, from_epoch(spot.start), _or_none(usd), _or_none(kg), _or_none(score))

    def _draw(self, job: Job, pool: int) -> float:
        """The job's watts over the pool's."""
        settings = self._board.pools.all[pool][1]
        return (job.watts_on(settings.gpu) or settings.watts_per_gpu) / settings.watts_per_gpu

    def _rented(self, job: Job, pool: int, start: int, end: int) -> tuple[float, float]:
        """`Board.rented`, as means over an interval."""
        board = self._board
        low, high = board.span(start, end - start)
        weights = np.diff(np.clip(board.origin + board.slot * np.arange(low, high + 1), start, end)).astype(np.float64)
        added, share = board.rented(job, pool, low, high)
        return float(added @ weights / (end - start)), float(share @ weights / (end - start))

    def _mean(self, key: SeriesKey | None, start: int, end: int) -> float:
        return self._series[key].mean(start, end) if key in self._series else np.nan

    def _usd_rate(self, pool: int, start: int, end: int) -> float:
        return self._fixed[pool] + sum(factor * self._mean(key, start, end) for key, factor in self._usd[pool])

    def _kg_rate(self, pool: int, start: int, end: int) -> float:
        key, factor = self._kg[pool]
        return factor * self._mean(key, start, end)

    def _set_references(self, keys: list[SeriesKey]) -> None:
        """The fleet's usual cost and carbon for a GPU-hour, and each pool's cost with its signals at par."""
        sizes = {key: size for key in keys if (size := self._size(key)) > 0}
        par = {
            signal: fmean([size for key, size in sizes.items() if key.signal == signal] or [yardstick])
            for signal, yardstick in _YARDSTICKS.items()
        }
        gpus = [max(pool.gpus, 1) for _, pool in self._board.pools.all]
        usd = [sum(factor * sizes.get(key, par[key.signal]) for key, factor in parts) for parts in self._usd]
        known = [
            (factor * sizes[key], count) for (key, factor), count in zip(self._kg, gpus, strict=True) if key in sizes
        ]
        kg = known or [(factor * par[CARBON], count) for (_, factor), count in zip(self._kg, gpus, strict=True)]
        # Rent is many times the price of power. Beside it, no wait for cheap power would seem worth while.
        pools = [pool for _, pool in self._board.pools.all]
        owned = [count * (pool.purchase == "owned") for pool, count in zip(pools, gpus, strict=True)]
        usual = (fmean(self._fixed, counts) + fmean(usd, counts) for counts in (owned, gpus) if any(counts))
        self._usual_usd = next(filter(None, usual), 1.0)
        self._rent_at_par = [pool.usd_per_gpu_hour + par[SPOT_PRICE] * (pool.purchase == "spot") for pool in pools]
        self._usual_kg = sum(rate * count for rate, count in kg) / sum(count for _, count in kg)
        at_par = [sum(factor * par[key.signal] for key, factor in parts) for parts in self._usd]
        self._usd_without_signals: Floats = np.add(self._fixed, at_par)

    def _size(self, key: SeriesKey) -> float:
        if (typical := self._situation.typical.get(key, 0.0)) > 0 or key not in self._situation.curves:
            return typical
        start, end, value = self._situation.curves[key].intervals()
        return float(np.average(np.abs(value), weights=end - start)) if len(value) else 0.0


def slack(request: Request) -> int:
    """The seconds that the job could wait in all, counted from its submission so that rounds agree."""
    return max(request.deadline - request.earliest - request.run, 1)


def _all_known(values: Iterable[float]) -> bool:
    return all(value == value for value in values)


def _or_none(value: float) -> float | None:
    return float(value) if value == value else None
