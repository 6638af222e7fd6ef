"""Made-up signals for demos and tests. A value depends on the seed, the series and the time, and on nothing else."""

import zlib
from datetime import timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from pydantic import field_validator

from slackwater.common.fields import Duration, Instant, Section, Text
from slackwater.common.times import from_epoch, to_epoch
from slackwater.config import Fleet
from slackwater.config.fleet import TimeWindow
from slackwater.errors import InputError
from slackwater.feeds.base import Feed, Fetch
from slackwater.signals.curve import Floats, Ints
from slackwater.signals.kinds import CARBON, COLUMNS, GENERATED, PRICE, SPOT_AVAILABLE, SPOT_PRICE, SeriesKey

_HOUR, _DAY = 3600, 86400


class Spike(TimeWindow):
    """Sets the price of every hour that it touches."""

    zone: Text
    usd_per_mwh: float


class GeneratedOptions(Section):
    seed: int = 0
    history: Duration = timedelta(days=60)
    """How far back the first fetch goes."""
    origin: Instant = from_epoch(0)
    """An instant at which an hourly value begins."""
    spikes: tuple[Spike, ...] = ()

    @field_validator("history")
    @classmethod
    def _bounded(cls, history: timedelta) -> timedelta:
        if history > timedelta(days=366):
            raise InputError("may be at most 366d.")
        return history


class GeneratedFeed(Feed[GeneratedOptions]):
    """Hourly values for every zone and spot market of the fleet. Prices are known a day ahead, carbon afterwards."""

    options_model = GeneratedOptions

    def fetch(self, request: Fetch) -> pd.DataFrame:
        now = to_epoch(request.now)
        first = max(to_epoch(request.now - self.options.history), to_epoch(request.last_success or from_epoch(0)))
        first -= (first - to_epoch(self.options.origin)) % _HOUR + _HOUR
        starts = np.arange(first, now + 2 * _DAY, _HOUR)
        tables = [self._series(key, zone, starts) for key, zone in _series_of(request.fleet).items()]
        table = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=list(COLUMNS))
        table = table[table["known_at"] <= now]
        times = {name: pd.to_datetime(table[name], unit="s", utc=True) for name in ("start", "end", "known_at")}
        return table.assign(**times)[list(COLUMNS)]

    def _series(self, key: SeriesKey, timezone: ZoneInfo, starts: Ints) -> pd.DataFrame:
        known_at = {PRICE: starts - starts % _DAY - 11 * _HOUR, CARBON: starts + _HOUR}.get(key.signal, starts)
        values = self._values(key, timezone, starts).round(2)
        for spike in self.options.spikes:
            if key == (spike.zone, PRICE):
                values[(starts < to_epoch(spike.end)) & (starts + _HOUR > to_epoch(spike.start))] = spike.usd_per_mwh
        columns = {"start": starts, "end": starts + _HOUR, "value": values, "known_at": known_at}
        return pd.DataFrame(columns | key._asdict() | {"source": GENERATED})

    def _values(self, key: SeriesKey, timezone: ZoneInfo, starts: Ints) -> Floats:
        local = pd.to_datetime(starts, unit="s", utc=True).tz_convert(timezone)
        hour = local.hour.to_numpy() + local.minute.to_numpy() / 60
        sun, evening = np.exp(-(((hour - 13) / 3.2) ** 2)), np.exp(-(((hour - 19) / 2.2) ** 2))
        level = 1 + 0.3 * self._noise(key.zone, "level", np.zeros_like(starts), _DAY)
        weather = self._noise(key.zone, "weather", starts, 36 * _HOUR)
        jitter = self._noise(key.zone, key.signal, starts, 3 * _HOUR)
        shapes = {
            PRICE: 45 * level * (1 - 0.55 * sun + 0.8 * evening + 0.3 * weather + 0.12 * jitter),
            CARBON: 330 * level * (1 - 0.4 * sun + 0.2 * evening + 0.15 * weather + 0.04 * jitter),
            SPOT_PRICE: level * (1 + 0.2 * weather),
            SPOT_AVAILABLE: (0.6 * weather + jitter > -0.6).astype(np.float64),
        }
        return np.asarray(shapes[key.signal])

    def _noise(self, zone: str, name: str, times: Ints, scale: int) -> Floats:
        """Smooth value noise between -1 and 1, with a knot every `scale` seconds."""
        stream = zlib.crc32(f"{self.options.seed} {zone} {name}".encode())
        knots = np.arange(times.min() // scale, times.max() // scale + 2)
        heights = [np.random.default_rng([stream, knot]).uniform(-1, 1) for knot in knots.tolist()]
        return np.interp(times / scale, knots, heights)


def _series_of(fleet: Fleet) -> dict[SeriesKey, ZoneInfo]:
    found: dict[SeriesKey, ZoneInfo] = {}
    for site in fleet.sites:
        keys = [SeriesKey(site.zone, signal) for signal in (PRICE, CARBON) if site.zone]
        keys += [SeriesKey(p.market, signal) for p in site.pools if p.market for signal in (SPOT_PRICE, SPOT_AVAILABLE)]
        found = dict.fromkeys(keys, ZoneInfo(site.timezone)) | found
    return found
