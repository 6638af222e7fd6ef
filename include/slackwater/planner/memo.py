"""What one call of the planner has worked out, kept for the next."""

from collections.abc import Callable, Hashable
from operator import is_
from typing import Any, TypeVar

_Result = TypeVar("_Result")
MAX_ENTRIES = 30_000


class Memo:
    """Results by key, each valid while its inputs are the very same objects. It never changes a decision.

    Inputs are immutable, and comparing them by identity is far cheaper than hashing a fleet or a job.
    """

    def __init__(self) -> None:
        self._entries: dict[Hashable, tuple[tuple[object, ...], Any]] = {}

    def get(self, key: Hashable, inputs: tuple[object, ...], make: Callable[[], _Result]) -> _Result:
        entry = self._entries.get(key)
        if entry is None or len(entry[0]) != len(inputs) or not all(map(is_, entry[0], inputs)):
            if len(self._entries) >= MAX_ENTRIES:
                self._entries.clear()
            entry = self._entries[key] = inputs, make()
        result: _Result = entry[1]
        return result
