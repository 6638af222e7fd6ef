"""Remember where each routed endpoint began, so that an edit of its `home` becomes a move."""

from slackwater.batch.ledger import Ledger
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.endpoints.store import replicas


def remember_origins(ledger: Ledger) -> None:
    """Sync the stored origins. Observe mode clears them, since whoever edits a `home` then also moves the traffic."""
    with ledger.reading() as tx:
        if _stored(tx) == _due(tx):
            return
    with ledger.locked() as tx:
        due = _due(tx)
        for place in _stored(tx) ^ due:
            replicas.save_origin(tx, *place, is_origin=place in due)


def _stored(tx: LedgerTransaction) -> set[tuple[str, str]]:
    return {(one.endpoint, one.site) for one in replicas.presences(tx) if one.is_origin}


def _due(tx: LedgerTransaction) -> set[tuple[str, str]]:
    if not tx.config.policy.endpoints.acts:
        return set()
    stored = dict(_stored(tx))
    return {
        (name, stored[name] if stored.get(name) in one.router.backends else one.home)
        for name, one in replicas.known_endpoints(tx, tx.config.fleet).items()
        if one.router
    }
