"""What a job cost and emitted, beside the same work done at once at home. Pure arithmetic."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Literal

import numpy as np

from slackwater.config import Fleet, Policy, Pool, Site
from slackwater.jobs import Record, Request, Run, State, speed_at
from slackwater.planning import cost
from slackwater.planning.hardware import usual_pool
from slackwater.planning.model import Job
from slackwater.signals.curve import Curve, Ints
from slackwater.signals.kinds import SeriesKey
from slackwater.times import from_epoch, to_epoch


@dataclass(frozen=True)
class Evidence:
    """What is known of one series: published values, and an estimate for the time that they do not cover yet."""

    actual: Curve
    estimate: Curve
    generated: bool = False


class Line(Record):
    """A stretch of a run in which no signal changed, and power was either measured or not. None is unknown, never 0."""

    site: str
    pool: str
    start: datetime
    end: datetime
    kw: float
    """The GPUs' mean power x PUE."""
    kwh: float
    usd_per_mwh: float | None
    g_per_kwh: float | None
    instance_usd: float | None
    energy_usd: float | None
    """0 where power is included in the instance price."""
    carbon_kg: float | None
    estimated: bool
    """A signal for this stretch was not published yet."""
    energy_basis: Literal["measured", "modelled"] = "modelled"


class Bill(Record):
    lines: tuple[Line, ...]
    egress_usd: float = 0
    migration_penalty_usd: float = 0

    @property
    def cost_usd(self) -> float | None:
        parts = [part for line in self.lines for part in (line.instance_usd, line.energy_usd)]
        return _total([*parts, self.egress_usd, self.migration_penalty_usd])

    @property
    def carbon_kg(self) -> float | None:
        return _total(line.carbon_kg for line in self.lines)


class Receipt(Record):
    job_id: str
    state: State
    closed_at: datetime
    deadline: datetime
    gpus: int
    actual: Bill
    baseline: Bill
    """The same runs at home, without the waiting and the interruptions that Slackwater added."""
    verified: bool
    """The end was seen, not assumed."""
    generated: bool
    """Some signal was made up."""
    carbon_kind: str

    @property
    def measured_share(self) -> float:
        """The part of the time that it ran for which its power was measured."""
        spans = [((line.end - line.start).total_seconds(), line.energy_basis) for line in self.actual.lines]
        total = sum(seconds for seconds, _ in spans)
        return sum(seconds for seconds, basis in spans if basis == "measured") / total if total else 0

    @property
    def energy_basis(self) -> str:
        return {0.0: "modelled", 1.0: "measured"}.get(self.measured_share, "partly measured")

    @property
    def on_time(self) -> bool | None:
        """None unless the job succeeded."""
        return self.closed_at <= self.deadline if self.state is State.SUCCEEDED else None

    @property
    def estimated(self) -> bool:
        return any(line.estimated for line in self.actual.lines + self.baseline.lines)

    @property
    def saving_usd(self) -> float | None:
        return _less(self.baseline.cost_usd, self.actual.cost_usd)

    @property
    def saving_kg(self) -> float | None:
        return _less(self.baseline.carbon_kg, self.actual.carbon_kg)


def write_receipt(
    request: Request,
    runs: Sequence[tuple[Run, Fleet]],
    state: State,
    closed_at: datetime,
    policy: Policy,
    evidence: Mapping[SeriesKey, Evidence],
    metered: Mapping[int, Curve] | None = None,
) -> Receipt:
    """Price each run by the fleet that was in force when it began. `metered` has its pod's watts, by its number."""
    job, pricer = request.job, _Pricer(request.job, policy, evidence)
    actual: list[Line] = []
    baseline: list[Line] = []
    waited, where, egress, moves = timedelta(0), job.home, 0.0, 0
    resume_at: datetime | None = None
    for run, fleet in runs:
        waited += max(run.placement.start - run.ready_at, timedelta(0))
        if run.started_at is None or run.ended_at is None:
            continue
        site, pool = run.placement.site, run.placement.pool
        draw = _Draw((metered or {}).get(run.number) or Curve.empty())
        actual += pricer.lines(fleet, site, pool, run.started_at, run.ended_at, draw)
        # At home nothing would have interrupted the job, and it would have run at the home pool's speed.
        usual = next((at.name for home in fleet.sites if home.name == job.home and (at := usual_pool(job, home))), "")
        pace = speed_at(job, fleet, site, pool) / speed_at(job, fleet, job.home, usual)
        start = resume_at or run.started_at - waited
        end = start + timedelta(seconds=round((run.elapsed - run.lost).total_seconds() * pace))
        ratio = _watts_ratio(job, fleet.find(job.home, usual), fleet.find(site, pool))
        baseline += pricer.lines(fleet, job.home, usual, start, end, draw.moved(run.started_at, start, pace, ratio))
        waited, resume_at = run.ended_at - end, end if run.was_interrupted else None
        if site != where:
            where, egress, moves = site, egress + cost.egress_usd(fleet, job.data_gb), moves + 1
    penalty = moves * policy.batch.migration_penalty_usd
    return Receipt(
        job_id=job.id,
        state=state,
        closed_at=closed_at,
        deadline=job.deadline,
        gpus=job.gpus,
        actual=Bill(lines=tuple(actual), egress_usd=egress, migration_penalty_usd=penalty),
        baseline=Bill(lines=tuple(baseline)),
        verified=all(run.verified for run, _ in runs),
        generated=pricer.generated,
        carbon_kind=policy.carbon,
    )


