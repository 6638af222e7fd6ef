"""Shadow prices: what a GPU-hour in each pool and slot is worth to the jobs that compete for it.

They are the dual variables of the capacity constraints in a relaxed plan, where each job is spread over its starts by a
softmax of their scores. That dual is smooth and concave, so a few gradient steps from a warm start are enough.
"""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from slackwater.planner.demand import JobDemand, waiting_demand
from slackwater.planner.model import Job
from slackwater.planner.schedule import Schedule
from slackwater.signals.curve import Floats, Ints

REACH = 3 * 86400
"""How many seconds ahead slots are priced."""
MAX_STEPS = 200
"""Slots are merged until no more than this many steps are left."""
MAX_WAITING, MAX_EXPECTED = 1000, 200
"""Beyond this many jobs, a sample stands for them."""
TEMPERATURE = 0.007
"""The softmax temperature: starts whose scores differ by less than this are about equally likely."""
OVERFILL = 0.1
"""Regularisation: the share by which a pool may be overfilled at a price of 1. It keeps prices finite when demand
cannot be met, and allows for the load being only roughly known."""
MIN_STEPS, MAX_SEARCH, CLOSE_ENOUGH = 6, 120, 0.05
"""Between these numbers of steps, the search goes on while more than this share of the load is out of balance."""


class ShadowPrices(NamedTuple):
    """The shadow prices and the relaxed plan's load, by pool and slot."""

    shadow: Floats
    load: Floats
    """The GPUs that the waiting jobs hold in the relaxed plan."""
    spare: Floats
    """The GPUs that are left for them once the expected jobs have theirs."""
    step: int = 0
    """The seconds for which each price holds. 0 if nothing was priced."""
    expected: Floats | None = None
    """By pool and step, the GPUs that the expected jobs hold."""


