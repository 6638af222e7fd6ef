"""Find, for many waiting jobs in one step, those that a round can leave where they are.

Most bookings are hours away and as good as any other start. Scoring each job on its own to learn that would take most
of a round.
"""

from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np

from slackwater.planner.planned_job import Candidate, PlannedJob
from slackwater.planner.risk import DelayRisk
from slackwater.planner.schedule import SOON, TIE, TRIVIAL, TRIVIAL_LATER, Schedule
from slackwater.planner.score import slack
from slackwater.signals.curve import Floats

_TRIAL = 200
_CELLS = 100_000
"""The most jobs times pools times slots in one step."""


def settled_jobs(schedule: Schedule, booked: Mapping[PlannedJob, Candidate]) -> dict[PlannedJob, list[float]]:
    """The jobs that `Schedule.is_settled` holds for at the opening prices, which must count all these bookings.

    Each has what it would lose by starting now instead, in each of its pools. Jobs with speeds, watts, rented nodes or
    headroom to pay for are never among them. A slot's later rounds screen none, so that they reach a fixed point soon.
    """
    if schedule.replanned or schedule.headroom.losses or schedule.headroom.urgent_chance:
        return {}
    plain = [
        (planned, candidate)
        for planned, candidate in booked.items()
        if candidate.start > schedule.pools.now + SOON
        and schedule.is_even(planned)
        and schedule.terms_of(planned) == schedule.scorer.all_terms
    ]
    plain.sort(key=lambda pair: pair[0].deadline)
    size, found = max(_CELLS // schedule.shadow.size, 1), dict[PlannedJob, list[float]]()
    for first in range(0, len(plain), size):
        found |= _settled(schedule, plain[first : first + size])
        if first > _TRIAL and len(found) < first / 10:  # So much has changed that screening does not pay.
            break
    return found


def _settled(schedule: Schedule, pairs: Sequence[tuple[PlannedJob, Candidate]]) -> dict[PlannedJob, list[float]]:
    timeline, values = schedule.timeline, _values(schedule, pairs)
    pools, slots = np.array([(at.pool, timeline.slot_of(at.start)) for _, at in pairs]).T
    losses = values - values[np.arange(len(pairs)), pools, slots][:, None, None].clip(max=1e300)
    usual = schedule.scorer.usual(schedule.scorer.all_terms) * np.array([one.run for one, _ in pairs]) / 3600
    gains, least = -losses.min(axis=1) / usual[:, None], schedule.pools.snapshot.policy.batch.min_saving
    soon = gains[:, : timeline.slot_of(timeline.now + SOON) + 1]
    stays = (gains.max(axis=1) <= max(least, TRIVIAL_LATER)) & (soon.max(axis=1) <= max(least, TRIVIAL))
    now = losses[:, :, 0].tolist()
    return {one: [now[index][pool] for pool in one.holds] for index, (one, _) in enumerate(pairs) if stays[index]}


def _values(schedule: Schedule, pairs: Sequence[tuple[PlannedJob, Candidate]]) -> Floats:
    """`Schedule.values` by job, pool of the fleet and slot, as if each could start with the slot of its first start."""
    timeline, scorer, slot = schedule.timeline, schedule.scorer, schedule.timeline.slot
    rates, slots = scorer.rates(scorer.all_terms), min(timeline.end_slot(pairs[-1][0].deadline) + 1, scorer.slots)

    def columns(rows: Sequence[Sequence[float]]) -> Floats:
        return np.fromiter(chain.from_iterable(rows), np.float64).reshape(len(rows), -1).T[:, :, None, None]

    jobs = [one for one, _ in pairs]
    gpus, run, slacks, move_usd = columns([(one.job.gpus, one.run, slack(one), one.move_usd) for one in jobs])
    first, earliest, deadline, grace = columns([(one.first, one.earliest, one.deadline, one.grace) for one in jobs])
    pool, low, high = columns([(at.pool, *timeline.span(at.start, one.holds[at.pool])) for one, at in pairs])
    pools, index = np.arange(len(schedule.shadow))[:, None], np.arange(slots)
    held = np.array([[one.holds.get(each, np.inf) for each in range(len(pools))] for one in jobs])[:, :, None]
    away = np.array([schedule.pools.shape(one.job).allowed.away for one in jobs])[:, :, None] == 1

    own = (pools == pool) & ((low <= index) & (index < high))
    rate = np.maximum(schedule.shadow[:, :slots] + schedule.crowding[:, :slots] * (gpus * (0.5 - own)), 0)
    rate += rates.values[:, :slots]
    before = rate.cumsum(axis=2) - rate
    whole, part = np.divmod(run, slot)
    ends = np.minimum(index + whole.astype(np.int64), slots - 1) + slots * np.arange(held.size).reshape(held.shape)
    values: Floats = ((before + rate * (part / slot)).take(ends) - before) * (slot / 3600)

    starts, hours = np.maximum(timeline.origin + slot * index, first), run / 3600
    spare, penalty = deadline - held - starts, schedule.pools.snapshot.policy.batch.late_penalty
    risk = DelayRisk(*columns([one.exposure for one in jobs]))
    values += risk.chance(np.maximum(spare + grace, 0)) * (penalty * schedule.stakes * hours)
    values += (starts - earliest) * ((scorer.latency + TIE) * hours / slacks)
    values += away * (scorer.usd_score(1) * move_usd / np.maximum(gpus, 1))
    too_early = timeline.origin + slot * (index + 1) <= first
    values[(spare < 0) | too_early | (rates.known_until[:, :slots] < starts + run)] = np.inf
    return values