@dataclass(frozen=True)
class _Draw:
    """The watts of all of a run's GPUs, where they are known from readings."""

    watts: Curve
    as_read: bool = True

    def moved(self, origin: datetime, start: datetime, pace: float, ratio: float) -> "_Draw":
        """The same work begun at `start`, on GPUs that take `pace` times as long and draw `ratio` times as much."""
        starts, ends, watts = self.watts.intervals()
        starts, ends = (to_epoch(start) + np.round((edges - to_epoch(origin)) * pace) for edges in (starts, ends))
        return _Draw(Curve.from_intervals(starts, ends, watts * ratio), as_read=pace == ratio == 1)

    def cuts(self) -> Ints:
        """Where readings begin and end."""
        starts, ends, _ = self.watts.intervals()
        return np.setxor1d(starts, ends)

    def mean(self, start: int, end: int) -> float | None:
        watts = float(self.watts.means([start, end])[0]) if end > start else np.nan
        return None if np.isnan(watts) else watts


def _watts_per_gpu(job: Job, pool: Pool) -> float:
    return job.watts_on(pool.gpu) or pool.watts_per_gpu


def _watts_ratio(job: Job, home: tuple[Site, Pool] | None, used: tuple[Site, Pool] | None) -> float:
    return _watts_per_gpu(job, home[1]) / _watts_per_gpu(job, used[1]) if home and used else 1


class _Pricer:
    def __init__(self, job: Job, policy: Policy, evidence: Mapping[SeriesKey, Evidence]) -> None:
        self._job, self._gpus, self._policy, self._evidence = job, job.gpus, policy, evidence
        self.generated = False

    def lines(self, fleet: Fleet, site: str, pool: str, start: datetime, end: datetime, draw: _Draw) -> list[Line]:
        if (found := fleet.find(site, pool)) is None:
            unknown = dict.fromkeys(("usd_per_mwh", "g_per_kwh", "instance_usd", "energy_usd", "carbon_kg"))
            return [Line(site=site, pool=pool, start=start, end=end, kw=0, kwh=0, estimated=False, **unknown)]
        first, last = to_epoch(start), to_epoch(end)
        cuts = {first, last, *(at for at in draw.cuts().tolist() if first < at < last)}
        for key in self._keys(*found):
            if key and key in self._evidence:
                evidence = self._evidence[key]
                edges = evidence.actual.over(evidence.estimate).edges
                cuts.update(edges[(edges > first) & (edges < last)].tolist())
                self.generated |= evidence.generated
        return [self._line(*found, a, b, draw) for a, b in list(pairwise(sorted(cuts))) or [(first, last)]]

    def _keys(self, site: Site, pool: Pool) -> list[SeriesKey | None]:
        return [cost.price_series(site), cost.carbon_series(site, self._policy), cost.spot_price_series(pool)]

    def _line(self, site: Site, pool: Pool, start: int, end: int, draw: _Draw) -> Line:
        keys = self._keys(site, pool)
        (price, carbon, spot), estimated = zip(*(self._value(key, start) for key in keys), strict=True)
        read = draw.mean(start, end)
        watts = self._gpus * _watts_per_gpu(self._job, pool) if read is None else read
        hours, kw = (end - start) / 3600, watts / 1000 * site.pue
        per_gpu_hour = _total([pool.usd_per_gpu_hour, spot if keys[2] else 0])
        return Line(
            site=site.name,
            pool=pool.name,
            start=from_epoch(start),
            end=from_epoch(end),
            kw=kw,
            kwh=kw * hours,
            usd_per_mwh=price,
            g_per_kwh=carbon,
            instance_usd=None if per_gpu_hour is None else self._gpus * hours * per_gpu_hour,
            energy_usd=0 if keys[0] is None else None if price is None else cost.energy_usd(kw * hours, price),
            carbon_kg=None if carbon is None else cost.carbon_kg(kw * hours, carbon),
            estimated=any(estimated),
            energy_basis="measured" if read is not None and draw.as_read else "modelled",
        )

    def _value(self, key: SeriesKey | None, at: int) -> tuple[float | None, bool]:
        """A series' value, and whether a published one may still replace it."""
        if key is None or key not in self._evidence:
            return None, False
        evidence = self._evidence[key]
        actual, estimate = float(evidence.actual.at(at)), float(evidence.estimate.at(at))
        if not np.isnan(actual):
            return actual, False
        return None if np.isnan(estimate) else estimate, True


def _total(parts: Iterable[float | None]) -> float | None:
    listed = list(parts)
    return None if None in listed else sum(part or 0.0 for part in listed)


def _less(a: float | None, b: float | None) -> float | None:
    return None if a is None or b is None else a - b
