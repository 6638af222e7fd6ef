"""Free what tasks that are gone have left behind, and square the ledger with the clusters."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from airflow.sdk import get_current_context
from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

from slackwater.batch.intake.bookings import sweep_booking
from slackwater.batch.jobs import JobRecord, JobState, Owner, PodRef, Run, RunOutcome
from slackwater.batch.ledger import Ledger
from slackwater.batch.ledger.capacity import lapses_at
from slackwater.batch.ledger.store import jobs
from slackwater.batch.workloads.pods import delete_pod, progress, read_pod, spent_pods, stop_pod
from slackwater.config import Site
from slackwater.endpoints import LAST_STAGE
from slackwater.endpoints.migration import store as moves
from slackwater.endpoints.migration.driver import StepAttempt
from slackwater.endpoints.migration.protocol import StepResult
from slackwater.endpoints.migration.records import Migration
from slackwater.endpoints.migration.sweeping import sweep_migration
from slackwater.endpoints.store.replicas import known_endpoints
from slackwater.errors import StoreUnavailableError
from slackwater.kube import JOB_LABEL, RUN_LABEL
from slackwater.kube.api import list_all
from slackwater.kube.disruption import end_overdue_protection
from slackwater.kube.nodes import active_pods, pool_states
from slackwater.kube.objects import Cluster, Manifest
from slackwater_airflow.execution import outage, runtime
from slackwater_airflow.execution.runtime import Access
from slackwater_airflow.execution.task_state import PendingReport
from slackwater_airflow.tasks.submissions import sweep_credentials, sweep_submissions

ALIVE = frozenset(("scheduled", "queued", "running", "deferred", "up_for_retry", "up_for_reschedule", "restarting"))
_FINISHED = frozenset(("success", "failed", "skipped", "upstream_failed", "removed", "absent"))
_STRAY_AFTER = timedelta(minutes=2)
"""A task gets this long to clean up after itself."""
_RUNS_PER_QUERY = 40
RESET_SECONDS = 15
"""A new scheduler resets the tasks that it cannot adopt. Until it schedules them again, they look cleared."""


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


def task_state(owner: Owner) -> str:
    return TaskInstanceStates([owner]).of(owner)


@dataclass
class Swept:
    closed: list[str] = field(default_factory=list)
    pods_deleted: list[str] = field(default_factory=list)
    replanned: bool = False
    receipts_settled: int = 0
    migrations: dict[str, str] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


def sweep(ledger: Ledger) -> Swept:
    """One job or cluster that fails holds up no other."""
    done = Swept()
    with _noting(done, "what the store has missed"):
        outage.catch_up(ledger)
    with ledger.reading() as tx:
        entries = jobs.entries(tx, JobState.WAITING, JobState.RUNNING)
    _sweep_intake(ledger, done, [entry for entry in entries if jobs.is_booking(entry.request.owner)])
    entries = [entry for entry in entries if not jobs.is_booking(entry.request.owner)]
    states, entries = _steady_states(entries)
    latest = {entry.request.owner: entry.request.job.submitted for entry in entries}
    for entry in entries:
        cleared = entry.request.job.submitted < latest[entry.request.owner]
        with _noting(done, f"job {entry.id}"):
            _sweep_job(ledger, done, entry, states, cleared)
    for site in ledger.config.fleet.sites:
        if site.kubernetes_conn_id:
            with _noting(done, f"site {site.name}"):
                _sweep_site(ledger, done, site)
    with _noting(done, "the last known capacity"):
        outage.refresh(ledger, _is_gone)
    if ledger.needs_repair():
        ledger.replan()
        done.replanned = True
    done.receipts_settled = ledger.settle()
    with ledger.reading() as tx:
        unfinished = moves.unfinished(tx)
    for migration in unfinished:
        with _noting(done, f"the migration of {migration.endpoint}"):
            if did := _sweep_migration(ledger, migration):
                done.migrations[migration.id] = did
    return done


def _is_gone(owner: Owner) -> bool:
    """Whether the task that would report the job's end has finished."""
    return TaskInstanceStates([owner]).of(owner, owner.release_task_id) in _FINISHED


def _steady_states(entries: list[JobRecord]) -> tuple[TaskInstanceStates, list[JobRecord]]:
    """The tasks' states, and the jobs that can be judged by them: a task must look cleared twice."""
    owners = [entry.request.owner for entry in entries]
    first = TaskInstanceStates(owners)
    if all(first.of(owner) != "none" for owner in owners):
        return first, entries
    time.sleep(RESET_SECONDS)
    second = TaskInstanceStates(owners)
    return second, [one for one in entries if second.of(one.request.owner) == first.of(one.request.owner)]


@contextmanager
def _noting(done: Swept, what: str) -> Iterator[None]:
    try:
        yield
    except StoreUnavailableError:
        raise
    except Exception as error:
        done.problems.append(f"{what}: {error}")


def _sweep_intake(ledger: Ledger, done: Swept, bookings: list[JobRecord]) -> None:
    for entry in bookings:
        with _noting(done, f"booking {entry.id}"):
            if sweep_booking(ledger, entry):
                done.closed.append(entry.id)
    with _noting(done, "the submissions"):
        done.closed += sweep_submissions(ledger)
        sweep_credentials()


