"""Optimise the waiting jobs' placements together, without making any of them late."""

from collections.abc import Sequence

import numpy as np

from slackwater.planner.demand import JobDemand
from slackwater.planner.planned_job import Candidate, PlannedJob, Timeliness
from slackwater.planner.prices import ShadowPrices, find_prices
from slackwater.planner.schedule import CandidateGrid, Schedule
from slackwater.planner.screening import settled_jobs
from slackwater.signals.curve import Floats

CROWDING, MAX_CROWDING = 10, 0.3
"""Booking a whole pool beyond the relaxed plan raises a slot's price by this many times itself, up to the limit."""
BLOCKED = 0.1
"""A job that would gain this share of its usual score from capacity that others hold may try to swap with them."""


def improve(schedule: Schedule, movable: Sequence[PlannedJob], coming: JobDemand) -> ShadowPrices:
    """Place these on-time jobs anew, and return the shadow prices.

    Jobs with little slack choose first, and then large ones. They may take the capacity of those that have yet to
    choose. Shadow prices make many starts nearly equal, so on their own they would send every job to the same one. Each
    booking therefore raises the price of its slots, which steers the plan to the load of the relaxed one.
    """
    booked = {planned: schedule.assigned[planned] for planned in movable if not schedule.ignores_signals(planned)}
    pools, slots = schedule.shadow.shape
    schedule.timeline.reach(slots)
    held = -schedule.timeline.free[:pools, :slots]
    schedule.unassign(booked)
    for planned, candidate in booked.items():
        schedule.timeline.tally(planned, candidate, 1)  # Until it chooses, others may count on sharing its node.
    held += schedule.timeline.free[:pools, :slots]
    prices = find_prices(schedule, [planned.job for planned in booked], coming)
    sizes = np.array([[max(pool.gpus, 1)] for _, pool in schedule.pools.all])
    schedule.crowding = np.minimum(CROWDING * prices.shadow, MAX_CROWDING) / sizes
    schedule.shadow = prices.shadow + schedule.crowding * (held - prices.load)
    rounding = _Rounding(schedule, booked)
    for index in range(len(booked)):
        rounding.choose(index)
    rounding.trade()
    rounding.fill(prices.shadow[:, 0] * schedule.timeline.slot / 3600)
    moved = {planned: candidate for planned, candidate in booked.items() if schedule.assigned[planned] != candidate}
    # What the expected jobs lose is only roughly known, so with any, each slot's first round is taken as it is.
    must_gain = schedule.replanned or not len(coming.gpus)
    if moved and must_gain and not _is_better(schedule, moved, booked, prices):
        for planned, candidate in moved.items():
            schedule.put(planned, candidate)
    return prices


def _is_better(
    schedule: Schedule, moved: dict[PlannedJob, Candidate], booked: dict[PlannedJob, Candidate], prices: ShadowPrices
) -> bool:
    """Whether the plan beats the one in which the `moved` jobs are where they were, by enough to be worth a change.

    Shadow prices count only on the GPUs that the waiting jobs take from the expected ones.
    """
    new, timeline, totals = {planned: schedule.assigned[planned] for planned in moved}, schedule.timeline, []
    shadow, crowding = schedule.shadow, schedule.crowding
    schedule.shadow = schedule.crowding = np.zeros_like(shadow)
    for planned in moved:
        schedule.put(planned, None)
    for candidates in (moved, new):
        total, load = 0.0, np.zeros_like(shadow)
        for planned, candidate in candidates.items():
            total += max(planned.job.gpus, 1) * schedule.value_at(planned, candidate)
            schedule.put(planned, candidate)
        for planned, candidate in (booked | candidates).items():
            load[candidate.pool, slice(*timeline.span(candidate.start, planned.holds[candidate.pool]))] += (
                planned.job.gpus
            )
        totals.append(total + float((prices.shadow * np.maximum(load - prices.spare, 0)).sum()) * timeline.slot / 3600)
        for planned in candidates if candidates is moved else ():
            schedule.put(planned, None)
    schedule.shadow, schedule.crowding = shadow, crowding
    return not totals[0] - totals[1] <= sum(each.job.gpus * schedule.trivial_gain(each) for each in moved)


