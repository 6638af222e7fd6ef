"""What a replay's runs really cost and emitted, by the last revision of each signal."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from slackwater.billing import rates as pricing
from slackwater.billing.calendar import months_between
from slackwater.billing.meter import Meter, Usage, hindsight, priced
from slackwater.billing.statement import Statement, statement
from slackwater.common.times import to_epoch
from slackwater.config import Pool, Site
from slackwater.evaluation.backtest.scenario import Scenario
from slackwater.planner.model import MAX_HORIZON, Job, Placement
from slackwater.planner.planned_job import run_time
from slackwater.signals.curve import Curve, Floats

Measure = Literal["cost", "carbon"]
MEASURES: tuple[Measure, ...] = ("cost", "carbon")


def run_seconds(job: Job, pool: Pool | None = None) -> int:
    return round(run_time(job, pool.gpu if pool else None).total_seconds())


class HindsightBilling:
    """Prices runs at actual values. Gaps and time past a signal's end take its last value; earlier time is unknown."""

    def __init__(self, scenario: Scenario) -> None:
        self._fleet, self._policy = scenario.fleet, scenario.policy
        self._jobs = sorted(scenario.real_jobs, key=lambda job: job.earliest)
        self._after = scenario.after
        self._begins = min(job.submitted for job in scenario.real_jobs)
        self.actual = {
            key: Curve.from_table(scenario.rows(key)) for key in pricing.series_of(self._fleet, self._policy)
        }
        until = to_epoch(max(job.deadline for job in self._jobs) + 12 * MAX_HORIZON)
        current = {key: curve for key, curve in self.actual.items() if curve.end and curve.end > self._begins}
        self._rates = pricing.Rates({key: hindsight(curve, until) for key, curve in current.items()}, self._policy)

    def charged(self, runs: Mapping[str, Sequence[Placement]]) -> dict[str, list[Usage]]:
        """Each job's part of the bill of a whole schedule."""
        meter, pieces = Meter(), dict[str, list[Usage]]()
        for job in (job for job in self._jobs if job.id in runs):
            own, earlier = pieces.setdefault(job.id, []), self._after.get(job.id)
            where = runs[earlier[0]][-1].site if earlier else job.home
            for run in runs[job.id]:
                place, start = self._fleet.find(run.site, run.pool), to_epoch(run.start)
                assert place is not None
                added = meter.add(*place, job.usage(*place, start, to_epoch(run.end)))
                own += [priced(*place, piece, self._rates) for piece in added]
                own += [Usage.move(where, start, self.move("cost", job))] * (run.site != where)
                where = run.site
        return pieces

    def statements(self, baseline: Sequence[Usage], actual: Sequence[Usage]) -> list[Statement]:
        """Monthly statements, from the first submission to the end of the last run of either schedule."""
        start = to_epoch(self._begins)
        end = max([start + 1, *(usage.end for usage in (*baseline, *actual))])
        return [
            statement(site, month, (start, end), self._rates, baseline, actual)
            for site in self._fleet.sites
            for month in months_between(site.timezone, start, end)
        ]

    def alone(self, measure: Measure, job: Job, site: Site, pool: Pool, starts: ArrayLike) -> Floats:
        """USD or kg for the job's own GPUs and its move, by start. Idle GPUs of its nodes and peaks are left out."""
        begin = np.asarray(starts, np.float64)
        total = self.use(measure, site, pool, begin, begin + run_seconds(job, pool))
        return total * job.gpus + (self.move(measure, job) if site.name != job.home else 0)

    def move(self, measure: Measure, job: Job) -> float:
        return pricing.move_usd(self._fleet, self._policy, job.data_gb) if measure == "cost" else 0

    def use(self, measure: Measure, site: Site, pool: Pool, starts: ArrayLike, ends: ArrayLike) -> Floats:
        """USD or kg for one GPU between each start and its end."""
        usd, kg = self._rates.per_gpu_hour(site, pool, starts, ends)
        return np.asarray((usd if measure == "cost" else kg) * np.subtract(ends, starts) / 3600, np.float64)