def _sweep_migration(ledger: Ledger, migration: Migration) -> str | None:
    def run(attempt: StepAttempt) -> StepResult:
        from slackwater_airflow.operators.migration import StepPodOperator  # It takes seconds, and is seldom needed.

        return StepPodOperator(task_id="sweep").run_errand(ledger, attempt, get_current_context())

    # The last task runs even if the others fail, or the run is marked as failed.
    last_task = Owner(dag_id=migration.dag_id, run_id=migration.run_id, task_id=LAST_STAGE)
    is_alive = (migration.state.is_open or migration.leftover) and task_state(last_task) in {*ALIVE, "none"}
    return sweep_migration(ledger, migration, run, runtime.cluster_of, is_alive)


def abandon(job_id: str, owner: Owner, patience: float = 25) -> None:
    """Sweep one job at once. A trigger is also killed when it moves to another triggerer, so this checks first."""
    ledger, give_up = runtime.open_ledger(), time.monotonic() + patience
    while (entry := ledger.entry(job_id)) and entry.state.is_open and time.monotonic() < give_up:
        states = TaskInstanceStates([owner])
        if states.of(owner) in ALIVE:
            return
        _sweep_job(ledger, Swept(), entry, states)
        time.sleep(1)


def _sweep_job(
    ledger: Ledger, done: Swept, entry: JobRecord, states: TaskInstanceStates, cleared: bool = False
) -> None:
    state = "none" if cleared else states.of(entry.request.owner)
    if state in ALIVE:
        return
    entry = _catch_up(ledger, entry, state)
    run, ended = entry.open_run, None
    if run is None:
        if ledger.close(
            entry.id, _why(state), JobState.FAILED if state == "failed" and entry.runs else JobState.CANCELLED
        ):
            done.closed.append(entry.id)
    elif state == "success" and run.started_at and not entry.request.job.starts_pod:
        ended = _end_of_gated_run(ledger, entry, run, states)
    else:
        ended = _end_of_orphan(ledger, run, state)
    if ended:
        ledger.report(entry.request, ended)
        done.closed.append(entry.id)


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
    owner, now = entry.request.owner, ledger.clock()
    lapse = lapses_at(entry.request, run)
    if lapse is not None and lapse <= now:
        if owner.release_task_id:
            return run.ended(RunOutcome.FAILED, lapse, "It was still running at max_runtime.", verified=False)
        return run.ended(RunOutcome.SUCCEEDED, lapse, "No teardown task reports the real end.", verified=False)
    if owner.release_task_id and (state := states.of(owner, owner.release_task_id)) in _FINISHED:
        return run.ended(
            RunOutcome.CANCELLED, now, f"Its teardown task is {state}, and reported no end.", verified=False
        )
    return None


def _end_of_orphan(ledger: Ledger, run: Run, state: str) -> Run | None:
    """The run's end, once its pod is known to have stopped."""
    now = ledger.clock()
    if run.pod is None:
        return run.ended(RunOutcome.CANCELLED, now, _why(state), verified=run.started_at is None)
    core = Access.to(run.pod).connect()
    seen = progress(read_pod(core, run.pod), run.pod.container)
    if (seen.outcome is None and run.pod.keep_on_kill) or not stop_pod(core, run.pod):
        return None
    run = run.model_copy(update={"started_at": run.started_at or seen.started_at})
    ended_at = seen.since if seen.outcome and seen.since else now
    return run.ended(RunOutcome.CANCELLED, ended_at, _why(state))


def _sweep_site(ledger: Ledger, done: Swept, site: Site) -> None:
    core = Access(site.kubernetes_conn_id, site.cluster_context).connect()
    nodes, pods = list(list_all(core.list_node)), active_pods(core)
    suspects = [*pods, *spent_pods(core)]
    known = {job_id: ledger.entry(job_id) for job_id in {_label(pod, JOB_LABEL) for pod in suspects} if job_id}
    for pod in suspects:
        meta, entry = pod["metadata"], known.get(_label(pod, JOB_LABEL))
        if entry and _label(pod, RUN_LABEL) and not meta.get("deletionTimestamp") and _is_stray(ledger, entry, pod):
            delete_pod(core, PodRef(conn_id=None, namespace=meta["namespace"], name=meta["name"], uid=meta["uid"]))
            done.pods_deleted.append(f"{site.name}: {meta['namespace']}/{meta['name']}")
    open_jobs = {job_id for job_id, entry in known.items() if entry and entry.state.is_open}
    with ledger.reading() as tx:
        endpoints = known_endpoints(tx, tx.config.fleet).values()
    ledger.observe(site.name, pool_states(site, nodes, pods, open_jobs, endpoints))
    end_overdue_protection(Cluster(core.api_client), pods, ledger.clock())


def _label(pod: Manifest, name: str) -> str:
    return str(pod["metadata"].get("labels", {}).get(name, ""))


def _is_stray(ledger: Ledger, entry: JobRecord, pod: Manifest) -> bool:
    """A run that an open job does not list may have started while the store was down, so it stays."""
    run = next((run for run in entry.runs if str(run.number) == _label(pod, RUN_LABEL)), None)
    if run is None:
        return not entry.state.is_open and task_state(entry.request.owner) not in ALIVE
    if run.outcome is RunOutcome.CANCELLED and run.pod and run.pod.keep_on_kill:
        return False
    return run.ended_at is not None and ledger.clock() - run.ended_at > _STRAY_AFTER
