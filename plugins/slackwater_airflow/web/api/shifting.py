"""Pause and resume all shifting."""

from slackwater.batch.intake.advice import ApiModel
from slackwater.batch.ledger.store.controls import Pause, paused
from slackwater.common.fields import Section
from slackwater_airflow.web.api.conventions import routes
from slackwater_airflow.web.guards import Operator
from slackwater_airflow.web.ledgers import OpenLedger

router = routes("shifting")


class Shifting(ApiModel):
    pause: Pause | None
    """Null unless shifting is paused."""


class PauseRequest(Section):
    reason: str = ""


@router.get("/shifting")
def get_shifting(ledger: OpenLedger) -> Shifting:
    with ledger.reading() as tx:
        return Shifting(pause=paused(tx))


@router.post("/pause")
def pause_shifting(caller: Operator, ledger: OpenLedger, body: PauseRequest | None = None) -> Shifting:
    """Start every job as early as possible, until resumed. A pause that is in force stays as it is."""
    return Shifting(pause=ledger.pause_shifting(caller.name, body.reason if body else ""))


@router.post("/resume")
def resume_shifting(caller: Operator, ledger: OpenLedger) -> Shifting:
    ledger.resume_shifting(caller.name)
    return Shifting(pause=None)
