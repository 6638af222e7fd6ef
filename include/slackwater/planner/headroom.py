"""Headroom: capacity that flexible jobs leave free for the urgent jobs that history suggests will arrive.

An urgent job can wait a little, so GPUs that will be free by then count as *unlocked*. The others are *locked*.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from slackwater.planner.arrivals import DAY, HOUR, WEEK, Arrivals
from slackwater.planner.planned_job import PoolIndex
from slackwater.signals.curve import Floats, Ints

LOST = 0.5
"""The share of urgent jobs assumed late when too few GPUs are unlocked. The rest fit, as other jobs end early."""


class Headroom(NamedTuple):
    """The expected cost of leaving too few GPUs for urgent jobs."""

    losses: dict[int, Floats]
    """By pool, what an hour with 0, 1, 2... GPUs unlocked is expected to cost in late jobs, in the scorer's unit."""
    patience_seconds: float = 0
    """How long most urgent jobs can wait."""
    urgent_seconds: float = 0
    """A job with less slack than this is urgent itself."""
    urgent_chance: float = 0
    """The probability that an urgent job arrives in a pool within `urgent_seconds`."""

    def loss(self, pool: int, unlocked: Ints) -> Floats:
        return np.asarray(self.losses[pool].take(unlocked, mode="clip"))


def headroom_for(pools: PoolIndex, past: Arrivals) -> Headroom:
    """Estimate headroom from the last week's jobs. A job is urgent if its slack is less than the mean duration."""
    recent, penalty = (pools.now - past.submitted < WEEK) & (past.gpus > 0), pools.snapshot.policy.batch.late_penalty
    usual, slack = (
        float(past.duration[recent].mean()) if recent.any() else 0,
        past.deadline - past.submitted - past.duration,
    )
    urgent = np.flatnonzero(recent & (slack < usual))
    if not (len(urgent) and penalty and usual):
        return Headroom({})
    patience = max(float(np.quantile(slack[urgent], 0.25)), 0)
    came: dict[int, list[tuple[float, float, float]]] = defaultdict(list)
    for index in urgent.tolist():
        allowed = pools.allowed(past.jobs[index]).pools.tolist()
        if allowed and not any(pools.all[pool][1].grows for pool in allowed):  # Otherwise it can rent.
            # One that can wait longer than most, or has several pools to choose from, counts for less.
            weight = min((usual - slack[index]) / (usual - patience), 1) ** 2 / len(allowed) ** 2
            came[allowed[0]].append((past.submitted[index], past.gpus[index], weight))
    seconds = max(pools.now - past.submitted[recent].min(), DAY)
    each = LOST * penalty * float(past.gpus[recent].mean()) * usual / seconds
    losses = {pool: each * _blocked(np.array(sorted(rows)), pools.all[pool][1].gpus) for pool, rows in came.items()}
    count = sum(weight for rows in came.values() for *_, weight in rows) / max(len(came), 1)
    return Headroom(losses, patience, usual, float(-np.expm1(-count * usual / seconds)))


def _blocked(jobs: Floats, pool_gpus: int) -> Floats:
    """How many of these jobs would not have fitted in 0, 1, 2... GPUs, beside those that came just before them."""
    submitted, gpus, weights = jobs.T
    before = np.append(0, gpus.cumsum())
    needs = np.minimum(before[1:] - before[submitted.searchsorted(submitted - HOUR / 2)], pool_gpus)
    return np.append(np.bincount(needs.astype(np.int64), weights)[:0:-1].cumsum()[::-1], 0)
