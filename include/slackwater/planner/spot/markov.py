"""A Markov chain of each site's spot availability, learned from its markets' histories.

A market that has been up for long tends to stay up, and a long outage tends to go on. So a site's state is the age of
its oldest market that is up or, if none is, the age of the outage. The markets of one site often fail together, and
counting at the level of the site keeps that correlation.
"""

from bisect import bisect_right
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from slackwater.signals.curve import Curve, Floats, Ints

AGES = (0, 1, 2, 4, 8, 16, 48)
"""Where each class of age begins, in steps."""
UP = len(AGES)
"""States below this are up, by class of age. As many states after them are down."""
WIDTHS = np.diff([*AGES, 3 * AGES[-1]])
HALF_LIFE = 7 * 86400
"""What happened this many seconds ago counts half."""
PRIOR_ENDS = 2.0
"""In each state, the prior counts as much as this many spells that were seen to end."""
SHARED = 2 / 3
"""Shrinkage: one site's good week says little about its next, so this share of each chain is the mean of all sites."""


@dataclass(frozen=True, eq=False)
class MarkovChain:
    survive: Floats
    """The chance of going from each state to each other with the market that was in use still up."""
    change: Floats
    """The chance of each step of any other kind."""
    usual: Floats
    """The share of time in each state."""
    shares: Floats
    """For each market, the share of the time up for which it was the oldest."""
    alive: Floats
    """By class of age, the chance that a market is still up after each number of steps."""

    def life(self, state: int, steps: float) -> float:
        """How many of the next steps a market is expected to last."""
        alive = self.alive[state]
        known = min(int(steps), len(alive) - 1)
        rest = float(self.survive[UP - 1, UP - 1])
        return float(alive[:known].sum() + alive[known] * (1 - rest ** (steps - known)) / (1 - rest))

    def lasts(self, state: int, steps: float) -> float:
        """The chance that a market outlasts this many steps."""
        known = min(int(steps), self.alive.shape[1] - 1)
        return float(self.alive[state, known] * self.survive[UP - 1, UP - 1] ** (steps - known))


def state_of(up: bool, age: int, step: int) -> int:
    return bisect_right(AGES, age // step) - 1 + (0 if up else UP)


@lru_cache(maxsize=64)
def learn(sites: tuple[tuple[Curve, ...], ...], step: int) -> list[MarkovChain]:
    """The chain of each site, from its markets' spells of 1 (up) and 0 (down). A site with no market is always down."""
    own = [_count(histories, step) for histories in sites]
    known = [each for each, histories in zip(own, sites, strict=True) if histories]
    mean = [np.mean([each[part] for each in known], axis=0) for part in range(3)]
    chains = []
    for (*parts, shares), histories in zip(own, sites, strict=True):
        survive, change, usual = (SHARED * all_ + (1 - SHARED) * part for all_, part in zip(mean, parts, strict=True))
        if not histories:
            survive, change, usual = np.zeros_like(survive), np.zeros_like(change), np.zeros_like(usual)
            change[:, -1] = usual[-1] = 1
        alive = [np.ones(UP)]
        for _ in range(3 * AGES[-1]):
            alive.append(survive[:UP, :UP] @ alive[-1])
        chains.append(MarkovChain(survive, change, usual, shares, np.transpose(alive)))
    return chains


def _count(histories: tuple[Curve, ...], step: int) -> tuple[Floats, Floats, Floats, Floats]:
    survive, change = _prior()
    usual, shares = np.full(2 * UP, 1 / UP), np.ones(len(histories))
    if known := [history for history in histories if len(history.values)]:
        last = max(int(history.edges[-1]) for history in known)
        times = np.arange(last - step, min(int(history.edges[0]) for history in known) - 1, -step)[::-1]
        states, ages, oldest = _states(histories, times, step)
        weights = np.where(states >= 0, 0.5 ** ((last - times) / HALF_LIFE), 0)
        pairs = weights[:-1] * (states[1:] >= 0)
        survived = (states[:-1] < UP) & (states[1:] < UP) & (ages[1:] == ages[:-1] + step)
        np.add.at(survive, (states[:-1], states[1:]), pairs * survived)
        np.add.at(change, (states[:-1], states[1:]), pairs * ~survived)
        np.add.at(usual, states, weights)
        np.add.at(shares, oldest, weights * (states < UP))
    totals = (survive + change).sum(axis=1, keepdims=True)
    return survive / totals, change / totals, usual / usual.sum(), shares / shares.sum()


def _states(histories: tuple[Curve, ...], times: Ints, step: int) -> tuple[Ints, Ints, Ints]:
    """At each time: the site's state (-1 if unknown), its age in seconds, and the oldest market that is up."""
    values = np.array([history.at(times) for history in histories])
    ages = np.array(
        [times - np.append(0, history.edges)[history.edges.searchsorted(times, "right")] for history in histories]
    )
    up, down = np.where(values > 0, ages, -1), np.where(values == 0, ages, 2**62)
    is_up = up.max(axis=0) >= 0
    age = np.where(is_up, up.max(axis=0), down.min(axis=0))
    states = np.searchsorted(AGES, age // step, "right") - 1 + UP * ~is_up
    return np.where(np.isnan(values).all(axis=0), -1, states), age, up.argmax(axis=0)


def _prior() -> tuple[Floats, Floats]:
    """Counts for a site of which nothing is known: a spell is about as likely as not to last as long again."""
    survive, change = np.zeros((2, 2 * UP, 2 * UP))
    for age, width in enumerate(WIDTHS):
        steps = PRIOR_ENDS * (AGES[age] + width / 2 + 2)
        older = min(age + 1, UP - 1)
        for counts, offset in ((survive, 0), (change, UP)):
            counts[offset + age, offset + age] += steps * (1 - 1 / width)
            counts[offset + age, offset + older] += steps / width
        change[age, UP] = change[UP + age, 0] = PRIOR_ENDS
    return survive, change
