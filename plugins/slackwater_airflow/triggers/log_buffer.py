"""Carries a pod's log from a trigger to its task. Airflow overwrites a trigger's own log at the next deferral."""

import base64
import zlib
from collections import deque
from collections.abc import Iterable

MAX_CHARACTERS = 200_000


class LogBuffer:
    """Keeps the latest lines, up to `MAX_CHARACTERS`."""

    def __init__(self) -> None:
        self.lines, self.dropped, self._size = deque[str](), 0, 0

    def extend(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.lines.append(line[:MAX_CHARACTERS])
            self._size += len(self.lines[-1]) + 1
            while self._size > MAX_CHARACTERS + 1:
                self._size -= len(self.lines.popleft()) + 1
                self.dropped += 1

    @property
    def is_half_full(self) -> bool:
        return bool(self.dropped) or self._size > MAX_CHARACTERS // 2

    def packed(self) -> str:
        """Compressed, since Airflow stores a trigger's event and writes it to the triggerer's log."""
        lost = [f"{self.dropped:,} lines were lost with the pod."] if self.dropped else []
        return base64.b64encode(zlib.compress("\n".join([*lost, *self.lines]).encode())).decode()


def unpacked(text: str) -> list[str]:
    lines = zlib.decompress(base64.b64decode(text)).decode()
    return lines.split("\n") if lines else []
