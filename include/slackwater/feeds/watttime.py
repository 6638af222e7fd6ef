"""Marginal carbon intensity and its forecast from WattTime."""

from datetime import timedelta
from typing import Any

from slackwater.common.fields import Text
from slackwater.feeds.base import Feed, Fetch, Harvest, Point, SeriesOptions, Url
from slackwater.feeds.http import FeedError, Service, Token
from slackwater.feeds.parsing import DAY, instant, number, spans, within
from slackwater.signals.kinds import MARGINAL_CARBON, SeriesKey

_G_PER_KWH = 0.45359237
"""One lb/MWh in g/kWh."""


class WattTimeOptions(SeriesOptions):
    region: Text | None = None
    """Such as CAISO_NORTH."""
    forecast: bool = True
    base_url: Url = "https://api.watttime.org"


class WattTimeFeed(Feed[WattTimeOptions]):
    options_model = WattTimeOptions
    needs = ("login", "password")
    service = Service(
        "WattTime",
        gap_seconds=0.2,
        hints={403: "Check the user name and password, and the region: a free account has only CAISO_NORTH."},
    )

    @property
    def every(self) -> timedelta:
        return timedelta(minutes=5)

    def fetch(self, request: Fetch) -> Harvest:
        zone, now = self.options.zone, request.now
        key, region = (
            SeriesKey(zone, MARGINAL_CARBON),
            self.options.region or request.of_region(zone, "watttime", "region"),
        )
        token, harvest = Token(lambda: self._login(request), lasts_seconds=25 * 60), Harvest({key: []})

        def points(route: str, query: dict[str, Any], attempts: int = 4) -> list[Point]:
            query |= {"region": region, "signal_type": "co2_moer"}
            reply = request.http.get(f"{self.options.base_url}/v3/{route}", query, token=token, attempts=attempts)
            return _points(reply.json("data", "meta"), region)

        for start, end in spans(request.since(self.options.history), now, 30 * DAY):
            past = points("historical", {"start": start.isoformat(), "end": end.isoformat()})
            harvest.values[key] += within(past, start, end)
        if self.options.forecast:
            try:
                harvest.forecasts[key] = within(points("forecast", {"horizon_hours": 72}, 2), now, now + 4 * DAY)
            except FeedError as error:
                harvest.notes.append(f"Slackwater's own forecast stands in for the vendor's. {error}")
        return harvest

    def _login(self, request: Fetch) -> str:
        headers = {"Authorization": f"Basic {request.credentials.basic_auth}"}
        return request.http.get(f"{self.options.base_url}/login", headers=headers).token("token")


def _points(found: dict[str, Any], region: str) -> list[Point]:
    wanted = {"region": region, "signal_type": "co2_moer", "units": "lbs_co2_per_mwh"}
    for name, value in wanted.items():
        if found["data"] and (given := str(found["meta"].get(name))).lower() != value.lower():
            raise FeedError(f"WattTime answered with the {name} {given!r:.40}, not {value!r}.")
    step = timedelta(seconds=found["meta"].get("data_point_period_seconds") or 300)
    return [
        Point(at := instant(row["point_time"]), at + step, number(row["value"], _G_PER_KWH)) for row in found["data"]
    ]
