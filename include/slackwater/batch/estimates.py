"""What earlier runs tell: how much work a job has before it, and how fast Airflow wakes tasks. Pure."""

import math
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import pairwise

from slackwater.batch.jobs import JobRecord, JobRequest, Run, RunOutcome, speed_at
from slackwater.common.times import parse_duration
from slackwater.config import Fleet, Policy
from slackwater.planner.model import CAUTIOUS, Job, Risk
from slackwater.planner.risk import Experience, learn, time_to_go
from slackwater.planner.wakeups import WakeupRate

QUANTILE = 0.9
MIN_TO_LEARN_FROM = 3
MAX_TO_LEARN_FROM = 30
MIN_RESUMES = 10
HEADROOM = 1.5
"""A measured delay or pace is planned as this many times as long."""
_RECENT_RESUMES = 100
_LONGEST_DELAY, _LONGEST_GAP, _SHORTEST_GAP = 600, 30, 0.05
"""In seconds. What takes longer is an outage, and tells nothing about the next resume."""
_SECOND = timedelta(seconds=1)


def learned(request: JobRequest, earlier: Sequence[JobRecord], fleet: Fleet, policy: Policy, usual: Risk) -> Job:
    """The job with the duration, start-up time and risk that earlier jobs of its task have shown.

    Only jobs with the same stated duration and GPUs count, so that changing either starts the learning afresh.
    `usual` is the fleet's risk, which stands in while the task has few jobs.
    """
    size = request.job.duration, request.job.gpus
    alike = [entry for entry in earlier if (entry.request.job.duration, entry.request.job.gpus) == size]
    job = _with_learned_times(request, alike, fleet, policy)
    seen = [
        one._replace(planned_seconds=job.duration.total_seconds()) for e in alike if (one := experience_of(e, fleet))
    ]
    return replace(job, risk=learn(seen, usual)) if seen else job


def experience_of(entry: JobRecord, fleet: Fleet) -> Experience | None:
    """How a closed job went. None unless it was seen to succeed or to fail."""
    job, failures = (
        entry.request.job,
        sum(run.outcome in (RunOutcome.FAILED, RunOutcome.VANISHED) for run in entry.runs),
    )
    if not (
        entry.runs and entry.runs[-1].outcome in (RunOutcome.SUCCEEDED, RunOutcome.FAILED) and entry.runs[-1].verified
    ):
        return None
    planned = job.duration if any(run.was_interrupted for run in entry.runs) else entry.remaining.duration
    kept = [run for run in entry.runs[:-1] if run.was_interrupted] + [entry.runs[-1]]
    real = sum((_work(job, run, fleet) for run in kept), timedelta(0))
    return Experience(planned.total_seconds(), real.total_seconds(), failures)


def _with_learned_times(request: JobRequest, earlier: Sequence[JobRecord], fleet: Fleet, policy: Policy) -> Job:
    job = request.job
    alike = [
        entry
        for entry in earlier
        if all(run.verified and (run.was_interrupted or run.outcome in _CLEAN) for run in entry.runs)
    ][-MAX_TO_LEARN_FROM:]
    if len(alike) < MIN_TO_LEARN_FROM:
        return job
    duration = high_quantile([sum((_work(job, run, fleet) for run in entry.runs), timedelta(0)) for entry in alike])
    duration = min(max(duration, _SECOND), request.max_runtime or duration + _SECOND)
    margins = policy.batch.margins
    delays = [
        run.started_at - run.placement.start - _queued(run, margins.resume)
        for entry in alike
        for run in entry.runs
        if run.started_at
    ]
    allowed = margins.resume + (margins.pod_startup if job.starts_pod else timedelta(0))
    startup = max(high_quantile(delays) - allowed, timedelta(0))
    # A job that takes as long as it stated must still be on time, so what learning takes off stays in hand.
    spare = job.deadline - job.earliest - job.duration - startup - allowed
    in_hand = max(job.duration - duration, timedelta(0)) if spare >= timedelta(0) else timedelta(0)
    return replace(job, duration=duration, startup=startup, deadline=job.deadline - in_hand)


