"""The power agent: samples a node's sensors, and keeps monotonic energy counters for Prometheus."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from slackwater.signals.power import rapl
from slackwater.signals.power.nvml import NvmlDriver, NvmlReading, SensorUnavailable
from slackwater.signals.power.readings import CPU_ENERGY, GPU_ENERGY, GPU_POWER, GPU_UTILIZATION, SENSOR_STATE

log = logging.getLogger(__name__)
_Found = TypeVar("_Found")
_LONGEST_STEP_SECONDS = 120
"""Power is not integrated over a longer gap between two samples."""
_MAX_ZONE_WATTS = 2000
"""If a wraparound of a RAPL counter would imply more power than this, the counter was reset instead."""


class PowerAgent(Collector):
    """A Prometheus collector of GPU and CPU energy. A scrape gets the last sample, and never waits for a sensor."""

    def __init__(self, node: str, powercap: Path) -> None:
        self._node, self._powercap, self._driver = node, powercap, NvmlDriver()
        self._states: dict[str, str] = {}
        self._joules: dict[str, float] = defaultdict(float)
        self._last_gpu: dict[str, tuple[float, NvmlReading]] = {}
        self._last_zone: dict[str, tuple[float, rapl.RaplZone]] = {}
        self._metrics: list[Metric] = []

    def collect(self) -> Iterable[Metric]:
        return self._metrics

    def sample(self, now: float) -> None:
        """Read the sensors. `now` is in seconds, from a monotonic clock."""
        gpus, zones = self._read("nvml", self._driver.gpus), self._read("rapl", lambda: rapl.zones(self._powercap))
        states = GaugeMetricFamily(SENSOR_STATE, "1 for each sensor's state.", labels=("node", "sensor", "state"))
        for sensor, state in self._states.items():
            states.add_metric((self._node, sensor, state), 1)
        self._metrics = [states, *self._of_gpus(gpus, now), self._of_zones(zones, now)]

    def close(self) -> None:
        self._driver.close()

    def _read(self, sensor: str, read: Callable[[], list[_Found]]) -> list[_Found]:
        try:
            found = read()
            state, detail = "ok", f"reading {len(found)}"
        except SensorUnavailable as reason:
            found, state, detail = [], reason.state, str(reason)
        if self._states.get(sensor) != state:
            log.info("%s is %s: %s.", sensor, state, detail)
        self._states[sensor] = state
        return found

    def _of_gpus(self, gpus: list[NvmlReading], now: float) -> list[Metric]:
        names = ("node", "gpu", "uuid", "model")
        power = GaugeMetricFamily(GPU_POWER, "The whole card's power.", labels=names)
        energy = CounterMetricFamily(GPU_ENERGY, "The whole card's energy since the agent started.", labels=names)
        load = GaugeMetricFamily(GPU_UTILIZATION, "The share of time in which a kernel ran.", labels=names)
        for gpu in gpus:
            total = None
            if gpu.joules is not None or gpu.watts is not None:
                then, before = self._last_gpu.get(gpu.uuid, (now, gpu))
                self._joules[gpu.uuid] += _gpu_joules(before, gpu, now - then)
                self._last_gpu[gpu.uuid], total = (now, gpu), self._joules[gpu.uuid]
            for family, value in ((power, gpu.watts), (energy, total), (load, gpu.utilization)):
                if value is not None:
                    family.add_metric((self._node, gpu.number, gpu.uuid, gpu.name), value)
        return [power, energy, load]

    def _of_zones(self, zones: list[rapl.RaplZone], now: float) -> Metric:
        about = "The energy of a CPU package or its memory since the agent started."
        energy = CounterMetricFamily(CPU_ENERGY, about, labels=("node", "zone", "name"))
        for zone in zones:
            then, before = self._last_zone.get(zone.id, (now, zone))
            self._joules[zone.id] += _zone_joules(before, zone, now - then)
            self._last_zone[zone.id] = (now, zone)
            energy.add_metric((self._node, zone.id, zone.name), self._joules[zone.id])
        return energy


def _gpu_joules(before: NvmlReading, after: NvmlReading, seconds: float) -> float:
    """Energy used between two samples: from the card's counter or, if that is missing or was reset, its power."""
    if before.joules is not None and after.joules is not None and after.joules >= before.joules:
        return after.joules - before.joules
    watts = [gpu.watts for gpu in (before, after) if gpu.watts is not None]
    return sum(watts) / len(watts) * seconds if watts and seconds <= _LONGEST_STEP_SECONDS else 0


def _zone_joules(before: rapl.RaplZone, after: rapl.RaplZone, seconds: float) -> float:
    if (used := after.joules - before.joules) >= 0:
        return used
    most = _MAX_ZONE_WATTS * seconds
    return used + after.wraps_at if 0 <= used + after.wraps_at <= most else after.joules if after.joules <= most else 0
