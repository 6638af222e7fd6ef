"""The grid events that bear on the fleet: those in force, those ahead, and those of the last day."""

from datetime import timedelta
from typing import Literal

from slackwater.batch.jobs import Record
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.feeds.manual import FURTHEST, MANUAL
from slackwater.signals.events import GridEvent
from slackwater.signals.store.events import events_between

EventState = Literal["in_force", "ahead", "over"]
_SHOWN_FOR = timedelta(days=1)


class EventRow(Record):
    event: GridEvent
    state: EventState
    can_end: bool
    """Only an event that a person entered can be ended. A feed would bring its own back."""


def event_rows(tx: LedgerTransaction) -> list[EventRow]:
    """The open events by their start, and then those that are over, the latest first. Mere calm is left out."""
    rows = []
    for event in events_between(tx, tx.now - _SHOWN_FOR, tx.now + FURTHEST):
        state: EventState = "over" if event.end <= tx.now else "ahead" if event.start > tx.now else "in_force"
        is_calm = event.stress == "low" and event.limit_kw is None and event.surcharge_usd_per_mwh is None
        is_manual = event.source == MANUAL
        if is_manual or (not is_calm and any(map(event.applies_to, tx.config.fleet.sites))):
            rows.append(EventRow(event=event, state=state, can_end=is_manual and state != "over"))
    return [row for row in rows if row.state != "over"] + [row for row in reversed(rows) if row.state == "over"]
