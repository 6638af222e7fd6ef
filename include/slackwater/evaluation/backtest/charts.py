"""The geometry of the report's charts, for a template to draw as SVG."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from slackwater.common.times import from_epoch
from slackwater.signals.curve import Floats, Ints

WIDTH, LEFT, RIGHT, TOP, FOOT = 1000, 52, 8, 8, 22
_STEPS = (60, 300, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400, 2 * 86400, 7 * 86400, 14 * 86400, 56 * 86400)


@dataclass(frozen=True)
class ChartLine:
    label: str
    style: str
    path: str


@dataclass(frozen=True)
class Chart:
    title: str
    height: int
    traces: list[ChartLine]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def time_edges(start: int, end: int, most: int = 480) -> Ints:
    """The edges of at most about `most` equal bins of a round length that cover the interval."""
    step = _step(end - start, most)
    return np.arange(start - start % step, end + step, step)


def mean_load(runs: Iterable[tuple[int, int, int]], edges: Ints) -> Floats:
    """The mean GPUs in use in each bin, from the start, end and GPUs of each run."""
    start, end, gpus = np.array(list(runs), np.float64).reshape(-1, 3).T
    times = np.concatenate([edges[:1].astype(np.float64), start, end])
    order = np.argsort(times, kind="stable")
    used = np.concatenate([[0], gpus, -gpus])[order].cumsum()
    total = np.append(0, np.cumsum(used[:-1] * np.diff(times[order])))
    return np.asarray(np.diff(np.interp(edges, times[order], total)) / np.diff(edges))


def chart(
    title: str, edges: Ints, series: Sequence[tuple[str, str, Floats]], height: int, at_least: float = 0
) -> Chart:
    """Each of `series` is a label, a style and a value for each bin. A style that ends in `area` is filled."""
    everything = np.concatenate([[0, at_least], *(values for _, _, values in series)])
    ticks = round_numbers(float(np.nanmin(everything)), float(np.nanmax(everything)))

    def x(instants: Ints) -> Floats:
        return np.interp(instants, edges[[0, -1]], [LEFT, WIDTH - RIGHT])

    def y(values: Floats) -> Floats:
        return np.interp(values, ticks[[0, -1]], [height - FOOT, TOP])

    zero = float(y(np.zeros(1))[0])
    traces = [
        ChartLine(label, style, _path(x(edges), y(values), zero if style.endswith("area") else None))
        for label, style, values in series
    ]
    step = _step(int(edges[-1] - edges[0]), 10)
    marks = np.arange(edges[0] + -edges[0] % step, edges[-1] - step // 4, step)
    labels = [
        f"{from_epoch(mark):%H:%M}" if mark % 86400 else f"{from_epoch(mark):%d %b}".lstrip("0") for mark in marks
    ]
    x_ticks = list(zip(x(marks).round(1).tolist(), labels, strict=True))
    return Chart(title, height, traces, x_ticks, _y_ticks(ticks, height))


def bars(title: str, values: Sequence[tuple[str, float]], height: int) -> Chart:
    """A bar for each label and its value. NaN leaves a gap."""
    levels = np.array([0, *(value for _, value in values)])
    ticks = round_numbers(float(np.nanmin(levels)), float(np.nanmax(levels)))
    zero, *tops = np.interp(levels, ticks[[0, -1]], [height - FOOT, TOP])
    step = (WIDTH - LEFT - RIGHT) / len(values)
    middles, half = (LEFT + step * (np.arange(len(values)) + 0.5)).round(1).tolist(), min(step / 3, 50)
    path = "".join(
        f"M{x - half:.1f} {zero:.1f}V{top:.1f}H{x + half:.1f}V{zero:.1f}Z"
        for x, top in zip(middles, tops, strict=True)
        if not np.isnan(top)
    )
    x_ticks = [(x, label) for x, (label, _) in zip(middles, values, strict=True)]
    return Chart(title, height, [ChartLine("", "saving", path)], x_ticks, _y_ticks(ticks, height))


def _y_ticks(ticks: Floats, height: int) -> list[tuple[float, str]]:
    places = np.interp(ticks, ticks[[0, -1]], [height - FOOT, TOP])
    return list(zip(places.round(1).tolist(), (f"{tick:,g}" for tick in ticks), strict=True))


def _step(span: int, most: int) -> int:
    return next((step for step in _STEPS if span <= most * step), _STEPS[-1])


def round_numbers(low: float, high: float) -> Floats:
    rough = (high - low) / 4 or 0.25
    scale = 10 ** math.floor(math.log10(rough))
    step = next(factor * scale for factor in (1, 2, 2.5, 4, 5, 8, 10) if factor * scale >= rough * (1 - 1e-9))
    first = math.floor(low / step + 1e-6)
    return np.arange(first, max(math.ceil(high / step - 1e-6), first + 1) + 1) * float(step)


def _path(edges: Floats, levels: Floats, floor: float | None) -> str:
    """A step line that breaks where a value is unknown, or the area between it and `floor`."""
    parts, drawing = ([f"M{edges[0]:.1f} {floor:.1f}"], True) if floor is not None else ([], False)
    for left, right, level in zip(edges[:-1], edges[1:], levels, strict=True):
        if not np.isnan(level):
            parts.append(f"V{level:.1f}H{right:.1f}" if drawing else f"M{left:.1f} {level:.1f}H{right:.1f}")
        drawing = not np.isnan(level)
    return "".join(parts) + ("" if floor is None else f"V{floor:.1f}Z")
