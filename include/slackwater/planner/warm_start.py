"""What one round leaves for admissions and for the next round: shadow prices, target peaks and headroom."""

import zlib
from functools import cached_property, lru_cache

import numpy as np
from pydantic import BaseModel, PositiveInt, ValidationError

from slackwater.planner.headroom import Headroom
from slackwater.planner.planned_job import PoolIndex
from slackwater.signals.curve import Floats, Ints

LIFETIME = 6 * 3600
"""Prices older than this many seconds describe a queue that is long gone."""
_UNIT = 1e-4


class WarmStart(BaseModel, frozen=True, allow_inf_nan=False):
    """The stored result of a round. Pools are named SITE/POOL."""

    start: int = 0
    step: PositiveInt = 1
    signals: int = 0
    """A checksum of the signals that the round saw."""
    prices: dict[str, list[int]] = {}
    """In ten-thousandths. `prices[pool][i]` holds for `step` seconds from `start + i * step`."""
    targets: dict[str, float] = {}
    headroom: dict[str, list[float]] = {}
    patience_seconds: float = 0
    urgent_seconds: float = 0
    urgent_chance: float = 0
    expected: dict[str, list[float]] = {}
    """The GPUs left for jobs that are yet to come, in the steps of `prices`. It is only for the page to show."""

    @cached_property
    def _rows(self) -> dict[str, Floats]:
        return {name: np.maximum(np.array([*row, 0], np.float64), 0) * _UNIT for name, row in self.prices.items()}

    def shadow_prices(self, pools: PoolIndex, instants: Ints) -> Floats:
        """By pool and instant; 0 where there is none."""
        index, prices = np.maximum(instants - self.start, 0) // self.step, np.zeros((len(pools.all), len(instants)))
        for row, name in enumerate(_names(pools)):
            if name in self._rows:
                prices[row] = self._rows[name].take(index, mode="clip")
        return prices

    def headroom_of(self, pools: PoolIndex) -> Headroom:
        kept = ((pool, self.headroom.get(name)) for pool, name in enumerate(_names(pools)))
        return Headroom(
            {pool: np.array(row) for pool, row in kept if row},
            self.patience_seconds,
            self.urgent_seconds,
            self.urgent_chance,
        )


def dump_warm_start(
    pools: PoolIndex,
    start: int,
    step: int,
    prices: Floats,
    targets: dict[str, float],
    headroom: Headroom,
    expected: Floats | None,
) -> str:
    rows = dict(zip(_names(pools), np.rint(prices / _UNIT).astype(np.int64), strict=True))
    return WarmStart(
        start=start,
        step=step,
        signals=signals_checksum(pools),
        prices={name: np.trim_zeros(row, "b").tolist() for name, row in rows.items() if row.any()},
        targets=targets,
        headroom={_names(pools)[pool]: row.round(4).tolist() for pool, row in headroom.losses.items()},
        patience_seconds=headroom.patience_seconds,
        urgent_seconds=headroom.urgent_seconds,
        urgent_chance=headroom.urgent_chance,
        expected={} if expected is None else dict(zip(_names(pools), expected.round(1).tolist(), strict=True)),
    ).model_dump_json()


def signals_checksum(pools: PoolIndex) -> int:
    """It covers the values that lie ahead."""
    curves = (curve for _, curve in sorted(pools.snapshot.curves.items()))
    return zlib.crc32(b"".join(curve.values[curve.edges[1:] > pools.now].tobytes() for curve in curves))


def load_warm_start(pools: PoolIndex) -> WarmStart:
    """The snapshot's warm start, or an empty one if that is old or unreadable."""
    warm_start = _parse(pools.snapshot.warm_start or "{}")
    return warm_start if 0 <= pools.now - warm_start.start <= LIFETIME else WarmStart()


@lru_cache(maxsize=2)
def _parse(text: str) -> WarmStart:
    try:
        return WarmStart.model_validate_json(text)
    except ValidationError:
        return WarmStart()


def _names(pools: PoolIndex) -> list[str]:
    return [f"{site.name}/{pool.name}" for site, pool in pools.all]
