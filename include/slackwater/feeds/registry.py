"""Feed types by name, and the feeds that fleet.yaml sets up."""

from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

from slackwater.config.document import Document
from slackwater.config.fleet import FeedEntry
from slackwater.config.fleet_file import fleet_in
from slackwater.errors import InputError, suggest
from slackwater.feeds.base import Feed

ENTRY_POINTS = "slackwater.feeds"
BUILT_IN = {
    "agent": "AgentFeed",
    "aws": "AwsFeed",
    "azure": "AzureFeed",
    "azure_monitor": "AzureMonitorFeed",
    "caiso": "CaisoFeed",
    "cloudwatch": "CloudWatchFeed",
    "dcgm": "DcgmFeed",
    "ecb": "EcbFeed",
    "electricity_maps": "ElectricityMapsFeed",
    "energy_charts": "EnergyChartsFeed",
    "entsoe": "EntsoeFeed",
    "ercot": "ErcotFeed",
    "ercot_condition": "ErcotConditionFeed",
    "file": "FileFeed",
    "gcp": "GcpFeed",
    "generated": "GeneratedFeed",
    "neso": "NesoFeed",
    "open_meteo": "OpenMeteoFeed",
    "openadr": "OpenAdrFeed",
    "pjm": "PjmFeed",
    "pjm_postings": "PjmPostingsFeed",
    "price_stress": "PriceStressFeed",
    "tariff": "TariffFeed",
    "watttime": "WattTimeFeed",
}
"""Each type's class, in the module of the type's name."""
POWER_TYPES = ("agent", "azure_monitor", "cloudwatch", "dcgm")
"""Fetched by the telemetry DAG, and not by the ingest DAG."""


def feed_type(name: str) -> type[Feed[Any]]:
    """Only the type that is asked for is imported, so a broken one stops no other."""
    if name in BUILT_IN:
        point = EntryPoint(name, f"slackwater.feeds.{name}:{BUILT_IN[name]}", ENTRY_POINTS)
    elif name in (installed := entry_points(group=ENTRY_POINTS)).names:
        point = installed[name]
    else:
        raise InputError(f"{name!r} is not a type of feed. {suggest(name, [*BUILT_IN, *installed.names])}")
    try:
        found = point.load()
    except Exception as error:
        raise InputError(f"{point.value} cannot be loaded: {type(error).__name__}: {error}") from None
    if not (isinstance(found, type) and issubclass(found, Feed) and hasattr(found, "options_model")):
        raise InputError(f"{point.value} is not a subclass of Feed with an options_model.")
    return found


class FleetFeeds:
    """The feeds of one fleet.yaml. Each is checked when it is opened, so that a mistake in one stops no other."""

    def __init__(self, fleet_path: Path) -> None:
        self._document = Document(fleet_path)
        self.fleet, self.folder = fleet_in(self._document), fleet_path.parent
        self._names = [entry.name for entry in self.fleet.feeds]

    def entry(self, name: str) -> FeedEntry:
        if name not in self._names:
            raise InputError(f"{self._document.path}: no feed is called {name!r}. {suggest(name, self._names)}")
        return self.fleet.feeds[self._names.index(name)]

    def open(self, name: str) -> Feed[Any]:
        entry = self.entry(name)
        at = ("feeds", self._names.index(name))
        if entry.fallback and (cause := self._unfit_fallback(entry.fallback)):
            raise InputError(self._document.describe((*at, "fallback"), cause))
        try:
            kind = feed_type(entry.type)
        except InputError as error:
            raise InputError(self._document.describe((*at, "type"), str(error))) from None
        return kind(self._document.validate(kind.options_model, (*at, "options")))

    def _unfit_fallback(self, name: str) -> str | None:
        if name not in self._names:
            return f"no feed is called {name!r}. {suggest(name, self._names)}"
        return f"{name} has a fallback itself, which a fallback may not." if self.entry(name).fallback else None

    def is_fallback(self, name: str) -> bool:
        return not self.entry(name).fallback and any(entry.fallback == name for entry in self.fleet.feeds)

    def outranking(self, name: str) -> list[str]:
        """The sources that win over this feed: any over a fallback, real time over day-ahead, then the first listed."""
        ranked = sorted(self.fleet.feeds, key=lambda entry: (self.is_fallback(entry.name), self._day_ahead(entry)))
        return [entry.source for entry in ranked[: ranked.index(self.entry(name))]]

    def _day_ahead(self, entry: FeedEntry) -> bool:
        try:
            return self.open(entry.name).day_ahead
        except InputError:
            return True
