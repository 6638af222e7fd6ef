"""Price a schedule run by run.

Each run is charged what it adds to the bill of those before it: its energy, the rented nodes that it starts, and the
rise in the month's peak. So the charges of all runs add up to the whole bill, in whatever order they come.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from slackwater.billing.calendar import Month, months_between
from slackwater.billing.demand import MonthlyLoad
from slackwater.billing.rates import Charges, Rates
from slackwater.billing.steps import StepFunction
from slackwater.config import Pool, Site
from slackwater.signals.curve import Curve, Ints

_NOTHING = Charges()


@dataclass(frozen=True, slots=True)
class Usage:
    """GPUs in use in one pool, at a constant load. Times are epoch seconds."""

    site: str
    pool: str
    start: int
    end: int
    gpus: int
    width: int
    """The GPUs of a node that it keeps from others: its own, or those that come with its host memory."""
    kw: float
    """What it adds at the meter."""
    team: str | None = None
    nodes: int = 1
    """The pods among which `width` is shared."""
    rented_gpus: int = 0
    """What it adds to the GPUs that are rented."""
    charges: Charges = _NOTHING

    @classmethod
    def move(cls, origin: str, at: int, usd: float) -> "Usage":
        """The cost of moving a job's data, billed to the site that it leaves."""
        return cls(origin, "", at, at, 0, 0, 0, charges=Charges(egress_usd=usd))


def nodes_filled(pool: Pool, width: int, nodes: int) -> int:
    """How many pods of a job take over half a node each, so that no two like them can share one."""
    return nodes * (2 * (width // nodes) > (pool.gpus_per_node or 1))


def rented_gpus(pool: Pool, width_in_use: Ints, large_in_use: Ints, width: int, nodes: int) -> Ints:
    """The GPUs of the whole nodes that one more job adds, where `large_in_use` of the others fill a node each."""
    node = pool.gpus_per_node or 1
    before = np.maximum(-(-width_in_use // node), large_in_use)
    after = np.maximum(-(-(width_in_use + width) // node), large_in_use + nodes_filled(pool, width, nodes))
    return np.asarray((after - before) * node)


class Meter:
    """Accumulates runs, and gives each its marginal rented nodes and demand charges. `priced` adds the rest."""

    def __init__(self, earlier: Iterable[Usage] = ()) -> None:
        self._runs: dict[str, list[Usage]] = defaultdict(list)
        self._nodes: dict[object, tuple[int, StepFunction, StepFunction]] = {}
        self._loads: dict[object, tuple[int, MonthlyLoad]] = {}
        """Both caches are filled lazily, and each entry records how many of its site's runs it has counted."""
        self.note(earlier)

    def note(self, usages: Iterable[Usage]) -> None:
        """Count runs whose own charges are not wanted."""
        for usage in usages:
            self._runs[usage.site].append(usage)

    def add(self, site: Site, pool: Pool, usage: Usage) -> list[Usage]:
        """Count a run, and return it cut wherever a month begins or the nodes that it adds change."""
        pieces = []
        for month in months_between(site.timezone, usage.start, usage.end):
            part = replace(usage, start=max(usage.start, month.start), end=min(usage.end, month.end))
            first, *rest = self._with_rent(pool, part)
            before = self.load(site, month).demand_usd() if site.demand_charges else 0
            self.note([part])
            demand_usd = self.load(site, month).demand_usd() - before if site.demand_charges else 0
            pieces += [replace(first, charges=Charges(demand_usd=demand_usd)), *rest]
        return pieces

    def load(self, site: Site, month: Month) -> MonthlyLoad:
        key, runs = (site.name, month, site.demand_charges, site.holidays, site.standing_kw), self._runs[site.name]
        seen, load = self._loads.get(key) or (0, MonthlyLoad(site, month))
        if new := [(run.start, run.end, run.kw) for run in runs[seen:]]:
            load.add(*zip(*new, strict=True))
        self._loads[key] = len(runs), load
        return load

    def _with_rent(self, pool: Pool, usage: Usage) -> list[Usage]:
        if not (pool.billed_by_node and usage.gpus and usage.start < usage.end):
            return [replace(usage, rented_gpus=0 if pool.is_paid_for else usage.gpus)]
        widths, large = self._in_use(usage.site, pool)
        steps = [
            (start, end, width, count)
            for since, until, width in widths.pieces(usage.start, usage.end)
            for start, end, count in large.pieces(since, until)
        ]
        _, _, width, count = np.array(steps).T
        added = rented_gpus(pool, width, count, usage.width, usage.nodes).tolist()
        same = (list(group) for _, group in groupby(zip(added, steps, strict=True), key=lambda pair: pair[0]))
        return [replace(usage, start=own[0][1][0], end=own[-1][1][1], rented_gpus=own[0][0]) for own in same]

    def _in_use(self, site: str, pool: Pool) -> tuple[StepFunction, StepFunction]:
        """Over time, the total width of the pool's runs, and the number of runs that fill a node."""
        key, runs = (site, pool.name, pool.gpus_per_node), self._runs[site]
        seen, widths, large = self._nodes.get(key) or (0, StepFunction(), StepFunction())
        for run in runs[seen:]:
            if run.pool == pool.name:
                widths.add(run.start, run.end, run.width)
                large.add(run.start, run.end, nodes_filled(pool, run.width, run.nodes))
        self._nodes[key] = len(runs), widths, large
        return widths, large


def priced(site: Site, pool: Pool, piece: Usage, rates: Rates) -> Usage:
    """One of the meter's pieces with all its charges."""
    charges = rates.price(site, pool, piece.start, piece.end, piece.kw, piece.rented_gpus)
    return replace(piece, charges=charges._replace(demand_usd=piece.charges.demand_usd))


def hindsight(curve: Curve, until: int) -> Curve:
    """Forward-fill a signal for billing, over its gaps and up to `until`."""
    starts, ends, values = curve.intervals()
    return Curve(np.append(starts, max(ends[-1], until)), values) if len(starts) else curve
