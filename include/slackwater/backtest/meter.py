"""What a run really cost and emitted, by the last revision of each signal."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from slackwater.backtest.scenario import Scenario
from slackwater.config import Pool, Site
from slackwater.planning import cost
from slackwater.planning.model import Job, Placement
from slackwater.signals.curve import Curve, Floats
from slackwater.signals.kinds import SeriesKey
from slackwater.times import to_epoch

Measure = Literal["cost", "carbon"]
MEASURES: tuple[Measure, ...] = ("cost", "carbon")

_FOR_EVER = 20 * 365 * 86400


def run_seconds(job: Job) -> int:
    return round((job.startup + job.duration).total_seconds())


class Meter:
    """A gap in a signal, or time past its end, is billed at its last value. Before its first value it is unknown."""

    def __init__(self, scenario: Scenario) -> None:
        self._fleet, self._policy = scenario.fleet, scenario.policy
        self.actual = {key: Curve.from_table(scenario.rows(key)) for key in cost.series_of(self._fleet, self._policy)}
        begins = min(to_epoch(job.submitted) for job in scenario.jobs)
        self._sums: dict[SeriesKey, tuple[Floats, Floats]] = {}
        for key, curve in self.actual.items():
            start, end, value = curve.intervals()
            if len(end) and end[-1] > begins:
                edges = np.append(start, end[-1] + _FOR_EVER).astype(np.float64)
                self._sums[key] = edges, np.append(0, np.cumsum(value * np.diff(edges)) / 3600)

    def series(self, measure: Measure, site: Site, pool: Pool) -> list[tuple[SeriesKey | None, float]]:
        """The signals that a GPU-hour is billed on, each with its factor. None is a signal that the site lacks."""
        kw = cost.kw_per_gpu(site, pool)
        if measure == "carbon":
            return [(cost.carbon_series(site, self._policy), cost.carbon_kg(kw, 1.0))]
        parts = [(cost.price_series(site), cost.energy_usd(kw, 1.0)), (cost.spot_price_series(pool), 1.0)]
        return [(key, factor) for key, factor in parts if key]

    def bill(self, measure: Measure, job: Job, site: Site, pool: Pool, starts: ArrayLike) -> Floats:
        """USD or kg for the job's run from each of `starts`; NaN where a signal is unknown."""
        begin = np.asarray(starts, np.float64)
        total = self.use(measure, site, pool, begin, begin + run_seconds(job))
        return total * max(job.gpus, 1) + (self.move(measure, job) if site.name != job.home else 0)

    def total(self, measure: Measure, job: Job, runs: Sequence[Placement]) -> float:
        """USD or kg for all of a job's runs, and for the moves between them."""
        total, where = 0.0, job.home
        for run in runs:
            place = self._fleet.find(run.site, run.pool)
            assert place is not None
            total += float(self.use(measure, *place, to_epoch(run.start), to_epoch(run.end))) * max(job.gpus, 1)
            total, where = total + (self.move(measure, job) if run.site != where else 0), run.site
        return total

    def move(self, measure: Measure, job: Job) -> float:
        return cost.move_usd(self._fleet, self._policy, job.data_gb) if measure == "cost" else 0

    def use(self, measure: Measure, site: Site, pool: Pool, starts: ArrayLike, ends: ArrayLike) -> Floats:
        """USD or kg for one GPU between each start and its end."""
        begin, end = np.asarray(starts, np.float64), np.asarray(ends, np.float64)
        total: Floats = (end - begin) * (pool.usd_per_gpu_hour if measure == "cost" else 0.0) / 3600
        for key, factor in self.series(measure, site, pool):
            if key not in self._sums:
                return total * np.nan
            before, after = np.interp([begin, end], *self._sums[key], left=np.nan)
            total = total + factor * (after - before)
        return total