class _Rounding:
    """Rounds the relaxed plan to a real one: a greedy pass, then swaps, then a backfill of the current slot."""

    def __init__(self, schedule: Schedule, booked: dict[PlannedJob, Candidate]) -> None:
        self._schedule, self._timeline, self._booked = schedule, schedule.timeline, booked
        self._order = sorted(booked, key=lambda one: (not one.lacks_slack, -one.job.gpus * one.run))
        self._where = np.zeros((len(booked), 3), np.int64)
        """The pool, first slot and end slot of each assigned job; zeros for the others."""
        self._regret: dict[int, tuple[float, Candidate]] = {}
        """For jobs whose much better candidate was taken: the score lost, and that candidate."""
        self._cost_of_starting: dict[PlannedJob, list[float]] = {}
        """What each job that waits would lose by starting now instead, in each of its pools."""
        self._settled = settled_jobs(schedule, booked)

    def choose(self, index: int) -> None:
        """Place a job. If nothing is left for it, it gets its booking back, and the jobs in the way choose again."""
        planned, pending = self._order[index], [index]
        booked = self._booked[planned]
        if planned in self._settled and self._timeline.fits(planned, booked):
            self._schedule.put(planned, booked)
            self._where[index] = booked.pool, *self._timeline.span(booked.start, planned.holds[booked.pool])
            if planned.first == self._timeline.now:
                self._cost_of_starting[planned] = self._settled[planned]
            return
        self._adjust_price(planned, booked, -1)
        self._timeline.tally(planned, booked, -1)
        while pending:
            planned = self._order[index := pending.pop()]
            candidate = self._best(index)
            if candidate is None:
                # It fitted before any job moved, and a job at its own booking is never evicted, so this terminates.
                candidate = self._booked[planned]
                pending += self._evict(planned, candidate, only_moved=True)
            self._put(index, candidate)

    def trade(self) -> None:
        """Give the jobs with the most regret their best candidate, if the jobs displaced lose less than they gain."""
        losers = sorted(self._regret.items(), key=lambda item: -item[1][0])
        for index, (_, wanted) in losers[: 2 + len(self._order) // 100]:
            planned = self._order[index]
            old = {index: self._schedule.assigned[planned]}
            self._put(index, None)
            old |= self._evict(planned, wanted, only_moved=False)
            if self._gain_from(index, wanted, old) <= planned.job.gpus * self._schedule.min_gain(planned, BLOCKED / 2):
                for each in old:
                    self._put(each, None)
                for each, candidate in old.items():
                    self._put(each, candidate)

    def _gain_from(self, index: int, wanted: Candidate, old: dict[int, Candidate]) -> float:
        """Put one of these unassigned jobs at `wanted` and the rest at their best, and return the total gain."""
        schedule, gain = self._schedule, 0.0
        if not self._timeline.fits(self._order[index], wanted):
            return -np.inf
        for each, before in old.items():
            planned = self._order[each]
            choices = schedule.choices(planned)
            candidate = wanted if each == index else schedule.best(planned, choices)
            if candidate is None or choices is None:
                return -np.inf
            was, now = (float(choices.values[schedule.cell(planned, at)]) for at in (before, candidate))
            if np.inf in (was, now):
                return -np.inf
            gain += planned.job.gpus * (was - now)
            self._cost_of_starting.pop(planned, None)
            self._put(each, candidate)
        return gain

    def fill(self, slot_price: Floats) -> None:
        """Backfill: GPUs idle in the current slot cannot be saved up, so offer them without their shadow price."""
        schedule, timeline = self._schedule, self._timeline
        for pool in np.flatnonzero((slot_price > 0) & (timeline.free[: len(slot_price), 0] > 0)).tolist():
            if pool in timeline.billed:  # Nothing is lost where no node is running.
                continue
            gains = {
                planned: slot_price[pool] - losses[list(planned.holds).index(pool)] - schedule.min_gain(planned)
                for planned, losses in self._cost_of_starting.items()
                if pool in planned.holds and timeline.now + planned.holds[pool] <= planned.deadline
            }
            for planned in sorted((planned for planned in gains if gains[planned] > 0), key=lambda r: -gains[r]):
                old, new = schedule.assigned[planned], Candidate(pool, timeline.now)
                if old.start > timeline.now and 0 < planned.job.gpus <= timeline.free[pool, 0]:
                    schedule.put(planned, None)
                    schedule.put(planned, new if timeline.fits(planned, new) else old)

    def _best(self, index: int) -> Candidate | None:
        schedule, timeline, planned = self._schedule, self._timeline, self._order[index]
        booked = self._booked[planned]
        candidate = booked if timeline.fits(planned, booked) else None
        starts = timeline.starts(planned, max(schedule.last_start(planned), booked.start))
        values = schedule.values(planned, starts)
        self._cost_of_starting.pop(planned, None)
        self._regret.pop(index, None)
        if candidate is None or not schedule.is_settled(planned, starts, values, candidate):
            feasible = timeline.feasible(planned, starts, planned.deadline)
            candidate = schedule.best(planned, CandidateGrid(starts, feasible, values), candidate)
        if candidate is None or (value := values[schedule.cell(planned, candidate)]) == np.inf:
            return candidate
        row, column = divmod(int(values.argmin()), len(starts))
        if (lost := value - values[row, column]) > schedule.min_gain(planned, BLOCKED):
            wanted = Candidate(int(planned.pools[row]), int(starts[column]))
            if planned.timeliness(wanted) is Timeliness.ON_TIME:
                self._regret[index] = lost * planned.job.gpus, wanted
        if planned.first == timeline.now:
            self._cost_of_starting[planned] = (values[:, 0] - value).tolist()
        return candidate

    def _evict(self, planned: PlannedJob, candidate: Candidate, only_moved: bool) -> dict[int, Candidate]:
        """Unassign the jobs in the way, smallest first, until the candidate fits. Returns where they were."""
        timeline, candidates = self._timeline, self._schedule.assigned
        low, high = timeline.span(candidate.start, planned.holds[candidate.pool])
        pool, begin, end = self._where.T
        related = (timeline.groups[pool] == timeline.groups[candidate.pool]) | bool(planned.job.team)
        near = np.flatnonzero((begin < high) & (low < end) & related)
        uses = dict(timeline.draws(planned.job, candidate.pool))
        removed = {}
        for index in near[::-1].tolist():
            other, shared = self._order[index], slice(max(low, begin[index]), min(high, end[index]))
            if not other.job.gpus or (only_moved and candidates[other] == self._booked[other]):
                continue
            rows = [row for row, _ in timeline.draws(other.job, candidates[other].pool) if row in uses]
            if any(timeline.free[row, shared].min() < uses[row] for row in rows):
                removed[index] = candidates[other]
                self._put(index, None)
                if timeline.fits(planned, candidate):
                    break
        return removed

    def _put(self, index: int, candidate: Candidate | None) -> None:
        planned = self._order[index]
        if old := self._schedule.assigned.get(planned):
            self._adjust_price(planned, old, -1)
        self._schedule.put(planned, candidate)
        if candidate:
            self._adjust_price(planned, candidate, 1)
        self._where[index] = (
            (candidate.pool, *self._timeline.span(candidate.start, planned.holds[candidate.pool])) if candidate else 0
        )

    def _adjust_price(self, planned: PlannedJob, candidate: Candidate, sign: int) -> None:
        slots = (candidate.pool, slice(*self._timeline.span(candidate.start, planned.holds[candidate.pool])))
        shadow = self._schedule.shadow[slots]
        shadow += self._schedule.crowding[slots] * float(sign * planned.job.gpus)
