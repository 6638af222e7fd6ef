"""Read the power of an endpoint's GPUs, from dcgm-exporter or from this machine's driver."""

import re
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Literal, NamedTuple

import requests
from prometheus_client.parser import text_string_to_metric_families

from slackwater.common.http_client import FAILURES, ReplyTooLargeError, send
from slackwater.common.redaction import without_secrets
from slackwater.errors import InputError
from slackwater.signals.power.readings import DCGM_POWER, is_watts

MAX_METRICS_BYTES = 10_000_000


class NoTelemetry(Exception):
    """Power cannot be measured, for the reason given. That is a normal state."""


class GpuPowerSample(NamedTuple):
    number: str
    uuid: str
    name: str
    watts: float


@dataclass(frozen=True)
class PowerMeter:
    source: Literal["dcgm", "nvml"]
    cards: Callable[[], list[GpuPowerSample]]
    uuids: frozenset[str]

    def read(self) -> float | None:
        """The mean watts of the endpoint's GPUs, or None unless each has a reading."""
        try:
            watts = [card.watts for card in self.cards() if card.uuid in self.uuids]
        except NoTelemetry:
            return None
        return sum(watts) / len(watts) if len(watts) == len(self.uuids) else None


def dcgm_meter(url: str, gpus: int, devices: Sequence[str]) -> PowerMeter:
    """A meter on dcgm-exporter. The user chose this source, so a failure raises `InputError`."""
    try:
        return PowerMeter("dcgm", lambda: _dcgm_cards(url), _choose(_dcgm_cards(url), gpus, devices))
    except NoTelemetry as error:
        raise InputError(f"{without_secrets(url)}: {error}") from None


def nvml_meter(gpu: str, gpus: int, devices: Sequence[str]) -> PowerMeter:
    """Raises `NoTelemetry` unless this machine has the endpoint's GPUs."""
    cards = _nvml_cards()
    if not devices:
        # A forwarded port looks local, so the card has to be of the type that is being measured.
        cards = [card for card in cards if _words(gpu) <= _words(card.name)]
        if not cards:
            raise NoTelemetry(f"this machine has no GPU named {gpu}. Give --metrics-url, or --device for a local GPU.")
    return PowerMeter("nvml", _nvml_cards, _choose(cards, gpus, devices))


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", name.lower()))


def _choose(cards: list[GpuPowerSample], gpus: int, devices: Sequence[str]) -> frozenset[str]:
    chosen = [card for card in cards if not devices or card.number in devices or card.uuid in devices]
    if len(chosen) != gpus or len(devices) > gpus:
        listed = ", ".join(f"{card.number} ({card.name})" for card in cards[:16])
        raise NoTelemetry(f"the endpoint uses {gpus} of these GPUs: {listed}. Say which with --device, or set --gpus.")
    return frozenset(card.uuid for card in chosen)


def _dcgm_cards(url: str) -> list[GpuPowerSample]:
    lines = [line for line in _fetch(url).splitlines() if line.startswith(DCGM_POWER)]
    try:
        samples = [sample for family in text_string_to_metric_families("\n".join(lines)) for sample in family.samples]
    except ValueError:
        raise NoTelemetry("is not in Prometheus' text format.") from None
    cards: dict[str, GpuPowerSample] = {}
    # A shared GPU repeats the whole card's power for each user.
    for sample in sorted((s for s in samples if s.name == DCGM_POWER and is_watts(s.value)), key=lambda s: s.value):
        number = sample.labels.get("gpu", "")
        uuid = sample.labels.get("UUID", number)
        cards[uuid] = GpuPowerSample(number, uuid, sample.labels.get("modelName", "unnamed"), sample.value)
    if not cards:
        raise NoTelemetry(f"has no reading of {DCGM_POWER}. Name dcgm-exporter's /metrics, usually on port 9400.")
    return sorted(cards.values())


def _fetch(url: str) -> str:
    try:
        reply = send(requests.Request("GET", url), 30, MAX_METRICS_BYTES, idle_seconds=5)
    except ReplyTooLargeError:
        raise NoTelemetry(f"is larger than the limit of {MAX_METRICS_BYTES:,} bytes.") from None
    except FAILURES as error:
        raise NoTelemetry(f"cannot be read ({type(error).__name__}).") from None
    if reply.status != 200:
        raise NoTelemetry(f"answered {reply.status}.")
    return reply.body.decode(errors="replace")


def _nvml_cards() -> list[GpuPowerSample]:
    from slackwater.signals.power.nvml import NvmlDriver, SensorUnavailable

    try:
        with closing(NvmlDriver()) as driver:
            cards = [
                GpuPowerSample(gpu.number, gpu.uuid, gpu.name, gpu.watts)
                for gpu in driver.gpus()
                if gpu.watts is not None
            ]
    except SensorUnavailable as reason:
        raise NoTelemetry(f"{reason}, and no --metrics-url was given.") from None
    if not cards:
        raise NoTelemetry("the NVIDIA driver gives no power reading.")
    return cards
