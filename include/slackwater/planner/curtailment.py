"""Choose the running jobs that give way to a power limit: as few as will do, and those that can best afford it."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from slackwater.planner.model import PlanningSnapshot, PowerLimit
from slackwater.planner.power import describe, excess_watts, strictest
from slackwater.planner.preemption import Preemptor, Runner


def due_limits(snapshot: PlanningSnapshot, ahead: timedelta) -> list[tuple[PowerLimit, datetime]]:
    """The limits in force within `ahead`, each with its first moment from now on, when running work draws most."""
    pieces = (piece for piece in strictest(snapshot.power_limits) if piece.end > snapshot.now)
    return [(piece, max(piece.start, snapshot.now)) for piece in pieces if piece.start <= snapshot.now + ahead]


def must_stop(snapshot: PlanningSnapshot, runners: Sequence[Runner], ahead: timedelta) -> bool:
    return any(
        _drawing(runners, limit, at) and excess_watts(snapshot, limit, at) > 0
        for limit, at in due_limits(snapshot, ahead)
    )


def _drawing(runners: Sequence[Runner], limit: PowerLimit, at: datetime) -> list[Runner]:
    return [runner for runner in runners if runner.hold.site == limit.site and runner.hold.end > at]


def keep_limit(snapshot: PlanningSnapshot, preemptor: Preemptor, limit: PowerLimit, at: datetime) -> None:
    """Stop jobs until the site is within the limit at this moment, or none is left to stop.

    `situation` has only what really runs. The preemptor's may also have the standbys of jobs on spot.
    """
    repair, gone = preemptor.repair, _drawing([runner for runner, _ in preemptor.stopped.values()], limit, at)
    excess = excess_watts(snapshot, limit, at) - sum(runner.watts for runner in gone)
    untried, chosen = _drawing(preemptor.running, limit, at), []
    hard_pressed: list[Runner] = []
    while excess > 0 and untried:
        runner = max(untried, key=lambda each: (min(each.watts, excess), not each.rest.job.at_once, each.slack))
        untried = _without(untried, runner)
        repair.release(runner.hold)
        if repair.fit_in(runner.rest):
            chosen.append(runner)
            excess -= runner.watts
        else:
            preemptor.resume(runner)
            hard_pressed.append(runner)
    chosen.sort(key=lambda each: -each.slack)
    while excess > 0 and hard_pressed:
        runner = max(hard_pressed, key=lambda each: (-each.rest.job.priority, min(each.watts, excess), each.slack))
        hard_pressed = _without(hard_pressed, runner)
        repair.release(runner.hold)
        chosen.append(runner)
        excess -= runner.watts
    for runner in reversed(chosen):
        if excess + runner.watts <= 0:
            excess += runner.watts
            preemptor.resume(runner)
        else:
            preemptor.stopped[runner.rest] = runner, f"Stop for {describe(limit)}."
    for rest in preemptor.stopped:
        if rest not in preemptor.schedule.spots:
            repair.place(rest)


def _without(runners: Sequence[Runner], gone: Runner) -> list[Runner]:
    return [runner for runner in runners if runner is not gone]