def find_prices(schedule: Schedule, waiting: Sequence[Job], coming: JobDemand) -> ShadowPrices:
    """Price the capacity that is free in `schedule`. The `waiting` jobs must be unassigned."""
    timeline, pools = schedule.timeline, len(schedule.pools.all)
    shadow, load = np.zeros((2, pools, schedule.scorer.slots))
    spare = np.full_like(load, np.inf)
    present = waiting_demand(schedule, waiting, MAX_WAITING)
    demand = JobDemand(*map(np.concatenate, zip(present, coming, strict=True)))
    until = min(int((demand.last + demand.held).max(initial=0)), timeline.now + REACH)
    slots = min(schedule.scorer.slots, timeline.end_slot(until))
    if not slots:
        return ShadowPrices(shadow, load, spare)
    width = -(-slots // MAX_STEPS)
    steps, step = slots // width, width * timeline.slot

    def merged(by_slot: Floats | Ints) -> Floats:
        return np.asarray(by_slot[:pools, : steps * width].reshape(pools, steps, width).mean(axis=2))

    free = merged(np.maximum(timeline.free_gpus(0, slots), 0))
    dual = _Dual(
        _Starts(demand, len(present.gpus), timeline.origin, timeline.slot, step, steps),
        rates=merged(schedule.scorer.rates(schedule.scorer.all_terms).values),
        free=free,
        sizes=np.array([[max(pool.gpus, 1)] for _, pool in schedule.pools.all], np.float64),
    )
    if not len(dual.starts.cell):
        return ShadowPrices(shadow, load, spare)
    found = dual.solve(merged(schedule.shadow))
    shadow[:, : steps * width] = np.repeat(found, width, axis=1)
    load[:, : steps * width] = np.repeat(dual.waiting_load(), width, axis=1)
    if (expected := dual.expected_load() if len(coming.gpus) else None) is not None:
        spare[:, : steps * width] = np.repeat(free - expected, width, axis=1)
    return ShadowPrices(shadow, load, spare, step, expected)


class _Starts:
    """Every pool and start of every job, in one flat list, job after job. The first `present` jobs are real."""

    def __init__(self, demand: JobDemand, present: int, origin: int, slot: int, step: int, steps: int) -> None:
        pools = demand.extra.shape[1]
        held = np.ceil(demand.held / slot) * slot
        length = np.clip(np.rint(held / step), 1, steps).astype(np.int64)
        first = ((demand.first - origin) // step).astype(np.int64)
        wanted = ((demand.last - origin) // step).astype(np.int64) - first + 1
        count = np.minimum(wanted, steps - length - first + 1)
        allowed = np.isfinite(demand.extra) & (count > 0)[:, None]
        kept = allowed.any(axis=1)
        job, pool = np.nonzero(allowed)
        # A job that is only expected needs no exact start, so a long one tries every second or third.
        stride = np.where(job < present, 1, np.clip(np.minimum(length, count // 8), 1, 3)[job])
        phase = np.arange(len(job)) % stride
        sizes = -((phase - count[job]) // stride)
        delay = np.arange(sizes.sum()) - np.repeat(sizes.cumsum() - sizes, sizes)
        delay = delay * np.repeat(stride, sizes) + np.repeat(phase, sizes)
        lengths, kind = np.unique(length, return_inverse=True)

        self.cell = np.repeat((kind[job] * pools + pool) * steps + first[job], sizes) + delay
        """Each start's place in a table by length, pool and step, whose runs `begin` and `end` describe."""
        rows, columns = np.arange(pools)[:, None] * (steps + 1), np.arange(steps)
        self.begin = np.tile((rows + columns).ravel(), len(lengths))
        self.end = (rows + np.minimum(columns + lengths[:, None, None], steps)).ravel()
        extra = np.repeat(demand.extra[job, pool] / step, sizes) + delay * np.repeat(demand.wait_cost[job], sizes)
        self.extra = (extra * 3600).astype(np.float32)
        self.per_job = np.bincount(job, sizes, len(kept)).astype(np.int64)[kept]
        self.heads = self.per_job.cumsum() - self.per_job
        self.real = int(sizes[job < present].sum())
        self.temperature = TEMPERATURE * length[kept]
        # Of a job that may also start beyond the priced steps, only a share is counted.
        self.gpus = (demand.gpus * np.minimum(held / (length * step), 2) * count / wanted)[kept]


class _Dual:
    def __init__(self, starts: _Starts, rates: Floats, free: Floats, sizes: Floats) -> None:
        self.starts, self._rates, self._free, self._sizes = starts, rates, free, sizes
        self._sharpness = (-1 / starts.temperature).astype(np.float32).repeat(starts.per_job)
        self._shares = np.zeros(0, np.float32)

    def solve(self, prices: Floats) -> Floats:
        """Projected gradient ascent from `prices`, with the step lengths of Barzilai and Borwein.

        scipy's L-BFGS-B spends as long on its own set-up as on the few steps that a warm start needs.
        """
        work = self.starts.gpus @ self.starts.temperature / TEMPERATURE
        value, excess = self._evaluate(prices)
        recent, stride, shares = deque([value], 5), TEMPERATURE, self._shares
        for count in range(MAX_SEARCH):
            unbalanced = np.abs(excess[(excess > 0) | (prices > 0)]).sum() / work
            if unbalanced < 1e-4 or (count >= MIN_STEPS and unbalanced <= CLOSE_ENOUGH):
                break
            tried = np.maximum(prices + stride * excess / self._sizes, 0)
            value, after = self._evaluate(tried)
            if value < min(recent):
                stride /= 4
                continue
            change = tried - prices
            bend = float((change * (excess - after)).sum())
            stride = min(float((change**2 * self._sizes).sum()) / bend, 4 * stride) if bend > 0 else 4 * stride
            prices, excess, shares = tried, after, self._shares
            recent.append(value)
        self._shares = shares
        return prices

    def waiting_load(self) -> Floats:
        return self._load(self.starts.real)

    def expected_load(self) -> Floats:
        return self._load(len(self._shares)) - self.waiting_load()

    def _evaluate(self, prices: Floats) -> tuple[float, Floats]:
        """The dual and its gradient, which is the relaxed plan's load beyond capacity."""
        starts, before = self.starts, np.zeros((len(prices), prices.shape[1] + 1))
        np.cumsum(self._rates + prices, axis=1, out=before[:, 1:])
        shares = (before.take(starts.end) - before.take(starts.begin)).astype(np.float32).take(starts.cell)
        shares += starts.extra
        least = np.minimum.reduceat(shares, starts.heads)
        shares -= least.repeat(starts.per_job)
        shares *= self._sharpness
        np.exp(np.maximum(shares, -30, out=shares), out=shares)
        total = np.add.reduceat(shares, starts.heads).astype(np.float64)
        shares *= (starts.gpus / total).astype(np.float32).repeat(starts.per_job)
        self._shares, overfill = shares, OVERFILL * self._sizes * prices
        value = (
            starts.gpus @ (least - starts.temperature * np.log(total)) - (prices * (self._free + overfill / 2)).sum()
        )
        return float(value), self._load(len(shares)) - self._free - overfill

    def _load(self, count: int) -> Floats:
        """The GPUs in use by pool and step, from the first `count` starts."""
        starts, (pools, steps) = self.starts, self._free.shape
        gpus = np.bincount(starts.cell[:count], self._shares[:count], len(starts.begin))
        size = pools * (steps + 1)
        changes = np.bincount(starts.begin, gpus, size) - np.bincount(starts.end, gpus, size)
        return np.asarray(changes.reshape(pools, -1).cumsum(axis=1)[:, :-1], np.float64)
