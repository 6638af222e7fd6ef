"""Wait for Kueue to admit the workload of a run."""

import time
from datetime import datetime, timedelta

from slackwater.batch.jobs import Run, RunOutcome
from slackwater.batch.workloads.status import WorkloadProgress, WorkloadStage
from slackwater_airflow.pods.handle import WorkloadHandle

ADMISSION_LAG = timedelta(seconds=3)
"""Kueue holds back every new workload, so one counts as waiting only after this long."""
SHORTEST_STAY, LONGEST_STAY = timedelta(minutes=2), timedelta(minutes=30)
"""The bounds on the time before a workload's place in Kueue's queue is weighed against the other pools."""


def wait_in_queue(handle: WorkloadHandle, run: Run, progress: WorkloadProgress, now: datetime) -> None:
    """Keep the workload's place in Kueue's queue until another pool is the better way to be on time."""
    job, ref = handle.job, run.pod
    assert ref is not None
    if run.started_at:
        handle.end(run, RunOutcome.PREEMPTED, f"The {ref.noun} was suspended while it ran. {progress.detail}")
        return
    if (waited := now - (job.state.asked_at or now)) < ADMISSION_LAG:
        time.sleep(0.5)
        return
    reason = f"It waits in Kueue's queue {ref.queue}. {progress.detail}"
    if reason != run.queued:
        handle.log.info("%s", reason)
    run, stay = handle.update(run, queued=reason), job.time_in_queue()
    shortest = min(SHORTEST_STAY, handle.pending_timeout)
    if stay == timedelta(0) and waited >= shortest:
        handle.end(run, RunOutcome.NOT_STARTED, f"It left Kueue's queue to be on time elsewhere. {progress.detail}")
        return
    last_start = job.state.request.job.deadline - handle.duration(run)
    if now >= last_start:
        job.warn_at_risk(f"Job {job.state.request.job.id} will miss its deadline. {reason}")
    # Other jobs may take the room elsewhere, so it looks again when half the time is left.
    review_at = now + (LONGEST_STAY if stay is None else min(max(stay / 2, shortest / 2), LONGEST_STAY))
    others = {stage: timedelta(0) for stage in WorkloadStage if stage is not WorkloadStage.QUEUED}
    wake_times = (review_at, last_start if now < last_start else None)
    handle.defer(handle.watch(ref, *wake_times, patience=others, until_stop=True, queued=progress.detail))
