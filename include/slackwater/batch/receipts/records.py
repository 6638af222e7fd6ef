"""What a job added to the bill and emitted, beside what it would have in the baseline."""

from collections.abc import Iterable
from datetime import datetime
from typing import Final, Literal, NamedTuple

from slackwater.batch.jobs import JobState, Record

REPLAY: Final = "replay"


class AwaitedValue(NamedTuple):
    """A value that is not yet published."""

    zone: str
    signal: str
    at: int


class Line(Record):
    """A stretch of a run in which no signal changed, and power was either measured or not. None is unknown, never 0."""

    site: str
    pool: str
    start: datetime
    end: datetime
    kw: float
    """What the GPUs draw beyond their idle power, x PUE."""
    kwh: float
    usd_per_mwh: float | None
    g_per_kwh: float | None
    instance_usd: float | None
    """The rent of `rented_gpus`."""
    energy_usd: float | None
    """0 where power is included in the instance price."""
    carbon_kg: float | None
    estimated: bool
    """A signal for this stretch was not published yet."""
    energy_basis: Literal["measured", "modelled"] = "modelled"
    rented_gpus: int | None = None
    """The GPUs of the whole nodes that it added. It is 0 on GPUs that are paid for, and on another job's node."""


class Bill(Record):
    """One job's itemised cost and carbon under one schedule."""

    lines: tuple[Line, ...]
    egress_usd: float = 0
    migration_penalty_usd: float = 0
    demand_usd: float = 0
    """The demand charges on what it added to the month's peak."""

    @property
    def cost_usd(self) -> float | None:
        parts = [part for line in self.lines for part in (line.instance_usd, line.energy_usd)]
        return _total([*parts, self.egress_usd, self.migration_penalty_usd, self.demand_usd])

    @property
    def carbon_kg(self) -> float | None:
        return _total(line.carbon_kg for line in self.lines)


class Receipt(Record):
    """A closed job's actual bill and its baseline bill. It is stored as JSON."""

    job_id: str
    state: JobState
    closed_at: datetime
    deadline: datetime
    gpus: int
    actual: Bill
    baseline: Bill
    """Its run had all jobs started at once at home, without the interruptions that Slackwater added."""
    verified: bool
    """The end was seen, not assumed."""
    generated: bool
    """Some signal was synthetic."""
    carbon_kind: str
    baseline_kind: Literal["replay", "unqueued"] = "unqueued"
    """`unqueued` took every job to start at once in the first pool of its home, even if that was full."""
    provisional: bool = False
    """Jobs ahead of it in the baseline have not ended."""

    @property
    def measured_share(self) -> float:
        """The part of the time that it ran for which its power was measured."""
        spans = [((line.end - line.start).total_seconds(), line.energy_basis) for line in self.actual.lines]
        total = sum(seconds for seconds, _ in spans)
        return sum(seconds for seconds, basis in spans if basis == "measured") / total if total else 0

    @property
    def energy_basis(self) -> str:
        return {0.0: "modelled", 1.0: "measured"}.get(self.measured_share, "partly measured")

    @property
    def on_time(self) -> bool | None:
        """None unless the job succeeded."""
        return self.closed_at <= self.deadline if self.state is JobState.SUCCEEDED else None

    @property
    def estimated(self) -> bool:
        return self.provisional or any(line.estimated for line in self.actual.lines + self.baseline.lines)

    @property
    def saving_usd(self) -> float | None:
        return _less(self.baseline.cost_usd, self.actual.cost_usd)

    @property
    def saving_kg(self) -> float | None:
        return _less(self.baseline.carbon_kg, self.actual.carbon_kg)


def _total(parts: Iterable[float | None]) -> float | None:
    listed = list(parts)
    return None if None in listed else sum(part or 0.0 for part in listed)


def _less(a: float | None, b: float | None) -> float | None:
    return None if a is None or b is None else a - b
