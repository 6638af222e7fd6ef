"""Average carbon intensity, and its forecast where the plan has one, from Electricity Maps."""

from datetime import datetime, timedelta
from typing import Any, Literal

from slackwater.common.fields import Text
from slackwater.common.times import format_instant
from slackwater.feeds.base import Feed, Fetch, Harvest, Point, SeriesOptions, Url
from slackwater.feeds.http import FeedError, Service
from slackwater.feeds.parsing import DAY, HOUR, instant, number, spans, within
from slackwater.signals.kinds import CARBON, SeriesKey

_GRANULARITIES = {"1h": "hourly", "15m": "15_minutes", "5m": "5_minutes"}
_STEPS = {"hourly": HOUR, "15_minutes": HOUR / 4, "5_minutes": HOUR / 12}


class ElectricityMapsOptions(SeriesOptions):
    grid: Text | None = None
    """Their name for the zone, if it is not `zone`."""
    step: Literal["1h", "15m", "5m"] = "1h"
    emissions: Literal["lifecycle", "direct"] = "lifecycle"
    forecast: bool = True
    base_url: Url = "https://api.electricitymaps.com/v4"


class ElectricityMapsFeed(Feed[ElectricityMapsOptions]):
    options_model = ElectricityMapsOptions
    needs = ("password",)
    service = Service(
        "Electricity Maps",
        hints={
            401: "Either the token is wrong, or the plan does not cover this zone, or requests came too fast.",
            403: "The plan does not cover this zone or route.",
        },
        throttles_with=401,
    )

    @property
    def every(self) -> timedelta:
        return timedelta(minutes=5)

    def fetch(self, request: Fetch) -> Harvest:
        key, now, harvest = SeriesKey(self.options.zone, CARBON), request.now, Harvest()
        recent = within(self._points(request, "history", "history"), now - DAY - HOUR, now + HOUR)
        try:
            older = self._older(request, request.since(self.options.history), now - DAY + HOUR)
        except FeedError as error:
            if not error.denied:
                raise
            older = []
            harvest.notes.append("The plan has no history beyond a day, so forecasts start from that.")
        harvest.values[key] = older + recent
        if self.options.forecast:
            try:
                harvest.forecasts[key] = self._forecast(request)
            except FeedError as error:
                cause = "The plan has none: set options.forecast to false to stop asking." if error.denied else error
                harvest.notes.append(f"Slackwater's own forecast stands in for the vendor's. {cause}")
        return harvest

    def _older(self, request: Fetch, since: datetime, until: datetime) -> list[Point]:
        points = []
        for start, end in spans(since, until, 10 * DAY if self.options.step == "1h" else 2 * DAY):
            query = {"start": format_instant(start), "end": format_instant(end)}
            points += within(self._points(request, "past-range", "data", query), start, end)
        return points

    def _forecast(self, request: Fetch) -> list[Point]:
        try:
            points = self._points(request, "forecast", "forecast", {"horizonHours": 72}, attempts=1)
        except FeedError as error:
            if not (error.denied or error.status == 400):
                raise
            points = self._points(request, "forecast", "forecast", {"horizonHours": 24}, attempts=1)
        return within(points, request.now, request.now + 4 * DAY)

    def _points(
        self, request: Fetch, route: str, field: str, extra: dict[str, Any] | None = None, attempts: int = 4
    ) -> list[Point]:
        options, grid = self.options, self.options.grid or self.options.zone
        query = {"zone": grid, "temporalGranularity": _GRANULARITIES[options.step], **(extra or {})}
        # Unless told not to, it answers for the caller's own location when it does not know the zone.
        query |= {"emissionFactorType": options.emissions, "disableCallerLookup": "true"}
        url, headers = f"{options.base_url}/carbon-intensity/{route}", {"auth-token": request.credentials.key}
        found = request.http.get(url, query, headers=headers, attempts=attempts).json(field)
        for part in (found, *found[field]):
            for name in ("zone", "emissionFactorType"):
                if str(part.get(name) or query[name]).lower() != query[name].lower():
                    raise FeedError(
                        f"Electricity Maps answered for the {name} {part[name]!r:.40}, not {query[name]!r}."
                    )
        step = _STEPS[found.get("temporalGranularity") or query["temporalGranularity"]]
        return [
            Point(at := instant(row["datetime"]), at + step, number(row["carbonIntensity"])) for row in found[field]
        ]
