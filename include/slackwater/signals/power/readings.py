"""What a card drew, and how that is shared among the pods on it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

DCGM_POWER = "DCGM_FI_DEV_POWER_USAGE"
DCGM_UTILIZATION = "DCGM_FI_DEV_GPU_UTIL"
GPU_POWER = "slackwater_gpu_power_watts"
GPU_ENERGY = "slackwater_gpu_energy_joules_total"
GPU_UTILIZATION = "slackwater_gpu_utilization_ratio"
CPU_ENERGY = "slackwater_cpu_energy_joules_total"
SENSOR_STATE = "slackwater_sensor_state"

GPU_WATTS = "gpu_watts"
"""The signal name under which a pool's readings appear in a feed's list of series."""
LATE = timedelta(minutes=10)
"""A reading may reach its source this late, so each fetch reads this much again."""
LONGEST_HISTORY = timedelta(hours=6)
BUSY = 0.2
"""From this utilization up, a card is under load."""


def is_watts(value: float | None) -> bool:
    """DCGM reports "no value" as a huge number, and no card that is on draws nothing."""
    return value is not None and 0 < value <= 1e5


class PodName(NamedTuple):
    namespace: str
    name: str


class PowerReading(NamedTuple):
    """A whole card over [start, end). A shared card has one for each pod or MIG instance, all with the same watts."""

    start: datetime
    end: datetime
    device: str
    watts: float
    utilization: float | None = None
    """From 0 to 1."""
    pod: PodName | None = None
    instance: str = ""
    """The MIG instance."""
    fraction: float = 1
    """That instance's part of the card."""


@dataclass(frozen=True)
class PoolReadings:
    """One fetch's readings of one pool."""

    site: str
    pool: str
    gpu: str
    readings: list[PowerReading]
    until: datetime
    """The end of the period that was queried, whether or not it had readings."""


class PoolInterval(NamedTuple):
    """A pool's power draw over one interval."""

    start: datetime
    end: datetime
    busy_watts: list[float]
    """The watts of each card that is under load, and neither partitioned nor shared."""
    pods: dict[PodName, list[float]]
    """A pod's watts on each card or MIG instance that it holds."""


def pool_intervals(readings: Iterable[PowerReading]) -> Iterator[PoolInterval]:
    grouped: dict[tuple[datetime, datetime], dict[str, list[PowerReading]]] = defaultdict(lambda: defaultdict(list))
    for reading in readings:
        grouped[reading.start, reading.end][reading.device].append(reading)
    for (start, end), cards in sorted(grouped.items()):
        moment = PoolInterval(start, end, [], defaultdict(list))
        for card in cards.values():
            watts, shares = max(reading.watts for reading in card), _shares(card)
            for pod, share in shares:
                moment.pods[pod].append(watts * share)
            whole = len(shares) <= 1 and not any(reading.instance for reading in card)
            if whole and any((reading.utilization or 0) >= BUSY for reading in card):
                moment.busy_watts.append(watts)
        yield moment


def _shares(card: list[PowerReading]) -> list[tuple[PodName, float]]:
    """A card is split among its instances by size, and an instance evenly among its pods. The sum is at most 1."""
    fractions = {reading.instance: reading.fraction for reading in card if reading.instance or reading.pod}
    holds = sorted({(reading.instance, reading.pod) for reading in card if reading.pod})
    whole, sharers = max(sum(fractions.values()), 1), Counter(instance for instance, _ in holds)
    return [(pod, fractions[instance] / whole / sharers[instance]) for instance, pod in holds]
