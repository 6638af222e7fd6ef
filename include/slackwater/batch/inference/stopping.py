"""Graceful shutdown on SIGTERM. A container's PID 1 gets no default signal action, so it needs a handler."""

import math
import os
import signal
import time
from types import FrameType
from typing import Self

from slackwater.batch import contract
from slackwater.errors import InputError


class Stopped(Exception):
    """Work ended early because a stop was asked for."""


class StopSignal:
    """Whether a stop has been asked for, and how much of the grace period is left for requests in flight."""

    def __init__(self, grace_seconds: float = contract.DEFAULT_GRACE_SECONDS) -> None:
        self.exit_code = contract.EXIT_INTERRUPTED
        self._grace = grace_seconds
        self._drain_until: float | None = None

    @classmethod
    def on_signals(cls) -> Self:
        """Take over SIGTERM and SIGINT for the rest of the process."""
        text = os.environ.get(contract.GRACE_VARIABLE) or contract.DEFAULT_GRACE_SECONDS
        try:
            grace = float(text)
        except ValueError:
            grace = math.nan
        if not 0 <= grace <= 1e6:
            raise InputError(f"{contract.GRACE_VARIABLE}: {text!r} is not a number of seconds from 0 to 1,000,000.")
        stop = cls(grace)
        signal.signal(signal.SIGTERM, stop._signalled)
        signal.signal(signal.SIGINT, stop._signalled)
        return stop

    @property
    def asked(self) -> bool:
        return self._drain_until is not None

    @property
    def drained(self) -> bool:
        """Whether the time to drain in-flight requests has run out."""
        return self._drain_until is not None and time.monotonic() >= self._drain_until

    def ask(self) -> None:
        """The first call leaves half the grace period for requests in flight. A second leaves none."""
        self._drain_until = time.monotonic() + (0 if self.asked else self._grace / 2)

    def check(self) -> None:
        if self.asked:
            raise Stopped

    def _signalled(self, number: int, _frame: FrameType | None) -> None:
        if not self.asked:
            self.exit_code = 128 + number
            # Storage that hangs must not outlast the grace period. Saves survive being cut off at any point.
            signal.signal(signal.SIGALRM, lambda *_: os._exit(self.exit_code))
            signal.setitimer(signal.ITIMER_REAL, max(0.9 * self._grace, 0.5))
        self.ask()
