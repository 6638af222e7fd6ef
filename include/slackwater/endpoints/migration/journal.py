"""Updates to a migration's record, and to the ledger, as each step begins and ends."""

from typing import Any

from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.endpoints.bookings import book_endpoint
from slackwater.endpoints.migration import store as moves
from slackwater.endpoints.migration.protocol import StepResult
from slackwater.endpoints.migration.records import JournalLine, Migration, MigrationState
from slackwater.endpoints.migration.state_machine import MigrationStep, abandoned_site, next_step, tries_of
from slackwater.endpoints.store import replicas as endpoints


def changed(migration: Migration, **changes: Any) -> Migration:
    return migration.model_copy(update=changes)


def begun(tx: LedgerTransaction, migration: Migration, step: MigrationStep) -> Migration:
    """Log the step before it runs (write-ahead), so that a rollback knows what may need undoing."""
    line = JournalLine(step=step.name, site=step.site, started_at=tx.now)
    cordoned = migration.cordoned or step.action == "drain-nodes"
    return changed(migration, journal=(*migration.journal, line), cordoned=cordoned)


def answered(
    tx: LedgerTransaction, migration: Migration, step: MigrationStep, number: int, answer: StepResult
) -> Migration:
    """Record the result in journal line `number`. Only the latest try of the current step has any further effect."""
    if step.action == "survey" and answer.status == "done":
        answer = _checked_survey(migration, answer)
    counts = number == len(migration.journal) - 1 and next_step(migration) == step
    ok = None if answer.status == "pending" else answer.status == "done"
    ending = {"ended_at": tx.now, "ok": ok, "detail": answer.detail, "judgement": answer.judgement}
    journal = list(migration.journal)
    journal[number] = journal[number].model_copy(update=ending)
    migration = changed(migration, journal=tuple(journal))
    if not counts or answer.status == "pending":
        return migration
    if ok:
        return _succeeded(tx, migration, step, answer)
    unanswered = sum(line.ok is False or line.ended_at is None for line in tries_of(migration, step))
    if answer.status == "error" and unanswered <= migration.settings.policy.retries:
        return migration
    return _failed(migration, step, answer)


def rolling_back(migration: Migration, cause: str) -> Migration:
    """Start a rollback. No effect on a migration that is past the point of no return."""
    if migration.state is not MigrationState.MOVING:
        return migration
    return changed(migration, state=MigrationState.ROLLING_BACK, outcome=cause, leftover=False)


def expedited(migration: Migration) -> Migration:
    """Make the migration urgent: all traffic shifts as soon as the target serves."""
    return changed(migration, steps=(100,), terms=migration.settings.model_copy(update={"urgent": True}))


def rolling_forward(migration: Migration) -> Migration:
    """Cancel a rollback and go forward, since any target that serves is better than a source that does not."""
    if migration.state is not MigrationState.ROLLING_BACK:
        return migration
    outcome = f"{migration.outcome} It went on all the same, since {migration.source} had stopped serving."
    return changed(
        expedited(migration), state=MigrationState.MOVING, outcome=outcome, pressed_on=migration.pressed_on + 1
    )


def advanced(tx: LedgerTransaction, migration: Migration) -> Migration:
    """Advance through the states for as long as the current one has no step left."""
    while migration.holds_lock and next_step(migration) is None:
        if migration.tidying_from is not None:
            migration = changed(migration, tidying_from=None, leftover=False)
        elif migration.state is MigrationState.MOVING:
            migration = changed(migration, state=MigrationState.FINISHING)
        elif migration.state is MigrationState.FINISHING:
            migration = changed(migration, state=MigrationState.MOVED, ended_at=tx.now)
        else:
            if not any(line.step == "provision" for line in migration.journal):
                _rebook(tx, migration, migration.before.target_replicas)
            migration = changed(migration, state=MigrationState.ROLLED_BACK, ended_at=tx.now)
    return migration


def _checked_survey(migration: Migration, answer: StepResult) -> StepResult:
    if answer.weights.get(migration.source) or answer.weights.get(migration.target) == 100:
        return answer
    detail = (
        f"{answer.detail} None goes to {migration.source}, where {migration.endpoint} is recorded as serving. "
        "Move it to the site that has all its traffic, which corrects the record."
    )
    return StepResult(status="failed", detail=detail)


def _succeeded(tx: LedgerTransaction, migration: Migration, step: MigrationStep, answer: StepResult) -> Migration:
    if step.action == "survey":
        return _surveyed(tx, migration, answer)
    if step.action == "provision":
        for other in moves.unfinished(tx):
            if other.cordoned and other.source == step.site:
                moves.save_migration(tx, changed(other, cordoned=False))
    if step.name == "warm":
        return _warmed(tx, migration, answer)
    if step.name == "drain":
        return changed(migration, source_nodes=answer.nodes)
    if step.action == "scale" and answer.replicas is not None:
        _rebook(tx, migration, answer.replicas)
        endpoints.save_seen(tx, migration.endpoint, step.site, answer.replicas, answer.replicas, tx.now)
    return migration


def _surveyed(tx: LedgerTransaction, migration: Migration, answer: StepResult) -> Migration:
    """Record the router's weights. A target that already has traffic needs its own replicas plus the source's."""
    before = migration.before.model_copy(update={"weights": answer.weights, "route": answer.route})
    migration, endpoint = changed(migration, before=before), migration.settings.endpoint
    needed = min(before.source_replicas + before.target_replicas, endpoint.replicas.max)
    if not 0 < answer.weights.get(migration.target, 0) < 100 or needed <= migration.replicas:
        return migration
    if (granted := book_endpoint(tx, endpoint, migration.target, needed)) < needed:
        return rolling_back(migration, f"{migration.target} has room for {granted} of the {needed} replicas needed.")
    return changed(migration, replicas=needed)


def _warmed(tx: LedgerTransaction, migration: Migration, answer: StepResult) -> Migration:
    name, target = migration.endpoint, migration.target
    endpoints.save_seen(tx, name, target, migration.replicas, migration.replicas, tx.now)
    if answer.serving_at is None or migration.before.target_replicas >= migration.replicas:
        return migration
    asked_at = next(line.started_at for line in migration.journal if line.step == "provision")
    seconds = max((answer.serving_at - asked_at).total_seconds(), 0)
    endpoints.save_cold_start(tx, name, target, seconds)
    return changed(migration, warmup_seconds=seconds)


def _failed(migration: Migration, step: MigrationStep, answer: StepResult) -> Migration:
    """Handle a failed step. A failed clean-up is left to the sweep, and never undoes a move or blocks a rollback."""
    cause = f"{step.name}: {answer.detail}"
    if migration.tidying_from is not None:
        return changed(migration, tidying_from=None, leftover=answer.status == "error")
    if step.action in ("drain", "scale", "drain-nodes"):
        return changed(migration, leftover=True, outcome=f"{migration.outcome} {cause}".strip())
    return rolling_back(migration, cause)


def _rebook(tx: LedgerTransaction, migration: Migration, replicas: int) -> None:
    book_endpoint(tx, migration.settings.endpoint, abandoned_site(migration), replicas, seen=True)
