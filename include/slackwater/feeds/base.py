"""The interface of a feed: its options, the request that it gets, and the result that it returns."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated, ClassVar, Generic, NamedTuple, TypeVar
from urllib.parse import urlsplit

import pandas as pd
from pydantic import AfterValidator

from slackwater.common.fields import Duration, Section, Text
from slackwater.config import Fleet
from slackwater.config.regions import REGIONS, RegionGrid
from slackwater.errors import InputError
from slackwater.feeds.http import FeedHttpClient, Service
from slackwater.feeds.secrets import Credentials
from slackwater.signals.curve import Curve
from slackwater.signals.events import GridEvent
from slackwater.signals.kinds import SeriesKey
from slackwater.signals.power.readings import PoolReadings
from slackwater.signals.store.freshness import last_reported
from slackwater.signals.store.series import known_curve
from slackwater.store import Database

Options = TypeVar("Options", bound=Section)


def safe_url(text: str) -> str:
    url = urlsplit(text)
    if url.username or url.password or url.query or url.fragment:
        raise InputError("may hold no login or query. Keys belong in a connection.")
    local = url.scheme == "http" and url.hostname in ("127.0.0.1", "::1", "localhost")
    if not url.hostname or url.port == 0 or not (local or url.scheme == "https"):
        raise InputError("must start with https://. Plain http is for this machine only.")
    return text.rstrip("/")


def _recent(history: timedelta) -> timedelta:
    if history > timedelta(days=90):
        raise InputError("may be at most 90d. Bring in older values with `slackwater signals import`.")
    return history


Url = Annotated[str, AfterValidator(safe_url)]
History = Annotated[Duration, AfterValidator(_recent)]


class SeriesOptions(Section):
    """The options of most feeds."""

    zone: Text
    """The zone, as fleet.yaml names it, that the values are stored under."""
    history: History = timedelta(days=60)
    """How far back the first fetch goes."""


class Point(NamedTuple):
    """A value over [start, end). None is unknown, and is not stored."""

    start: datetime
    end: datetime
    value: float | None


@dataclass
class Harvest:
    """The result of one fetch. Repeating earlier values is harmless. Where points overlap, the last wins."""

    values: dict[SeriesKey, list[Point]] = field(default_factory=dict)
    forecasts: dict[SeriesKey, list[Point]] = field(default_factory=dict)
    events: list[GridEvent] | None = None
    """All current events. An event that an earlier fetch returned and this one omits is ended."""
    notes: list[str] = field(default_factory=list)
    """Warnings to log after a successful fetch."""
    power: PoolReadings | None = None
    """Only from the built-in feeds of power readings."""


@dataclass(frozen=True)
class Fetch:
    """One request to a feed."""

    now: datetime
    last_success: datetime | None
    """None on the first fetch with these options, which should backfill history."""
    fleet: Fleet
    folder: Path
    """Where fleet.yaml lies. Relative paths start here."""
    credentials: Credentials = field(default_factory=Credentials)
    reached: datetime | None = None
    """Up to when the feed's values are stored already."""
    holds_for: timedelta = timedelta(minutes=30)
    """The time to live of a state that is read now and has no end of its own."""
    _http: FeedHttpClient | None = None
    _store: Database | None = None

    @property
    def http(self) -> FeedHttpClient:
        if self._http is None:
            raise TypeError("this request was made without a client")
        return self._http

    def since(self, history: timedelta, revised_within: timedelta = timedelta(hours=3)) -> datetime:
        """The whole hour from which to fetch: `history` ago, or `revised_within` before the stored values end."""
        start = max(self.now - history, self.reached - revised_within) if self.reached else self.now - history
        return start.replace(minute=0, second=0, microsecond=0)

    def known(self, key: SeriesKey, since: datetime) -> Curve:
        """What the store has of a series."""
        if self._store is None:
            return Curve.empty()
        with self._store.read() as tx:
            return known_curve(tx, key, since, self.now)

    def latest_reported(self, key: SeriesKey) -> Point | None:
        """The latest value that was not known in advance, if it is no older than `holds_for`."""
        if self._store is None:
            return None
        with self._store.read() as tx:
            found = last_reported(tx, key, self.now - self.holds_for, self.now)
        return Point(*found) if found else None

    def of_region(self, zone: str, part: str, option: str) -> str:
        """The default of `option`: the `RegionGrid` field `part`, on which the zone's cloud regions must agree."""
        regions = [site.cloud_region for site in self.fleet.sites if site.zone == zone and site.cloud_region]
        found = {getattr(REGIONS.get(region, RegionGrid(zone)), part) for region in regions}
        if len(found) != 1 or None in found:
            raise InputError(f"options.{option} is required, since no cloud_region of a site in {zone} settles it.")
        return str(found.pop())


class Feed(ABC, Generic[Options]):
    """A source of signals, grid events or power readings. Subclasses implement `fetch`."""

    options_model: ClassVar[type[Section]]
    service: ClassVar[Service] = Service("The source")
    needs: ClassVar[tuple[str, ...]] = ()
    """The connection fields that it requires: login, password, or the name of an extra field."""

    def __init__(self, options: Options) -> None:
        self.options = options

    @property
    def every(self) -> timedelta:
        """How often it is worth fetching. By default, on every run."""
        return timedelta(0)

    @property
    def day_ahead(self) -> bool:
        """Whether its values are set in advance. A feed of real-time values then takes precedence."""
        return False

    def known_at(self, point: Point) -> datetime:
        """When a backfilled value was published."""
        return point.end

    @abstractmethod
    def fetch(self, request: Fetch) -> Harvest | pd.DataFrame:
        """Fetch new values. Return a signals table if the source knows when each value became known."""
