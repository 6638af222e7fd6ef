"""The description of a job. Each field is declared here once, with its type, default, check and meaning.

The operators' arguments, the form, the API, the queue's messages and the columns of the jobs file all derive from these
classes. A field is copied to the planner's `Job` if that has one of the same name.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import fields
from datetime import datetime, timedelta
from enum import Enum, auto
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails

from slackwater.common.fields import Amount, Duration, Section, findings
from slackwater.common.times import format_duration, format_instant, parse_duration, parse_instant
from slackwater.errors import InputError

if TYPE_CHECKING:
    from slackwater.config import Fleet, Policy
    from slackwater.planner.model import Job

SUBMIT_DAG = "slackwater_submit_job"
RUN_TASK = "run"
BOOKING_TASK = "booking"
"""The task id given to a booking, which has no task."""
_MAX_FINDINGS = 10
_SECOND = timedelta(seconds=1)


class Mark(Enum):
    """Annotations that say how the operators treat a field."""

    TEMPLATED = auto()
    POD_ONLY = auto()
    """The sensor does not take it."""


TEMPLATED, POD_ONLY = Mark.TEMPLATED, Mark.POD_ONLY


def _no_nul(text: str) -> str:
    if "\0" in text:
        raise InputError("must not hold a NUL character.")
    return text


def _time_as_text(value: Any) -> Any:
    if isinstance(value, timedelta):
        return format_duration(parse_duration(value))
    return value.isoformat() if isinstance(value, datetime) else value


def _split(value: Any) -> Any:
    """Names in one text, such as a list that a template has rendered."""
    return re.findall(r"""[^\s,'"\[\]()]+""", value) if isinstance(value, str) else value


def _printable(text: str) -> str:
    if not text.isprintable():
        raise InputError("must be one line, with no control characters.")
    return text


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise InputError("cannot be a variable's name. Use letters, digits and '_', with no digit first.")
    # With NVIDIA's runtime, the second would give the container GPUs that it has not booked.
    if name.startswith("SLACKWATER_") or name == "NVIDIA_VISIBLE_DEVICES":
        raise InputError("is set by Slackwater or the cluster, and not by a job.")
    return name


def _mount_path(path: str) -> str:
    if not re.fullmatch(r"(/[^/:\0]+)+", path) or ".." in path.split("/"):
        raise InputError("must be an absolute path such as /data, with no ':', '..' or final '/'.")
    return path


_Short = Annotated[str, Field(max_length=253), AfterValidator(_no_nul)]
_Verbatim = Annotated[str, StringConstraints(strip_whitespace=False, max_length=32_000), AfterValidator(_no_nul)]
_Variable = Annotated[_Short, AfterValidator(_variable)]
_Time = Annotated[str, Field(max_length=64), BeforeValidator(_time_as_text)]


class JobSpec(Section):
    """What a job needs in order to be placed."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"gpus": 4, "duration": "2h", "deadline": "24h", "sites": ["texas", "virginia"]}]
        }
    )

    gpus: Annotated[int, Field(ge=0, le=1_000_000, title="GPUs"), TEMPLATED] = 1
    """How many GPUs it holds, all in one pool."""
    nodes: Annotated[int, Field(ge=1, le=10_000), TEMPLATED] = 1
    """How many pods share those GPUs equally, and run at the same time."""
    duration: Annotated[Duration, TEMPLATED]
    """How long the work takes, such as 90m or 2h."""
    deadline: Annotated[_Time, TEMPLATED]
    """When it must have finished: a time such as 2027-03-01T08:00:00Z, or a duration from its submission."""
    not_before: Annotated[_Time, TEMPLATED] = ""
    """The earliest start, given like the deadline."""
    home: Annotated[_Short, TEMPLATED] = ""
    """The site where its data is, and where it would run without Slackwater."""
    sites: Annotated[tuple[_Short, ...], Field(max_length=1000), BeforeValidator(_split), TEMPLATED] = ()
    """The sites where it may run. Blank keeps it at home."""
    data_gb: Annotated[Amount, Field(title="Data to move, in GB"), TEMPLATED] = 0
    """The data that must be moved for it to run away from home."""
    gpu_memory_gb: Annotated[Amount, Field(title="GPU memory, in GB")] = 0
    """The memory that each of its GPUs must have."""
    memory_gb: Annotated[Amount, Field(title="Host memory, in GB")] = 0
    """The host memory that it needs."""
    speeds: dict[_Short, Annotated[float, Field(ge=1e-3, le=1e3)]] = Field(default_factory=dict, max_length=100)
    """Its speed on each GPU type, where 1 takes the stated duration. It then runs on no other type."""
    team: _Short = ""
    """The team whose quota it counts against."""
    allow_spot: Annotated[bool, POD_ONLY] = False
    """Lets it use spot capacity without being interruptible, while it has the slack to start over."""

    @model_validator(mode="before")
    @classmethod
    def _null_is_left_out(cls, data: Any) -> Any:
        return {name: value for name, value in data.items() if value is not None} if isinstance(data, dict) else data

    @classmethod
    def read(cls, fields: Mapping[str, Any]) -> Self:
        """Raises `InputError` that names each wrong field."""
        try:
            return cls.model_validate(dict(fields))
        except ValidationError as error:
            raise InputError(describe_errors(error.errors())) from None

    @classmethod
    def read_some(cls, fields: Mapping[str, Any]) -> Self:
        """Check these fields alone. Required ones that are left out get a placeholder."""
        return cls.read({"duration": "1s", "deadline": "1s", **fields})

    def placed(self, fleet: "Fleet", policy: "Policy") -> Self:
        """With `home` and `sites` filled in. Home defaults to the first of `sites`, or else of `allow.sites`."""
        only = [fleet.sites[0].name] if len(fleet.sites) == 1 else []
        home = self.home or next(iter(self.sites or policy.allow.sites or only), "")
        return self.model_copy(update={"home": home, "sites": tuple(dict.fromkeys(self.sites or [home]))})

    def fixed(self, now: datetime) -> Self:
        """With each time as an instant, so that waiting to be started does not move it."""
        times = {"deadline": self.deadline} | ({"not_before": self.not_before} if self.not_before else {})
        return self.model_copy(update={name: format_instant(moment(text, now, name)) for name, text in times.items()})

    def job(self, job_id: str, now: datetime) -> "Job":
        """The planner's job, for a spec that is `placed` and is submitted at `now`."""
        from slackwater.planner.model import Job  # It brings numpy, which parsing a DAG does without.

        same = {field.name: getattr(self, field.name) for field in fields(Job) if field.name in type(self).model_fields}
        converted: dict[str, Any] = {
            "deadline": moment(self.deadline, now, "deadline"),
            "not_before": moment(self.not_before, now, "not_before") if self.not_before else None,
            "speeds": tuple(self.speeds.items()),
            "team": self.team or None,
        }
        return Job(id=job_id, submitted=now, **same | converted)


class ContainerSpec(JobSpec):
    """Adds the fields of a job whose container Slackwater runs."""

    interruptible: Annotated[bool, POD_ONLY] = False
    """The container saves its work on SIGTERM and resumes from it, so it may be paused, moved and run on spot."""
    checkpoint: Annotated[str, Field(max_length=8192), AfterValidator(_no_nul), TEMPLATED, POD_ONLY] = ""
    """Where it saves, passed on as `SLACKWATER_CHECKPOINT`. Every allowed site must reach it."""


class TaskSpec(ContainerSpec):
    """Adds the fields that the author of a DAG may set, and that work from the form, the API or a queue may not."""

    priority: Annotated[int, Field(ge=-1_000_000_000, le=1_000_000_000)] = 0
    """Higher wins when not all jobs can be on time."""
    max_runtime: Annotated[Duration, TEMPLATED] = timedelta(0)
    """The longest that it may hold its GPUs. 0 sets no limit."""
    checkpoint_interval: Annotated[Duration, POD_ONLY] = timedelta(0)
    """How often the container saves by itself. Half of that is taken to be lost at each preemption."""


class Submission(ContainerSpec):
    """A container for Slackwater to run."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {"image": "example/embed:1.4", "command": "embed --all", "gpus": 4, "duration": "2h", "deadline": "24h"}
            ]
        }
    )

    gpus: Annotated[int, Field(ge=1, le=1_000_000, title="GPUs")] = 1
    """How many GPUs it holds, all in one pool."""
    nodes: Literal[1] = 1
    """A submission is one pod."""
    name: Annotated[_Short, AfterValidator(_printable)] = ""
    """What lists of jobs call it. Blank takes the last part of the image's name."""
    image: Annotated[str, Field(max_length=512)]
    """One that `allow.images` lists."""
    command: Annotated[str, Field(max_length=32_000), AfterValidator(_no_nul)] = ""
    """Split into words as a shell would, but not run by one. Blank runs the image's own."""
    namespace: _Short = ""
    """Blank takes the first that the policy allows."""
    service_account: _Short = ""
    """Blank takes the first that the policy allows."""
    env: dict[_Variable, _Verbatim] = Field(default_factory=dict, max_length=200, title="Environment variables")
    """Values by name. Whoever may read the DAG sees them, so keep credentials in `secrets`."""
    secrets: Annotated[tuple[_Short, ...], Field(max_length=50), BeforeValidator(_split)] = ()
    """Secrets that `allow.secrets` lists. Each of their keys becomes an environment variable."""
    volumes: dict[_Short, Annotated[_Short, AfterValidator(_mount_path)]] = Field(default_factory=dict, max_length=50)
    """PersistentVolumeClaims that `allow.volumes` lists, each with the path at which it is mounted."""
    allow_late: Annotated[bool, Field(title="Run even if late")] = False
    """Take it even if its duration is longer than the time to its deadline."""

    @field_validator("volumes")
    @classmethod
    def _one_volume_at_a_path(cls, volumes: dict[str, str]) -> dict[str, str]:
        if len(set(volumes.values())) < len(volumes):
            raise InputError("two are mounted at the same path. Give each its own.")
        return volumes

    @property
    def shown_name(self) -> str:
        return self.name or self.image.rpartition("/")[2].partition("@")[0]

    def slack(self, now: datetime) -> timedelta:
        """The time to its deadline that is left over on its fastest GPU type, if it is submitted at `now`."""
        earliest = max(moment(self.not_before, now, "not_before"), now) if self.not_before else now
        return moment(self.deadline, now, "deadline") - earliest - self.duration / max(self.speeds.values(), default=1)

    def check_deadline(self, now: datetime) -> None:
        """Raises `InputError` if it could not be on time even on an empty fleet, unless `allow_late` is set."""
        if not self.allow_late and (slack := self.slack(now)) < timedelta(0):
            raise InputError(
                f"deadline: the job takes {format_duration(self.duration)}, and would end at least "
                f"{format_duration(-(slack // _SECOND) * _SECOND)} after {self.fixed(now).deadline}. "
                "Give it a later deadline, or set allow_late to run it anyway."
            )


def is_relative(text: str) -> bool:
    """Whether a time is given as a duration."""
    return bool(text) and "-" not in text[1:] and ":" not in text


def moment(text: str, now: datetime, what: str) -> datetime:
    """An instant, or a duration from `now`."""
    if re.fullmatch(r"\d\d?:\d\d(:\d\d)?", text):
        macro = f'{{{{ macros.slackwater.next_time(dag_run.run_after, "{text}", "Europe/Berlin") }}}}'
        raise InputError(f"{what}: {text!r} has no date or zone. Write 2027-03-01T08:00:00Z, 12h, or in a DAG {macro}.")
    if not is_relative(text):
        return parse_instant(text, what)
    span = text.removeprefix("-")
    return now + parse_duration(span, what) * (1 if span == text else -1)


def describe_errors(errors: Sequence[ErrorDetails]) -> str:
    """A line for each wrong field."""
    found = [f"{'.'.join(map(str, at))}: {text}" for detail in errors[:_MAX_FINDINGS] for at, text in findings(detail)]
    return "\n".join(line if len(line) <= 400 else f"{line[:400]}..." for line in found[:_MAX_FINDINGS])
