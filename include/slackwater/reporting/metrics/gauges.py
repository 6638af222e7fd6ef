"""Gauges, their samples, and Prometheus's text format."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
WINDOWS = {"1h": timedelta(hours=1), "24h": timedelta(days=1)}
"""Retention deletes old rows, so totals are gauges over these windows (the label `window`), and not counters."""


class Gauge:
    """A metric's name, help text and label names. Call it to make a sample."""

    def __init__(self, name: str, meaning: str, *labels: str) -> None:
        self.name, self.meaning, self.labels = f"slackwater_{name}", meaning, labels

    def __call__(self, value: float | None, *labels: str) -> "Sample":
        """A value that is None or NaN is unknown, and is left out of the text."""
        assert len(labels) == len(self.labels), self.name
        return Sample(self, value, labels)


class Sample(NamedTuple):
    gauge: Gauge
    value: float | None
    labels: tuple[str, ...]


def seconds_since(moment: datetime | None, now: datetime) -> float | None:
    return None if moment is None else max((now - moment).total_seconds(), 0)


def as_text(samples: Iterable[Sample]) -> bytes:
    series: dict[Gauge, dict[tuple[str, ...], float]] = {}
    for gauge, value, labels in samples:
        if value is not None and math.isfinite(value):
            series.setdefault(gauge, {})[tuple(map(_printable, labels))] = float(value)
    return generate_latest(_Families(series))


def _printable(text: str) -> str:
    """The format can escape quotes and newlines, but one NUL would make Prometheus drop the whole scrape."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


@dataclass
class _Families(Collector):
    series: dict[Gauge, dict[tuple[str, ...], float]]

    def collect(self) -> Iterator[GaugeMetricFamily]:
        for gauge, values in self.series.items():
            family = GaugeMetricFamily(gauge.name, gauge.meaning, labels=gauge.labels)
            for labels, value in values.items():
                family.add_metric(labels, value)
            yield family
