"""Whether requests are about to come, which decides between no replica and one."""

import numpy as np

from slackwater.endpoints.autoscaling.demand import (
    HOUR,
    MINUTE,
    Flags,
    Floats,
    RequestSeries,
    exponential_mean,
    known_mean,
    recent,
    shifted,
)

_HALF_LIVES = (MINUTE, 3 * MINUTE, 15 * MINUTE, HOUR)
_TODAY = 4 * HOUR
"""The half-life over which today is compared with the usual day."""
_MAX_ABOVE_USUAL = 3
_PRIOR_STEPS = 10
"""The strength of the uniform prior on the weights, in steps."""
_ROUNDS = 20
_EARLY, _LATE = 5 * MINUTE, 10 * MINUTE
"""How far from its usual time traffic may begin, and still be waited for."""


def activity(demand: RequestSeries) -> Floats:
    """1 for a step with a request, 0 for one without, and NaN for an unknown one."""
    return np.sign(demand.requests)


def request_chance(demand: RequestSeries, learnt_to: int, lead: int) -> Floats:
    """The chance of a request in a step, `lead` - 1 steps after each.

    Requests come in sessions, so each raises the chance of more, and that fades at several speeds. The usual day adds
    to it, scaled by how busy today has been. The weights are fitted on the steps before `learnt_to`.
    """
    active, hour = activity(demand), demand.steps(HOUR)
    around = shifted(recent(active, hour, "mean"), -(hour // 2 + 1))
    usual = np.nan_to_num(known_mean(demand.earlier_days(around)))
    today, expected = (exponential_mean(values, _TODAY / demand.step) + 0.01 for values in (active, usual))
    coming = np.nan_to_num(known_mean(demand.earlier_days(shifted(around, 1 - lead)))) if lead > 1 else usual
    features = [exponential_mean(active, half_life / demand.step) for half_life in _HALF_LIVES]
    features += [coming * np.minimum(today / expected, _MAX_ABOVE_USUAL), np.full(len(demand), 0.01)]
    table = np.nan_to_num(np.column_stack(features))
    return table @ _weights(table[:learnt_to], active[:learnt_to])


def _weights(features: Floats, active: Floats) -> Floats:
    """Expectation-maximisation: attribute each active step to the features, and weight each by its share."""
    exposure, hits = features[~np.isnan(active)].sum(axis=0), features[active > 0]
    weights = prior = np.full(features.shape[1], 1 / features.shape[1])
    for _ in range(_ROUNDS):
        shares = weights * (hits.T @ (1 / (hits @ weights)))
        weights = (shares + prior * _PRIOR_STEPS) / (exposure + _PRIOR_STEPS)
    return weights


def waiting_per_start(demand: RequestSeries, learnt_to: int, start: int) -> float:
    """The steps that requests wait, in sum, for a start of so many steps: the mean over the gaps that allowed one."""
    requests = np.nan_to_num(demand.requests[:learnt_to])
    after_gap = np.flatnonzero((requests > 0) & (recent(requests, start, "max") == 0))
    during = np.append(requests, np.zeros(start))[after_gap[:, None] + np.arange(start)]
    return float(((during @ np.arange(start, 0, -1)).sum() + start) / (len(after_gap) + 1))  # The prior is one request.


def usual_start(demand: RequestSeries, lead: int, quiet_seconds: float) -> Flags:
    """Whether traffic began about now after a quiet spell: on most days of the last week, or in both weeks."""
    active = np.nan_to_num(activity(demand))
    begins = active * (recent(active, demand.steps(quiet_seconds), "max") == 0)
    ahead, behind = lead + _EARLY // demand.step, _LATE // demand.step
    near = shifted(recent(begins, ahead + behind, "max"), -ahead)
    days = demand.earlier_days(near)
    hits, seen = (days[:7] > 0).sum(axis=0), (~np.isnan(days[:7])).sum(axis=0)
    return np.asarray(((hits >= 2) & (3 * hits > 2 * seen)) | ((days[6] > 0) & (days[13] > 0)))
