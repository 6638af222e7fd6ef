"""Close the jobs whose tasks are gone, and stop their workloads."""

import time
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

from slackwater.batch.jobs import JobRecord, JobState, Owner, Run, RunOutcome
from slackwater.batch.ledger import Ledger
from slackwater.batch.ledger.capacity import lapses_at
from slackwater.batch.pipelines.advance import FINISHED, NOT_BEGUN
from slackwater.batch.workloads.finding import open_workload
from slackwater.batch.workloads.status import GONE
from slackwater_airflow.execution import runtime
from slackwater_airflow.execution.runtime import ClusterAccess
from slackwater_airflow.execution.task_state import PendingReport

ALIVE = frozenset(("scheduled", "queued", "running", "deferred", "up_for_retry", "up_for_reschedule", "restarting"))
_RUNS_PER_QUERY = 40


class TaskInstanceStates:
    """Airflow's state of task instances: `absent` if deleted, and `none` if not yet scheduled or cleared."""

    def __init__(self, owners: Iterable[Owner]) -> None:
        runs: dict[str, set[str]] = defaultdict(set)
        tasks: dict[str, set[str]] = defaultdict(set)
        for owner in owners:
            runs[owner.dag_id].add(owner.run_id)
            tasks[owner.dag_id] |= {owner.task_id, owner.release_task_id or owner.task_id}
        self._states: dict[tuple[str, str], dict[str, Any]] = {}
        for dag_id, run_ids in runs.items():
            ordered = sorted(run_ids)
            for first in range(0, len(ordered), _RUNS_PER_QUERY):
                batch = ordered[first : first + _RUNS_PER_QUERY]
                found = RuntimeTaskInstance.get_task_states(dag_id, task_ids=sorted(tasks[dag_id]), run_ids=batch)
                self._states |= {(dag_id, run_id): states for run_id, states in found.items()}

    def of(self, owner: Owner, task_id: str | None = None) -> str:
        states, name = self._states.get((owner.dag_id, owner.run_id), {}), task_id or owner.task_id
        state = states.get(f"{name}_{owner.map_index}", states.get(name, "absent"))
        return str(getattr(state, "value", state)).lower()

    def has_begun(self, owner: Owner) -> bool:
        """Whether the task, or its first shard, has been scheduled since it was last cleared."""
        return self.of(owner.model_copy(update={"map_index": 0})) not in (NOT_BEGUN, "absent")


def task_instance_state(owner: Owner) -> str:
    return TaskInstanceStates([owner]).of(owner)


def is_gone(owner: Owner) -> bool:
    """Whether the task that would report the job's end has finished."""
    return TaskInstanceStates([owner]).of(owner, owner.release_task_id) in FINISHED


def abandon(job_id: str, owner: Owner, timeout_seconds: float = 25) -> None:
    """Close the job of a killed trigger, unless its task is alive: a move to another triggerer kills a trigger too."""
    ledger, give_up = runtime.open_ledger(), time.monotonic() + timeout_seconds
    while (entry := ledger.entry(job_id)) and entry.state.is_open and time.monotonic() < give_up:
        states = TaskInstanceStates([owner])
        if states.of(owner) in ALIVE:
            return
        close_if_orphaned(ledger, entry, states)
        time.sleep(1)


def stop_if_cancelled(entry: JobRecord) -> None:
    """Stop the workload of a job that someone has cancelled. Its task, or else `close_if_orphaned`, ends the run."""
    if entry.cancel_reason and (run := entry.open_run) and run.pod:
        open_workload(ClusterAccess.to(run.pod).connect(), run.pod).stop()


def close_if_orphaned(ledger: Ledger, entry: JobRecord, states: TaskInstanceStates, cleared: bool = False) -> bool:
    """Close the job or end its run if its task is gone, and return whether that was done."""
    state = "none" if cleared else states.of(entry.request.owner)
    if state in ALIVE:
        return False
    entry = _catch_up(ledger, entry, state)
    if (run := entry.open_run) is None:
        final = JobState.FAILED if state == "failed" and entry.runs else JobState.CANCELLED
        return bool(ledger.close(entry.id, _why(state), final))
    if state == "success" and run.started_at and not entry.request.job.starts_pod:
        ended = _end_of_gated_run(ledger, entry, run, states)
    else:
        ended = _end_of_orphan(ledger, run, state)
    if ended:
        ledger.report(entry.request, ended)
    return ended is not None


def _catch_up(ledger: Ledger, entry: JobRecord, state: str) -> JobRecord:
    """Record what a finished task could not, because the store was down."""
    if state not in ("success", "failed", "skipped"):
        return entry
    owner = entry.request.owner
    tasks = dict.fromkeys([(owner.task_id, owner.map_index)])
    if owner.release_task_id:
        tasks |= dict.fromkeys([(owner.release_task_id, owner.map_index), (owner.release_task_id, -1)])
    for report in [one for task in tasks for one in PendingReport.left_by(owner.dag_id, owner.run_id, *task)]:
        if report.request.job.id == entry.id and report.run not in entry.runs:
            entry = ledger.report(report.request, report.run, report.again)
    return entry


def _why(state: str) -> str:
    return {"absent": "The task was deleted.", "none": "The task was cleared."}.get(state, f"The task is {state}.")


def _end_of_gated_run(ledger: Ledger, entry: JobRecord, run: Run, states: TaskInstanceStates) -> Run | None:
    """The end of a sensor's run, if its time is up or its teardown task has finished without reporting one."""
    owner, now = entry.request.owner, ledger.clock()
    lapse = lapses_at(entry.request, run)
    if lapse is not None and lapse <= now:
        if owner.release_task_id:
            return run.ended(RunOutcome.FAILED, lapse, "It was still running at max_runtime.", verified=False)
        return run.ended(RunOutcome.SUCCEEDED, lapse, "No teardown task reports the real end.", verified=False)
    if owner.release_task_id and (state := states.of(owner, owner.release_task_id)) in FINISHED:
        return run.ended(
            RunOutcome.CANCELLED, now, f"Its teardown task is {state}, and reported no end.", verified=False
        )
    return None


def _end_of_orphan(ledger: Ledger, run: Run, state: str) -> Run | None:
    """Stop the run's workload, and return the ended run. None until it is known to have stopped."""
    now = ledger.clock()
    if run.pod is None:
        return run.ended(RunOutcome.CANCELLED, now, _why(state), verified=run.started_at is None)
    workload = open_workload(ClusterAccess.to(run.pod).connect(), run.pod)
    seen = found.progress if (found := workload.observe()) else GONE
    if (seen.outcome is None and run.pod.keep_on_kill) or not workload.stop():
        return None
    run = run.model_copy(update={"started_at": run.started_at or seen.started_at})
    ended_at = seen.since if seen.outcome and seen.since else now
    return run.ended(RunOutcome.CANCELLED, ended_at, _why(state))
