"""The sweep, which reconciles the ledger with Airflow's task instances and with the clusters."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta

from airflow.sdk import get_current_context
from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

from slackwater.batch.intake.bookings import sweep_booking
from slackwater.batch.jobs import JobRecord, JobState, Owner, RunOutcome
from slackwater.batch.ledger import Ledger
from slackwater.batch.ledger.store import jobs
from slackwater.batch.pipelines.advance import is_advance, leaked
from slackwater.batch.workloads.finding import open_workload, removable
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
from slackwater.kube.claims import claims_of
from slackwater.kube.disruption import end_overdue_protection
from slackwater.kube.kueue import KueueState
from slackwater.kube.nodes import active_pods, pool_states
from slackwater.kube.objects import Cluster, Manifest
from slackwater.kube.state import PoolState
from slackwater.planner.pipelines.graph import stage_of
from slackwater_airflow.execution import outage, runtime
from slackwater_airflow.execution.orphans import (
    ALIVE,
    TaskInstanceStates,
    close_if_orphaned,
    is_gone,
    stop_if_cancelled,
    task_instance_state,
)
from slackwater_airflow.execution.runtime import ClusterAccess
from slackwater_airflow.tasks.submissions import sweep_credentials, sweep_submissions

_STRAY_AFTER = timedelta(minutes=2)
"""A task gets this long to clean up after itself."""
RESET_SECONDS = 15
"""A new scheduler resets the tasks that it cannot adopt. Until it schedules them again, they look cleared."""


@dataclass
class SweepResult:
    closed: list[str] = field(default_factory=list)
    freed: list[str] = field(default_factory=list)
    """The advance bookings whose tasks will not come."""
    pods_deleted: list[str] = field(default_factory=list)
    replanned: bool = False
    receipts_settled: int = 0
    migrations: dict[str, str] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


def sweep(ledger: Ledger) -> SweepResult:
    """Run one sweep. An error in one job or cluster is listed in `problems`, and the rest are still swept."""
    done = SweepResult()
    with _collecting_errors(done, "what the store has missed"):
        outage.catch_up(ledger)
    with ledger.reading() as tx:
        entries = jobs.entries(tx, JobState.WAITING, JobState.RUNNING)
    _sweep_intake(ledger, done, [entry for entry in entries if jobs.is_booking(entry.request.owner)])
    with _collecting_errors(done, "the advance bookings"):
        done.freed = _sweep_advance(ledger, entries)
    entries = [entry for entry in entries if not (jobs.is_booking(entry.request.owner) or is_advance(entry))]
    states, entries = _steady_states(entries)
    latest = {entry.request.owner: entry.request.job.submitted for entry in entries}
    for entry in entries:
        cleared = entry.request.job.submitted < latest[entry.request.owner]
        with _collecting_errors(done, f"job {entry.id}"):
            stop_if_cancelled(entry)
            if close_if_orphaned(ledger, entry, states, cleared):
                done.closed.append(entry.id)
    for site in ledger.config.fleet.sites:
        if site.kubernetes_conn_id:
            with _collecting_errors(done, f"site {site.name}"):
                _sweep_site(ledger, done, site)
    with _collecting_errors(done, "the last known capacity"):
        outage.refresh(ledger, is_gone)
    if ledger.needs_repair():
        ledger.replan()
        done.replanned = True
    done.receipts_settled = ledger.settle()
    with ledger.reading() as tx:
        unfinished = moves.unfinished(tx)
    for migration in unfinished:
        with _collecting_errors(done, f"the migration of {migration.endpoint}"):
            if did := _sweep_migration(ledger, migration):
                done.migrations[migration.id] = did
    return done


def _steady_states(entries: list[JobRecord]) -> tuple[TaskInstanceStates, list[JobRecord]]:
    """The tasks' states, and the jobs for which they are reliable. A task that looks cleared is read twice."""
    owners = [entry.request.owner for entry in entries]
    first = TaskInstanceStates(owners)
    if all(first.of(owner) != "none" for owner in owners):
        return first, entries
    time.sleep(RESET_SECONDS)
    second = TaskInstanceStates(owners)
    return second, [one for one in entries if second.of(one.request.owner) == first.of(one.request.owner)]


@contextmanager
def _collecting_errors(done: SweepResult, what: str) -> Iterator[None]:
    try:
        yield
    except StoreUnavailableError:
        raise
    except Exception as error:
        done.problems.append(f"{what}: {error}")


def _sweep_intake(ledger: Ledger, done: SweepResult, bookings: list[JobRecord]) -> None:
    for entry in bookings:
        with _collecting_errors(done, f"booking {entry.id}"):
            if sweep_booking(ledger, entry):
                done.closed.append(entry.id)
    with _collecting_errors(done, "the submissions"):
        done.closed += sweep_submissions(ledger)
        sweep_credentials()


