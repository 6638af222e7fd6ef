"""This machine's NVIDIA cards, as their driver reports them."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import pynvml


class SensorUnavailable(Exception):
    """A kind of sensor cannot be read. That is a normal state."""

    def __init__(self, state: str, reason: str) -> None:
        super().__init__(reason)
        self.state = state


class NvmlReading(NamedTuple):
    """One card's readings. A field is None if the card does not report it."""

    number: str
    uuid: str
    name: str
    watts: float | None
    joules: float | None
    """The energy used since the driver was loaded."""
    utilization: float | None
    """From 0 to 1."""


class NvmlDriver:
    """Stays open between readings, because opening it can take seconds."""

    def __init__(self) -> None:
        self._open = False

    def gpus(self) -> list[NvmlReading]:
        """Every card that answers."""
        try:
            if not self._open:
                pynvml.nvmlInit()
                self._open = True
            count = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            self.close()
            if error.value in (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED):
                raise SensorUnavailable("absent", "this machine has no NVIDIA driver") from None
            state = "denied" if error.value == pynvml.NVML_ERROR_NO_PERMISSION else "failed"
            raise SensorUnavailable(state, f"the NVIDIA driver cannot be used ({error})") from None
        if found := [gpu for number in range(count) if (gpu := _gpu(number))]:
            return found
        self.close()
        raise SensorUnavailable("failed" if count else "absent", "the NVIDIA driver has no GPU that answers")

    def close(self) -> None:
        if self._open:
            self._open = False
            with suppress(pynvml.NVMLError):
                pynvml.nvmlShutdown()


def _gpu(number: int) -> NvmlReading | None:
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(number)
        uuid, name = pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle)
    except pynvml.NVMLError:
        return None

    def read(call: Callable[[Any], int], per_unit: int) -> float | None:
        try:
            return call(handle) / per_unit
        except pynvml.NVMLError:
            return None

    return NvmlReading(
        str(number),
        uuid,
        name,
        watts=read(pynvml.nvmlDeviceGetPowerUsage, 1000),
        joules=read(pynvml.nvmlDeviceGetTotalEnergyConsumption, 1000),
        utilization=read(lambda card: pynvml.nvmlDeviceGetUtilizationRates(card).gpu, 100),
    )
