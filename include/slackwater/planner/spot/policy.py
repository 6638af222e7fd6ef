"""Compare spot with steady capacity for one job: take spot now, wait for it, or do without it."""

import math
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

import numpy as np

from slackwater.planner.model import Job, Placement
from slackwater.planner.planned_job import Candidate, PlannedJob, seconds
from slackwater.planner.schedule import CandidateGrid, Schedule
from slackwater.planner.spot import fallback
from slackwater.planner.spot.markets import SpotMarket, markets_of
from slackwater.planner.spot.markov import UP, MarkovChain, learn, state_of
from slackwater.planner.spot.value_table import STEPS, ActionCosts, SpotProblem, SpotSupply, Values, action_costs
from slackwater.signals.curve import Floats

SHORTEST_STEP = 600
PRICED_FOR = 86400
"""A pool is rated on its mean score over the job's window, up to this many seconds."""
MAX_SITES = 6
"""Only the job's own site and the cheapest others are considered."""
GRAIN = 0.02
"""Rates that differ by less than this share count as equal, so that jobs and rounds share one table."""


class SpotAction(Enum):
    STEADY = auto()
    WAIT = auto()
    SPOT = auto()


class SpotAdvice(NamedTuple):
    action: SpotAction
    value: float
    """The expected cost, to be compared only with others of the same `SpotOptions`."""
    pool: int = -1
    life: float = 0
    """The seconds of work that the pool is expected to last for."""


class SpotAdviser:
    """Advises on the jobs of one schedule."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule, self.pools = schedule, schedule.pools

    @cached_property
    def markets(self) -> dict[int, SpotMarket]:
        return {self.pools.number[name]: market for name, market in markets_of(self.pools.snapshot).items()}

    def may_use_spot(self, job: Job) -> bool:
        return (job.interruptible or job.allow_spot) and bool(self.markets) and fallback.has_steady(self.pools, job)

    def options_for(self, planned: PlannedJob, choices: CandidateGrid | None) -> "SpotOptions | None":
        """An unassigned job's spot options. None unless a steady pool is on time, and spot might be better."""
        if choices is None or not choices.feasible.any() or self.schedule.ignores_signals(planned):
            return None
        options = SpotOptions(self, planned, choices)
        return options if options.spot_rates else None

    def rates(self, planned: PlannedJob, pool: int, slots: int) -> Floats:
        """A pool's rates for this job: at its own watts, and with the rent of the whole nodes that it would add."""
        schedule, job = self.schedule, planned.job
        terms = schedule.terms_of(planned)
        if not job.watts and pool not in schedule.timeline.billed:
            return schedule.scorer.rates(terms).values[pool, :slots]
        slots = min(slots, schedule.scorer.slots)
        return schedule.scorer.rates_for(job, pool, terms, schedule.timeline.rented(job, pool, 0, slots), 0, slots)

    def safe_placement(self, job: Job, spot_only: PlannedJob, pool: int) -> Placement | None:
        """A run on spot from now, if it and its fallback reservation fit, and there is time to fall back."""
        candidate, timeline = Candidate(pool, self.pools.now), self.schedule.timeline
        if spot_only.first > self.pools.now or not timeline.fits(spot_only, candidate):
            return None
        at = self.pools.placement(spot_only, candidate)
        reservation = fallback.reservation_for(self.pools, job, at)
        return (
            at
            if fallback.has_time(self.pools, job, at, reservation) and fallback.has_capacity(timeline, reservation)
            else None
        )


