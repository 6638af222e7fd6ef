"""The base of the sensor and the pod operator. Their job arguments are derived from `TaskSpec`."""

import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from airflow.sdk import BaseOperator, Context

from slackwater.batch.spec import POD_ONLY, TEMPLATED, TaskSpec
from slackwater.common.times import utcnow
from slackwater.errors import InputError
from slackwater_airflow.execution import runtime
from slackwater_airflow.links import WhyLink

if TYPE_CHECKING:
    from slackwater.batch.jobs import JobLabels
    from slackwater.config import Fleet
    from slackwater.planner.model import Job

_Init = TypeVar("_Init", bound=Callable[..., None])
_FIELDS = TaskSpec.model_fields
POD_FIELDS = tuple(name for name, field in _FIELDS.items() if POD_ONLY in field.metadata)
COMMON_FIELDS = tuple(name for name in _FIELDS if name not in POD_FIELDS)


def templated(names: Collection[str]) -> tuple[str, ...]:
    return tuple(name for name in names if TEMPLATED in _FIELDS[name].metadata)


def pop_fields(kwargs: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    """A flag that is left out is False, and any other field None."""
    return {name: kwargs.pop(name, False if _FIELDS[name].annotation is bool else None) for name in names}


def takes_fields(names: Collection[str]) -> Callable[[_Init], _Init]:
    """Add these fields to the signature of an `__init__` that receives them in its `**kwargs`.

    Airflow reads the signature to apply `default_args`, to report missing arguments, and to check `partial`.
    """

    def decorate(init: _Init) -> _Init:
        signature, keyword = inspect.signature(init), inspect.Parameter.KEYWORD_ONLY
        self, *own = signature.parameters.values()
        added = [
            inspect.Parameter(name, keyword, default=signature.empty if _FIELDS[name].is_required() else None)
            for name in names
        ]
        init.__signature__ = signature.replace(parameters=[self, *added, *own])  # type: ignore[attr-defined]
        return init

    return decorate


class JobOperator(BaseOperator):
    """A task that is a job in the ledger.

    It takes the fields of `TaskSpec` that are not for pods only, such as `duration`, `deadline`, `gpus`, `home` and
    `sites`. Templates among them are checked when the task first runs.

    :param learn: Plan on the duration and start-up time that this task's earlier jobs have shown.
    :param profile: A profile that gives its memory, speeds and watts, as a path from the project's `include/config`.
    :param on_infeasible: When it cannot be on time: `run` as early as possible, or `fail` at once.
    :param on_at_risk_callback: Called once, with the task's context and its `reason`, when it cannot be on time.
    """

    template_fields: Sequence[str] = templated(COMMON_FIELDS)
    operator_extra_links = (WhyLink(),)
    gpus: int | str | None

    @takes_fields(COMMON_FIELDS)
    def __init__(
        self,
        *,
        learn: bool = True,
        profile: str | None = None,
        on_infeasible: Literal["run", "fail"] = "run",
        on_at_risk_callback: Callable[[Context], None] | None = None,
        **kwargs: Any,
    ) -> None:
        given = pop_fields(kwargs, COMMON_FIELDS)
        super().__init__(**kwargs)
        if on_infeasible not in ("run", "fail"):
            raise InputError(f"on_infeasible must be 'run' or 'fail', not {on_infeasible!r}.")
        self._set_fields(given)
        self.learn = learn
        self.profile = profile
        self.on_infeasible = on_infeasible
        self.on_at_risk_callback = on_at_risk_callback

    def _set_fields(self, given: dict[str, Any]) -> None:
        """Literal values are checked at once, so that one that could never work fails when the DAG is parsed."""
        literal = TaskSpec.read_some(
            {name: one for name, one in given.items() if one and name in _FIELDS and _is_literal(one)}
        )
        literal.fixed(utcnow())
        for name, value in given.items():
            setattr(self, name, value)

    @property
    def job_spec(self) -> TaskSpec:
        """The job's arguments, checked. An optional one that is empty, as a template may render, counts as left out."""
        given = {name: getattr(self, name, None) for name in _FIELDS}
        optional = [name for name, field in _FIELDS.items() if not field.is_required()]
        return TaskSpec.read(given | {name: given[name] or None for name in optional if name != "gpus"})

    @property
    def job_labels(self) -> "JobLabels | None":
        """None where the task's id tells its job from others."""
        return None

    def _placed(self, fleet: "Fleet") -> TaskSpec:
        """The spec with its home and sites filled in, as the fleet spells them."""
        spec, names = self.job_spec, [site.name for site in fleet.sites]
        if not spec.home and len(names) > 1:
            raise InputError(f"home is required, because the fleet has several sites: {', '.join(names)}.")
        home = fleet.site(spec.home or names[0]).name
        sites = tuple(dict.fromkeys(fleet.site(name).name for name in spec.sites or [home]))
        return spec.model_copy(update={"home": home, "sites": sites})

    def _as_job(self, job_id: str, now: datetime, fleet: "Fleet", default_gpus: int) -> "Job":
        from slackwater.config.profiles import load_profile

        spec = self._placed(fleet)
        job = replace(
            spec.job(job_id, now),
            gpus=spec.gpus if "gpus" in spec.model_fields_set else default_gpus,
            loss_on_preemption=spec.checkpoint_interval / 2,
        )
        if not self.profile:
            return job
        profile = load_profile(runtime.settings().fleet_path.parent / self.profile)
        return replace(  # An argument overrides the profile.
            job,
            gpu_memory_gb=job.gpu_memory_gb or profile.gpu_memory_gb or 0,
            memory_gb=job.memory_gb or profile.memory_gb or 0,
            speeds=job.speeds or tuple(profile.relative_speeds().items()),
            watts=tuple((gpu, one.watts_per_gpu) for gpu, one in profile.gpu_types.items() if one.watts_per_gpu),
        )


def _is_literal(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_literal, value))
    if isinstance(value, str):
        return "{{" not in value and "{%" not in value
    return isinstance(value, int | float | timedelta | datetime)
