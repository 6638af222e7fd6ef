"""Lay out holds on GPUs for a chart: as blocks that never overlap, or as a mean load where there are too many."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from slackwater.signals.curve import Curve


class GpuSpan(NamedTuple):
    start: int
    end: int
    gpus: int


Strip = tuple[int, int]
"""The lowest GPU of a block, and its height."""


def stack(spans: Sequence[GpuSpan], capacity: int) -> list[list[Strip]]:
    """The strips of each span. One is split only where that keeps it under `capacity`.

    So the picture rises above the capacity only where the load does.
    """
    placed: list[list[Strip]] = [[] for _ in spans]
    active: list[int] = []
    for index in sorted(range(len(spans)), key=lambda index: (spans[index].start, -spans[index].end)):
        span = spans[index]
        active = [other for other in active if spans[other].end > span.start]
        placed[index] = _take(sorted(strip for other in active for strip in placed[other]), span.gpus, capacity)
        active.append(index)
    return placed


def _take(taken: list[Strip], gpus: int, capacity: int) -> list[Strip]:
    top = sum(taken[-1]) if taken else 0
    gaps = [(sum(below), above[0] - sum(below)) for below, above in pairwise([(0, 0), *taken, (top + gpus, 0)])]
    if whole := [(low, gpus) for low, room in gaps if room >= gpus and low + gpus <= capacity]:
        return whole[:1]
    strips = []
    for low, room in gaps:
        if height := min(room, gpus):
            strips.append((low, height))
            gpus -= height
    return strips


def mean_load(spans: Sequence[GpuSpan], edges: Sequence[int]) -> list[float]:
    """The mean number of GPUs held between each pair of neighbouring `edges`."""
    starts, ends, gpus = np.array([*spans, GpuSpan(edges[0], edges[-1], 0)], np.int64).T
    moments, at = np.unique(np.concatenate([starts, ends]), return_inverse=True)
    held = np.cumsum(np.bincount(at, np.concatenate([gpus, -gpus])))[:-1]
    return [round(mean, 2) for mean in Curve(moments, held.astype(np.float64)).means(edges).tolist()]
