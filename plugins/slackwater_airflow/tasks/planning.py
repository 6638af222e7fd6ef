"""The tasks of slackwater_forecast, slackwater_plan and slackwater_sweep."""

import logging
from dataclasses import asdict
from typing import Any

from airflow.sdk.exceptions import AirflowException, AirflowFailException

from slackwater.common.times import utcnow
from slackwater_airflow.execution import runtime

log = logging.getLogger(__name__)


def forecast_signals() -> list[str]:
    """Forecast every series that bears on the fleet."""
    from slackwater.batch.forecasting import refresh_forecasts

    ledger = runtime.open_ledger()
    return [str(key) for key in refresh_forecasts(ledger.store, ledger.config, utcnow())]


def plan_jobs() -> dict[str, int]:
    """Improve the reservations of all waiting jobs together."""
    from slackwater_airflow.execution import outage

    ledger = runtime.open_ledger()
    outage.publish(ledger)
    done = ledger.replan()
    log.info(
        "Of %(waiting)s waiting jobs, %(moved)s moved and %(at_risk)s are at risk; %(pausing)s pause.", asdict(done)
    )
    if ledger.config.problem:
        raise AirflowFailException(f"Planned on the last good configuration. {ledger.config.problem}")
    return asdict(done)


def sweep_ledger() -> dict[str, Any]:
    """Free the reservations and pods of tasks that are gone, read each cluster's free GPUs, and settle receipts."""
    from slackwater_airflow.tasks import reconcile

    done = reconcile.sweep(runtime.open_ledger())
    log.info("Closed jobs: %s. Deleted pods: %s.", done.closed or "none", done.pods_deleted or "none")
    if done.problems:
        raise AirflowException("\n".join(["The rest was swept, but not these:", *done.problems]))
    return asdict(done)
