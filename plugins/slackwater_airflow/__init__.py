"""Slackwater for Apache Airflow. The public names load on first use, because Airflow imports this while it starts."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from slackwater_airflow.operators.pod import ShiftedPodOperator
    from slackwater_airflow.operators.release import ReleaseWindowOperator
    from slackwater_airflow.operators.workload import ShiftedWorkloadOperator
    from slackwater_airflow.sensors.window import CheapWindowSensor

__all__ = ["CheapWindowSensor", "ReleaseWindowOperator", "ShiftedPodOperator", "ShiftedWorkloadOperator"]

_MODULES = {
    "CheapWindowSensor": "sensors.window",
    "ReleaseWindowOperator": "operators.release",
    "ShiftedPodOperator": "operators.pod",
    "ShiftedWorkloadOperator": "operators.workload",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
