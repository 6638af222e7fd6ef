"""Compare a rollout's shifted group with its control, and advise. Pure."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from statistics import fmean
from typing import NamedTuple

import numpy as np

from slackwater.config.policy import Weights
from slackwater.config.rollout import Rollout
from slackwater.evaluation.review.intervals import Estimate, difference, ratio, share

MIN_UNITS = 30
"""The fewest units of assignment that each group needs."""
MAX_HARM = 0.05
"""Before widening, a rise in the share of late jobs beyond this must be ruled out."""
MORE_GPU_HOURS = 0.1
STEPS = (1000, 2500, 5000, 10_000)
_KNOWN = 0.9
"""Cost or carbon is compared only if it is known for this share of each group's jobs."""


class RolloutAdvice(StrEnum):
    WIDEN = "widen"
    HOLD = "hold"
    GO_BACK = "go back"
    NOT_ENOUGH_DATA = "not enough data"


class JobObservation(NamedTuple):
    """One job's outcome. The figures after `succeeded` count only if it succeeded."""

    unit: str
    shifted: bool
    late: bool
    succeeded: bool
    wait_hours: float = 0
    turnaround_hours: float = 0
    work: float = 1
    """The GPU-hours that it asked for, which its group cannot change."""
    gpu_hours: float = 0
    cost_usd: float | None = None
    carbon_kg: float | None = None


@dataclass(frozen=True)
class GroupComparison:
    shifted: Estimate
    control: Estimate
    difference: Estimate


Figures = dict[str, GroupComparison | None]
_Units = list[list[JobObservation]]


def compare(observations: Sequence[JobObservation]) -> Figures:
    """Estimate each figure in both groups, and the difference. It is None unless both have enough units."""
    groups = [_by_unit([one for one in observations if one.shifted is shifted]) for shifted in (True, False)]
    figures: Figures = {}
    for name, estimate in _ESTIMATORS.items():
        shifted, control = map(estimate, groups)
        figures[name] = GroupComparison(shifted, control, difference(shifted, control)) if shifted and control else None
    return figures


def _by_unit(observations: Sequence[JobObservation]) -> _Units:
    units: dict[str, list[JobObservation]] = defaultdict(list)
    for one in observations:
        units[one.unit].append(one)
    return list(units.values())


def _share(units: _Units, counts: Callable[[JobObservation], bool]) -> Estimate | None:
    return share(np.array([fmean(map(counts, unit)) for unit in units])) if len(units) >= MIN_UNITS else None


def _mean(units: _Units, name: str) -> Estimate | None:
    """Each unit counts once, so that one run of a thousand tasks does not decide it."""
    means = [fmean(values) for unit in units if (values := [getattr(one, name) for one in unit if one.succeeded])]
    return ratio(np.array(means), np.ones(len(means))) if len(means) >= MIN_UNITS else None


def _per_work(units: _Units, name: str) -> Estimate | None:
    done = [[one for one in unit if one.succeeded] for unit in units]
    known = [jobs for unit in done if (jobs := [one for one in unit if getattr(one, name) is not None])]
    if len(known) < MIN_UNITS or sum(map(len, known)) < _KNOWN * sum(map(len, done)):
        return None
    totals, work = (np.array([sum(getattr(one, key) for one in unit) for unit in known]) for key in (name, "work"))
    return ratio(totals, work)


_ESTIMATORS: dict[str, Callable[[_Units], Estimate | None]] = {
    "wait_hours": lambda units: _mean(units, "wait_hours"),
    "turnaround_hours": lambda units: _mean(units, "turnaround_hours"),
    "late": lambda units: _share(units, lambda one: one.late),
    "unfinished": lambda units: _share(units, lambda one: not one.succeeded),
    "gpu_hours": lambda units: _per_work(units, "gpu_hours"),
    "cost_usd": lambda units: _per_work(units, "cost_usd"),
    "carbon_kg": lambda units: _per_work(units, "carbon_kg"),
}
NAMES = {"cost_usd": "cost", "carbon_kg": "carbon"}


def aims(weights: Weights) -> list[str]:
    """The figures that the policy weighs, heaviest first."""
    weighed = {"cost_usd": weights.cost, "carbon_kg": weights.carbon}
    return sorted((name for name in weighed if weighed[name]), key=lambda name: -weighed[name])


def advise(figures: Figures, stage: Rollout, weights: Weights) -> tuple[RolloutAdvice, str]:
    """The advice and its reason. Missed deadlines weigh first; a longer wait is expected, and is not harm."""
    late, unfinished = figures["late"], figures["unfinished"]
    if late is None or unfinished is None:
        return RolloutAdvice.NOT_ENOUGH_DATA, f"Each group needs {MIN_UNITS} units whose deadlines have passed."
    back = "Set `rollout: shadow`, and find out why."
    if late.difference.low > 0:
        return RolloutAdvice.GO_BACK, f"Shifted jobs are late more often. {back}"
    if unfinished.difference.low > 0:
        return RolloutAdvice.GO_BACK, f"Shifted jobs fail or are cancelled more often. {back}"
    known = [(NAMES[name], one.difference) for name in aims(weights) if (one := figures[name])]
    if not known:
        return (
            RolloutAdvice.NOT_ENOUGH_DATA,
            "Too few jobs have a known cost or carbon, of those that the policy weighs.",
        )
    aim, change = known[0]
    if change.low > 0:
        return RolloutAdvice.GO_BACK, f"The shifted jobs' {aim} is higher. {back}"
    if reason := _reason_to_hold(known, late, figures["gpu_hours"]):
        return RolloutAdvice.HOLD, reason
    wider = Rollout(next(step for step in STEPS if step > stage.share))
    return (
        RolloutAdvice.WIDEN,
        f"The shifted jobs' {aim} is lower, and they are not late more often. Set `rollout: {wider}`.",
    )


def _reason_to_hold(
    known: list[tuple[str, Estimate]], late: GroupComparison, gpu_hours: GroupComparison | None
) -> str | None:
    (aim, change), *lesser = known
    if change.high >= 0:
        return f"The data do not yet show that {aim} is lower."
    if worse := [name for name, other in lesser if other.low > 0]:
        return f"The shifted jobs' {aim} is lower, but their {worse[0]} is higher. That trade is yours to make."
    if late.difference.high > MAX_HARM:
        return f"The {aim} is lower, but the data do not yet rule out {100 * MAX_HARM:g} points more late jobs."
    if gpu_hours and gpu_hours.difference.low > MORE_GPU_HOURS * gpu_hours.control.value:
        return f"The {aim} is lower, but shifted jobs take over {MORE_GPU_HOURS:.0%} more GPU-hours. Find out why."
    return None
