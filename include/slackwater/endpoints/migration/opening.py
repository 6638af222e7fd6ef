"""Checking a request to move an endpoint, then taking its lock and booking its new replicas."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, Field, ValidationError

from slackwater.batch.ledger import Ledger
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.common import tracing
from slackwater.common.fields import Instant
from slackwater.common.times import format_instant
from slackwater.config import Site
from slackwater.config.endpoints import Endpoint
from slackwater.config.migration import rising_to_all
from slackwater.endpoints.bookings import book_endpoint
from slackwater.endpoints.geography import users_rtt_ms
from slackwater.endpoints.migration import store as moves
from slackwater.endpoints.migration.driver import Clusters
from slackwater.endpoints.migration.overrides import preempt_migration
from slackwater.endpoints.migration.records import Fault, Migration, MigrationSettings, RollbackState
from slackwater.endpoints.migration.state_machine import finishing_steps, forward_steps
from slackwater.endpoints.placement.classes import classify, forbidden
from slackwater.endpoints.records import EndpointDecision
from slackwater.endpoints.store import replicas as endpoints
from slackwater.endpoints.workload import EndpointWorkload, WorkloadError
from slackwater.errors import InputError
from slackwater.kube.api import ClusterError

TOPIC = "migration"


class MoveRequest(BaseModel, frozen=True, str_strip_whitespace=True):
    endpoint: str
    target: str
    steps: Annotated[tuple[int, ...], AfterValidator(rising_to_all)] | None = None
    dry_run: bool = False
    reason: Annotated[str, Field(max_length=2000)] = "Asked for by hand."
    urgent: bool = False
    forced: bool = False
    expires_at: Instant | None = None
    abandon: bool = False
    drill: str | None = None
    fault: Fault | None = None

    @classmethod
    def from_form(cls, form: Mapping[str, Any]) -> Self:
        """A blank field is left out, and `steps` may be text such as `10, 50`."""
        given = {name: value for name, value in form.items() if value not in (None, "", [])}
        if isinstance(given.get("steps"), str):
            given["steps"] = given["steps"].replace("%", "").replace(",", " ").split()
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            causes = (f"{one['loc'][0]}: {one['msg'].removeprefix('Value error, ')}" for one in error.errors())
            raise InputError("; ".join(causes)) from None


@dataclass(frozen=True)
class OpenedMigration:
    """The outcome of accepting a request to move an endpoint."""

    migration: Migration
    begun: bool
    """False for a dry run, and in observe mode."""
    summary: str


def migration_id(dag_id: str, run_id: str) -> str:
    return hashlib.sha256(f"{dag_id}\n{run_id}".encode()).hexdigest()[:12]


@tracing.traced("migration.open")
def open_migration(
    ledger: Ledger, request: MoveRequest, dag_id: str, run_id: str, clusters: Clusters
) -> OpenedMigration:
    """Begin a migration. Idempotent for each DAG run. A refusal raises `InputError`, and begins nothing."""
    with ledger.reading() as tx:
        if own := moves.migration_of(tx, migration_id(dag_id, run_id)):
            if not own.state.is_open:
                raise InputError(f"This run's migration is over ({own.state}). Trigger a new run for another.")
            return OpenedMigration(own, True, describe(own))
        endpoint = endpoints.endpoint_named(tx, ledger.config.fleet, request.endpoint)
    acts = ledger.config.policy.endpoints.acts and not request.dry_run
    try:
        if request.expires_at and ledger.clock() > request.expires_at:
            raise InputError(f"The request expired at {format_instant(request.expires_at)}, before its run began.")
        _require_movable(ledger, endpoint, request.target)
        if acts and (request.urgent or request.forced):
            preempt_migration(ledger, endpoint.name, request.urgent)
        migration = _planned(ledger, endpoint, request, clusters).model_copy(
            update={"id": migration_id(dag_id, run_id), "dag_id": dag_id, "run_id": run_id}
        )
        with ledger.locked() if acts else ledger.dry_run() as tx:
            _lock_and_book(tx, migration, request.forced)
    except InputError as error:
        _record(ledger, request, "refused", str(error))
        raise
    why_not = "This is a dry run" if request.dry_run else "endpoints.mode in policy.yaml is observe"
    summary = describe(migration) + ("" if acts else f"\n{why_not}, so nothing was changed.")
    _record(ledger, request, "begun" if acts else "rehearsed", summary, acts)
    return OpenedMigration(migration, acts, summary)


def describe(migration: Migration) -> str:
    steps = [*forward_steps(migration), *finishing_steps(migration)]
    return (
        f"Move {migration.endpoint} ({migration.move_class}) from {migration.source} to {migration.target}, "
        f"with {migration.replicas} replicas. {migration.reason}\n"
        f"Steps: {', '.join(f'{step.name} in {step.site}' for step in steps)}."
    )


def _require_movable(ledger: Ledger, endpoint: Endpoint, site: str) -> None:
    fleet = ledger.config.fleet
    target, classified = fleet.site(site), classify(fleet, endpoint)
    if classified.move_class == "impossible":
        raise InputError(f"{endpoint.name} cannot be moved. {classified.reason}")
    with ledger.reading() as tx:
        if moves.serving_site(tx, endpoint) == target.name:
            raise InputError(f"{endpoint.name} already serves from {target.name}.")
    if cause := forbidden(fleet, endpoint, target):
        raise InputError(f"{endpoint.name} may not go to {target.name}: {cause}")


def _planned(ledger: Ledger, endpoint: Endpoint, request: MoveRequest, clusters: Clusters) -> Migration:
    fleet, policy = ledger.config.fleet, ledger.config.policy.endpoints.migration
    target, classified = fleet.site(request.target), classify(fleet, endpoint)
    with ledger.reading() as tx:
        source = moves.serving_site(tx, endpoint)
        _require_free(tx, endpoint.name, request.urgent, request.forced)
    serving = _replicas_at(ledger, endpoint, source, clusters)
    replicas, urgent = max(serving, endpoint.replicas.min, 1), request.urgent or not serving
    there = _replicas_to_build_on(endpoint, target, replicas, clusters)
    careful = (classified.move_class == "risky" and not urgent) or request.fault is not None
    terms = MigrationSettings(
        endpoint=endpoint,
        policy=policy,
        rtt_ms=users_rtt_ms(fleet, endpoint, target) or 0,
        urgent=urgent and not request.fault,
        needs_approval=policy.approval and classified.move_class == "risky" and not (urgent or request.forced),
        fault=request.fault,
    )
    return Migration(
        id="",
        endpoint=endpoint.name,
        source=source,
        target=target.name,
        move_class=classified.move_class,
        reason=f"{request.reason} {classified.reason}",
        steps=request.steps or (policy.steps if careful else (100,)),
        started_at=ledger.clock(),
        replicas=max(replicas, there),
        drill=request.drill,
        terms=terms,
        before=RollbackState(source_replicas=serving, target_replicas=there),
    )


def _replicas_at(ledger: Ledger, endpoint: Endpoint, source: str, clusters: Clusters) -> int:
    """The source's replica count. An unreachable source must not block a move, so its last known count is used."""
    try:
        return EndpointWorkload(clusters(ledger.config.fleet.site(source)), endpoint).size().replicas
    except (ClusterError, WorkloadError, InputError):
        with ledger.reading() as tx:
            seen = endpoints.presence(tx, endpoint.name, source)
        return endpoint.replicas.max if seen.replicas is None else seen.replicas


