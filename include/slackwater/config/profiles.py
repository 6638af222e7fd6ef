"""Hardware profiles: what a workload needs and achieves on each GPU type."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from slackwater.common.fields import Duration, Instant, NestedError, Section, Text, Version
from slackwater.config.document import Document
from slackwater.errors import InputError, suggest

Positive = Annotated[float, Field(gt=0, le=1e9)]
Watts = Annotated[float, Field(gt=0, le=100_000)]
Count = Annotated[int, Field(ge=1, le=100_000)]


class Performance(Section):
    """How one copy of a workload runs on one GPU type."""

    tokens_per_second: Positive
    """Over all its GPUs. Output tokens, or input tokens where nothing is generated."""
    p95_ms: Positive
    """From sending a request to the end of its reply."""
    warmup: Duration
    """From starting the server to its first reply."""
    watts_per_gpu: Watts | None = None
    """The mean under load. Without it, the pool's figure applies."""
    gpus: Count = 1
    """The GPUs that the copy used. Types are compared by throughput per GPU."""
    requests_per_second: Positive | None = None
    """The measured request rate."""
    concurrency: Count | None = None
    """The requests in flight during the measurement."""
    cold_start: bool | None = None
    """False if the server was already up when measured, so that `warmup` leaves out its start."""
    power_source: Literal["dcgm", "nvml"] | None = None
    """Where the power reading came from."""
    measured_at: Instant | None = None
    """When it was measured."""


class Profile(Section):
    """What a workload needs, and its speed on each GPU type."""

    version: Version
    """Always 1."""
    model: Text | None = None
    """The model that was measured."""
    workload: Text | None = None
    """The requests that were measured."""
    gpu_memory_gb: Positive
    """The memory needed on each GPU."""
    memory_gb: Positive | None = None
    """The host memory needed."""
    gpu_types: dict[Text, Performance] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _each_type_once(self) -> Self:
        for name in self.gpu_types:
            if (first := self.spelling(name)) != name:
                raise NestedError((("gpu_types", name), f"is the same GPU type as {first!r}. Remove one."))
        return self

    def spelling(self, gpu: str) -> str | None:
        """This profile's name for a GPU type. Case does not matter."""
        return next((name for name in self.gpu_types if name.casefold() == gpu.casefold()), None)

    def on(self, gpu: str) -> Performance | None:
        """The figures for a GPU type, or None if it has not been measured."""
        name = self.spelling(gpu)
        return None if name is None else self.gpu_types[name]

    def relative_speeds(self, reference: str | None = None) -> dict[str, float]:
        """Each type's throughput per GPU, where `reference` (by default the first type) is 1."""
        speeds = {name: entry.tokens_per_second / entry.gpus for name, entry in self.gpu_types.items()}
        if reference is None:
            base = next(iter(speeds.values()), 1.0)
        elif (known := self.spelling(reference)) is not None:
            base = speeds[known]
        else:
            raise InputError(f"the profile has no GPU type {reference!r}. {suggest(reference, speeds)}")
        return {name: speed / base for name, speed in speeds.items()}


def load_profile(path: Path | str) -> Profile:
    """Read a workload's profile. Raises `InputError` with the file, line and cause of each finding."""
    return Document(path).validate(Profile)