class SpotOptions:
    """One job's options. Costs are in the scorer's rates times steps, and rates are for the work of one step."""

    def __init__(self, adviser: SpotAdviser, planned: PlannedJob, choices: CandidateGrid) -> None:
        self._adviser, self._schedule, self._pools = adviser, adviser.schedule, adviser.pools
        self.planned, self._choices, job = planned, choices, planned.job
        self.spot_only = fallback.on_spot_only(self._pools, job)
        rates = self._schedule.scorer.rates(self._schedule.terms_of(planned))
        window = self._schedule.timeline.end_slot(min(planned.deadline, self._pools.now + PRICED_FOR))
        means = rates.values[:, : max(window, 1)].mean(axis=1).tolist()
        for pool in (*planned.holds, *self.spot_only.holds) if job.watts or self._schedule.timeline.billed else ():
            means[pool] = float(adviser.rates(planned, pool, max(window, 1)).mean())
        known = self._known = (rates.known_until[:, 0] > self._pools.now).tolist()
        offered = np.where(choices.feasible, choices.values, np.inf).min(axis=1).tolist()
        self.steady_value: float
        self.steady_value, self.steady_pool = min(zip(offered, planned.holds, strict=True))
        self.seconds = fallback.work_seconds(self._pools, job, self.steady_pool)
        self._rates = {
            pool: means[pool] * fallback.work_seconds(self._pools, job, pool) / self.seconds
            for pool in (*planned.holds, *self.spot_only.holds)
            if self.seconds
        }
        self._steady = [pool for pool, value in zip(planned.holds, offered, strict=True) if value < np.inf]
        self.min_gain = self._schedule.min_gain(planned)
        ceiling = (self.steady_value - self.min_gain) * 3600 / (self.seconds + seconds(job.startup) or 1)
        priced = self._schedule.terms_of(planned).price or not self._schedule.scorer.all_terms.price
        self.spot_rates = {
            pool: self._rates[pool]
            for pool in self.spot_only.holds
            if priced and known[pool] and self._rates and self._steady and self._rates[pool] < ceiling
        }
        restart = planned.holds[self.steady_pool] - self.seconds - self._retry_seconds()
        self.step = max(math.ceil(restart / 60) * 60, SHORTEST_STEP)
        self._billed = _coarse(max(restart, 0) / self.step)
        self._origin = job.data_at or job.home

    def best(self) -> SpotAdvice:
        """What the job should do if it is not running."""
        steady = SpotAdvice(SpotAction.STEADY, self._start_steady())
        if self._slack < 2:
            return steady
        options = [self._start_spot(pool) for pool in self._usable if self._markets[pool].up]
        if self.planned.job.interruptible:
            options.append(SpotAdvice(SpotAction.WAIT, float(self._action_costs.wait[0, self._states[0]])))
        for option in sorted(options, key=lambda option: option.value):
            if option.value >= steady.value or self._in_hours(option.value) >= self.steady_value - self.min_gain:
                break
            if option.action is SpotAction.WAIT or self._adviser.safe_placement(
                self.planned.job, self.spot_only, option.pool
            ):
                return option
        return steady

    def staying(self, pool: int) -> SpotAdvice | None:
        """The value of staying in the pool where the job runs. None for a spot pool that is too dear to be chosen."""
        if pool in self._markets:
            return self._on_spot(self._action_costs.stay_spot, pool) if pool in self._usable else None
        stay = float(self._action_costs.stay_steady[0, self._states[0]])
        return SpotAdvice(SpotAction.STEADY, stay, pool, self.seconds)

    def is_priced(self, pool: int) -> bool:
        return bool(self._known[pool])

    def fallback(self) -> Candidate:
        """The last steady candidate that keeps the job's margin, or else the first."""
        planned = self.planned
        starts = self._choices.starts[self._choices.feasible[list(planned.holds).index(self.steady_pool)]]
        safe = starts[starts + planned.holds[self.steady_pool] + planned.margin <= planned.deadline]
        return Candidate(self.steady_pool, int(safe[-1] if len(safe) else starts[0]))

    def saves(self, advice: SpotAdvice, pool: int) -> float:
        """The share by which the advice is expected to beat finishing in a steady pool."""
        whole = self._rates.get(pool, 0) * self.seconds / 3600
        return 1 - self._in_hours(advice.value) / whole if whole > 0 else 0

    @property
    def _markets(self) -> dict[int, SpotMarket]:
        return self._adviser.markets

    def _retry_seconds(self) -> float:
        job = self.planned.job
        return self.seconds + seconds(job.startup + job.retry_after) if job.retry_after is not None else 0

    def _site(self, pool: int) -> str:
        return self._pools.all[pool][0].name

    @cached_property
    def _sites(self) -> dict[str, list[int]]:
        """The spot pools that are worth having, by site. The site where the job's data is comes first."""
        cheapest = dict.fromkeys([self._origin, *map(self._site, sorted(self.spot_rates, key=self._rates.__getitem__))])
        kept = sorted(list(cheapest)[:MAX_SITES], key=lambda site: (site != self._origin, site))
        return {site: [pool for pool in self.spot_rates if self._site(pool) == site] for site in kept}

    @cached_property
    def _usable(self) -> dict[int, int]:
        return {pool: number for number, pools in enumerate(self._sites.values()) for pool in pools}

    @cached_property
    def _states(self) -> list[int]:
        def state(markets: list[SpotMarket]) -> int:
            up = [market.age for market in markets if market.up]
            return state_of(bool(up), max(up) if up else min((each.age for each in markets), default=0), self.step)

        return [state([self._markets[pool] for pool in pools]) for pools in self._sites.values()]

    @cached_property
    def _chains(self) -> dict[str, MarkovChain]:
        names = sorted(self._sites)
        histories = tuple(tuple(self._markets[pool].history for pool in self._sites[name]) for name in names)
        return dict(zip(names, learn(histories, self.step), strict=True))

    @cached_property
    def _usual_spot(self) -> dict[str, float]:
        rates = {site: [self._rates[pool] for pool in pools] for site, pools in self._sites.items() if pools}
        return {site: float(self._chains[site].shares @ each) for site, each in rates.items()}

    @cached_property
    def _slack(self) -> int:
        job, planned = self.planned.job, self.planned
        reserve = seconds(job.loss_on_preemption + fallback.time_to_stop(self._pools.snapshot)) + planned.margin
        spare = min(planned.deadline - planned.holds[self.steady_pool] - reserve, self.fallback().start) - planned.first
        return 1 + max(spare, 0) // self.step

    @cached_property
    def _work(self) -> int:
        return math.ceil(self.seconds / self.step)

    @cached_property
    def _scaled(self) -> tuple[int, int]:
        """Slack and work, scaled to fit the value table. A longer window keeps its share of slack."""
        scale = min(STEPS / (self._slack + self._work), 1)
        slack = min(max(round(self._slack * scale), min(self._slack, 2)), STEPS - 1)
        return slack, min(self._work, STEPS - slack)

    def _in_hours(self, value: float) -> float:
        """Convert to the schedule's unit. Work that was rounded up to whole steps is refunded at the lowest rate."""
        steps = value * self._work / self._scaled[1] if self.planned.job.interruptible else value
        rounding = (self._work * self.step - self.seconds) * min(self.spot_rates.values())
        return float(steps * self.step - rounding) / 3600

    @cached_property
    def _move(self) -> float:
        score = self._schedule.scorer.usd_score(self.planned.move_usd)
        return score / max(self.planned.job.gpus, 1) * 3600 / self.step

    @cached_property
    def _problem(self) -> SpotProblem:
        # A move that the table's window is too short to repay is scaled down with the window.
        small = min(self._move, STEPS * abs(min(self.spot_rates.values())) / 10)
        move = _coarse(max(self._move * self._scaled[1] / self._work, small), 4 * GRAIN)
        cheapest, supplies = min(self._rates[pool] for pool in self._steady), {}
        for site, pools in self._sites.items():
            own = [self._rates[pool] for pool in self._steady if self._site(pool) == site]
            steady = min(own, default=cheapest)
            spot_rate = self._usual_spot[site] if pools else steady
            supplies[site] = SpotSupply(self._chains[site], _coarse(spot_rate), _coarse(steady), 0 if own else move)
        loss = cheapest * seconds(self.planned.job.loss_on_preemption) / self.step
        waiting = self._schedule.scorer.latency * min(self._work / self._slack, 1)
        sites = tuple(supplies[site] for site in sorted(supplies))
        return SpotProblem(sites, self._billed, move, _coarse(loss, 0.2), _coarse(waiting, 0.7))

    @cached_property
    def _order(self) -> list[int]:
        """Where each of `_sites` is in the problem, which lists them by name so that jobs share it."""
        return [sorted(self._sites).index(site) for site in self._sites]

    @cached_property
    def _action_costs(self) -> ActionCosts:
        return ActionCosts(*action_costs(self._problem, *self._scaled)[:, self._order])

    def _start_steady(self) -> float:
        if not self.planned.job.interruptible:
            return self.steady_value * 3600 / self.step
        expected = float(self._action_costs.start_steady[0, self._states[0]])
        return min(expected, self.steady_value * 3600 / self.seconds * self._scaled[1])

    def _start_spot(self, pool: int) -> SpotAdvice:
        away = self._site(pool) != self._origin
        if self.planned.job.interruptible:
            advice = self._on_spot(self._action_costs.start_spot, pool)
            return advice._replace(value=advice.value + away * self._problem.move)
        chain, steps = self._chains[self._site(pool)], self._work + self._billed
        state = state_of(True, self._markets[pool].age, self.step)
        life, again = chain.life(state, steps), (1 - chain.lasts(state, steps)) * self._start_steady()
        return SpotAdvice(SpotAction.SPOT, life * self._rates[pool] + again + away * self._move, pool, life * self.step)

    def _on_spot(self, values: Values, pool: int) -> SpotAdvice:
        """The value of a spot pool: the table's, corrected to the pool's own price for its expected lifetime."""
        market, site = self._markets[pool], self._usable[pool]
        state = min(state_of(True, market.age if market.up else 0, self.step), UP - 1)
        chain = self._chains[self._site(pool)]
        life = chain.life(state, self._scaled[1] + 1)
        dearer = self._rates[pool] - self._usual_spot[self._site(pool)]
        value = float(values[site, state]) + dearer * life
        return SpotAdvice(SpotAction.SPOT, value, pool, min(chain.life(state, self._work) * self.step, self.seconds))


def _coarse(value: float, grain: float = GRAIN) -> float:
    return math.copysign(math.exp(round(math.log(abs(value)) / grain) * grain), value) if value else 0.0
