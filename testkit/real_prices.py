"""One endpoint of 8 H100s, and a month of real prices at its home and at one other site."""

from functools import cache

import pandas as pd

from slackwater.config import Fleet, Policy
from slackwater.evaluation.backtest.endpoint_moves import replay_moves
from slackwater.evaluation.backtest.scenario import Scenario
from slackwater.signals.kinds import PRICE

PUBLISHED = {"US-TEX-ERCO": ("America/Chicago", 14), "US-CAL-CISO": ("America/Los_Angeles", 14)}
"""The local hour by which the next day's prices are out. A real-time price is known when its hour ends."""


@cache
def _prices(shared):
    return pd.read_csv(shared / "data/grid/price.csv.gz")


def signals(shared, zone, market, start, end):
    rows = _prices(shared)
    rows = rows[(rows["zone"] == zone) & (rows["market"] == market)]
    rows = rows[rows["time"].between(f"{start:%Y-%m-%d}", f"{end:%Y-%m-%d}")]
    starts = pd.DatetimeIndex(pd.to_datetime(rows["time"], utc=True))
    known_at = ends = starts + pd.Timedelta(hours=1)
    if market == "day_ahead":
        clock, hour = PUBLISHED[zone]
        days = starts.tz_convert(clock).tz_localize(None).normalize()
        known_at = (days + pd.Timedelta(hours=hour - 24)).tz_localize(clock).tz_convert("UTC")
    values = {"zone": zone, "signal": PRICE, "value": rows["price_per_mwh"].to_numpy(), "source": ""}
    return pd.DataFrame({"start": starts, "end": ends, "known_at": known_at} | values)


def replay_real(shared, home, other, start, days=None, **watch):
    """`home` and `other` are each a zone and a market. It lasts a month, or `days`, with 60 days of history."""
    pools = [{"name": "h100", "gpu": "H100", "gpus": 32, "watts_per_gpu": 700, "purchase": "owned"}]
    site = {"energy": "metered", "pue": 1.3, "pools": pools}
    sites = [
        site | {"name": "home", "zone": home[0], "rtt_ms": {"away": 40}},
        site | {"name": "away", "zone": other[0]},
    ]
    router = {"type": "httproute", "site": "home", "name": "chat", "backends": {"home": "chat", "away": "chat-away"}}
    endpoint = {"name": "chat", "home": "home", "sites": ["away"], "slo": {"p95_ms": 800}, "router": router}
    endpoint |= {"gpus": 2, "replicas": {"min": 4}, "moving": {"data_gb": 20}}
    fleet = Fleet.model_validate({"version": 1, "egress_usd_per_gb": 0.02, "sites": sites, "endpoints": [endpoint]})
    start = pd.Timestamp(start, tz="UTC")
    end = start + (pd.Timedelta(days=days) if days else pd.offsets.MonthBegin())
    since, until = start - pd.Timedelta(days=60), end + pd.Timedelta(days=3)
    table = pd.concat([signals(shared, *series, since, until) for series in (home, other)])
    policy = Policy.model_validate({"version": 1, "endpoints": {"watch": watch}})
    return replay_moves(Scenario(fleet, policy, (), table), start.to_pydatetime(), end.to_pydatetime())[0]
