"""Forecast job arrivals from the jobs that were submitted recently."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from slackwater.planner.model import Job
from slackwater.signals.curve import Floats, Ints

HOUR, DAY, WEEK = 3600, 86400, 7 * 86400
AHEAD = 2 * DAY
"""The horizon of the arrival forecast, in seconds."""
LOOKBACK = 15 * DAY
"""Long enough to have seen a weekly batch twice."""
_SHORTEST_PATTERN = 3 * HOUR
_BURST = 4
"""Work above this multiple of a typical busy hour counts as a batch, and not as part of the steady stream."""
_PUNCTUAL = 5
"""Batches within this many hours of the same time of day or week count as one recurring batch."""


class Arrivals(NamedTuple):
    """Submitted jobs as column arrays. Durations are in seconds, and instants in epoch seconds."""

    jobs: Sequence[Job]
    submitted: Floats
    deadline: Floats
    duration: Floats
    gpus: Floats
    sites: Floats
    """The number of sites that each job may use."""
    home: Floats
    """A number that stands for each job's home."""

    @classmethod
    def of(cls, jobs: Sequence[Job]) -> "Arrivals":
        rows = [
            (
                (job.stage.since if job.stage else job.submitted).timestamp(),
                job.latest_end.timestamp(),
                job.duration.total_seconds(),
                job.gpus,
                len(job.sites),
                zlib.crc32(job.home.encode()),
            )
            for job in jobs
        ]
        return cls(jobs, *np.array(rows, np.float64).reshape(-1, 6).T)

    def then(self, jobs: Sequence[Job], since: int) -> "Arrivals":
        """These jobs added at the end, and those from before the instant `since` taken off the start."""
        first = int(np.append(self.submitted >= since, True).argmax())
        columns = zip(self[1:], Arrivals.of(jobs)[1:], strict=True)
        return Arrivals([*self.jobs[first:], *jobs], *(np.append(old[first:], new) for old, new in columns))


def repeats(past: Arrivals, now: int) -> tuple[Ints, Floats, Floats]:
    """Return the jobs expected to recur within `AHEAD`: their indexes, time shifts in seconds, and weights.

    Work that comes hour after hour is a stream, and each of its last week's jobs is expected at the same time of day.
    What an hour has beyond that is a batch. A batch is expected only once it has come twice, a day or a week apart.
    """
    if not len(past.jobs):
        return np.zeros(0, np.int64), np.zeros(0), np.zeros(0)
    age = np.maximum(now - past.submitted, 0)
    hour = (now // HOUR - np.minimum(past.submitted, now) // HOUR).astype(np.int64)
    work = np.bincount(hour, past.gpus * past.duration)
    recent = np.sort(work[: WEEK // HOUR])[::-1]
    rank = 2 + len(recent) // 12  # Daily batches fill half as many hours as that.
    batch = np.maximum(work - (_BURST * recent[rank] if rank < len(recent) else 0), 0)
    daily, weekly = _recurring(batch)
    daily_share, weekly_share = (part[hour] / np.maximum(work[hour], 1) for part in (work - batch + daily, weekly))

    oldest = min(age.max(), WEEK - 1)
    period = min(max(oldest, _SHORTEST_PATTERN), DAY)
    times_seen = np.maximum((oldest - age % period) // period + 1, 1)
    rounds = np.arange(np.ceil(AHEAD / period))[:, None]
    shifts = np.vstack([(age // period + 1 + rounds) * period, (age // WEEK + 1) * WEEK])
    weeks_seen = (age.max() - age % WEEK) // WEEK + 1
    shares = np.vstack([np.tile(daily_share * (age < WEEK) / times_seen, (len(rounds), 1)), weekly_share / weeks_seen])
    expected = (shares > 1e-9) & (shifts - age <= AHEAD)
    return np.nonzero(expected)[1], shifts[expected], shares[expected]


def _recurring(batch: Floats) -> tuple[Floats, Floats]:
    """Split each hour's batch work into the part that recurs daily and the part that recurs only weekly."""
    if not batch.any():
        return batch, batch
    around = sliding_window_view(np.pad(batch, _PUNCTUAL // 2), _PUNCTUAL).sum(axis=1)
    days = LOOKBACK // DAY
    padded = np.pad(sliding_window_view(np.pad(around, 1), 3).max(axis=1), 24 * days)
    lags = np.delete(np.arange(-days, days + 1), days)
    others = np.array([padded[24 * (days + lag) :][: len(batch)] for lag in lags])
    on_a_day, in_a_week = (
        np.minimum(others[each].max(axis=0) / np.maximum(around, 1), 1) for each in (lags % 7 > 0, lags % 7 == 0)
    )
    return batch * on_a_day, batch * np.maximum(in_a_week - on_a_day, 0)
