"""Whether any of the weights that were tried is clearly better than the policy's. Pure.

How much carbon a dollar is worth is the owner's choice. So only a change that gains much and gives up little counts.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from slackwater.evaluation.review.trials import PolicyTrial, PolicyTrials, describe

MAX_TRADE_OFF = 0.25
"""The largest loss in cost or carbon that is accepted, as a share of the gain in the other."""
LONGER_WAIT, SHORTER_WAIT, SLIGHT_HOURS = 0.1, 0.25, 0.25
"""The mean wait's allowed rise and the fall that counts as a gain, as shares; and the hours that are negligible."""
SIGNIFICANCE = 0.05
"""The significance level, divided among all the weights that were tried (Bonferroni)."""


@dataclass(frozen=True)
class TrialAssessment:
    trial: PolicyTrial
    gains: dict[str, float]
    """The fall in each measure as a share of running at once, and in `wait` as a share of the present mean."""
    objection: str | None

    @property
    def net_gain(self) -> float:
        return sum(gain for name, gain in self.gains.items() if name != "wait")


@dataclass(frozen=True)
class ReviewVerdict:
    assessments: list[TrialAssessment]
    best: TrialAssessment | None
    reason: str


def judge(trials: PolicyTrials, min_gain: float) -> ReviewVerdict:
    found = [_assess(trials, trial, min_gain) for trial in trials.others]
    ranked = sorted(found, key=lambda one: (-round(one.net_gain, 3), one.trial.totals.mean_wait_hours))
    if best := next((one for one in ranked if one.objection is None), None):
        return ReviewVerdict(found, best, f"{_effect(trials, best)} No more jobs would have been late.")
    if not ranked:
        return ReviewVerdict(found, None, "No other weights were tried.")
    reason = f"None of {len(found)} other weights is clearly better. The runner-up: {_effect(trials, ranked[0])}"
    return ReviewVerdict(found, None, f"{reason} It is passed over: {ranked[0].objection}.")


def _assess(trials: PolicyTrials, trial: PolicyTrial, min_gain: float) -> TrialAssessment:
    gains: dict[str, float] = {}
    for measure in trials.measures:
        base, before, after = (one.totals.of(measure) for one in (trials.at_once, trials.current, trial))
        if not base or before is None or after is None:
            return TrialAssessment(trial, {}, f"its {measure} cannot be compared")
        gains[measure] = (before - after) / abs(base)
    waited = trials.current.totals.mean_wait_hours
    gains["wait"] = (waited - trial.totals.mean_wait_hours) / waited if waited else 0
    return TrialAssessment(trial, gains, _objection(trials, trial, gains, min_gain))


def _objection(trials: PolicyTrials, trial: PolicyTrial, gains: dict[str, float], min_gain: float) -> str | None:
    now, then = trials.current.totals, trial.totals
    if then.late > now.late or then.never_ran != now.never_ran:
        return "more jobs are late" if then.late > now.late else "other jobs found room"
    longer = then.mean_wait_hours - now.mean_wait_hours
    most: str = max(trials.measures, key=gains.__getitem__)
    least = min(trials.measures, key=gains.__getitem__)
    if gains[most] >= min_gain:
        allowed = MAX_TRADE_OFF * gains[most]
    elif gains["wait"] >= SHORTER_WAIT and -longer > SLIGHT_HOURS:
        most, allowed = "wait", MAX_TRADE_OFF * min_gain
    else:
        return "too small a gain"
    if -gains[least] > allowed:
        return f"it gives up too much {'money' if least == 'cost' else least}"
    if longer > max(LONGER_WAIT * now.mean_wait_hours, SLIGHT_HOURS):
        return "jobs wait longer"
    return None if _is_steady(trials, trial, most) else "the gain is not steady from day to day"


def _is_steady(trials: PolicyTrials, trial: PolicyTrial, name: str) -> bool:
    """A paired t-test over days, so that one price spike does not set the policy."""
    gains = trials.current.daily[name] - trial.daily[name]
    chance = SIGNIFICANCE / len(trials.others)
    return bool(gains.mean() > stdtrit(len(gains) - 1, 1 - chance) * gains.std(ddof=1) / np.sqrt(len(gains)))


def _effect(trials: PolicyTrials, one: TrialAssessment) -> str:
    assert one.trial.weights is not None
    now, then = trials.current.totals, one.trial.totals
    changes = [
        f"{measure} {after - before:+,.2f} {'USD' if measure == 'cost' else 'kg'}"
        for measure in trials.measures
        if (before := now.of(measure)) is not None and (after := then.of(measure)) is not None
    ]
    changes.append(f"the mean wait {then.mean_wait_hours - now.mean_wait_hours:+.1f} h")
    return f"With {describe(one.trial.weights)}, the replay gives {', '.join(changes[:-1])} and {changes[-1]}."