def _replicas_to_build_on(endpoint: Endpoint, target: Site, needed: int, clusters: Clusters) -> int:
    try:
        size = EndpointWorkload(clusters(target), endpoint).size()
    except WorkloadError as error:
        raise InputError(f"{target.name}: {error}") from None
    if size.owner and size.replicas < needed:
        raise InputError(
            f"In {target.name} the replicas of {endpoint.name} are set by {size.owner}, and {size.replicas} are too "
            f"few for the traffic of {needed}. Raise its minimum, or remove it."
        )
    return size.replicas


def _require_free(tx: LedgerTransaction, endpoint: str, urgent: bool, forced: bool) -> None:
    running, most = moves.open_migrations(tx), tx.config.policy.endpoints.watch.max_concurrent
    if other := running.get(endpoint):
        raise InputError(f"{endpoint} has another migration open, to {other.target}, in run {other.run_id}.")
    count = sum(not (forced and one.awaits_approval) for one in running.values())
    if count >= most and not urgent:
        raise InputError(f"{count} migrations are open, which is endpoints.watch.max_concurrent. Try later.")


def _lock_and_book(tx: LedgerTransaction, migration: Migration, forced: bool) -> None:
    endpoint = migration.settings.endpoint
    _require_free(tx, endpoint.name, migration.settings.urgent, forced)
    if moves.serving_site(tx, endpoint) != migration.source or migration.source == migration.target:
        raise InputError(f"{endpoint.name} has just been moved by another run.")
    if (granted := book_endpoint(tx, endpoint, migration.target, migration.replicas)) < migration.replicas:
        raise InputError(f"{migration.target} has room for {granted} of the {migration.replicas} replicas needed.")
    moves.save_migration(tx, migration)


def _record(ledger: Ledger, request: MoveRequest, action: str, reason: str, acted: bool = False) -> None:
    made = EndpointDecision(
        endpoint=request.endpoint,
        topic=TOPIC,
        action=action,
        made_at=ledger.clock(),
        reason=reason,
        site=request.target,
        acted=acted,
    )
    with ledger.store.write() as tx:
        endpoints.save_decision(tx, made)
