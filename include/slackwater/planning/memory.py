"""Shadow prices as text, which one round leaves for admissions and for the next round."""

import json

import numpy as np

from slackwater.planning.request import Pools
from slackwater.signals.curve import Floats, Ints

VERSION = 1
LIFETIME = 6 * 3600
"""Prices older than this many seconds describe a queue that is long gone."""
_UNIT = 1e-4


def remember(pools: Pools, start: int, step: int, prices: Floats) -> str:
    """`prices[pool, i]` holds for `step` seconds from `start + i * step`."""
    rows = np.rint(prices / _UNIT).astype(np.int64)
    kept = {
        f"{site.name}/{pool.name}": np.trim_zeros(row, "b").tolist()
        for (site, pool), row in zip(pools.all, rows, strict=True)
        if row.any()
    }
    return json.dumps({"version": VERSION, "start": start, "step": step, "prices": kept}, separators=(",", ":"))


def recall(pools: Pools, instants: Ints) -> Floats:
    """The remembered price of each pool at each instant; 0 where there is none, or the memory is unreadable."""
    prices = np.zeros((len(pools.all), len(instants)))
    try:
        stored = json.loads(pools.situation.memory or "")
        start, step = int(stored["start"]), int(stored["step"])
        if stored["version"] != VERSION or step <= 0 or not 0 <= pools.now - start <= LIFETIME:
            return prices
        index = np.maximum(instants - start, 0) // step
        for row, (site, pool) in zip(prices, pools.all, strict=True):
            values = np.array([*stored["prices"].get(f"{site.name}/{pool.name}", ()), 0], np.int64)
            row[:] = np.maximum(values[np.minimum(index, len(values) - 1)], 0) * _UNIT
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        prices[:] = 0
    return prices
