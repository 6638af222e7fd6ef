"""`@task.shifted`, which takes the place of `@task.kubernetes`."""

from collections.abc import Callable, Sequence
from typing import Any

from airflow.sdk import Context
from airflow.sdk.bases.decorator import TaskDecorator, task_decorator_factory

from slackwater.errors import InputError
from slackwater_airflow.execution.kpo import FunctionPodOperator
from slackwater_airflow.operators.pod import ShiftedPodOperator

_CARRY_THE_FUNCTION = ("cmds", "arguments", "env_vars")


class ShiftedFunctionOperator(FunctionPodOperator, ShiftedPodOperator):
    """Runs a Python function in a pod, when and where that is cheapest and cleanest before `deadline`."""

    custom_operator_name = "@task.shifted"
    template_fields: Sequence[str] = tuple(
        dict.fromkeys(
            ("op_args", "op_kwargs", *(n for n in ShiftedPodOperator.template_fields if n not in ("cmds", "arguments")))
        )
    )

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        for site, arguments in self.site_overrides.items() if isinstance(self.site_overrides, dict) else ():
            if wrong := next((name for name in arguments if name in _CARRY_THE_FUNCTION), None):
                raise InputError(f"site_overrides[{site!r}] cannot set {wrong!r}, which @task.shifted needs itself.")
        self._has_function = False
        self._event: dict[str, Any] | None = None

    def execute(self, context: Context) -> Any:
        self._has_function = True
        return super().execute(context)

    def resume(self, context: Context, event: dict[str, Any] | None) -> Any:
        """The pod may be made after a deferral, so each resume goes through `execute`, which packs the function."""
        if self._has_function:
            return super().resume(context, self._event)
        self._event = event
        return self.execute(context)


def shifted_task(
    python_callable: Callable[..., Any] | None = None, multiple_outputs: bool | None = None, **kwargs: Any
) -> TaskDecorator:
    """It takes the arguments of `@task.kubernetes` and of `ShiftedPodOperator`."""
    return task_decorator_factory(
        python_callable=python_callable,
        multiple_outputs=multiple_outputs,
        decorated_operator_class=ShiftedFunctionOperator,
        **kwargs,
    )
