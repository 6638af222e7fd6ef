"""Forecasts of wind, sun and temperature from Open-Meteo, as means over some points of a zone."""

import logging
from datetime import timedelta
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field

from slackwater.common.times import to_epoch
from slackwater.errors import InputError
from slackwater.feeds.base import Feed, Fetch, SeriesOptions, safe_url
from slackwater.feeds.http import FeedError, Service
from slackwater.feeds.parsing import DAY
from slackwater.signals.covariates import LEAD_SECONDS
from slackwater.signals.curve import Floats
from slackwater.signals.file import signals_table
from slackwater.signals.kinds import RADIATION, TEMPERATURE, WIND_SPEED, SeriesKey

log = logging.getLogger(__name__)
_HOUR = 3600
_DAYS = 5
_VARIABLES = {
    WIND_SPEED: ("wind_speed_100m", "m/s", 0),
    RADIATION: ("shortwave_radiation", "W/m²", 0),
    TEMPERATURE: ("temperature_2m", "°C", 273.15),
}
"""By signal: Open-Meteo's name and unit, and what is added to its values."""
_EARLIER_RUN, _EARLIER_BY = "_previous_day1", 18 * _HOUR
"""The forecast from the run a day before, and how far ahead it was known: a run takes up to six hours to come out."""
_POINTS = {
    "DE": ((54.3, 8.7), (52.8, 13.0), (51.5, 7.8), (48.6, 11.0)),
    "FR": ((49.9, 2.6), (48.7, 4.5), (47.3, -0.5), (43.7, 2.5)),
    "GB": ((57.4, -3.5), (55.3, -3.8), (53.7, 0.3), (51.6, -1.0)),
    "US-CAL-CISO": ((38.0, -121.7), (36.3, -119.9), (35.0, -118.3), (33.9, -116.6)),
    "US-MIDA-PJM": ((40.9, -88.3), (40.8, -84.4), (39.2, -79.2), (38.9, -77.3)),
    "US-NY-NYIS": ((44.8, -73.9), (43.8, -75.6), (42.6, -78.2), (40.8, -73.9)),
    "US-TEX-ERCO": ((35.0, -101.5), (32.3, -100.4), (31.5, -96.8), (27.3, -97.7)),
}
"""Rough centres of each zone's wind farms, solar parks and demand."""

_Point = tuple[Annotated[float, Field(ge=-90, le=90)], Annotated[float, Field(ge=-180, le=180)]]


def past_runs_url(url: str) -> str:
    """Open-Meteo serves earlier runs from hosts of their own. A self-hosted server has one address for both."""
    return url.replace("api.open-meteo.com", "previous-runs-api.open-meteo.com")


class OpenMeteoOptions(SeriesOptions):
    points: Annotated[tuple[_Point, ...], Field(min_length=1, max_length=20)] | None = None
    """Each is a latitude and a longitude. Some zones have defaults."""


class OpenMeteoFeed(Feed[OpenMeteoOptions]):
    options_model = OpenMeteoOptions
    needs = ("host",)
    service = Service("Open-Meteo", ban_seconds=60, hints={400: "Check the connection's host and API key."})

    @property
    def every(self) -> timedelta:
        return timedelta(hours=6)

    def fetch(self, request: Fetch) -> pd.DataFrame:
        """The coming days as forecast now, and hours that the store lacks as they were forecast a day ahead."""
        host, now = request.credentials.host.strip(), to_epoch(request.now)
        try:
            url = safe_url(host if "://" in host else f"https://{host}")
        except (InputError, ValueError) as error:
            raise InputError(f"The host of the Open-Meteo connection {error}") from None
        rows = self._rows(request, url, "", {"forecast_days": _DAYS})
        coming = rows[rows["start"] >= now + LEAD_SECONDS].assign(known_at=now)
        if request.last_success:
            coming = coming[coming["value"] != self._stored(request, coming)]
        if request.reached is None or request.reached < request.now - (_DAYS - 1) * DAY:
            past = self._past(request, past_runs_url(url))
            past = past[past["start"] < now + LEAD_SECONDS]
            coming = pd.concat([past.assign(known_at=past["start"] - _EARLIER_BY), coming])
        start, signal, value, known_at = (coming[name].to_numpy() for name in ("start", "signal", "value", "known_at"))
        return signals_table(start, start + _HOUR, self.options.zone, signal, value, known_at, "open_meteo")

    def _stored(self, request: Fetch, rows: pd.DataFrame) -> Floats:
        """What the store has for each row's hour."""
        curves = {signal: request.known(SeriesKey(self.options.zone, signal), request.now) for signal in _VARIABLES}
        return np.array([curves[signal].at(start) for signal, start in zip(rows["signal"], rows["start"], strict=True)])

    def _past(self, request: Fetch, url: str) -> pd.DataFrame:
        first, last = request.since(self.options.history), request.now + DAY
        try:
            return self._rows(request, url, _EARLIER_RUN, {"start_date": first.date(), "end_date": last.date()})
        except FeedError as error:
            if not (error.denied or error.status == 400):
                raise
            log.warning("The plan has no past forecasts, so weather counts once two weeks are stored. %s", error)
            return pd.DataFrame({"start": np.zeros(0, np.int64), "signal": "", "value": 0.0})

    def _rows(self, request: Fetch, url: str, run: str, days: dict[str, Any]) -> pd.DataFrame:
        """start, signal and value. Open-Meteo stamps an hour's radiation at its end, so each stamp ends an hour."""
        if not (points := self.options.points or _POINTS.get(self.options.zone)):
            raise InputError(f"options.points is required, since only {', '.join(_POINTS)} have defaults.")
        latitudes, longitudes = (",".join(map(str, each)) for each in zip(*points, strict=True))
        query = {"latitude": latitudes, "longitude": longitudes, "timeformat": "unixtime", "wind_speed_unit": "ms"}
        query |= {"hourly": ",".join(name + run for name, *_ in _VARIABLES.values()), **days}
        if key := request.credentials.key:
            query["apikey"] = key
        reply = request.http.get(f"{url}/v1/forecast", query)
        places = found if isinstance(found := reply.json(), list) else [reply.json("hourly")]
        if len(places) != len(points) or any(one["hourly"]["time"] != places[0]["hourly"]["time"] for one in places):
            raise FeedError(f"Open-Meteo did not answer with the same hours for each of {len(points)} points.")
        starts, tables = np.array(places[0]["hourly"]["time"], np.int64) - _HOUR, []
        for signal, (name, unit, offset) in _VARIABLES.items():
            values = np.array([one["hourly"][name + run] for one in places], np.float64).mean(axis=0) + offset
            known = ~np.isnan(values)
            if known.any() and (given := places[0]["hourly_units"][name + run]) != unit:
                raise FeedError(f"Open-Meteo gave {name} in {given!r:.20}, not {unit}.")
            if not ((values[known] >= 0) & (values[known] < 2000)).all():
                raise FeedError(f"Open-Meteo gave an impossible value of {name}.")
            tables.append(pd.DataFrame({"start": starts, "signal": signal, "value": values.round(2)})[known])
        return pd.DataFrame(pd.concat(tables))
