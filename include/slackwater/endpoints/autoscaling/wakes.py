"""Wake requests. They are only stored here, and the next autoscaling round acts on them."""

from datetime import timedelta

from slackwater.batch.ledger import Ledger
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.common.times import format_duration
from slackwater.endpoints.autoscaling.records import Wake
from slackwater.endpoints.autoscaling.store import save_wake
from slackwater.endpoints.store.replicas import endpoint_named
from slackwater.errors import InputError

USUAL_STAY, LONGEST_STAY = timedelta(minutes=30), timedelta(days=7)
_LONGEST_REASON = 300


def wake(
    ledger: Ledger, name: str, stay: timedelta = USUAL_STAY, replicas: int | None = None, reason: str = ""
) -> Wake:
    """Keep at least `replicas` up (default: the earlier count). Replaces the last wake, so a `stay` of 0 ends it."""
    with ledger.store.write() as tx:
        return wake_within(LedgerTransaction(tx, ledger.config, ledger.clock()), name, stay, replicas, reason)


def wake_within(tx: LedgerTransaction, name: str, stay: timedelta, replicas: int | None, reason: str) -> Wake:
    """`wake`, in the caller's transaction."""
    if not timedelta(0) <= stay <= LONGEST_STAY:
        raise InputError(f"stay: {format_duration(stay)} is not from 0s to {format_duration(LONGEST_STAY)}.")
    if len(reason) > _LONGEST_REASON or not reason.isprintable():
        raise InputError(f"reason: write one line of at most {_LONGEST_REASON} characters.")
    endpoint, now = endpoint_named(tx, tx.config.fleet, name), tx.now
    if endpoint.scaling is None:
        raise InputError(f"Endpoint {name} has no `scaling` in fleet.yaml, so its replicas are left as they are.")
    if replicas is not None and not 1 <= replicas <= endpoint.replicas.max:
        raise InputError(f"replicas: {replicas} is not from 1 to {endpoint.replicas.max}, the most for {name}.")
    asked = Wake(name, now, now + stay, replicas, reason)
    save_wake(tx, asked)
    return asked
