"""Demand charges in a plan. A month's peak costs nothing more until it is exceeded."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from slackwater.billing.calendar import Month, months_between
from slackwater.billing.demand import INTERVAL, charged_intervals
from slackwater.config.tariffs import DemandCharge
from slackwater.planner.capacity import CapacityTimeline
from slackwater.planner.planned_job import PlannedJob
from slackwater.signals.curve import Bools, Floats


class MonthlyPeak(NamedTuple):
    """One demand charge in one month."""

    name: str
    site: str
    month: Month
    charge: DemandCharge
    slots: Bools
    """The slots that count towards this peak."""
    reached_kw: float


class PeakTracker:
    """Tracks the monthly peaks that a timeline's first `slots` slots can raise."""

    def __init__(self, timeline: CapacityTimeline, slots: int, targets: dict[str, float]) -> None:
        self._timeline, self._slots = timeline, slots
        self.all = list(_peaks(timeline, slots))
        self.targets = targets
        """By name, the kW that the month is expected to come to in any case."""
        self.enforced = False

    def planned_kw(self, peak: MonthlyPeak) -> float:
        """The peak if the plan were carried out."""
        return max(peak.reached_kw, float(self._timeline.load_kw(peak.site, self._slots)[peak.slots].max()))

    def level_kw(self, peak: MonthlyPeak) -> float:
        """The load up to which no further demand charge arises."""
        return max(self.planned_kw(peak), self.targets.get(peak.name, 0), peak.charge.above_kw)

    def planned_usd(self) -> float:
        return sum(peak.charge.usd(self.level_kw(peak)) for peak in self.all)

    def added_usd(self, planned: PlannedJob, pool: int, starts: Sequence[int], expected: bool = True) -> Floats:
        """The demand charges that an unassigned job would add, by start. All starts but the first are slot boundaries.

        Without `expected`, only the present plan counts, and not the load to come.
        """
        timeline, added = self._timeline, np.zeros(len(starts))
        site, kw = (
            timeline.pools.all[pool][0].name,
            timeline.draw_watts(pool, planned.job.gpus, planned.job.watts) / 1000,
        )
        held = planned.holds.get(pool, planned.run)
        (low, high), length = timeline.span(starts[0], held), -(-held // timeline.slot)
        for peak in (peak for peak in self.all if peak.site == site and kw):
            load = np.where(peak.slots, timeline.load_kw(site, self._slots) + kw, 0)[low:]
            load = np.append(load, np.zeros(len(starts) + length))[: len(starts) + length]
            highest = sliding_window_view(load, length).max(axis=1)[: len(starts)]
            highest[0] = load[: high - low].max()
            level = self.level_kw(peak) if expected else max(self.planned_kw(peak), peak.charge.above_kw)
            added += peak.charge.usd_per_kw * np.maximum(np.round(highest - level, 3), 0)
        return added

    @contextmanager
    def enforcing(self, levels_kw: Sequence[float] | None = None) -> Iterator[None]:
        """Temporarily make these levels, one for each peak, hard limits. The default is each peak's `level_kw`."""
        ceilings = {peak.site: np.full(self._slots, np.inf) for peak in self.all}
        for peak, level in zip(self.all, levels_kw or [self.level_kw(peak) for peak in self.all], strict=True):
            if peak.charge.usd_per_kw > 0:
                np.minimum(ceilings[peak.site], level, out=ceilings[peak.site], where=peak.slots)
        self._timeline.cap_load(ceilings)
        self.enforced = True
        try:
            yield
        finally:
            self._timeline.cap_load({})
            self.enforced = False


def _peaks(timeline: CapacityTimeline, slots: int) -> Iterator[MonthlyPeak]:
    snapshot = timeline.pools.snapshot
    edges = timeline.origin + timeline.slot * np.arange(slots + 1)
    for site in (site for site in snapshot.fleet.sites if site.name in timeline.peak_rows):
        for month in months_between(site.timezone, timeline.now, int(edges[-1])):
            inside = np.clip(edges, month.start, month.end) - month.start
            first, end = inside[:-1] // INTERVAL, -(-inside[1:] // INTERVAL)
            reached = snapshot.peaks_kw.get((site.name, month.name))
            for index, charged in enumerate(charged_intervals(site, month)):
                before, charge = np.append(0, charged.cumsum()), (site.demand_charges or ())[index]
                if (counted := before[end] > before[first]).any():
                    name = f"{site.name}/{month.name}/{index}"
                    yield MonthlyPeak(name, site.name, month, charge, counted, reached[index] if reached else 0)
