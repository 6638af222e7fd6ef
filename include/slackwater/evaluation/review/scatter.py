"""The geometry of the review's scatter plots, for a template to draw as SVG."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from slackwater.evaluation.backtest.charts import round_numbers
from slackwater.signals.curve import Floats

LEFT, RIGHT, TOP, FOOT = 66, 22, 14, 44


@dataclass(frozen=True)
class ScatterPoint:
    x: float
    y: float
    wait: float
    """From 0 to 1, where 1 is the longest of all."""
    label: str
    style: str


@dataclass(frozen=True)
class ScatterPlot:
    x_title: str
    y_title: str
    width: int
    height: int
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    dots: list[ScatterPoint]


def scatter(x_title: str, y_title: str, dots: Sequence[ScatterPoint], width: int, height: int) -> ScatterPlot:
    """From dots in the units of the titles to dots in pixels. The axes need not begin at 0."""
    xs, x_ticks = _axis([dot.x for dot in dots], LEFT, width - RIGHT)
    ys, y_ticks = _axis([dot.y for dot in dots], height - FOOT, TOP)
    placed = [ScatterPoint(x, y, dot.wait, dot.label, dot.style) for dot, x, y in zip(dots, xs, ys, strict=True)]
    return ScatterPlot(x_title, y_title, width, height, x_ticks, y_ticks, placed)


def _axis(values: list[float], start: int, end: int) -> tuple[list[float], list[tuple[float, str]]]:
    low, high = min(values), max(values)
    margin = max(0.04 * (high - low), 1e-3 * abs(high)) or 0.5
    ticks = round_numbers(max(low - margin, 0) if low >= 0 else low - margin, high + margin)

    def place(numbers: Floats) -> list[float]:
        return list(map(float, np.interp(numbers, ticks[[0, -1]], [start, end]).round(1)))

    return place(np.array(values)), list(zip(place(ticks), (f"{tick:,.8g}" for tick in ticks), strict=True))
