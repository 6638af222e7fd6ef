"""Grid events that a person enters."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from pydantic import ValidationError

from slackwater.common.fields import findings
from slackwater.common.times import format_duration, format_instant
from slackwater.config import Fleet
from slackwater.errors import InputError, suggest
from slackwater.signals.events import GridEvent
from slackwater.signals.store.events import events_between, replace_events
from slackwater.store import Database

MANUAL = "manual"
"""The `source` of these events."""
LONGEST = timedelta(days=31)
FURTHEST = timedelta(days=366)


class EventEnding(NamedTuple):
    changed: bool
    message: str


@dataclass(frozen=True)
class ManualEvents:
    store: Database
    fleet: Fleet
    source: str = MANUAL
    """Must contain no slash, since that marks a feed's source."""

    def enter(self, now: datetime, **fields: Any) -> GridEvent:
        """Store a `GridEvent` with these fields, replacing any with the same id. A site implies its zone."""
        zone, zones = fields.get("zone"), {site.zone for site in self.fleet.sites if site.zone}
        if zone and zone not in zones:
            raise InputError(f"zone: no site is in {zone!r}. {suggest(zone, zones)}")
        if fields.get("site"):
            site = self.fleet.site(fields["site"])
            if zone and zone != site.zone:
                raise InputError(f"zone: the site {site.name} is not in {zone}. Give only the site.")
            fields["zone"] = site.zone
        try:
            event = GridEvent.model_validate(fields | {"source": self.source})
        except ValidationError as error:
            found = (found for detail in error.errors() for found in findings(detail))
            raise InputError(" ".join(f"{at[0]}: {cause}" if at else cause for at, cause in found)) from None
        if event.end - event.start > LONGEST or not now < event.end < now + FURTHEST:
            limits = f"may last {format_duration(LONGEST)} at most, and must end within the next year"
            raise InputError(f"An event {limits}. This one ends at {format_instant(event.end)}.")
        with self.store.write() as tx:
            replace_events(tx, self.source, [event], now, only=event.id)
        return event

    def end(self, now: datetime, name: str) -> EventEnding:
        """End an event now, or drop it if it has not begun. One that is over stays as it is."""
        with self.store.write() as tx:
            events = [one for one in events_between(tx, now - LONGEST, now + FURTHEST) if one.source == self.source]
            if not (own := [event for event in events if event.id == name]):
                raise InputError(f"No event is called {name!r}. {suggest(name, {event.id for event in events})}")
            replace_events(tx, self.source, [], now, only=name)
        if own[-1].end <= now:
            return EventEnding(
                False, f"{name} was already over, since {format_instant(own[-1].end)}. Nothing was changed."
            )
        return EventEnding(True, f"Ended {name}." if own[-1].start <= now else f"Withdrew {name}, which had not begun.")
