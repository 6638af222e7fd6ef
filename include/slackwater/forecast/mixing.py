"""The ensemble's weights, chosen by each member's errors at past origins."""

from functools import lru_cache
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from slackwater.forecast.grid import Floats
from slackwater.forecast.stored import FittedParameters, Row, row
from slackwater.forecast.transform import MAX_LEADS

MEMBERS = ("ets", "arima", "ridge")
# Weights are chosen for the leads up to each of these, and interpolated between.
_LEAD_GROUPS = (2, 6, 24, MAX_LEADS)
_CANDIDATES = np.array([(a, b, 10 - a - b) for a in range(11) for b in range(11 - a)], np.float32) / 10
_LEVEL_TOLERANCE = 0.005
_SHAPE_TOLERANCE = 0.0025
_LEVEL_STEPS = 10
_SHAPE_FROM = 4

Weights = Annotated[Row, Field(min_length=len(MEMBERS), max_length=len(MEMBERS))]


class EnsembleWeights(FittedParameters):
    """Weights for the level, by lead, and for the shape around it.

    The shape decides which hours are cheapest. Errors of level are larger, and would otherwise choose for both.
    """

    level: tuple[Weights, ...] = Field(min_length=len(_LEAD_GROUPS), max_length=len(_LEAD_GROUPS))
    shape: Weights

    @classmethod
    def fit(cls, errors: Floats) -> Self:
        """Fit to errors of shape (origins, leads, members), NaN where the outcome is unknown."""
        level = [row(np.full(len(MEMBERS), 1 / len(MEMBERS)))]
        for first, stop in zip((0, *_LEAD_GROUPS), _LEAD_GROUPS, strict=False):
            level.append(_choose(errors[:, first:stop], _LEVEL_TOLERANCE) or level[-1])
        smooth = _smoother(errors.shape[1])
        smoothed = smooth @ np.nan_to_num(errors) / np.maximum(smooth @ ~np.isnan(errors), 1e-12)
        return cls(level=tuple(level[1:]), shape=_choose(errors - smoothed, _SHAPE_TOLERANCE) or level[-1])

    def combine(self, paths: Floats) -> Floats:
        """Combine forecasts of shape (origins, steps, members) into (origins, steps)."""
        leads = np.arange(1, paths.shape[1] + 1)
        centres = np.sqrt(np.multiply((1, *_LEAD_GROUPS[:-1]), _LEAD_GROUPS))
        weights = np.column_stack([np.interp(leads, centres, member) for member in zip(*self.level, strict=True)])
        level = np.vecdot(paths, weights)
        apart = paths @ np.array(self.shape) - level
        combined: Floats = level + (apart - apart @ _smoother(len(leads)).T) * np.minimum((leads - 1) / _SHAPE_FROM, 1)
        return combined

    def shares(self) -> Floats:
        """Each member's overall weight."""
        shares: Floats = (np.mean(self.level, axis=0) + self.shape) / 2
        return shares


def _choose(errors: Floats, tolerance: float) -> Row | None:
    """The mean of the candidates whose absolute error is close to the best. None without errors to go by."""
    errors = errors[~np.isnan(errors[:, :, 0])]
    if not len(errors):
        return None
    loss = np.abs(_CANDIDATES @ errors.T.astype(np.float32)).mean(1).astype(np.float64) + 1e-12
    merit = np.exp((1 - loss / loss.min()) / tolerance)
    return row(merit @ _CANDIDATES / merit.sum())


@lru_cache(maxsize=8)
def _smoother(steps: int) -> Floats:
    """A Gaussian smoothing matrix, which extracts a path's level."""
    kernel = np.exp(-0.5 * ((np.arange(steps)[:, None] - np.arange(steps)) / _LEVEL_STEPS) ** 2)
    smoother: Floats = kernel / kernel.sum(1, keepdims=True)
    return smoother
