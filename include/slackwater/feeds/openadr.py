"""Demand-response events from a utility's OpenADR 3.0 or 3.1 server."""

from datetime import timedelta
from typing import Any, Literal

from slackwater.common.fields import Name, Section, Text
from slackwater.errors import InputError
from slackwater.feeds.base import Feed, Fetch, Harvest, Url
from slackwater.feeds.http import FeedError, Service, Token
from slackwater.feeds.openadr_client import OpenAdrClient
from slackwater.feeds.openadr_timing import EventSlice, slices
from slackwater.feeds.parsing import number
from slackwater.signals.events import MAX_REASON, GridEvent, Stress

_MAX_WINDOWS = 20_000
_SIMPLE: dict[float | None, Stress] = {0: "low", 1: "medium", 2: "high", 3: "high"}
_ALERTS: dict[str, Stress] = {
    "ALERT_GRID_EMERGENCY": "high",
    "ALERT_BLACK_START": "high",
    "ALERT_FLEX_ALERT": "medium",
    "ALERT_POSSIBLE_OUTAGE": "medium",
}
_KW = {"W": 0.001, "KW": 1.0, "MW": 1000.0}
_PER_MWH = {"KWH": 1000.0, "MWH": 1.0}


class OpenAdrOptions(Section):
    site: Name
    """The site that is enrolled."""
    base_url: Url
    token_url: Url | None = None
    """Default: /auth/token under base_url."""
    scope: Text | None = None
    program: Text | None = None
    """The program's id. Default: all that the account can see."""
    targets: tuple[Text, ...] = ()
    """Names that stand for this site. An event that targets only others is skipped. Default: all of the account's."""
    prices: Literal["ignore", "surcharge"] = "ignore"
    """Whether the program's PRICE is an extra charge on top of the zone's price."""


class OpenAdrFeed(Feed[OpenAdrOptions]):
    options_model = OpenAdrOptions
    needs = ("login", "password")
    service = Service("The OpenADR server", gap_seconds=0.2, hints={400: "Check the client's id and secret."})

    @property
    def every(self) -> timedelta:
        return timedelta(minutes=1)

    def fetch(self, request: Fetch) -> Harvest:
        site, now, notes = request.fleet.site(self.options.site), request.now, []
        if site.zone is None and self.options.prices == "surcharge":
            raise InputError(f"options.prices: the site {site.name} has no zone to which a surcharge could be added.")
        place = {"site": site.name, "zone": site.zone}
        events = [GridEvent(id="watching", start=now, end=now + request.holds_for, stress="low", **place)]
        token = Token(lambda: self._login(request), lasts_seconds=600)
        client = OpenAdrClient(request.http, self.options.base_url, token, self.options.targets)
        measured = (
            {"IMPORT_CAPACITY_LIMIT", "PRICE"} if self.options.prices == "surcharge" else {"IMPORT_CAPACITY_LIMIT"}
        )
        for event in filter(self._is_for_us, client.events(self.options.program)):
            reason = f"OpenADR: {event.get('eventName') or event['id']}"[: MAX_REASON // 2]
            for part in slices(event, now):
                described = client.descriptor(event, part.kind) if part.kind in measured else {}
                try:
                    terms, said = self._terms(part, described), reason
                except FeedError as error:
                    # The utility asks for something, so the site is under stress even if the figure cannot be used.
                    terms, said = {"stress": "medium"}, f"{reason}: {error}"
                    notes.append(said)
                if terms:
                    name = f"{event['id']} {part.kind} {part.position}"
                    events.append(GridEvent(id=name, start=part.start, end=part.end, reason=said, **place, **terms))
                if len(events) > _MAX_WINDOWS:
                    raise FeedError(f"The events hold more than the limit of {_MAX_WINDOWS:,} windows.")
        return Harvest(events=events, notes=sorted({*notes, *client.notes}))

    def _login(self, request: Fetch) -> str:
        form = {"grant_type": "client_credentials", "client_id": request.credentials.login}
        form |= {"client_secret": request.credentials.key} | ({"scope": s} if (s := self.options.scope) else {})
        url = self.options.token_url or f"{self.options.base_url}/auth/token"
        return request.http.request("POST", url, data=form).token("access_token")

    def _is_for_us(self, event: dict[str, Any]) -> bool:
        targets = event.get("targets") or []
        names = {
            str(name) for target in targets for name in (target["values"] if isinstance(target, dict) else [target])
        }
        return not (names and self.options.targets) or not names.isdisjoint(self.options.targets)

    def _terms(self, part: EventSlice, described: dict[str, Any]) -> dict[str, Any]:
        unit, currency = (str(described.get(name) or "no unit").upper() for name in ("units", "currency"))
        if part.kind in _ALERTS:
            return {"stress": _ALERTS[part.kind]}
        if part.kind == "SIMPLE":
            return {"stress": _SIMPLE.get(number(part.value), "medium")}
        if part.kind == "IMPORT_CAPACITY_LIMIT":
            if unit not in _KW or (limit := number(part.value, _KW[unit])) is None or limit < 0:
                raise FeedError(
                    f"the limit of {part.value!r:.20} in {unit:.20} is NOT applied. It must be in W, KW or MW."
                )
            return {"limit_kw": limit}
        if part.kind == "PRICE" and self.options.prices == "surcharge":
            if currency != "USD" or unit not in _PER_MWH:
                raise FeedError(
                    f"the price in {currency:.20} per {unit:.20} is NOT applied. It must be in USD per KWH."
                )
            extra = number(part.value, _PER_MWH[unit])
            return {"surcharge_usd_per_mwh": extra} if extra and extra > 0 else {}
        return {}
