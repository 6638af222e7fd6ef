"""What a drill is to do."""

import math
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Literal

from pydantic import BaseModel

from slackwater.batch.ledger import curtailment
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.common.times import format_duration, format_instant
from slackwater.config.endpoints import Endpoint
from slackwater.endpoints.migration import store as moves
from slackwater.endpoints.migration.records import Fault
from slackwater.endpoints.placement.classes import classify
from slackwater.endpoints.placement.grid_stress import DRILL, canary_drill_id
from slackwater.endpoints.store import replicas
from slackwater.errors import InputError
from slackwater.signals.events import GridEvent

DrillKind = Literal["grid-stress", "bad-canary", "curtailment"]
SHORTEST, LONGEST = timedelta(minutes=1), timedelta(hours=6)
USUAL_SHARE = 0.75
"""The default power limit, as a share of the site's load."""


@dataclass(frozen=True)
class DrillRequest:
    kind: DrillKind
    site: str | None = None
    endpoint: str | None = None
    lasts: timedelta = timedelta(hours=1)
    fault: Fault = "slow"
    limit_kw: float | None = None
    dry_run: bool = False

    def __post_init__(self) -> None:
        if not SHORTEST <= self.lasts <= LONGEST:
            limits = f"{format_duration(SHORTEST)} and {format_duration(LONGEST)}"
            raise InputError(f"A drill's event lasts between {limits}, not {format_duration(self.lasts)}.")
        if self.limit_kw is not None and not 0 <= self.limit_kw <= 1e9:
            raise InputError(f"A power limit is between 0 and 1,000,000,000 kW, not {self.limit_kw:g}.")


class Drill(BaseModel, frozen=True):
    name: str
    kind: DrillKind
    site: str
    endpoints: tuple[str, ...]
    """The endpoints that it affects."""
    event: GridEvent
    fault: Fault | None = None

    def __str__(self) -> str:
        event = self.event
        what = {
            "grid-stress": f"the grid at {self.site} is under high stress",
            "bad-canary": f"{', '.join(self.endpoints)} is moved, and the judge sees a bad canary ({self.fault})",
            "curtailment": f"{self.site} may draw only {event.limit_kw or 0:,.1f} kW",
        }[self.kind]
        return f"Drill {self.name}: {what}, from {format_instant(event.start)} to {format_instant(event.end)}."


@dataclass
class DrillReport:
    lines: list[str] = field(default_factory=list)
    passed: bool = True

    def add(self, line: str, good: bool = True) -> None:
        self.lines.append(line)
        self.passed = self.passed and good

    def __str__(self) -> str:
        return "\n".join([*self.lines, "", "The drill passed." if self.passed else "The drill FAILED."])


def drill_for(tx: LedgerTransaction, request: DrillRequest) -> Drill | None:
    """Plan the requested drill. None if the project has nothing that it would affect."""
    fleet = tx.config.fleet
    known = replicas.known_endpoints(tx, fleet)
    serving = {name: moves.serving_site(tx, endpoint) for name, endpoint in known.items()}
    name = f"{request.kind}-{tx.now:%Y%m%dT%H%M%SZ}"
    site = fleet.site(request.site).name if request.site else _busiest(tx, request, list(serving.values()))
    here, start = [one for one in known if serving[one] == site], tx.now
    terms: dict[str, Any] = {"id": name, "stress": "high"}
    if request.kind == "bad-canary":
        if (chosen := _canary(tx, request, known)) is None:
            return None
        site, here = serving[chosen], [chosen]
        terms = {"id": canary_drill_id(name, request.fault, chosen), "stress": "low"}
    elif request.kind == "curtailment":
        start += curtailment.notice(tx)
        if not (load := curtailment.load_kw(tx, site, start)) and not here:
            return None
        usual = math.floor(1000 * USUAL_SHARE * load) / 1000
        terms = {"id": name, "limit_kw": usual if request.limit_kw is None else request.limit_kw}
    elif not here:
        return None
    place = {"site": site, "zone": fleet.site(site).zone, "source": DRILL, "reason": "a drill"}
    event = GridEvent.model_validate(terms | place | {"start": start, "end": start + request.lasts})
    fault = request.fault if request.kind == "bad-canary" else None
    return Drill(name=name, kind=request.kind, site=site, endpoints=tuple(here), event=event, fault=fault)


def _busiest(tx: LedgerTransaction, request: DrillRequest, serving: list[str]) -> str:
    def weight(site: str) -> tuple[float, int]:
        return curtailment.load_kw(tx, site, tx.now) if request.kind == "curtailment" else 0, serving.count(site)

    return max((site.name for site in tx.config.fleet.sites), key=weight)


def _canary(tx: LedgerTransaction, request: DrillRequest, known: dict[str, Endpoint]) -> str | None:
    """The endpoint for a bad-canary drill: the one named, or else the first that can move."""
    fleet = tx.config.fleet
    if request.endpoint:
        classed = classify(fleet, replicas.endpoint_named(tx, fleet, request.endpoint))
        if classed.move_class == "impossible":
            raise InputError(f"{request.endpoint} is never moved, so it has no canary. {classed.reason}")
        return request.endpoint
    return next((name for name, one in known.items() if classify(fleet, one).move_class != "impossible"), None)
