"""The probability that a job is late given its slack, learned from earlier jobs."""

import math
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from slackwater.config.policy import Margins
from slackwater.planner.model import CAUTIOUS, Job, Risk
from slackwater.signals.curve import Floats, Ints

PRIOR_JOBS = 5
"""The prior counts as this many jobs at first, and as ever fewer as real ones are seen."""
MAX_OVERRUN = 3
"""Overruns are capped at this many planned durations: beyond that, the stated duration was simply wrong."""
REMEMBERED_JOBS = 500
JOBS_AHEAD = 2
"""A job that needs all its GPUs allows for the overruns of this many before it."""


class Experience(NamedTuple):
    """One finished job's planned and real duration, and its failures."""

    planned_seconds: float
    real_seconds: float
    failures: int = 0
    """The tries that failed before it succeeded."""


def learn(earlier: Sequence[Experience], prior: Risk = CAUTIOUS) -> Risk:
    """Fit an exponential tail to the overruns by their first two moments, so that many small ones hide no large one."""
    if not earlier:
        return prior
    planned, real, failures = np.fromiter(chain.from_iterable(earlier), np.float64).reshape(-1, 3).T
    excess, count = np.clip(real / np.maximum(planned, 1) - 1, 0, MAX_OVERRUN), len(earlier) + PRIOR_JOBS
    weight = PRIOR_JOBS**2 / count
    first = excess.sum() + weight * prior.overrun_chance * prior.overrun
    second = excess @ excess + weight * 2 * prior.overrun_chance * prior.overrun**2
    overrun = second / (2 * first) if first else prior.overrun
    return Risk(
        overrun_chance=float(min(first / overrun / count, 1)),
        overrun=float(overrun),
        failure_chance=float(((failures > 0).sum() + weight * prior.failure_chance) / count),
        usual_seconds=float(planned.mean()),
    )


def time_to_go(risk: Risk, planned_seconds: float, overdue_seconds: float) -> float:
    """The expected remaining time of an overrunning job. It grows with the time overdue."""
    return max(risk.overrun * planned_seconds, overdue_seconds / 2, 1)


class DelayRisk(NamedTuple):
    """What may delay one job. Times are in seconds."""

    overrun_chance: float
    overrun: float
    """The mean delay, if there is one: its own overrun, and that of the jobs ahead of it."""
    failure_chance: float
    retry: float
    """A whole run, the wait before the next, and the time that one takes to start."""
    share: float
    """Its share of all the GPUs that it may use. The larger that is, the more it depends on other jobs ending."""

    @classmethod
    def of(cls, job: Job, fleet: Risk, run: int, share: float, margins: Margins) -> "DelayRisk":
        own, others = job.risk or fleet, fleet.overrun * (fleet.usual_seconds or run)
        chance = min(own.overrun_chance + share * fleet.overrun_chance, 1)
        retry = 0.0, 1.0
        if job.retry_delay is not None:
            pause = job.retry_delay + margins.resume + margins.pod_startup * job.starts_pod
            retry = own.failure_chance, run + pause.total_seconds() + job.queue_seconds
        return cls(chance, own.overrun * run + JOBS_AHEAD * share * others, *retry, share)

    def chance(self, spare: Floats | Ints) -> Floats:
        """The probability of being late, if its hold ends `spare` seconds before its deadline.

        The fields may be arrays, for many jobs at once.
        """
        chance: Floats = np.exp(spare / -self.overrun)
        chance *= self.overrun_chance
        if (
            isinstance(self.failure_chance, np.ndarray) or self.failure_chance
        ):  # A run may fail at any point, and the next may overrun.
            chance += self.failure_chance * np.clip((self.retry + self.overrun - spare) / self.retry, 0, 1)
        return chance

    def margin(self, chance: float) -> int:
        """The slack with which neither an overrun nor a failure has more than `chance` of making it late."""
        for_overrun = self.overrun * math.log(max(self.overrun_chance / chance, 1))
        return round(max(for_overrun, self.retry * (self.failure_chance > chance)))
