"""Shadow prices and target peaks as text, which one round leaves for admissions and for the next round."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from slackwater.planning.request import Pools
from slackwater.signals.curve import Floats, Ints

VERSION = 1
LIFETIME = 6 * 3600
"""Prices older than this many seconds describe a queue that is long gone."""
_UNIT = 1e-4
_UNREADABLE = (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError)


def remember(pools: Pools, start: int, step: int, prices: Floats, targets: Mapping[str, float]) -> str:
    """`prices[pool, i]` holds for `step` seconds from `start + i * step`."""
    rows = np.rint(prices / _UNIT).astype(np.int64)
    kept = {
        f"{site.name}/{pool.name}": np.trim_zeros(row, "b").tolist()
        for (site, pool), row in zip(pools.all, rows, strict=True)
        if row.any()
    }
    stored = {"version": VERSION, "start": start, "step": step, "prices": kept, "targets": targets}
    return json.dumps(stored, separators=(",", ":"))


def recall(pools: Pools, instants: Ints) -> Floats:
    """The remembered price of each pool at each instant; 0 where there is none, or the memory is unreadable."""
    prices = np.zeros((len(pools.all), len(instants)))
    try:
        stored = _stored(pools)
        index = np.maximum(instants - int(stored["start"]), 0) // int(stored["step"])
        for row, (site, pool) in zip(prices, pools.all, strict=True):
            values = np.array([*stored["prices"].get(f"{site.name}/{pool.name}", ()), 0], np.int64)
            row[:] = np.maximum(values[np.minimum(index, len(values) - 1)], 0) * _UNIT
    except _UNREADABLE:
        prices[:] = 0
    return prices


def recall_targets(pools: Pools) -> dict[str, float]:
    try:
        return {name: float(kw) for name, kw in _stored(pools)["targets"].items()}
    except _UNREADABLE:
        return {}


def _stored(pools: Pools) -> Any:
    stored = json.loads(pools.situation.memory or "")
    if stored["version"] != VERSION or int(stored["step"]) <= 0 or not 0 <= pools.now - stored["start"] <= LIFETIME:
        raise ValueError("the memory is out of date")
    return stored
