"""The base class of fitted parameters, which are stored as JSON."""

import numpy as np
from pydantic import BaseModel, ConfigDict

from slackwater.forecast.grid import Floats

Row = tuple[float, ...]


class FittedParameters(BaseModel):
    """Immutable, and validated when read back."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def row(values: Floats) -> Row:
    """Round when fitting, not when saving, so that a model read back forecasts exactly as the original."""
    return tuple(np.round(values, 5).tolist())
