"""The public names that the shipped DAG files import. Each loads on first use, so that a file parses quickly.

Users keep their copies of those files across upgrades. A name must therefore keep working under the task id, and with
the params, that any released file gives it: read a new param with a default.
"""

from importlib import import_module
from typing import Any

_EXPORTS = {
    "operators.submitted": ("SubmittedPodOperator",),
    "tasks.drills": ("announce_drill", "begin_drill", "is_drill_over", "report_drill"),
    "tasks.feeds": ("fetch_feed", "list_feeds", "prune_store", "read_power"),
    "tasks.grid_events": ("record_grid_event",),
    "tasks.migration": ("add_migration_stages", "begin_migration"),
    "tasks.planning": ("forecast_signals", "plan_jobs", "sweep_ledger"),
    "tasks.publishing": ("publish_signals",),
    "tasks.queue": ("start_queued_jobs",),
    "tasks.reviews": ("ApprovePolicyOperator", "apply_weights", "review_weights"),
    "tasks.scaling": ("autoscale_endpoints",),
    "tasks.submissions": ("check_submission", "form_params"),
    "tasks.watch": (
        "announce_unshed_load",
        "decide_moves",
        "discover_endpoints",
        "post_unshed_load",
        "respond_to_evictions",
        "start_migrations",
    ),
    "triggers.eviction": ("EvictionTrigger",),
    "triggers.wake": ("WakeTrigger",),
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"slackwater_airflow.{_MODULES[name]}"), name)
