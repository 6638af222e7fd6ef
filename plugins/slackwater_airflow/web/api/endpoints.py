"""List endpoints, and wake one."""

from datetime import datetime
from typing import Annotated

from fastapi import HTTPException, Response
from pydantic import ConfigDict, Field

from slackwater.batch.intake.advice import ApiModel
from slackwater.batch.intake.keys import IdempotentWrite
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.common.fields import Duration, Section
from slackwater.config.endpoints import Endpoint
from slackwater.endpoints.autoscaling.store import wake_of
from slackwater.endpoints.autoscaling.wakes import USUAL_STAY, wake_within
from slackwater.endpoints.migration import store as moves
from slackwater.endpoints.store import replicas as endpoints
from slackwater.errors import InputError
from slackwater_airflow.web.api.conventions import IdempotencyKey, Page, mark_repeat, problems, routes
from slackwater_airflow.web.guards import Writer
from slackwater_airflow.web.ledgers import OpenLedger

router = routes("endpoints")


class WakeRequest(Section):
    """How long to keep an endpoint awake."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"stay": "2h", "replicas": 2, "reason": "A load test"}]})

    stay: Duration = Field(default_factory=lambda: USUAL_STAY)
    """Default: 30m. At most 7d. It replaces the last wake, so 0 ends that."""
    replicas: Annotated[int, Field(ge=1)] | None = None
    """The least to keep. Default: the count that it had before it slept."""
    reason: str = ""


class WakeResponse(ApiModel):
    endpoint: str
    asked_at: datetime
    until: datetime
    replicas: int | None
    reason: str
    acts: bool
    """False while `endpoints.mode` in the policy is `observe`: the wake is then recorded, and changes no service."""


class PresenceResponse(ApiModel):
    """An endpoint at one site. A figure is null until it has been seen."""

    site: str
    replicas: int | None
    ready: int | None
    observed_at: datetime | None
    cold_start_seconds: float | None


class EndpointResponse(ApiModel):
    name: str
    kind: str
    namespace: str
    home: str
    serving_site: str
    min_replicas: int
    max_replicas: int
    migrating: bool
    can_wake: bool
    """It has `scaling` in fleet.yaml."""
    wake: WakeResponse | None
    """The one in force."""
    sites: list[PresenceResponse]


@router.get("/endpoints")
def list_endpoints(ledger: OpenLedger) -> Page[EndpointResponse]:
    with ledger.reading() as tx:
        return Page(items=_shown(tx, list(endpoints.known_endpoints(tx, tx.config.fleet).values())))


@router.get("/endpoints/{name}", responses=problems(404))
def get_endpoint(ledger: OpenLedger, name: str) -> EndpointResponse:
    with ledger.reading() as tx:
        return _shown(tx, [_named(tx, name)])[0]


@router.post("/endpoints/{name}/wake", status_code=202, responses=problems(404, 413))
def wake_endpoint(
    caller: Writer,
    ledger: OpenLedger,
    name: str,
    key: IdempotencyKey,
    response: Response,
    body: WakeRequest | None = None,
) -> WakeResponse:
    """The next scaling round acts on it, within a minute. The endpoint's `ready` shows when it serves."""
    caller.require(caller.may_change(), "wake endpoints. That takes the right to edit any DAG's task instances")
    body = body or WakeRequest()
    once = IdempotentWrite.of(f"api:{caller.name}", key, "wake", name, body.model_dump(mode="json"))
    with ledger.locked() as tx:
        if first := once.stored_response(tx):
            mark_repeat(response, is_new=False)
            return WakeResponse.model_validate_json(first)
        asked = wake_within(tx, _named(tx, name).name, body.stay, body.replicas, body.reason)
        answer = WakeResponse(**asked._asdict(), acts=tx.config.policy.endpoints.acts)
        once.save_response(tx, answer.model_dump_json())
    return answer


def _named(tx: LedgerTransaction, name: str) -> Endpoint:
    try:
        return endpoints.endpoint_named(tx, tx.config.fleet, name)
    except InputError as error:
        raise HTTPException(404, str(error)) from None


def _shown(tx: LedgerTransaction, listed: list[Endpoint]) -> list[EndpointResponse]:
    acts = tx.config.policy.endpoints.acts
    seen, migrating = endpoints.presences(tx), moves.open_migrations(tx)
    wakes = {one.name: wake for one in listed if (wake := wake_of(tx, one.name)) and wake.until > tx.now}
    return [
        EndpointResponse(
            **{name: getattr(one, name) for name in ("name", "kind", "namespace", "home")},
            serving_site=moves.serving_site(tx, one),
            min_replicas=one.replicas.min,
            max_replicas=one.replicas.max,
            migrating=one.name in migrating,
            can_wake=one.scaling is not None,
            wake=WakeResponse(**wakes[one.name]._asdict(), acts=acts) if one.name in wakes else None,
            sites=[PresenceResponse.model_validate(at, from_attributes=True) for at in seen if at.endpoint == one.name],
        )
        for one in listed
    ]
