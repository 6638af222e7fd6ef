"""Which window of an endpoint's calendar covers each moment."""

import numpy as np

from slackwater.config.scaling import DAYS, Scaling
from slackwater.endpoints.autoscaling.demand import DAY, Ints, wall_clock

NO_WINDOW = -1
_FIRST_WEEKDAY = DAYS.index("thu")
"""The weekday of 1970-01-01."""


def windows_at(scaling: Scaling, epochs: Ints, timezone: str) -> Ints:
    """The index of the first window that covers each time. An hour that daylight saving repeats is covered twice."""
    found = np.full(len(epochs), NO_WINDOW)
    day, second = np.divmod(wall_clock(epochs, timezone), DAY)
    holidays = np.array(scaling.holidays, "datetime64[D]").astype(np.int64)
    for index, window in reversed(list(enumerate(scaling.calendar))):
        start, end = _seconds(window.start), _seconds(window.end)
        overnight = (end < start) & (second < end)
        inside = overnight | ((start <= second) & (second < (end if end > start else DAY)))
        first_day = day - overnight
        kind = np.where(np.isin(first_day, holidays), DAYS.index("holiday"), (first_day + _FIRST_WEEKDAY) % 7)
        found[inside & np.isin(kind, [DAYS.index(name) for name in window.days])] = index
    return found


def _seconds(clock: str) -> int:
    return 3600 * int(clock[:2]) + 60 * int(clock[3:])
