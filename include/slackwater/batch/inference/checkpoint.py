"""Saved results, as a folder of parts that are written once and never changed.

A part is named `part-v1-INPUT-SEQUENCE-HASH`, and each of its lines is `INDEX STATE RESULT`. The name ties it to one
input and shows whether it is whole, so a save needs neither append nor rename, and two runs cannot damage each other.
"""

import hashlib
import re
import time
from array import array
from collections.abc import Callable, Iterator
from typing import NamedTuple

from slackwater.batch.inference.stopping import StopSignal
from slackwater.batch.inference.storage import StorageError, StorageLocation
from slackwater.errors import InputError

MISSING, FAILED, SUCCEEDED = 0, 1, 2
SAVE_DELAYS_SECONDS = (0.5, 2.0, 5.0)
READ_AT_ONCE_BYTES = 32_000_000

_PART = re.compile(r"part-v(?P<version>\d+)-(?P<input>[0-9a-f]{16})-(?P<sequence>\d+)-(?P<hash>[0-9a-f]{32})")


class SavedResult(NamedTuple):
    position: int
    state: int
    line: bytes


class Checkpoint:
    """The results so far. Of several for one request, the first success counts, or else the last failure."""

    def __init__(self, folder: StorageLocation, fingerprint: str, requests: int, note: Callable[[str], None]) -> None:
        self.states = bytearray(requests)
        self._folder = folder
        self._fingerprint = fingerprint
        self._note = note
        self._parts: list[tuple[str, int]] = []
        self._part_of = array("i", [-1]) * requests
        self._sequence = 0

    @property
    def saved(self) -> int:
        return len(self.states) - self.states.count(MISSING)

    def load(self, stop: StopSignal) -> None:
        with self._folder.guard("listed"):
            if self._folder.fs.isfile(self._folder.path):
                raise InputError(f"{self._folder.name}: is a file. A checkpoint is a folder.")
        found = [(name, size) for name, size in sorted(self._folder.sizes().items()) if self._is_part(name)]
        for name, data in self._read(found):
            stop.check()
            self._sequence = max(self._sequence, int(name.split("-")[3]))
            if _is_intact(name, data):
                self._register(name, data)
            else:
                self._note(f"{self._folder.child(name).name} is cut off or damaged. Its requests are run again.")

    def save(self, results: list[SavedResult]) -> None:
        data = b"".join(b"%d %d %b" % result for result in sorted(results))
        self._sequence += 1
        name = f"part-v1-{self._fingerprint}-{self._sequence:08}-{_hash(data)}"
        for delay in (*SAVE_DELAYS_SECONDS, None):
            try:
                self._folder.child(name).write([data])
                break
            except StorageError as error:
                if delay is None:
                    raise
                self._note(f"{error} Trying again.")
                time.sleep(delay)
        self._register(name, data)

    def lines(self) -> Iterator[bytes]:
        """Each request's one result, in the order saved."""
        for number, (name, data) in enumerate(self._read(self._parts)):
            if not _is_intact(name, data):
                raise StorageError(f"{self._folder.child(name).name}: is damaged. Run again to redo its requests.")
            yield from (result.line for result in _results(data) if self._part_of[result.position] == number)

    def _is_part(self, name: str) -> bool:
        if (newer := re.match(r"part-v(\d+)-", name)) and newer[1] != "1":
            raise InputError(f"{self._folder.name}: was written by a later release of Slackwater. Upgrade.")
        match = _PART.fullmatch(name)
        if match and match["input"] != self._fingerprint:
            raise InputError(
                f"{self._folder.name}: holds a checkpoint made from another input or another --model. "
                "Give each batch its own checkpoint folder, or delete this one to start afresh."
            )
        return match is not None

    def _register(self, name: str, data: bytes) -> None:
        for position, state, _ in _results(data):
            if self.states[position] != SUCCEEDED:
                self.states[position] = state
                self._part_of[position] = len(self._parts)
        self._parts.append((name, len(data)))

    def _read(self, parts: list[tuple[str, int]]) -> Iterator[tuple[str, bytes]]:
        """Each part's name and content. Parts are read in batches, which object stores fetch concurrently."""
        largest = max((size for _, size in parts), default=0)
        step = max(1, min(64, READ_AT_ONCE_BYTES // max(largest, 1)))
        for at in range(0, len(parts), step):
            names = [name for name, _ in parts[at : at + step]]
            paths = [self._folder.child(name).path for name in names]
            with self._folder.guard("read"):
                contents = self._folder.fs.cat_ranges(paths, [0] * len(paths), [None] * len(paths))
                if error := next((content for content in contents if isinstance(content, Exception)), None):
                    raise error
            yield from zip(names, contents, strict=True)


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _is_intact(name: str, data: bytes) -> bool:
    return name.endswith(_hash(data))


def _results(data: bytes) -> Iterator[SavedResult]:
    for row in data.splitlines(keepends=True):
        position, state, line = row.split(b" ", 2)
        yield SavedResult(int(position), int(state), line)
