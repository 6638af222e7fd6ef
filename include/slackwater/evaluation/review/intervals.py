"""95% confidence intervals. Every array has one entry for each unit of assignment, never for each job. Pure."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv, ndtri, stdtrit

from slackwater.signals.curve import Floats

CONFIDENCE = 0.95
_QUANTILE = (1 + CONFIDENCE) / 2


@dataclass(frozen=True)
class Estimate:
    """A point estimate with its confidence interval."""

    value: float
    low: float
    high: float


def ratio(totals: Floats, sizes: Floats) -> Estimate:
    """sum(totals) / sum(sizes), from at least two units that have a size.

    The error is the jackknife's, with fewer degrees of freedom where a few large units carry most of the size. Prices
    have spikes, so the side towards which the units are skewed is widened by the first term of Edgeworth's series.
    """
    value, count = totals.sum() / sizes.sum(), len(totals)
    influences = value - (totals.sum() - totals) / (sizes.sum() - sizes)
    spread = np.sqrt(np.sum(influences**2))
    t = stdtrit(max(sizes.sum() ** 2 / np.sum(sizes**2) - 1, 1), _QUANTILE)
    skew = np.sum((influences / spread) ** 3) * (2 * ndtri(_QUANTILE) ** 2 + 1) / 6 if spread else 0
    error = spread * np.sqrt((count - 1) / count)
    return Estimate(float(value), float(value - (t + max(-skew, 0)) * error), float(value + (t + max(skew, 0)) * error))


def share(parts: Floats) -> Estimate:
    """The mean of values from 0 to 1, by Clopper and Pearson's interval, which holds for rare events too.

    It treats each unit as 0 or 1, which gives the widest interval.
    """
    hits, misses = float(parts.sum()), float((1 - parts).sum())
    low = float(betaincinv(hits, misses + 1, 1 - _QUANTILE)) if hits else 0
    return Estimate(hits / len(parts), low, float(betaincinv(hits + 1, misses, _QUANTILE)) if misses else 1)


def difference(one: Estimate, other: Estimate) -> Estimate:
    """`one` less `other`, from independent groups, by Newcombe's rule for uneven intervals."""
    value = one.value - other.value
    below = float(np.hypot(one.value - one.low, other.high - other.value))
    above = float(np.hypot(one.high - one.value, other.value - other.low))
    return Estimate(value, value - below, value + above)
