"""What is known of each spot pool now: whether it can be used, for how long that has been so, and its history."""

from datetime import datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from slackwater.billing import rates as pricing
from slackwater.common.times import to_epoch
from slackwater.planner.model import PlanningSnapshot, Preemption
from slackwater.planner.planned_job import seconds
from slackwater.signals.curve import Curve
from slackwater.signals.outlook import LONGEST_GAP

REMEMBERED = timedelta(days=28)
MAX_SPELLS = 2000
COOL_OFF, LONGEST_COOL_OFF = 600, 6 * 3600
"""The backoff in seconds, during which a pool is not used: after one preemption, and at most."""
SHORT_RUN = 3600
"""A preemption of a run shorter than this is a strike, and each strike doubles the cool-off. A long run clears all."""
STRIKES_PER_DOUBLING = 3
"""The strikes per doubling if the market's signal went down too, since the signal already keeps jobs away."""
SAME_EVENT = 120
UNSEEN_AGE = 2 * 3600
"""How long a market with no signal, which has never preempted us, is taken to have been up."""
_NO_HISTORY = Curve.empty()

Runs = tuple[tuple[int, int], ...]
"""When each run was preempted, and its start in seconds from then."""


class SpotMarket(NamedTuple):
    """The present state of one spot pool's market."""

    up: bool
    age: int
    """The seconds for which it has been up, or down."""
    history: Curve
    closed_until: int = 0
    """If it is known to be down or is cooling off, the first instant at which that may have changed."""
    cooling: bool = False


def spells(known: Curve, now: datetime) -> Curve:
    """The last weeks of a market's availability, as one step for each time that it was up (1) or down (0)."""
    start, end, value = known.bridged(LONGEST_GAP).intervals()
    start, end = np.maximum(start, to_epoch(now - REMEMBERED)), np.minimum(end, to_epoch(now))
    start, end, up = start[start < end], end[start < end], value[start < end] > 0
    if not len(up):
        return _NO_HISTORY
    first = np.flatnonzero(np.append(True, (up[1:] != up[:-1]) | (start[1:] != end[:-1])))[-MAX_SPELLS:]
    return Curve.from_intervals(start[first], end[np.append(first[1:] - 1, -1)], up[first])


def markets_of(snapshot: PlanningSnapshot) -> dict[tuple[str, str], SpotMarket]:
    """By site and name, for every spot pool."""
    now, ours = to_epoch(snapshot.now), _by_pool(tuple(snapshot.preemptions))
    return {
        (site.name, pool.name): _market(
            now,
            snapshot.curves.get(key),
            snapshot.spells.get(key.zone, _NO_HISTORY),
            ours.get((site.name, pool.name), ()),
        )
        for site in snapshot.fleet.sites
        for pool in site.pools
        if (key := pricing.spot_available_series(pool))
    }


@lru_cache(maxsize=2)
def _by_pool(preemptions: tuple[Preemption, ...]) -> dict[tuple[str, str], Runs]:
    found: dict[tuple[str, str], list[tuple[int, int]]] = {}
    for one in preemptions:
        found.setdefault((one.site, one.pool), []).append((to_epoch(one.at), -seconds(one.ran_for)))
    return {pool: tuple(sorted(runs)) for pool, runs in found.items()}


@lru_cache(maxsize=256)
def _market(now: int, recent: Curve | None, past: Curve, ours: Runs) -> SpotMarket:
    lost = _cool_offs(ours, recent or _NO_HISTORY, past) if ours else []
    history = _with_losses(past, _unsignalled(past, lost))
    signal = _spell_at(recent, past, now) if recent else None
    until = max((end for _, _, end in lost), default=0)
    if signal and not signal[0]:
        return SpotMarket(False, now - signal[1], history, max(until, now + 1), until > now)
    if until > now:
        return SpotMarket(False, until - now, history, until, cooling=True)
    if signal:
        return SpotMarket(True, now - max(signal[1], until), history)
    # A signal that has gone silent is not the same as none at all.
    return SpotMarket(not len(past.values), now - until if lost else UNSEEN_AGE, history)


Loss = tuple[int, int, int]
"""When a run began, when it was preempted, and when the cool-off that followed ends."""


def _cool_offs(runs: Runs, recent: Curve, past: Curve) -> list[Loss]:
    """Apply exponential backoff to a pool's preemptions. Jobs that lost their nodes together count once."""
    times = np.array([at for at, _ in runs])
    signalled = ((recent.at(times) == 0) | (past.at(times) == 0)).tolist()
    losses: list[Loss] = []
    strikes = 0
    for (at, before), seen in zip(runs, signalled, strict=True):
        if losses and at - losses[-1][1] < SAME_EVENT:
            continue
        if losses and at - losses[-1][2] > LONGEST_COOL_OFF:
            strikes = 0
        strikes = strikes + (1 if seen else STRIKES_PER_DOUBLING) if -before < SHORT_RUN else 0
        losses.append((at + before, at, at + min(COOL_OFF << strikes // STRIKES_PER_DOUBLING, LONGEST_COOL_OFF)))
    return losses


def _unsignalled(past: Curve, lost: list[Loss]) -> tuple[Loss, ...]:
    """The losses that the market's own history does not show."""
    if not lost or not len(past.values):
        return tuple(lost)
    shown = past.at([at for _, at, _ in lost]) == 0
    return tuple(loss for loss, seen in zip(lost, shown, strict=True) if not seen and loss[1] < past.edges[-1])


@lru_cache(maxsize=256)
def _with_losses(past: Curve, lost: tuple[Loss, ...]) -> Curve:
    if not lost:
        return past
    began, at, until = np.array(lost).T
    ran, cooled = Curve.from_intervals(began, at, np.ones(len(at))), Curve.from_intervals(at, until, np.zeros(len(at)))
    merged = cooled.over(past.over(ran))
    first = np.flatnonzero(np.append(True, merged.values[1:] != merged.values[:-1]))
    return Curve(np.append(merged.edges[first], merged.edges[-1]), merged.values[first])


def _spell_at(recent: Curve, past: Curve, now: int) -> tuple[bool, int] | None:
    """Whether the market was up when last seen, and since when."""
    start, _, value = recent.intervals()
    seen = value[: start.searchsorted(now, side="right")] > 0
    if not len(seen):
        return None
    up, other = bool(seen[-1]), np.flatnonzero(seen != seen[-1])
    if len(other):
        return up, int(start[other[-1] + 1])
    if len(past.values) and past.values[-1] == up and past.edges[-1] >= start[0] - LONGEST_GAP.total_seconds():
        return up, min(int(past.edges[-2]), int(start[0]))
    return up, int(start[0])
