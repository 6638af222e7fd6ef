"""Finishing the migrations whose runs have died, and what earlier ones had to leave undone."""

from datetime import datetime, timedelta

from slackwater.batch.jobs import JobState
from slackwater.batch.ledger import Ledger
from slackwater.batch.ledger.store import jobs
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.endpoints.migration import journal
from slackwater.endpoints.migration import store as moves
from slackwater.endpoints.migration.driver import Clusters, MigrationDriver, StepRunner
from slackwater.endpoints.migration.orders import time_allowed
from slackwater.endpoints.migration.records import Migration
from slackwater.endpoints.migration.state_machine import abandoned_site, next_step
from slackwater.endpoints.store import replicas
from slackwater.endpoints.workload import EndpointWorkload, WorkloadError
from slackwater.errors import SlackwaterError
from slackwater.kube.api import ClusterError

_TIME_PER_SWEEP = timedelta(seconds=90)
"""How long one sweep spends on one migration. The next sweep carries on."""
_UNCORDON_AHEAD, _TIDY_EVERY = timedelta(minutes=5), timedelta(minutes=10)
_STALLED_AFTER = timedelta(minutes=15)
"""Grace on top of a step's own limit. It covers a queued task, and a pod that waits for a node or an image."""


def sweep_migration(
    ledger: Ledger, migration: Migration, run: StepRunner, clusters: Clusters, is_alive: bool
) -> str | None:
    """Recover or clean up one migration, and return what was done. `is_alive` says whether its DAG run is running."""
    driver, now = MigrationDriver(ledger, migration.id, run, clusters, ledger.clock() + _TIME_PER_SWEEP), ledger.clock()
    if migration.state.is_open:
        if not is_alive:
            return driver.settle("Its DAG run ended or was removed.").state
        return driver.settle("Its DAG run stopped making progress.").state if _has_stalled(migration, now) else None
    if migration.cordoned and _nodes_are_wanted(ledger, migration):
        if (answer := driver.uncordon()).status != "done":
            raise SlackwaterError(f"The nodes of {migration.source} could not be uncordoned. {answer.detail}")
        return f"uncordoned {migration.source}"
    if is_alive and now < (migration.ended_at or now) + _STALLED_AFTER:
        return None  # Its last task would take up the same steps, and each would delete the other's pods.
    if _is_due_to_tidy(ledger, migration) and _can_reach(ledger, migration, clusters):
        return _tidy(driver)
    if migration.tidying_from is not None:
        driver.change(lambda _, latest: journal.changed(latest, tidying_from=None))
    return None


def _tidy(driver: MigrationDriver) -> str | None:
    if driver.change(_tidying).tidying_from is None:
        return None
    migration = driver.settle("")
    if migration.tidying_from is not None:
        return None
    if not (last := migration.journal[-1]).ok:
        raise SlackwaterError(f"Its replicas in {abandoned_site(migration)} were not removed. {last.detail}")
    return f"tidied {abandoned_site(migration)}"


def _nodes_are_wanted(ledger: Ledger, migration: Migration) -> bool:
    """Whether to uncordon now. The ledger counts cordoned nodes as capacity, so work may be about to start there."""
    with ledger.reading() as tx:
        site, soon = migration.source, tx.now + _UNCORDON_AHEAD
        if tx.now >= (migration.ended_at or tx.now) + migration.settings.policy.uncordon_after:
            return True
        if any(one.site == site and one.booked > (one.ready or 0) for one in replicas.presences(tx)):
            return True
        places = (one.placement for one in jobs.WaitingJobs(tx).bookings())
        if any(place and place.site == site and place.start <= soon for place in places):
            return True
        runs = (entry.open_run for entry in jobs.entries(tx, JobState.RUNNING))
        return any(run and run.placement.site == site and run.started_at is None for run in runs)


def _is_due_to_tidy(ledger: Ledger, migration: Migration) -> bool:
    failures = [line for line in migration.journal if line.step.startswith("tidy-") and line.ok is False]
    rests = any(ledger.clock() < line.started_at + _TIDY_EVERY for line in failures)
    return migration.leftover and ledger.config.policy.endpoints.acts and not rests


def _has_stalled(migration: Migration, now: datetime) -> bool:
    step, terms = next_step(migration), migration.settings
    if not migration.journal:
        wait = terms.policy.approval_timeout if terms.needs_approval else timedelta(0)
        return now > migration.started_at + wait + _STALLED_AFTER
    last = migration.journal[-1]
    if last.ended_at and last.ok is None:  # An earlier sweep paused here.
        return True
    due = last.ended_at or last.started_at + (time_allowed(migration, step) if step else timedelta(0))
    return now > due + _STALLED_AFTER


def _can_reach(ledger: Ledger, migration: Migration, clusters: Clusters) -> bool:
    """Checked before locking, so that a cluster which is down does not keep the endpoint locked."""
    site = next((one for one in ledger.config.fleet.sites if one.name == abandoned_site(migration)), None)
    try:
        return site is None or bool(EndpointWorkload(clusters(site), migration.settings.endpoint).read())
    except ClusterError:
        return False
    except WorkloadError:
        return True


def _tidying(tx: LedgerTransaction, migration: Migration) -> Migration:
    """Take the endpoint's lock again, unless those replicas have been put to use since."""
    if migration.endpoint in moves.open_migrations(tx):
        return migration
    site, sites = abandoned_site(migration), {one.name for one in tx.config.fleet.sites}
    if site not in sites or site == moves.serving_site(tx, migration.settings.endpoint):
        return journal.changed(migration, leftover=False)
    kept = tuple(line for line in migration.journal if not line.step.startswith("tidy-"))
    return journal.changed(migration, journal=kept, tidying_from=len(kept))