_CLEAN = (RunOutcome.SUCCEEDED, RunOutcome.NOT_STARTED)


def _queued(run: Run, margin: timedelta) -> timedelta:
    """The part of a slow resume that is Airflow's and not the task's. `wakeup_rate_of` allows for it."""
    if run.woken_at is None or run.claimed_at is None or not margin:
        return timedelta(0)
    return max(run.claimed_at - run.placement.start - margin, timedelta(0))


def wakeup_rate_of(
    resumes: Sequence[tuple[datetime, datetime]], policy: Policy, report_delays: Sequence[timedelta] = ()
) -> WakeupRate:
    """What to count on, from when tasks were woken and when each then claimed its GPUs.

    The pace shows only where a task was already woken when the one before it claimed. A task queues in the same way to
    report that its run has ended, so `report_delays` show a backlog even while no waiting job is due.
    """
    margins = policy.batch.margins
    margin, times = int(margins.resume.total_seconds()), sorted(resumes, key=lambda pair: pair[1])
    each = margins.resume_each.total_seconds()
    gaps = [claimed - before for (_, before), (woken, claimed) in pairwise(times) if woken < before]
    if len(gaps) >= MIN_RESUMES:
        each = HEADROOM * sum(min(gap.total_seconds(), _LONGEST_GAP) for gap in gaps) / len(gaps)
    samples = [claimed - woken for woken, claimed in times[-_RECENT_RESUMES:]], report_delays
    delay = max((high_quantile(one).total_seconds() for one in samples if len(one) >= MIN_RESUMES), default=0)
    beyond = max(HEADROOM * min(delay, _LONGEST_DELAY) - margin, 0)
    minutes = math.ceil(beyond / 60)  # Finer steps would move every hold.
    return WakeupRate(max(each, _SHORTEST_GAP), margin, 60 * minutes)


def _work(job: Job, run: Run, fleet: Fleet) -> timedelta:
    return (run.elapsed - run.lost) * speed_at(job, fleet, run.placement.site, run.placement.pool)


def high_quantile(spans: Sequence[timedelta]) -> timedelta:
    """The quantile, rounded up to an observed value."""
    return parse_duration(sorted(spans)[math.ceil(QUANTILE * (len(spans) - 1))])


def work_left(job: Job, run: Run, fleet: Fleet, now: datetime) -> Job:
    """A running job as it would be admitted again, going by the clock. Only an interruptible one keeps its work."""
    if not job.interruptible or run.started_at is None:
        return job
    where = run.placement
    done = max(now - run.started_at - job.startup, timedelta(0)) * speed_at(job, fleet, where.site, where.pool)
    return replace(job, duration=_still_to_do(job, done), data_at=where.site)


def _still_to_do(job: Job, done: timedelta) -> timedelta:
    """A job that has overrun is not taken to be about to end."""
    if done < job.duration:
        return parse_duration(job.duration - done)
    overdue = (done - job.duration).total_seconds()
    return timedelta(seconds=math.ceil(time_to_go(job.risk or CAUTIOUS, job.duration.total_seconds(), overdue)))


def after_interruption(
    job: Job, whole: timedelta, run: Run, saved: float | None, fleet: Fleet, now: datetime
) -> tuple[Run, Job]:
    """The run with its lost time, and the job that is left.

    `whole` is the duration of all the work, and `saved` the share of it that the container last reported as saved.
    With no such report, a pause is taken to have saved all its work, and a preemption none.
    """
    where = run.placement
    speed = speed_at(job, fleet, where.site, where.pool)
    if not job.interruptible:
        done = timedelta(0)
    elif saved is not None:
        done = max(job.duration - whole * (1 - saved), timedelta(0))
    else:
        done = run.elapsed * speed if run.outcome is RunOutcome.PAUSED else timedelta(0)
    lost = parse_duration(max(run.elapsed - done / speed, timedelta(0)))
    left = _still_to_do(job, done) if saved is None else parse_duration(max(job.duration - done, _SECOND))
    data_at = where.site if run.started_at else job.data_at
    return run.model_copy(update={"lost": lost}), replace(job, duration=left, not_before=now, data_at=data_at)
