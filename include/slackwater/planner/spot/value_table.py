"""Dynamic programming for the expected cost of finishing a job, by time left, work left, site and spot state.

One step is the time that a restart takes. At each step a job waits, starts on spot, starts on steady capacity, or goes
on where it is. Steady capacity never fails, so it is the fallback that keeps every state of finite cost on time.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from slackwater.planner.spot.markov import UP, WIDTHS, MarkovChain

STEPS = 144
"""The longest window that is solved. A longer one is scaled down to this, with the same share of slack."""
_NEVER = 1e9

Values = NDArray[np.float32]


class SpotSupply(NamedTuple):
    """One site's spot availability and prices. Costs are per step, in any one unit."""

    chain: MarkovChain
    spot: float
    steady: float
    fee: float
    """What it costs to reach steady capacity, where the site has none of its own."""


class SpotProblem(NamedTuple):
    """The inputs of the dynamic programme, and the key of its cache."""

    sites: tuple[SpotSupply, ...]
    billed: float
    """The share of a restart that is paid for."""
    move: float
    loss: float
    """The cost of the work that a preemption destroys."""
    waiting: float


class ActionCosts(NamedTuple):
    """The expected cost of each action, by site and state, if the best is done from then on."""

    wait: Values
    start_spot: Values
    start_steady: Values
    stay_spot: Values
    stay_steady: Values


def action_costs(problem: SpotProblem, slack: int, work: int) -> Values:
    """The parts of `ActionCosts`, for a job with this many steps of slack and work. A slack of 1 is just a start."""
    return _solve(problem, STEPS if slack + work > STEPS // 2 else STEPS // 2)[slack + work][..., work - 1]


@lru_cache(maxsize=12)
def _solve(problem: SpotProblem, steps: int) -> list[Values]:
    """By steps until the deadline: [action, site, state, work - 1]."""
    sites = problem.sites
    survive, change = (
        np.array([getattr(site.chain, name) for site in sites], np.float32) for name in ("survive", "change")
    )
    either = survive + change
    spot, steady, fee = np.array([site[1:] for site in sites], np.float32).T[:, :, None, None]
    spot = spot + np.where(np.arange(2 * UP) < UP, 0, _NEVER).astype(np.float32)[:, None]
    lost = change.sum(axis=2, keepdims=True) * problem.loss
    moves = _Moves(problem)
    values = np.full((3, len(sites), 2 * UP, steps + 1), _NEVER, np.float32)
    values[..., 0] = 0
    table = [values[..., :0]]
    for time in range(1, steps + 1):
        cold, on_spot, on_steady = values[..., : time + 1]
        after_spot, after_steady = survive @ on_spot + change @ cold, either @ on_steady
        actions = np.empty((5, len(sites), 2 * UP, time), np.float32)
        np.add(either @ cold[..., 1:], problem.waiting, out=actions[0])
        np.add(after_spot[..., 1:], np.where(spot < _NEVER / 2, spot * problem.billed, spot), out=actions[1])
        np.add(after_steady[..., 1:], steady * problem.billed + fee, out=actions[2])
        np.add(after_spot[..., :-1], spot + lost, out=actions[3])
        np.add(after_steady[..., :-1], steady, out=actions[4])
        best = values[..., 1 : time + 1]
        actions[:3].min(axis=0, out=best[0])
        np.minimum(actions[3:], best[0], out=best[1:])
        if len(sites) > 1:
            moves.offer(best[..., :-2], actions[1, ..., :-2])
        table.append(actions)
    return table


class _Moves:
    """The chance to move to spot elsewhere.

    The other sites' states are not tracked. They are drawn afresh about twice in each class of age, so that a long
    wait does not count as many independent tries.
    """

    def __init__(self, problem: SpotProblem) -> None:
        usual = np.array([site.chain.usual[:UP] for site in problem.sites], np.float32)
        up = usual.sum(axis=1)
        others = ~np.eye(len(usual), dtype=bool) & (up > 0)
        self._when_up = (usual / np.maximum(up, 1e-9)[:, None])[:, None, :]
        tries = np.tile(np.minimum(2 / WIDTHS, 1), 2)
        self._cost = np.where(others, problem.move, _NEVER).astype(np.float32)[:, :, None]
        self._chance = ((others * up).max(axis=1)[:, None] * tries).astype(np.float32)[:, :, None]

    def offer(self, values: Values, start_spot: Values) -> None:
        there = (self._when_up @ start_spot[:, :UP])[:, 0]
        gain = values - (there + self._cost).min(axis=1)[:, None, :]
        values -= self._chance * np.maximum(gain, 0)
