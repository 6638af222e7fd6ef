"""Checks work that comes by form, API or queue against the policy's allow-list and teams."""

import re
import shlex
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

from slackwater.batch.spec import ContainerSpec, JobSpec, Submission
from slackwater.common.times import format_duration
from slackwater.config import Fleet, Policy
from slackwater.errors import InputError, suggest

_IMAGE = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:@/-]*")
_MAX_FINDINGS = 10
_READ_ONLY = ":ro"


class NotAllowedError(InputError):
    """The policy's allow-list refuses the work."""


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


def check_allowed(spec: JobSpec, fleet: Fleet, policy: Policy, problems: Sequence[str] = ()) -> None:
    """Raises `NotAllowedError` with each site and the GPU-hours that are not allowed, after the `problems` given."""
    allow, job = policy.allow, spec.placed(fleet, policy)
    found = [*problems, *(_refusal("site", one, "sites", allow.sites) for one in dict.fromkeys([job.home, *job.sites]))]
    slowest = min([1, *job.speeds.values()])
    if (hours := job.gpus * job.duration.total_seconds() / 3600 / slowest) > allow.max_gpu_hours:
        found.append(f"The job asks for {hours:g} GPU-hours, and allow.max_gpu_hours is {allow.max_gpu_hours:g}.")
    if causes := [cause for cause in found if cause]:
        raise NotAllowedError("\n".join(["policy.yaml does not allow this job.", *causes[:_MAX_FINDINGS]]))


def pod_arguments(fields: Mapping[str, Any], fleet: Fleet, policy: Policy) -> dict[str, Any]:
    """The operator's arguments for a submission. Raises `InputError` with everything that is not allowed."""
    job, allow = Submission.read(fields).placed(fleet, policy), policy.allow
    namespace = job.namespace or next(iter(allow.namespaces), "")
    account = job.service_account or next(iter(allow.service_accounts), "")
    claims = [one.removesuffix(_READ_ONLY) for one in allow.volumes]
    problems = [
        _refusal("image", job.image, "images", allow.images, _image_is_listed(job.image, allow.images)),
        _refusal("namespace", namespace, "namespaces", allow.namespaces),
        _refusal("service account", account, "service_accounts", allow.service_accounts),
        *(_refusal("Secret", name, "secrets", allow.secrets) for name in job.secrets),
        *(_refusal("volume", claim, "volumes", claims) for claim in job.volumes),
    ]
    check_allowed(job, fleet, policy, problems)
    # The GPU-hour limit binds what is used, not only what is claimed.
    longest = min(3600 * allow.max_gpu_hours / job.gpus, 365 * 86400)
    return job.model_dump(mode="json", include=set(ContainerSpec.model_fields)) | {
        "image": job.image,
        "cmds": _words(job.command),
        "checkpoint": _literal(job.checkpoint),
        "max_runtime": format_duration(max(job.duration, timedelta(seconds=int(longest)))),
        "home": fleet.site(job.home).name,
        "namespace": namespace,
        "service_account_name": account,
        "name": job.shown_name,
        "env": {name: _literal(value) for name, value in job.env.items()},
        "secrets": list(job.secrets),
        "volumes": [
            {"claim": claim, "path": path, "read_only": claim + _READ_ONLY in allow.volumes}
            for claim, path in job.volumes.items()
        ],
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