def _sweep_advance(ledger: Ledger, entries: list[JobRecord]) -> list[str]:
    runs, freed = defaultdict[tuple[str, str], list[JobRecord]](list), []
    for entry in (entry for entry in entries if entry.remaining.stage):
        runs[entry.request.owner.dag_id, entry.request.owner.run_id].append(entry)
    for (dag_id, run_id), own in runs.items():
        if not (advance := [entry for entry in own if is_advance(entry)]):
            continue
        before = {name for entry in advance for name in stage_of(entry.remaining).after}
        upstream = [Owner(dag_id=dag_id, run_id=run_id, task_id=name) for name in sorted(before)]
        states = TaskInstanceStates([*(entry.request.owner for entry in advance), *upstream])
        is_running = bool(RuntimeTaskInstance.get_dr_count(dag_id, run_ids=[run_id], states=["running"]))
        begun = [owner.task_id for owner in upstream if states.has_begun(owner)]
        freed += leaked(own, {entry.id: states.of(entry.request.owner) for entry in advance}, begun, is_running)
    if freed:
        ledger.free_advance(freed)
    return freed


def _sweep_migration(ledger: Ledger, migration: Migration) -> str | None:
    def run(attempt: StepAttempt) -> StepResult:
        from slackwater_airflow.operators.migration import StepPodOperator  # It takes seconds, and is seldom needed.

        return StepPodOperator(task_id="sweep").run_step(ledger, attempt, get_current_context())

    # The last task runs even if the others fail, or the run is marked as failed.
    last_task = Owner(dag_id=migration.dag_id, run_id=migration.run_id, task_id=LAST_STAGE)
    is_alive = (migration.state.is_open or migration.leftover) and task_instance_state(last_task) in {*ALIVE, "none"}
    return sweep_migration(ledger, migration, run, runtime.cluster_of, is_alive)


def _sweep_site(ledger: Ledger, done: SweepResult, site: Site) -> None:
    core = ClusterAccess(site.kubernetes_conn_id, site.cluster_context).connect()
    cluster, nodes, pods = Cluster(core.api_client), list(list_all(core.list_node)), active_pods(core)
    suspects = list(removable(cluster))
    labelled = {_label(one, JOB_LABEL) for one in (*pods, *(found for _, found in suspects))}
    known = {job_id: ledger.entry(job_id) for job_id in labelled if job_id}
    for ref, found in suspects:
        if (entry := known.get(_label(found, JOB_LABEL))) and _is_stray(ledger, entry, found):
            open_workload(core, ref).delete(ref.uid)
            done.pods_deleted.append(f"{site.name}: {ref.namespace}/{ref.name}")
    still_open = [entry for entry in known.values() if entry and entry.state.is_open]
    with ledger.reading() as tx:
        endpoints = known_endpoints(tx, tx.config.fleet).values()
    states = pool_states(site, nodes, pods, {entry.id for entry in still_open}, endpoints, claims_of(cluster, pods))
    if any(pool.kueue for pool in site.pools):
        with _collecting_errors(done, f"Kueue at {site.name}"):
            _add_quotas(KueueState(cluster), site, states, still_open)
    ledger.observe(site.name, states)
    end_overdue_protection(cluster, pods, ledger.clock())


def _add_quotas(kueue: KueueState, site: Site, states: dict[str, PoolState], entries: list[JobRecord]) -> None:
    here = {one.id: run for one in entries if (run := one.open_run) and run.placement.site == site.name}
    for pool in (pool for pool in site.pools if pool.kueue):
        runs = {job: run for job, run in here.items() if run.placement.pool == pool.name}
        names = {(run.pod.namespace, run.pod.name) for run in runs.values() if run.pod}
        states[pool.name].quota = kueue.quota(pool, runs.keys(), names)


def _label(found: Manifest, name: str) -> str:
    return str(found["metadata"].get("labels", {}).get(name, ""))


def _is_stray(ledger: Ledger, entry: JobRecord, found: Manifest) -> bool:
    """Whether to delete a workload. One whose open job lacks its run stays: it may have started in a store outage."""
    run = next((run for run in entry.runs if str(run.number) == _label(found, RUN_LABEL)), None)
    if run is None:
        return not entry.state.is_open and task_instance_state(entry.request.owner) not in ALIVE
    if run.outcome is RunOutcome.CANCELLED and run.pod and run.pod.keep_on_kill:
        return False
    return run.ended_at is not None and ledger.clock() - run.ended_at > _STRAY_AFTER
