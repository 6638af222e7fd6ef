"""The prices of the tariffs in fleet.yaml, for a backtest whose signals lack them."""

from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from slackwater.billing.tariffs import tariff_prices
from slackwater.common.times import to_epoch
from slackwater.config import load_fleet
from slackwater.signals.kinds import COLUMNS, PRICE

if TYPE_CHECKING:
    from slackwater.feeds.tariff import TariffOptions

_HISTORY = timedelta(days=14)


def tariffs_in(fleet_path: Path) -> "dict[str, TariffOptions]":
    """Each zone's first tariff feed that is not a fallback."""
    if not any(one.type == "tariff" for one in load_fleet(fleet_path).feeds):
        return {}
    from slackwater.feeds.registry import FleetFeeds  # It loads the store and an HTTP client.

    feeds = FleetFeeds(fleet_path)
    names = [one.name for one in feeds.fleet.feeds if one.type == "tariff" and not feeds.is_fallback(one.name)]
    return {options.zone: options for options in (feeds.open(name).options for name in reversed(names))}


def with_tariffs(
    signals: pd.DataFrame | None, tariffs: "dict[str, TariffOptions]", start: datetime, end: datetime
) -> pd.DataFrame:
    """Add a tariff's prices for each zone that has no price signal. They count as known from the start."""
    tables = [] if signals is None else [signals]
    for zone, tariff in tariffs.items():
        if signals is None or not ((signals["zone"] == zone) & (signals["signal"] == PRICE)).any():
            starts, ends, values = tariff_prices(tariff, to_epoch(start - _HISTORY), to_epoch(end)).intervals()
            times = {"start": starts, "end": ends, "known_at": starts[:1].repeat(len(starts))}
            table = pd.DataFrame({name: pd.to_datetime(at, unit="s", utc=True) for name, at in times.items()})
            tables.append(table.assign(zone=zone, signal=PRICE, value=values, source="tariff")[list(COLUMNS)])
    return pd.concat([table for table in tables if len(table)] or tables, ignore_index=True)
