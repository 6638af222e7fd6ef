"""A plan under construction. It is within capacity at every step, and scores each job's candidates."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from slackwater.planner.capacity import CapacityTimeline, first_candidate
from slackwater.planner.model import Booking, Fallback
from slackwater.planner.peaks import PeakTracker
from slackwater.planner.planned_job import REAL_RISK, Candidate, PlannedJob, PoolIndex, Timeliness, seconds
from slackwater.planner.score import Scorer, ScoreTerms, slack
from slackwater.planner.warm_start import load_warm_start, signals_checksum
from slackwater.signals.curve import Bools, Floats, Ints

MAKES_WAY = 0.5
"""The chance that an urgent job is in the way of one that needs all its GPUs, if it comes at the wrong time."""
CALM, MAX_STAKES = 0.4, 4
"""Where scores swing by more than `CALM`, the penalty for a late job rises in proportion, up to this many times."""
TIE = 1e-6
"""The share of a score by which a later start or a later pool loses a tie."""
TRIVIAL = 0.002
"""A reservation is not changed for less than this share of the job's usual score, whatever `min_saving` is."""
SOON, TRIVIAL_LATER = 3600, 0.02
"""The same for a change between two starts that are both more than `SOON` seconds away, and may yet change again."""


class CandidateGrid(NamedTuple):
    """A job's on-time candidates, as arrays by pool and start."""

    starts: Ints
    feasible: Bools
    values: Floats
    """The score times the run's hours, with the shadow price of its slots; infinite where a signal is unknown."""


