"""Reads from a running task's DAG which shifted tasks come before and after it."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any, cast

from airflow.sdk import Context, XComArg

from slackwater.batch.jobs import JobRequest, Owner, check_feasible
from slackwater.batch.pipelines.outline import LaterStage
from slackwater.batch.spec import TaskSpec, is_relative, moment
from slackwater.common.times import parse_duration
from slackwater.config import Fleet, Policy
from slackwater.errors import InputError
from slackwater.kube.resources import is_gpu
from slackwater.planner.model import Job
from slackwater.planner.pipelines.graph import stage_of
from slackwater_airflow.operators.base import COMMON_FIELDS, JobOperator

_UNKNOWN = object()
_INSTANT = ("EmptyOperator", "ReleaseWindowOperator")
"""The operators that take no time of their own."""


def is_shifted(task: Any) -> bool:
    kind = getattr(task, "operator_class", None) or type(task)
    return isinstance(kind, type) and issubclass(kind, JobOperator)


def nearest(task: Any, is_stage: Callable[[Any], bool] = is_shifted) -> tuple[list[Any], list[Any]]:
    """The stages directly before a task, by id, and the other tasks that lie between them and it."""
    stages, others, todo = {}, {}, list(task.upstream_list)
    while todo:
        before = todo.pop()
        if is_stage(before):
            stages[before.task_id] = before
        elif before.task_id not in others:
            others[before.task_id] = before
            todo += before.upstream_list
    behind = {name for stage in stages.values() for name in stage.get_flat_relative_ids(upstream=False)}
    return [stages[name] for name in sorted(stages)], [one for name, one in others.items() if name in behind]


class DagReader:
    """Describes the shifted tasks downstream of `own`, as far as their arguments can be known before they run."""

    def __init__(self, operator: JobOperator, context: Context, fleet: Fleet, policy: Policy) -> None:
        self._operator, self._context, self._fleet, self._policy = operator, context, fleet, policy
        self.task: Any = operator.dag.task_dict[operator.task_id]
        """As the DAG has it, which for a mapped task is not the running operator."""
        self.downstream = [task for task in self.task.get_flat_relatives(upstream=False) if is_shifted(task)]

    def later_stages(self, own: Job, owner: Owner, share_duration: bool) -> list[LaterStage]:
        """A deadline that is a duration binds only its own task, unless `share_duration` and it is the same."""
        found = {}
        for task in sorted(self.downstream, key=lambda task: task.task_id):
            try:
                if described := self._describe(task, own, owner, share_duration):
                    found[task.task_id] = task, described
            except InputError as error:
                self._operator.log.warning("No time is left for %s, whose arguments are wrong. %s", task.task_id, error)
        planned = {self.task.task_id, *found}
        unplanned = {task.task_id for task in self.downstream} - planned
        later = []
        for task, one in found.values():
            before, between = nearest(task, lambda other: is_shifted(other) and other.task_id not in unplanned)
            stage = replace(stage_of(one.request.job), after=tuple(other.task_id for other in before))
            request = one.request.model_copy(update={"job": replace(one.request.job, stage=stage)})
            gated = {name for other in before for name in _gated_by(other)}
            takes_time = any(other.task_type not in _INSTANT and other.task_id not in gated for other in between)
            later.append(one.model_copy(update={"request": request, "knows_gap": not takes_time}))
        return later

    def _describe(self, task: Any, own: Job, owner: Owner, share_duration: bool) -> LaterStage | None:
        expanded = _expanded(task)
        given = {name: self._field(name, expanded.get(name, [_argument(task, name)])) for name in COMMON_FIELDS}
        known = {name: value for name, value in given.items() if value is not _UNKNOWN}
        deadline = TaskSpec.read_some({"deadline": known.get("deadline", own.deadline)}).deadline
        if is_relative(deadline) and not (
            share_duration and _same_duration(deadline, self._operator.job_spec.deadline)
        ):
            return None
        is_sensor, gpus = hasattr(getattr(task, "operator_class", task), "release"), _requested_gpus(task)
        if (manifest := _argument(task, "manifest")) is not None:
            given |= self._size(manifest)
            known = {name: value for name, value in given.items() if value is not _UNKNOWN}
        nodes = TaskSpec.read_some({"nodes": known.get("nodes")}).nodes
        guesses: dict[str, Any] = {
            "duration": timedelta(minutes=1),
            "home": own.home if given["home"] is _UNKNOWN else None,
        }
        arguments = guesses | known
        arguments["deadline"] = own.deadline if is_relative(deadline) else deadline
        wait = TaskSpec.read_some({"not_before": known.get("not_before") or None}).not_before
        gap = timedelta(0)
        if is_relative(wait):  # It counts from a submission that is yet to come.
            gap, arguments["not_before"] = max(moment(wait, own.submitted, "not_before") - own.submitted, gap), None
        profile = _argument(task, "profile")
        stand_in = JobOperator(task_id="later", profile=profile if isinstance(profile, str) else None, **arguments)
        job = replace(
            stand_in._as_job(task.task_id, own.submitted, self._fleet, (1 if gpus is None else gpus) * nodes),
            starts_pod=not is_sensor,
            retry_delay=parse_duration(task.retry_delay) if task.retries else None,
            stage=replace(stage_of(own), name=task.task_id, advance=True, ready=None, gap=gap),
        )
        shards = _shards(task)
        is_mapped = task.is_mapped or task.get_closest_mapped_task_group() is not None
        names = {"task_id": task.task_id, "map_index": 0 if is_mapped else -1, "release_task_id": None}
        job = replace(job, team=job.team or self._policy.default_team)
        request = JobRequest(job=job, owner=owner.model_copy(update=names))
        check_feasible(request, self._fleet, self._policy)
        return LaterStage(
            request=request,
            shards=shards if is_mapped else 1,
            knows_duration="duration" in known,
            knows_gpus=known.get("gpus") is not None or ("gpus" in known and (is_sensor or gpus is not None)),
        )

    def _size(self, manifest: Any) -> dict[str, Any]:
        """The `gpus` and `nodes` of a workload, where its manifest can be read yet."""
        from slackwater.batch.workloads import kinds, manifests, resources  # They bring the Kubernetes client.

        try:
            found = manifests.load(self._rendered(manifest), Path(self._operator.dag.folder), self._rendered)
            size = resources.size_of(kinds.pod_sets(found), self._fleet)
        except Exception:  # Whatever is wrong with it, its own task will report.
            return {"gpus": _UNKNOWN, "nodes": None}
        return {"gpus": size.gpus, "nodes": size.nodes}

    def _field(self, name: str, values: Any) -> Any:
        """The rendered value, or `_UNKNOWN` if it depends on a task that has yet to run. Of several, the largest."""
        if not isinstance(values, list | tuple):
            return _UNKNOWN
        try:
            rendered = [self._rendered(value) for value in values]
            specs = [TaskSpec.read_some({name: value}) for value in rendered]
        except Exception:  # Whatever a template raises, its own task will report.
            return _UNKNOWN
        if name in ("duration", "gpus") and len(specs) > 1:
            return max(getattr(spec, name) for spec in specs)
        return rendered[0] if rendered and rendered.count(rendered[0]) == len(rendered) else _UNKNOWN

    def _rendered(self, value: Any) -> Any:
        if value is None:
            return None
        rendered = self._operator.render_template(value, cast(Context, {**self._context}))
        if rendered in (None, "", "None") and (isinstance(value, XComArg) or "{{" in str(value)):
            raise LookupError(value)
        return rendered


def _same_duration(first: str, second: str) -> bool:
    return is_relative(second) and parse_duration(first.lstrip("-")) == parse_duration(second.lstrip("-"))


def _argument(task: Any, name: str) -> Any:
    if not task.is_mapped:
        return getattr(task, name, None)
    defaults = {**task.dag.default_args, **getattr(task.task_group, "default_args", {})}
    return {**defaults, **task.partial_kwargs}.get(name)


def _expanded(task: Any) -> Mapping[str, Any]:
    """By argument, what a mapped task is expanded over."""
    over = task.expand_input.value if task.is_mapped else {}
    if isinstance(over, Mapping):
        return over
    if isinstance(over, list) and all(isinstance(one, Mapping) for one in over):
        defaults = {name: _argument(task, name) for name in COMMON_FIELDS if any(name in one for one in over)}
        return {name: [one.get(name, default) for one in over] for name, default in defaults.items()}
    return {name: over for name in ("duration", "deadline") if _argument(task, name) is None}


def _shards(task: Any) -> int | None:
    """Known only for a task that is expanded over literal values, outside any mapped task group."""
    if not task.is_mapped or task.get_closest_mapped_task_group():
        return None
    over = getattr(task, "op_kwargs_expand_input", task.expand_input).value  # The first is a decorated task's.
    lists: Iterable[Any] = list(over.values()) if isinstance(over, Mapping) else [over]
    return math.prod(map(len, lists)) if all(isinstance(one, list | tuple | dict) for one in lists) else None


def _requested_gpus(task: Any) -> int | None:
    limits = getattr(_argument(task, "container_resources"), "limits", None)
    counts = [str(count) for name, count in limits.items() if is_gpu(name)] if isinstance(limits, dict) else []
    return sum(map(int, counts)) if counts and all(count.isdigit() for count in counts) else None


def _gated_by(task: Any) -> set[str]:
    """The tasks whose time a sensor's `duration` covers: those before its teardown, or else its direct followers."""
    if not hasattr(getattr(task, "operator_class", task), "release"):
        return set()
    releases = [one for one in task.dag.tasks if getattr(one, "sensor_task_id", None) == task.task_id]
    return set(releases[0].get_flat_relative_ids(upstream=True) if releases else task.downstream_task_ids)
