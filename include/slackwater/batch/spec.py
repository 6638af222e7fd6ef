"""Work that comes by form, API or queue: what it may say, and its check against the policy's allow-list."""

import re
import shlex
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Annotated, Any, Self

from pydantic import AfterValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

from slackwater.common.times import format_duration, format_instant, parse_duration, parse_instant
from slackwater.config import Fleet, Policy
from slackwater.config.document import findings
from slackwater.config.fields import Amount, Duration, Name, Section
from slackwater.errors import InputError, suggest

SUBMIT_DAG = "slackwater_submit_job"
OPTIONAL_ARGUMENTS = (
    "not_before",
    "gpu_memory_gb",
    "memory_gb",
    "speeds",
    "team",
    "allow_spot",
    "interruptible",
    "checkpoint",
)
"""The arguments that `pod_arguments` gives only where they are set."""
RUN_TASK = "run"
BOOKING_TASK = "booking"
"""Stands for the task of a booking, which has none."""
_IMAGE = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:@/-]*")
_MAX_FINDINGS = 10


class NotAllowedError(InputError):
    """The policy's allow-list refuses the work."""


def moment(text: str, now: datetime, what: str) -> datetime:
    """An instant, or a duration from `now`."""
    return parse_instant(text, what) if "-" in text or ":" in text else now + parse_duration(text, what)


def describe_errors(errors: Sequence[ErrorDetails]) -> str:
    """A line for each wrong field."""
    found = [f"{'.'.join(map(str, at))}: {text}" for detail in errors[:_MAX_FINDINGS] for at, text in findings(detail)]
    return "\n".join(line if len(line) <= 400 else f"{line[:400]}..." for line in found[:_MAX_FINDINGS])


def _no_nul(text: str) -> str:
    if "\0" in text:
        raise InputError("must not hold a NUL character.")
    return text


_Short = Annotated[str, Field(max_length=253), AfterValidator(_no_nul)]


class Needs(Section):
    """What a job needs, which is all that it takes to place it."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"gpus": 4, "duration": "2h", "deadline": "24h", "sites": ["texas", "virginia"]}]
        }
    )

    gpus: Annotated[int, Field(ge=1, le=1_000_000)] = 1
    duration: Duration
    """How long the work takes."""
    deadline: Annotated[str, Field(max_length=64)]
    """When it must have finished: a time with its zone, or a duration from when it is accepted."""
    not_before: Annotated[str, Field(max_length=64)] = ""
    """The earliest start, given like `deadline`."""
    home: _Short = ""
    """The site where its data is. Blank takes the first of `sites`, or else the first that the policy allows."""
    sites: Annotated[tuple[_Short, ...], Field(max_length=1000)] = ()
    """Where it may run. None keeps it at home."""
    data_gb: Amount = 0
    """What must be moved for it to run away from home."""
    gpu_memory_gb: Amount = 0
    """What each of its GPUs must have."""
    memory_gb: Amount = 0
    """The host memory that it needs."""
    speeds: dict[Name, Annotated[float, Field(ge=1e-3, le=1e3)]] = Field(default_factory=dict, max_length=100)
    """Its speed on each GPU type, where 1 takes `duration`. It then runs on no other type."""
    team: _Short = ""
    """The team whose quota it counts against. It must be one of the sender's. Blank takes the only one."""
    allow_spot: bool = False
    """Lets it use spot, while it has the slack to run again."""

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

    def placed(self, fleet: Fleet, policy: Policy) -> Self:
        """With `home` and `sites` filled in."""
        only = [fleet.sites[0].name] if len(fleet.sites) == 1 else []
        home = self.home or next(iter(self.sites or policy.allow.sites or only), "")
        return self.model_copy(update={"home": home, "sites": tuple(dict.fromkeys(self.sites or [home]))})

    def fixed(self, now: datetime) -> Self:
        """With each time as an instant, so that waiting to be started does not move it."""
        times = {"deadline": self.deadline} | ({"not_before": self.not_before} if self.not_before else {})
        return self.model_copy(update={name: format_instant(moment(text, now, name)) for name, text in times.items()})


class Submission(Needs):
    """A container for Slackwater to run."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {"image": "example/embed:1.4", "command": "embed --all", "gpus": 4, "duration": "2h", "deadline": "24h"}
            ]
        }
    )

    image: Annotated[str, Field(max_length=512)]
    """One that `allow.images` lists."""
    command: Annotated[str, Field(max_length=32_000), AfterValidator(_no_nul)] = ""
    """Split into words as a shell would, but not run by one. Blank runs the image's own."""
    namespace: _Short = ""
    """Blank takes the first that the policy allows."""
    service_account: _Short = ""
    """Blank takes the first that the policy allows."""
    interruptible: bool = False
    """The container saves its work on SIGTERM and resumes from it, so it may be paused, moved and run on spot."""
    checkpoint: Annotated[str, Field(max_length=1024), AfterValidator(_no_nul)] = ""
    """Where it saves, passed on as `SLACKWATER_CHECKPOINT`."""


