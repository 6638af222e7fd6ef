"""The page's list of grid events, and its button that ends one. These routes are internal."""

import logging
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Body, HTTPException

from slackwater.feeds.manual import ManualEvents
from slackwater.reporting.views.events import EventRow, event_rows
from slackwater_airflow.web.guards import Operator, Reader
from slackwater_airflow.web.ledgers import OpenLedger

log = logging.getLogger(__name__)
router = APIRouter(prefix="/data", include_in_schema=False)


@dataclass(frozen=True)
class EventList:
    rows: list[EventRow]
    may_end: bool


@router.get("/events")
def read_events(caller: Reader, ledger: OpenLedger) -> EventList:
    with ledger.reading() as tx:
        return EventList(event_rows(tx), caller.may_operate())


@router.post("/end-event", status_code=204)
def end_event(caller: Operator, ledger: OpenLedger, name: Annotated[str, Body(embed=True, max_length=1000)]) -> None:
    ending = ManualEvents(ledger.store, ledger.config.fleet).end(ledger.clock(), name)
    if not ending.changed:
        raise HTTPException(409, ending.message)
    log.info("%s ended the grid event %r.", caller.name, name)
    ledger.try_to_replan()
