"""Whether an operator has paused shifting. It is switched through the ledger."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import insert, select, update

from slackwater.store import Transaction
from slackwater.store.schema.controls import shifting_pauses

_c = shifting_pauses.c
_OPEN = select(_c.paused_by, _c.paused_at, _c.reason).where(_c.resumed_at.is_(None))


@dataclass(frozen=True)
class Pause:
    """An operator's pause of all shifting."""

    by: str
    since: datetime
    reason: str


def paused(tx: Transaction) -> Pause | None:
    row = tx.execute(_OPEN).first()
    return Pause(*row) if row else None


def save_pause(tx: Transaction, pause: Pause) -> None:
    tx.execute(insert(shifting_pauses).values(paused_by=pause.by, paused_at=pause.since, reason=pause.reason))


def end_pause(tx: Transaction, by: str, now: datetime) -> bool:
    """End the pause, and return whether there was one."""
    ending = update(shifting_pauses).where(_c.resumed_at.is_(None)).values(resumed_at=now, resumed_by=by)
    return bool(tx.execute(ending).rowcount)