class Schedule:
    """The assignment of jobs to candidates, with the free capacity and the prices that follow from it."""

    def __init__(self, pools: PoolIndex, planned_jobs: Sequence[PlannedJob], ahead: int = 0) -> None:
        """An empty plan for these jobs, with scores for at least `ahead` seconds."""
        self.pools, self.timeline = pools, CapacityTimeline(pools)
        latest = max(
            (min(planned.deadline, self.timeline.horizon + planned.run) for planned in planned_jobs), default=0
        )
        self.scorer = Scorer(self.timeline, max(latest, pools.now + ahead))
        warm_start = load_warm_start(pools)
        self.peaks, self.headroom = (
            PeakTracker(self.timeline, self.scorer.slots, warm_start.targets),
            warm_start.headroom_of(pools),
        )
        self.assigned: dict[PlannedJob, Candidate] = {}
        self.terms: dict[PlannedJob, ScoreTerms] = {}
        self.shadow = warm_start.shadow_prices(
            pools, self.timeline.origin + self.timeline.slot * np.arange(self.scorer.slots)
        )
        """What a GPU-hour in each pool and slot is worth to other jobs, in the unit of the scorer's rates."""
        self.crowding = np.zeros_like(self.shadow)
        """How much each further GPU booked there raises that price."""
        self._batch = pools.snapshot.policy.batch
        self._frozen_until = pools.now + seconds(self._batch.freeze)
        self._ranks = np.arange(len(pools.all))[:, None] * TIE**1.75

    @cached_property
    def replanned(self) -> bool:
        """Whether this slot has had a round already, on the same signals."""
        earlier = load_warm_start(self.pools)
        return earlier.start == self.timeline.origin and earlier.signals == signals_checksum(self.pools)

    @cached_property
    def stakes(self) -> float:
        """The factor on `late_penalty`. Without it, every spike would make risks worth taking, and more jobs late."""
        return min(max(self.scorer.rates(self.scorer.all_terms).swing / CALM, 1), MAX_STAKES)

    def put(self, planned: PlannedJob, candidate: Candidate | None) -> None:
        """Assign a job to `candidate`, which must fit, or unassign it."""
        if (old := self.assigned.pop(planned, None)) is not None:
            self.timeline.take(planned, old, -1)
        if candidate is not None:
            self.assigned[planned] = candidate
            self.timeline.take(planned, candidate)

    def unassign(self, planned_jobs: Iterable[PlannedJob]) -> None:
        """`put(planned, None)` for many assigned jobs at once."""
        self.timeline.take_all([(planned, self.assigned.pop(planned)) for planned in planned_jobs], -1)

    def restore(self, planned_jobs: list[PlannedJob], waiting: Sequence[Booking]) -> dict[PlannedJob, Candidate | None]:
        """Put each job where it is booked, if that is still allowed and fits. Returns the bookings as candidates."""
        booked = {
            planned: self.pools.candidate(planned, booking.placement)
            for planned, booking in zip(planned_jobs, waiting, strict=True)
        }
        pairs = [(planned, candidate) for planned, candidate in booked.items() if candidate]

        def precedence(pair: tuple[PlannedJob, Candidate]) -> tuple[int, bool, int, int]:
            planned, at = pair
            return -planned.timeliness(at), not self.is_frozen(at), -planned.job.priority, at.start

        if self.timeline.take_if_all_fit(pairs):
            self.assigned.update(pairs)
        else:
            for planned, candidate in sorted(pairs, key=precedence):
                if self.timeline.fits(planned, candidate):
                    self.put(planned, candidate)
        for planned, candidate in pairs:
            if planned in self.assigned:
                self.terms_of(planned, candidate)
        return booked

    def timeliness(self, planned: PlannedJob) -> Timeliness:
        return planned.timeliness(self.assigned.get(planned))

    def is_frozen(self, candidate: Candidate) -> bool:
        return candidate.start <= self._frozen_until

    def terms_of(self, planned: PlannedJob, booked: Candidate | None = None) -> ScoreTerms:
        """The signals that the job is planned on. The first answer stands for the whole round."""
        if planned not in self.terms:
            self.terms[planned] = self.scorer.terms(planned, booked) if planned.holds else self.scorer.all_terms
        return self.terms[planned]

    def ignores_signals(self, planned: PlannedJob) -> bool:
        """Whether the job is placed without regard to signals: it has none, or is to run at once."""
        return bool(planned.at_once) or self.scorer.fallback(self.terms_of(planned)) is Fallback.NO_SIGNAL

    def last_start(self, planned: PlannedJob) -> int:
        return min(planned.deadline - min(planned.holds.values()), self.timeline.horizon) if planned.holds else 0

    def choices(self, planned: PlannedJob) -> CandidateGrid | None:
        """The on-time candidates of an unassigned job, or None if it has none even in an empty fleet."""
        starts = self.timeline.starts(planned, self.last_start(planned))
        if not len(starts):
            return None
        return CandidateGrid(
            starts, self.timeline.feasible(planned, starts, planned.deadline), self.values(planned, starts)
        )

    def values(self, planned: PlannedJob, starts: Ints) -> Floats:
        if self.ignores_signals(planned):
            return np.full((len(planned.pools), len(starts)), np.inf)
        values = (self._values_in_all_pools if self.is_even(planned) else self._values_by_pool)(planned, starts)
        values += self.risk(planned, starts)
        if self.headroom.losses:
            self._charge_headroom(planned, values)
        if self.peaks.all and not self.peaks.enforced:
            added = [self.peaks.added_usd(planned, pool, starts.tolist()) for pool in planned.holds]
            values += np.array(added) * self.scorer.usd_score(1) / max(planned.job.gpus, 1)
        return values

    def is_even(self, planned: PlannedJob) -> bool:
        """Whether the job has one length and one draw in all its pools, and none of them rents whole nodes."""
        billed = self.timeline.billed
        return not (planned.runs or planned.job.watts or (billed and not billed.keys().isdisjoint(planned.holds)))

    def risk(self, planned: PlannedJob, starts: Ints) -> Floats:
        """What the chance of being late costs, by pool and start, in the unit of `values`."""
        holds = list(set(planned.holds.values()))  # Most pools share one, and each row takes an exponential.
        spare = np.maximum([[planned.deadline + planned.grace - float(held)] for held in holds] - starts, 0)
        chance = planned.exposure.chance(spare)
        if urgent := planned.exposure.share * self.headroom.urgent_chance:  # It may have to make way for one.
            chance += MAKES_WAY * urgent * np.exp(spare / -self.headroom.urgent_seconds)
        chance *= self._batch.late_penalty * self.stakes * planned.run / 3600
        return chance.take(list(map(holds.index, planned.holds.values())), axis=0)

    def _shadow_price(self, planned: PlannedJob, low: int, high: int) -> Floats:
        """By every pool of the fleet and slot, what a GPU-hour that this job takes is worth to other jobs."""
        prices: Floats = self.crowding[:, low:high] * (planned.job.gpus / 2)
        prices += self.shadow[:, low:high]
        return np.maximum(prices, 0.0, out=prices)

    def _charge_headroom(self, planned: PlannedJob, values: Floats) -> None:
        """Add what the GPUs that a job locks are expected to cost urgent jobs."""
        timeline, headroom, gpus, count = self.timeline, self.headroom, planned.job.gpus, values.shape[1]
        if not gpus or slack(planned) < headroom.urgent_seconds:
            return
        patience = int(headroom.patience_seconds - (min(planned.holds.values()) - planned.run)) // timeline.slot
        low, patience = timeline.slot_of(planned.first), max(patience, 0)
        for row, (pool, held) in enumerate(planned.holds.items()):
            if pool in headroom.losses and (locks := -(-held // timeline.slot) - patience) > 0:
                left = timeline.unlocked(pool, low, low + count + locks, patience)
                added = headroom.loss(pool, left - gpus) - headroom.loss(pool, left)
                before = np.append(0, added.cumsum()) * (self.stakes * timeline.slot / 3600 / gpus)
                values[row] += before[locks : locks + count] - before[:count]

    def _values_in_all_pools(self, planned: PlannedJob, starts: Ints) -> Floats:
        """`values` for all the job's pools in one step."""
        rates = self.scorer.rates(self.terms_of(planned))
        slot, count, low = self.timeline.slot, len(starts), self.timeline.slot_of(planned.first)
        whole, part = divmod(planned.run, slot)
        high, several = low + count + whole + 1, len(planned.holds) > 1
        rate = (self._shadow_price(planned, low, high) + rates.values[:, low:high]).take(planned.pools, axis=0)
        before = rate.cumsum(axis=1)
        before -= rate
        values = before[:, whole : whole + count] - before[:, :count]
        if part:
            values += rate[:, whole : whole + count] * (part / slot)
        if late := planned.first % slot:
            whole, part = divmod(late + planned.run, slot)
            values[:, 0] = before[:, whole] + rate[:, whole] * (part / slot) - rate[:, 0] * (late / slot)
        values *= slot / 3600
        hours = planned.run / 3600
        values += (starts - planned.earliest) * ((self.scorer.latency + TIE) * hours / slack(planned))
        if several or planned.away[0, 0]:
            move = self.scorer.usd_score(planned.move_usd) / max(planned.job.gpus, 1) + TIE * hours
            values += planned.away * move + self._ranks[: len(values)]
        if starts[-1] + planned.run > rates.all_known_until:
            values[rates.known_until[planned.pools, low : low + count] < starts + planned.run] = np.inf
        return np.asarray(values)

    def _values_by_pool(self, planned: PlannedJob, starts: Ints) -> Floats:
        """`values` for a job whose run, watts or rent is not the same in every pool."""
        timeline, job, terms, runs = self.timeline, planned.job, self.terms_of(planned), planned.run_column()
        low = timeline.slot_of(planned.first)
        high = min(timeline.end_slot(int(starts[-1] + runs.max())), self.scorer.slots)
        edges = timeline.origin + timeline.slot * np.arange(low, high + 1)
        values, before = np.empty((len(runs), len(starts))), np.zeros(len(edges))
        shadow = self._shadow_price(planned, low, high)
        for row, pool in enumerate(planned.holds):
            rate = shadow[pool] + self.scorer.rates_for(
                job, pool, terms, timeline.rented(job, pool, low, high), low, high
            )
            np.cumsum(rate, out=before[1:])
            values[row] = np.interp(starts + runs[row], edges, before) - np.interp(starts, edges, before)
        values *= timeline.slot / 3600
        hours = planned.run / 3600
        values += (starts - planned.earliest) * ((self.scorer.latency + TIE) * hours / slack(planned))
        move = self.scorer.usd_score(planned.move_usd) / max(job.gpus, 1) + TIE * hours
        values += planned.away * move + self._ranks[: len(values)]
        values[self.scorer.rates(terms).known_until[planned.pools, low : low + len(starts)] < starts + runs] = np.inf
        return values

    def is_held_back(self, planned: PlannedJob, candidate: Candidate) -> bool:
        """Whether this candidate adds a significant risk of being late, compared with starting at once."""
        if candidate.start <= planned.first or not planned.is_exposed(candidate):
            return False
        row = list(planned.holds).index(candidate.pool)
        at_once, there = self.risk(planned, np.array([planned.first, candidate.start]))[row] * 3600 / planned.run
        return bool(there - at_once > REAL_RISK)

    def must_raise_peak(self, planned: PlannedJob) -> bool:
        """Whether an unassigned job can be on time, but only by raising a peak that has a demand charge."""
        if (
            not self.peaks.all
            or self.ignores_signals(planned)
            or self.timeline.earliest(planned, *self._on_time(planned)) is None
        ):
            return False
        with self.peaks.enforcing():
            return self.timeline.earliest(planned, *self._on_time(planned)) is None

    def _on_time(self, planned: PlannedJob) -> tuple[int, int]:
        return self.last_start(planned), planned.deadline

    def min_gain(self, planned: PlannedJob, share: float = 0) -> float:
        """The least gain for which the job waits or moves, in the unit of its values."""
        return max(self._batch.min_saving, share) * self.scorer.usual(self.terms_of(planned)) * planned.run / 3600

    def trivial_gain(self, planned: PlannedJob) -> float:
        """What a change must gain at least, whatever `min_saving` is."""
        return TRIVIAL * self.scorer.usual(self.terms_of(planned)) * planned.run / 3600

    def value_at(self, planned: PlannedJob, candidate: Candidate) -> float:
        """The value of one candidate, for an unassigned job."""
        return float(
            self.values(planned, self.timeline.starts(planned, max(candidate.start, planned.first)))[
                self.cell(planned, candidate)
            ]
        )

    def cell(self, planned: PlannedJob, candidate: Candidate) -> tuple[int, int]:
        """The row and column of a candidate in the job's `CandidateGrid`."""
        slot_of = self.timeline.slot_of
        return list(planned.holds).index(candidate.pool), slot_of(candidate.start) - slot_of(planned.first)

    def is_settled(self, planned: PlannedJob, starts: Ints, values: Floats, booked: Candidate) -> bool:
        """Whether no start gains enough to give up a booking for. A change that is hours away needs more."""
        value = values[self.cell(planned, booked)]
        lowest = values.min()
        if not lowest + self.min_gain(planned, TRIVIAL) < value < np.inf:
            return True
        if booked.start <= self.pools.now + SOON or lowest + self.min_gain(planned, TRIVIAL_LATER) < value:
            return False
        soon = values[:, : starts.searchsorted(self.pools.now + SOON, side="right")]
        return not soon.min(initial=np.inf) + self.min_gain(planned, TRIVIAL) < value

    def best(
        self, planned: PlannedJob, choices: CandidateGrid | None, booked: Candidate | None = None
    ) -> Candidate | None:
        """The best on-time candidate for an unassigned job. `booked`, if given, is on time and fits."""
        if choices is None:
            return booked
        starts, feasible, values = choices
        offered = np.where(feasible, values, np.inf)
        row, column = divmod(int(offered.argmin()), len(starts))
        lowest = offered[row, column]
        if lowest == np.inf:
            at_home = feasible & (planned.away == 0)  # While all shifting is paused, only its deadline moves a job.
            stays = self.pools.snapshot.at_once and at_home.any()
            return booked or first_candidate(planned, starts, at_home if stays else feasible)
        if booked:
            offered[self.cell(planned, booked)] = values[self.cell(planned, booked)]
            if self.is_settled(planned, starts, offered, booked):
                return booked
        if min_gain := self.min_gain(planned):
            soonest, at = divmod(int((np.inf > offered.T).argmax()), len(offered))
            sites, firsts = self.pools.site_numbers[planned.pools].tolist(), offered[:, soonest].tolist()
            value, at = min((firsts[index], index) for index, site in enumerate(sites) if site == sites[at])
            if value - lowest < min_gain:
                row, column = at, soonest
        return Candidate(int(planned.pools[row]), int(starts[column]))
