"""A plan under construction. It is within capacity at every step, and each job can look for its best spot in it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from slackwater.planner.capacity import CapacityTimeline, first_spot
from slackwater.planner.model import Fallback
from slackwater.planner.peaks import Peaks
from slackwater.planner.request import REAL_RISK, Candidate, PlannedJob, Pools, Timeliness, seconds
from slackwater.planner.score import Scorer, ScoreTerms, slack
from slackwater.planner.warm_start import recall
from slackwater.signals.curve import Bools, Floats, Ints

MAKES_WAY = 0.5
"""The chance that an urgent job is in the way of one that needs all its GPUs, if it comes at the wrong time."""
TIE = 1e-6
"""The share of a score by which a later start or a later pool loses a tie."""
TRIVIAL = 0.002
"""A reservation is not changed for less than this share of the job's usual score, whatever `min_saving` is."""
SOON, TRIVIAL_LATER = 3600, 0.02
"""The same for a change between two starts that are both more than `SOON` seconds away, and may yet change again."""


class Choices(NamedTuple):
    """A job's on-time starts, by pool and start."""

    starts: Ints
    room: Bools
    values: Floats
    """The score times the run's hours, with the shadow price of its slots; infinite where a signal is unknown."""


class Schedule:
    def __init__(self, pools: Pools, requests: Sequence[PlannedJob], ahead: int = 0) -> None:
        """An empty plan for these jobs, with scores for at least `ahead` seconds."""
        self.pools, self.timeline = pools, CapacityTimeline(pools)
        latest = max((min(request.deadline, self.timeline.horizon + request.run) for request in requests), default=0)
        self.scorer = Scorer(self.timeline, max(latest, pools.now + ahead))
        memory = recall(pools)
        self.peaks, self.headroom = Peaks(self.timeline, self.scorer.slots, memory.targets), memory.headroom_of(pools)
        self.replanned = memory.start == self.timeline.origin
        """Whether this slot has had a round already."""
        self.spots: dict[PlannedJob, Candidate] = {}
        self.runners_up: dict[tuple[PlannedJob, Candidate], Candidate | None] = {}
        """The best other spot, for jobs that noted one when they chose theirs."""
        self.terms: dict[PlannedJob, ScoreTerms] = {}
        self.shadow = memory.shadow_prices(
            pools, self.timeline.origin + self.timeline.slot * np.arange(self.scorer.slots)
        )
        """What a GPU-hour in each pool and slot is worth to other jobs, in the unit of the scorer's rates."""
        self.crowding = np.zeros_like(self.shadow)
        """How much each further GPU booked there raises that price."""
        self._batch = pools.snapshot.policy.batch
        self._frozen_until = pools.now + seconds(self._batch.freeze)
        self._sites = np.unique([site.name for site, _ in pools.all], return_inverse=True)[1]
        self._ranks = np.arange(len(pools.all))[:, None] * TIE**1.75

    def put(self, request: PlannedJob, spot: Candidate | None) -> None:
        """Move a job to `spot`, which must have room, or take it off the plan."""
        if (old := self.spots.pop(request, None)) is not None:
            self.timeline.take(request, old, -1)
        if spot is not None:
            self.spots[request] = spot
            self.timeline.take(request, spot)

    def standing(self, request: PlannedJob) -> Timeliness:
        return request.standing(self.spots.get(request))

    def is_frozen(self, spot: Candidate) -> bool:
        return spot.start <= self._frozen_until

    def terms_of(self, request: PlannedJob, booked: Candidate | None = None) -> ScoreTerms:
        """The signals that the job is planned on. The first answer stands for the whole round."""
        if request not in self.terms:
            self.terms[request] = self.scorer.terms(request, booked) if request.holds else self.scorer.all_terms
        return self.terms[request]

    def is_blind(self, request: PlannedJob) -> bool:
        """Whether the job is placed without regard to signals: it has none, or is to run at once."""
        return bool(request.at_once) or self.scorer.fallback(self.terms_of(request)) is Fallback.NO_SIGNAL

    def last_start(self, request: PlannedJob) -> int:
        return min(request.deadline - min(request.holds.values()), self.timeline.horizon) if request.holds else 0

    def choices(self, request: PlannedJob) -> Choices | None:
        """The on-time starts of a job that is off the plan, or None if it has none even in an empty fleet."""
        starts = self.timeline.starts(request, self.last_start(request))
        if not len(starts):
            return None
        return Choices(starts, self.timeline.room(request, starts, request.deadline), self.values(request, starts))

    def values(self, request: PlannedJob, starts: Ints) -> Floats:
        if self.is_blind(request):
            return np.full((len(request.pools), len(starts)), np.inf)
        billed = self.timeline.billed
        uneven = request.runs or request.job.watts or (billed and not billed.keys().isdisjoint(request.holds))
        values = (self._values_by_pool if uneven else self._values_in_all_pools)(request, starts)
        values += self.risk(request, starts)
        if self.headroom.losses:
            self._charge_headroom(request, values)
        if self.peaks.all and not self.peaks.enforced:
            added = [self.peaks.added_usd(request, pool, starts.tolist()) for pool in request.holds]
            values += np.array(added) * self.scorer.usd_score(1) / max(request.job.gpus, 1)
        return values

    def risk(self, request: PlannedJob, starts: Ints) -> Floats:
        """What the chance of being late costs, by pool and start, in the unit of `values`."""
        spare = np.maximum(request.deadline - np.fromiter(request.holds.values(), np.int64)[:, None] - starts, 0)
        chance = request.exposure.chance(spare)
        if urgent := request.exposure.share * self.headroom.urgent_chance:  # It may have to make way for one.
            chance += MAKES_WAY * urgent * np.exp(spare / -self.headroom.urgent_seconds)
        return chance * (self._batch.late_penalty * request.run / 3600)

    def _toll(self, request: PlannedJob, low: int, high: int) -> Floats:
        """By the job's pools and slot, what a GPU-hour is worth to other jobs."""
        cells = (request.pools, slice(low, high))
        return np.maximum(self.shadow[cells] + self.crowding[cells] * (request.job.gpus / 2), 0.0)

    def _charge_headroom(self, request: PlannedJob, values: Floats) -> None:
        """Add what the GPUs that a job locks are expected to cost urgent jobs."""
        timeline, headroom, gpus, count = self.timeline, self.headroom, request.job.gpus, values.shape[1]
        if not gpus or slack(request) < headroom.urgent_seconds:
            return
        patience = int(headroom.patience_seconds - (min(request.holds.values()) - request.run)) // timeline.slot
        low, patience = timeline.slot_of(request.first), max(patience, 0)
        for row, (pool, held) in enumerate(request.holds.items()):
            if pool in headroom.losses and (locks := -(-held // timeline.slot) - patience) > 0:
                left = timeline.unlocked(pool, low, low + count + locks, patience)
                added = headroom.loss(pool, left - gpus) - headroom.loss(pool, left)
                before = np.append(0, added.cumsum()) * (timeline.slot / 3600 / gpus)
                values[row] += before[locks : locks + count] - before[:count]

    def _values_in_all_pools(self, request: PlannedJob, starts: Ints) -> Floats:
        """`values` for all the job's pools in one step."""
        rates = self.scorer.rates(self.terms_of(request))
        slot, count, low = self.timeline.slot, len(starts), self.timeline.slot_of(request.first)
        whole, part = divmod(request.run, slot)
        high, several = low + count + whole + 1, len(request.holds) > 1
        rate = self._toll(request, low, high) + rates.values[request.pools, low:high]
        before = rate.cumsum(axis=1)
        before -= rate
        values = before[:, whole : whole + count] - before[:, :count]
        if part:
            values += rate[:, whole : whole + count] * (part / slot)
        if late := request.first % slot:
            whole, part = divmod(late + request.run, slot)
            values[:, 0] = before[:, whole] + rate[:, whole] * (part / slot) - rate[:, 0] * (late / slot)
        values *= slot / 3600
        hours = request.run / 3600
        values += (starts - request.earliest) * ((self.scorer.latency + TIE) * hours / slack(request))
        if several or request.away[0, 0]:
            move = self.scorer.usd_score(request.move_usd) / max(request.job.gpus, 1) + TIE * hours
            values += request.away * move + self._ranks[: len(values)]
        if starts[-1] + request.run > rates.all_known_until:
            values[rates.known_until[request.pools, low : low + count] < starts + request.run] = np.inf
        return np.asarray(values)

    def _values_by_pool(self, request: PlannedJob, starts: Ints) -> Floats:
        """`values` for a job whose run, watts or rent is not the same in every pool."""
        timeline, job, terms, runs = self.timeline, request.job, self.terms_of(request), request.run_column()
        low = timeline.slot_of(request.first)
        high = min(timeline.end_slot(int(starts[-1] + runs.max())), self.scorer.slots)
        edges = timeline.origin + timeline.slot * np.arange(low, high + 1)
        values, before = np.empty((len(runs), len(starts))), np.zeros(len(edges))
        for row, (pool, rate) in enumerate(zip(request.holds, self._toll(request, low, high), strict=True)):
            rate += self.scorer.rates_for(job, pool, terms, timeline.rented(job, pool, low, high), low, high)
            np.cumsum(rate, out=before[1:])
            values[row] = np.interp(starts + runs[row], edges, before) - np.interp(starts, edges, before)
        values *= timeline.slot / 3600
        hours = request.run / 3600
        values += (starts - request.earliest) * ((self.scorer.latency + TIE) * hours / slack(request))
        move = self.scorer.usd_score(request.move_usd) / max(job.gpus, 1) + TIE * hours
        values += request.away * move + self._ranks[: len(values)]
        values[self.scorer.rates(terms).known_until[request.pools, low : low + len(starts)] < starts + runs] = np.inf
        return values

    def is_held_back(self, request: PlannedJob, spot: Candidate) -> bool:
        """Whether a job runs a real risk there, which it would not if it could start at once."""
        if spot.start <= request.first or not request.is_exposed(spot):
            return False
        row = list(request.holds).index(spot.pool)
        at_once, there = self.risk(request, np.array([request.first, spot.start]))[row] * 3600 / request.run
        return bool(there - at_once > REAL_RISK)

    def must_raise_peak(self, request: PlannedJob) -> bool:
        """Whether a job that is off the plan has room on time, but only above a peak that a demand charge prices."""
        if (
            not self.peaks.all
            or self.is_blind(request)
            or self.timeline.earliest(request, *self._on_time(request)) is None
        ):
            return False
        with self.peaks.enforcing():
            return self.timeline.earliest(request, *self._on_time(request)) is None

    def _on_time(self, request: PlannedJob) -> tuple[int, int]:
        return self.last_start(request), request.deadline

    def worth(self, request: PlannedJob, share: float = 0) -> float:
        """The least gain for which the job waits or moves, in the unit of its values."""
        return max(self._batch.min_saving, share) * self.scorer.usual(self.terms_of(request)) * request.run / 3600

    def least_gain(self, request: PlannedJob) -> float:
        """What a change must gain at least, whatever `min_saving` is."""
        return TRIVIAL * self.scorer.usual(self.terms_of(request)) * request.run / 3600

    def value_at(self, request: PlannedJob, spot: Candidate) -> float:
        """For a job that is off the plan."""
        return float(
            self.values(request, self.timeline.starts(request, max(spot.start, request.first)))[
                self.cell(request, spot)
            ]
        )

    def cell(self, request: PlannedJob, spot: Candidate) -> tuple[int, int]:
        """Where a spot lies in the job's choices."""
        return list(request.holds).index(spot.pool), self.timeline.slot_of(spot.start) - self.timeline.slot_of(
            request.first
        )

    def is_settled(self, request: PlannedJob, starts: Ints, values: Floats, booked: Candidate) -> bool:
        """Whether no start gains enough to give up a booking for. A change that is hours away needs more."""
        value = values[self.cell(request, booked)]
        lowest = values.min()
        if not lowest + self.worth(request, TRIVIAL) < value < np.inf:
            return True
        if booked.start <= self.pools.now + SOON or lowest + self.worth(request, TRIVIAL_LATER) < value:
            return False
        soon = values[:, : starts.searchsorted(self.pools.now + SOON, side="right")]
        return not soon.min(initial=np.inf) + self.worth(request, TRIVIAL) < value

    def runner_up(
        self, request: PlannedJob, spot: Candidate, starts: Ints, values: Floats, room: Bools | None
    ) -> Candidate | None:
        """For a job that is off the plan: the best room in another pool, or at a time that does not overlap `spot`."""
        values = values.copy() if room is None else np.where(room, values, np.inf)
        run = request.run_in(spot.pool)
        low, high = starts.searchsorted([spot.start - run + 1, spot.start + run])
        values[self.cell(request, spot)[0], low:high] = np.inf
        row, column = divmod(int(values.argmin()), len(starts))
        if values[row, column] == np.inf:
            return None
        other = Candidate(int(request.pools[row]), int(starts[column]))
        if room is not None or (request.standing(other) is Timeliness.ON_TIME and self.timeline.fits(request, other)):
            return other
        return self.runner_up(request, spot, starts, values, self.timeline.room(request, starts, request.deadline))

    def best(self, request: PlannedJob, choices: Choices | None, booked: Candidate | None = None) -> Candidate | None:
        """The best on-time spot for a job that is off the plan. `booked`, if given, is on time and has room."""
        if choices is None:
            return booked
        starts, room, values = choices
        offered = np.where(room, values, np.inf)
        row, column = divmod(int(offered.argmin()), len(starts))
        lowest = offered[row, column]
        if lowest == np.inf:
            at_home = room & (request.away == 0)  # While all shifting is paused, only its deadline moves a job.
            stays = self.pools.snapshot.at_once and at_home.any()
            return booked or first_spot(request, starts, at_home if stays else room)
        if booked:
            offered[self.cell(request, booked)] = values[self.cell(request, booked)]
            if self.is_settled(request, starts, offered, booked):
                return booked
        if worth := self.worth(request):
            soonest, at = divmod(int((np.inf > offered.T).argmax()), len(offered))
            sites, firsts = self._sites[request.pools].tolist(), offered[:, soonest].tolist()
            value, at = min((firsts[index], index) for index, site in enumerate(sites) if site == sites[at])
            if value - lowest < worth:
                row, column = at, soonest
        return Candidate(int(request.pools[row]), int(starts[column]))
