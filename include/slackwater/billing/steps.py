"""An amount in use over time, exact to the second."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator

import numpy as np

FOREVER = 2**62


class StepFunction:
    """A step function that is 0 until intervals are added to it. No amount is below 0."""

    def __init__(self, intervals: Iterable[tuple[int, int, int]] = ()) -> None:
        """Each interval is a start, an end and an amount."""
        starts, ends, amounts = np.array(list(intervals), np.int64).reshape(-1, 3).T
        times, index = np.unique(np.concatenate([starts, ends]), return_inverse=True)
        changes = np.bincount(index, np.concatenate([amounts, -amounts]), len(times)).astype(np.int64)
        self._times: list[int] = [-FOREVER, *times.tolist(), FOREVER]
        self._levels: list[int] = [0, *changes.cumsum().tolist(), 0]
        self._above: dict[int, tuple[int, int]] = {}
        """By level, an interval that is known to lie above it, so that a long queue is not walked again."""

    def add(self, start: int, end: int, amount: int) -> None:
        for index in range(self._split(start), self._split(end)):
            self._levels[index] += amount

    def pieces(self, start: int, end: int) -> Iterator[tuple[int, int, int]]:
        """The start, end and level of each step, cut to the interval."""
        index = bisect_right(self._times, start) - 1
        while start < end:
            until = min(self._times[index + 1], end)
            yield start, until, self._levels[index]
            start, index = until, index + 1

    def first_gap(self, start: int, length: int, most: int) -> int:
        """The first instant from `start` on after which the level stays at most `most` (0 or more) for `length`."""
        since, until = self._above.get(most, (start, start))
        if not since <= start <= until:
            since = until = start
        index = bisect_right(self._times, until) - 1
        while self._levels[index] > most:
            index += 1
        start = max(until, self._times[index])
        self._above[most] = since, start
        while self._times[index] < start + length:
            index += 1
            if self._levels[index - 1] > most:
                start = self._times[index]
        return start

    def _split(self, instant: int) -> int:
        index = bisect_right(self._times, instant)
        if self._times[index - 1] == instant:
            return index - 1
        self._times.insert(index, instant)
        self._levels.insert(index, self._levels[index - 1])
        return index
