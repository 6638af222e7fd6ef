"""The arguments that the sensor and the pod operator share."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Literal

from airflow.sdk import BaseOperator, Context

from slackwater.common.times import parse_duration, parse_instant
from slackwater.errors import InputError
from slackwater_airflow.execution import runtime
from slackwater_airflow.links import WhyLink

if TYPE_CHECKING:
    from slackwater.config import Fleet
    from slackwater.planner.model import Job


class JobOperator(BaseOperator):
    """A task that is a job in the ledger.

    :param duration: How long the work takes: a timedelta, or text such as `90m`.
    :param deadline: When it must have finished: an aware datetime, a template that gives one, or a duration from
        the first submission. Retries never move it.
    :param gpus: How many GPUs it holds, all in one pool.
    :param home: The site where its data is, and where it would run without Slackwater. Optional with one site.
    :param sites: The sites where it may run. Default: home only.
    :param data_gb: What must be moved for it to run away from home.
    :param not_before: The earliest start, given like `deadline`.
    :param priority: Higher wins when not all jobs can be on time.
    :param team: The team whose quota it counts against. Default: the policy's `default_team`.
    :param max_runtime: The longest that it may hold its GPUs.
    :param learn: Plan on the duration and start-up time that this task's earlier jobs have shown.
    :param gpu_memory_gb: What each of its GPUs must have.
    :param memory_gb: The host memory that it needs.
    :param speeds: Its speed on each GPU type, where 1 takes `duration`. It then runs on no other type.
    :param profile: A profile that gives these three and its watts, as a path from the project's `include/config`.
    :param on_infeasible: When it cannot be on time: `run` as early as possible, or `fail` at once.
    :param on_at_risk_callback: Called once, with the task's context and its `reason`, when it cannot be on time.
    """

    template_fields: Sequence[str] = (
        "duration",
        "deadline",
        "gpus",
        "home",
        "sites",
        "data_gb",
        "not_before",
        "max_runtime",
    )
    operator_extra_links = (WhyLink(),)

    def __init__(
        self,
        *,
        duration: timedelta | str,
        deadline: datetime | timedelta | str,
        gpus: int | str | None = None,
        home: str | None = None,
        sites: Sequence[str] | None = None,
        data_gb: float | str = 0,
        not_before: datetime | timedelta | str | None = None,
        priority: int = 0,
        team: str | None = None,
        max_runtime: timedelta | str | None = None,
        learn: bool = True,
        gpu_memory_gb: float | None = None,
        memory_gb: float | None = None,
        speeds: Mapping[str, float] | None = None,
        profile: str | None = None,
        on_infeasible: Literal["run", "fail"] = "run",
        on_at_risk_callback: Callable[[Context], None] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if on_infeasible not in ("run", "fail"):
            raise InputError(f"on_infeasible must be 'run' or 'fail', not {on_infeasible!r}.")
        self.duration = duration
        self.deadline = deadline
        self.gpus = gpus
        self.home = home
        self.sites = sites
        self.data_gb = data_gb
        self.not_before = not_before
        self.priority = priority
        self.team = team
        self.max_runtime = max_runtime
        self.learn = learn
        self.gpu_memory_gb = gpu_memory_gb
        self.memory_gb = memory_gb
        self.speeds = speeds
        self.profile = profile
        self.on_infeasible = on_infeasible
        self.on_at_risk_callback = on_at_risk_callback

    def _sites_in(self, fleet: "Fleet") -> tuple[str, tuple[str, ...]]:
        """Home, and the allowed sites."""
        names = [site.name for site in fleet.sites]
        if self.home is None and len(names) > 1:
            raise InputError(f"home is required, because the fleet has several sites: {', '.join(names)}.")
        home = fleet.site(self.home or names[0]).name
        sites = self.sites.replace(",", " ").split() if isinstance(self.sites, str) else self.sites
        return home, tuple(dict.fromkeys(fleet.site(name).name for name in sites or [home]))

    def _as_job(self, job_id: str, now: datetime, fleet: "Fleet", default_gpus: int) -> "Job":
        from slackwater.planner.model import Job

        home, sites = self._sites_in(fleet)
        return Job(
            id=job_id,
            submitted=now,
            deadline=_moment(self.deadline, now, "deadline"),
            duration=parse_duration(self.duration),
            gpus=default_gpus if (gpus := self._gpus()) is None else gpus,
            home=home,
            sites=sites,
            data_gb=_number(self.data_gb, "data_gb"),
            not_before=_moment(self.not_before, now, "not_before") if self.not_before else None,
            priority=_whole(self.priority, "priority"),
            team=self.team,
            **self._hardware(),
        )

    def _gpus(self) -> int | None:
        return None if self.gpus is None else _whole(self.gpus, "gpus")

    def _hardware(self) -> dict[str, Any]:
        """The job's needs and speeds. An argument overrides the profile."""
        from slackwater.config.profiles import load_profile

        found = load_profile(runtime.settings().fleet_path.parent / self.profile) if self.profile else None
        speeds = self.speeds or (found.relative_speeds() if found else {})
        measured = found.gpu_types.items() if found else ()
        return {
            "gpu_memory_gb": _number(self.gpu_memory_gb or (found and found.gpu_memory_gb) or 0, "gpu_memory_gb"),
            "memory_gb": _number(self.memory_gb or (found and found.memory_gb) or 0, "memory_gb"),
            "speeds": tuple((gpu, _number(speed, f"speeds[{gpu!r}]")) for gpu, speed in speeds.items()),
            "watts": tuple((gpu, one.watts_per_gpu) for gpu, one in measured if one.watts_per_gpu),
        }

    def _max_runtime(self) -> timedelta | None:
        return parse_duration(self.max_runtime, "max_runtime") if self.max_runtime else None


def _moment(value: datetime | timedelta | str, now: datetime, what: str) -> datetime:
    if isinstance(value, timedelta) or (isinstance(value, str) and "-" not in value and ":" not in value):
        return now + parse_duration(value, what)
    return parse_instant(value, what)


def _number(value: Any, what: str) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise InputError(f"{what} must be a number, not {value!r}.") from None


def _whole(value: Any, what: str) -> int:
    if not (number := _number(value, what)).is_integer():
        raise InputError(f"{what} must be a whole number, not {value!r}.")
    return int(number)
