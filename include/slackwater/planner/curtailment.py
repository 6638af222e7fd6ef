"""Choose the running jobs to preempt for a power limit: as few as possible, and those with the most slack."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from slackwater.planner.model import PlanningSnapshot, PowerLimit
from slackwater.planner.power import describe, excess_watts, strictest
from slackwater.planner.preemption import PreemptibleJob, Preemptor


def due_limits(snapshot: PlanningSnapshot, ahead: timedelta) -> list[tuple[PowerLimit, datetime]]:
    """The limits in force within `ahead`, each with its first moment from now on, when running work draws most."""
    pieces = (piece for piece in strictest(snapshot.power_limits) if piece.end > snapshot.now)
    return [(piece, max(piece.start, snapshot.now)) for piece in pieces if piece.start <= snapshot.now + ahead]


def must_stop(snapshot: PlanningSnapshot, victims: Sequence[PreemptibleJob], ahead: timedelta) -> bool:
    return any(
        _drawing(victims, limit, at) and excess_watts(snapshot, limit, at) > 0
        for limit, at in due_limits(snapshot, ahead)
    )


def _drawing(victims: Sequence[PreemptibleJob], limit: PowerLimit, at: datetime) -> list[PreemptibleJob]:
    return [victim for victim in victims if victim.hold.site == limit.site and victim.hold.end > at]


def keep_limit(snapshot: PlanningSnapshot, preemptor: Preemptor, limit: PowerLimit, at: datetime) -> None:
    """Stop jobs until the site is within the limit at this moment, or none is left to stop.

    `snapshot` has only what really runs. The preemptor's own may also have the fallback reservations of spot jobs.
    """
    repair, gone = preemptor.repair, _drawing([victim for victim, _ in preemptor.stopped.values()], limit, at)
    excess = excess_watts(snapshot, limit, at) - sum(victim.watts for victim in gone)
    untried, chosen = _drawing(preemptor.running, limit, at), []
    would_be_late: list[PreemptibleJob] = []
    while excess > 0 and untried:
        victim = max(untried, key=lambda each: (min(each.watts, excess), not each.rest.job.at_once, each.slack))
        untried = _without(untried, victim)
        repair.release(victim.hold)
        if repair.fit_in(victim.rest):
            chosen.append(victim)
            excess -= victim.watts
        else:
            preemptor.resume(victim)
            would_be_late.append(victim)
    chosen.sort(key=lambda each: -each.slack)
    while excess > 0 and would_be_late:
        victim = max(would_be_late, key=lambda each: (-each.rest.job.priority, min(each.watts, excess), each.slack))
        would_be_late = _without(would_be_late, victim)
        repair.release(victim.hold)
        chosen.append(victim)
        excess -= victim.watts
    for victim in reversed(chosen):
        if excess + victim.watts <= 0:
            excess += victim.watts
            preemptor.resume(victim)
        else:
            preemptor.stopped[victim.rest] = victim, f"Stop for {describe(limit)}."
    for rest in preemptor.stopped:
        if rest not in preemptor.schedule.assigned:
            repair.place(rest)


def _without(victims: Sequence[PreemptibleJob], gone: PreemptibleJob) -> list[PreemptibleJob]:
    return [victim for victim in victims if victim is not gone]
