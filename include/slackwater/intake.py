"""Work that comes from outside a DAG's code, checked against the policy's allow-list."""

import re
import shlex
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Annotated, Any

from pydantic import Field, ValidationError

from slackwater.config import Fleet, Policy
from slackwater.config.document import findings
from slackwater.config.fields import Amount, Duration, Section
from slackwater.errors import InputError, suggest
from slackwater.times import format_duration

_IMAGE = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:@/-]*")


class Submission(Section):
    """A blank namespace, service account or home means the first that the policy allows."""

    image: Annotated[str, Field(max_length=512)]
    command: Annotated[str, Field(max_length=32_000)] = ""
    gpus: Annotated[int, Field(ge=1)] = 1
    duration: Duration
    deadline: Annotated[str, Field(max_length=64)]
    home: str = ""
    sites: tuple[str, ...] = ()
    data_gb: Amount = 0
    namespace: str = ""
    service_account: str = ""


def pod_arguments(fields: Mapping[str, Any], fleet: Fleet, policy: Policy) -> dict[str, Any]:
    """ShiftedPodOperator's arguments for a submission. Raises `InputError` with everything that is not allowed."""
    try:
        job = Submission.model_validate({name: value for name, value in fields.items() if value is not None})
    except ValidationError as error:
        found = (f"{'.'.join(map(str, at))}: {text}" for detail in error.errors() for at, text in findings(detail))
        raise InputError("\n".join(found)) from None
    allow = policy.allow
    home = job.home or next(iter(job.sites or allow.sites), "")
    sites = list(job.sites or [home])
    namespace = job.namespace or next(iter(allow.namespaces), "")
    account = job.service_account or next(iter(allow.service_accounts), "")
    problems = [
        _refusal("image", job.image, "images", allow.images, _image_is_listed(job.image, allow.images)),
        _refusal("namespace", namespace, "namespaces", allow.namespaces),
        _refusal("service account", account, "service_accounts", allow.service_accounts),
        *(_refusal("site", site, "sites", allow.sites) for site in dict.fromkeys([home, *sites])),
    ]
    if (hours := job.gpus * job.duration.total_seconds() / 3600) > allow.max_gpu_hours:
        problems.append(f"The job asks for {hours:g} GPU-hours, and allow.max_gpu_hours is {allow.max_gpu_hours:g}.")
    if any(problems):
        raise InputError("\n".join(["policy.yaml does not allow this job.", *filter(None, problems)]))
    # The GPU-hour limit binds what is used, not only what is claimed.
    longest = min(3600 * allow.max_gpu_hours / job.gpus, 365 * 86400)
    return {
        "image": job.image,
        "cmds": _words(job.command),
        "gpus": job.gpus,
        "duration": format_duration(job.duration),
        "max_runtime": format_duration(max(job.duration, timedelta(seconds=int(longest)))),
        "deadline": job.deadline,
        "home": fleet.site(home).name,
        "sites": sites,
        "data_gb": job.data_gb,
        "namespace": namespace,
        "service_account_name": account,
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


def _words(command: str) -> list[str]:
    """Split as a shell would, but run by none. `$` is doubled, or Kubernetes would expand `$(NAME)`."""
    try:
        return [word.replace("$", "$$") for word in shlex.split(command)]
    except ValueError as error:
        raise InputError(f"command: {error}.") from None
