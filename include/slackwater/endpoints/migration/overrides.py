"""Overrides of an open migration from outside its own DAG run: expedite, cancel or abandon it."""

from slackwater.batch.ledger import Ledger
from slackwater.endpoints.migration import journal
from slackwater.endpoints.migration import store as moves
from slackwater.endpoints.migration.records import Migration, MigrationState
from slackwater.errors import InputError


def preempt_migration(ledger: Ledger, endpoint: str, urgent: bool) -> None:
    """An urgent request cancels an open migration that has taken no step, and expedites one that has.

    A forced request only cancels a migration that awaits approval.
    """
    with ledger.locked() as tx:
        other = moves.open_migrations(tx).get(endpoint)
        if other is None or other.state is not MigrationState.MOVING or other.settings.urgent:
            return
        if not (urgent or other.awaits_approval):
            return
        if other.journal:
            other = journal.expedited(other)
        else:
            cause = f"{'An urgent' if urgent else 'A forced'} move took its place."
            other = journal.advanced(tx, journal.rolling_back(other, cause))
        moves.save_migration(tx, other)


def abandon(ledger: Ledger, endpoint: str, serving_at: str, reason: str) -> Migration:
    """Release the lock without touching any cluster, trusting an operator's statement of where the traffic goes.

    The other site's replicas are left over, and the sweep removes them only once the router confirms that statement.
    """
    with ledger.locked() as tx:
        if (migration := moves.open_migrations(tx).get(endpoint)) is None:
            raise InputError(f"{endpoint} has no open migration to abandon.")
        ends = {migration.source: MigrationState.ROLLED_BACK, migration.target: MigrationState.MOVED}
        if serving_at not in ends:
            raise InputError(f"target: to abandon it, name the site that has the traffic now: {' or '.join(ends)}.")
        outcome = f"{migration.outcome} It was abandoned. {reason}".strip()
        migration = journal.changed(
            migration, state=ends[serving_at], ended_at=tx.now, outcome=outcome, leftover=True, tidying_from=None
        )
        moves.save_migration(tx, migration)
    return migration