def teams_of(sender: str | None, policy: Policy, is_queue: bool = False) -> list[str]:
    """The teams that list an Airflow user or a queue, or else the default team."""
    listing = [name for name, team in policy.teams.items() if sender in (team.queues if is_queue else team.users)]
    return listing or ([policy.default_team] if policy.default_team else [])


def team_for(named: str, sender: str | None, policy: Policy, is_queue: bool = False) -> str:
    """The team of a sender's job. Raises `NotAllowedError` unless that is one of the sender's own."""
    if not policy.teams:
        return named
    own = teams_of(sender, policy, is_queue)
    if named in own or (not named and len(own) == 1):
        return named or own[0]
    who = f"The {'queue' if is_queue else 'user'} {sender!r}" if sender else "A run that no user triggered"
    if not own:
        cause = f"{who} is in no team. List it in teams.NAME.{'queues' if is_queue else 'users'}, or set default_team."
    else:
        cause = f"{who} {f'is not in the team {named!r}' if named else 'must name a team'}. {suggest('', own)}"
    raise NotAllowedError(f"policy.yaml does not allow this job.\n{cause}")


def check_allowed(needs: Needs, fleet: Fleet, policy: Policy, problems: Sequence[str] = ()) -> None:
    """Raises `NotAllowedError` with each site and the GPU-hours that are not allowed, after the `problems` given."""
    allow, job = policy.allow, needs.placed(fleet, policy)
    found = [*problems, *(_refusal("site", one, "sites", allow.sites) for one in dict.fromkeys([job.home, *job.sites]))]
    slowest = min([1, *job.speeds.values()])
    if (hours := job.gpus * job.duration.total_seconds() / 3600 / slowest) > allow.max_gpu_hours:
        found.append(f"The job asks for {hours:g} GPU-hours, and allow.max_gpu_hours is {allow.max_gpu_hours:g}.")
    if causes := [cause for cause in found if cause]:
        raise NotAllowedError("\n".join(["policy.yaml does not allow this job.", *causes[:_MAX_FINDINGS]]))


def pod_arguments(fields: Mapping[str, Any], fleet: Fleet, policy: Policy) -> dict[str, Any]:
    """ShiftedPodOperator's arguments for a submission. Raises `InputError` with everything that is not allowed."""
    job, allow = Submission.read(fields).placed(fleet, policy), policy.allow
    namespace = job.namespace or next(iter(allow.namespaces), "")
    account = job.service_account or next(iter(allow.service_accounts), "")
    problems = [
        _refusal("image", job.image, "images", allow.images, _image_is_listed(job.image, allow.images)),
        _refusal("namespace", namespace, "namespaces", allow.namespaces),
        _refusal("service account", account, "service_accounts", allow.service_accounts),
    ]
    check_allowed(job, fleet, policy, problems)
    # The GPU-hour limit binds what is used, not only what is claimed.
    longest = min(3600 * allow.max_gpu_hours / job.gpus, 365 * 86400)
    optional = {name: getattr(job, name) for name in OPTIONAL_ARGUMENTS} | {"checkpoint": _literal(job.checkpoint)}
    return {
        "image": job.image,
        "cmds": _words(job.command),
        "gpus": job.gpus,
        "duration": format_duration(job.duration),
        "max_runtime": format_duration(max(job.duration, timedelta(seconds=int(longest)))),
        "deadline": job.deadline,
        "home": fleet.site(job.home).name,
        "sites": list(job.sites),
        "data_gb": job.data_gb,
        "namespace": namespace,
        "service_account_name": account,
        **{name: value for name, value in optional.items() if value},
    }


def _image_is_listed(image: str, patterns: Sequence[str]) -> bool:
    well_formed = _IMAGE.fullmatch(image) and ".." not in image
    return bool(well_formed) and any(image.startswith(p[:-1]) if p.endswith("*") else image == p for p in patterns)


def _refusal(what: str, value: str, key: str, allowed: Sequence[str], listed: bool | None = None) -> str:
    if value in allowed if listed is None else listed:
        return ""
    if not allowed:
        return f"allow.{key} is empty, so no {what} may be used."
    return f"The {what} {value!r} is not in allow.{key}. {suggest(value, allowed)}"


def _literal(text: str) -> str:
    """`$` is doubled, or Kubernetes would expand `$(NAME)`."""
    return text.replace("$", "$$")


def _words(command: str) -> list[str]:
    """Split as a shell would, but run by none."""
    try:
        return [_literal(word) for word in shlex.split(command)]
    except ValueError as error:
        raise InputError(f"command: {error}.") from None
