"""The bodies of the shipped DAGs' tasks. Each imports its work when it runs, so that DAG files parse quickly."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from airflow.sdk.exceptions import AirflowException, AirflowFailException, AirflowSkipException

from slackwater.common.times import utcnow
from slackwater.errors import InputError
from slackwater_airflow.execution import runtime

log = logging.getLogger(__name__)


@contextmanager
def no_retry_on_bad_input() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise AirflowFailException(str(error)) from None


def list_feeds() -> list[str]:
    """The names of the feeds in fleet.yaml, other than those of power readings."""
    from slackwater.config import load_fleet
    from slackwater.feeds.registry import POWER_TYPES

    with no_retry_on_bad_input():
        return [feed.name for feed in load_fleet(runtime.settings().fleet_path).feeds if feed.type not in POWER_TYPES]


def fetch(feed: str) -> int:
    """Store what one feed has newly published. Skips, and so wakes no forecast, if that is nothing."""
    from slackwater.feeds.ingest import ingest
    from slackwater_airflow.hooks.feeds import credentials

    with no_retry_on_bad_input():
        added = ingest(runtime.settings(), feed, utcnow(), credentials)
    if not added:
        raise AirflowSkipException(f"Feed {feed} has nothing new.")
    return added


def read_power() -> dict[str, int]:
    """Store the new readings of every telemetry feed. Skips if the fleet has none."""
    from slackwater.feeds.telemetry import ingest_power
    from slackwater_airflow.hooks.feeds import credentials

    with no_retry_on_bad_input():
        added = ingest_power(runtime.settings(), utcnow(), credentials)
    if not added:
        raise AirflowSkipException("The fleet has no telemetry feed.")
    return added


def prune() -> dict[str, int]:
    """Delete what the policy's retention no longer keeps, once an hour."""
    from slackwater.retention.store import prune_if_due

    with no_retry_on_bad_input():
        ledger = runtime.open_ledger()
    if ledger.config.problem:
        raise AirflowSkipException(f"Nothing is deleted while the configuration is broken. {ledger.config.problem}")
    return prune_if_due(ledger.store, ledger.config.fleet, ledger.config.policy, utcnow())


def forecast() -> list[str]:
    """Forecast every series that bears on the fleet."""
    from slackwater.batch.forecasting import refresh_forecasts

    ledger = runtime.open_ledger()
    return [str(key) for key in refresh_forecasts(ledger.store, ledger.config, utcnow())]


def plan() -> dict[str, int]:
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


def sweep() -> dict[str, Any]:
    """Free the reservations and pods of tasks that are gone, read each cluster's free GPUs, and settle receipts."""
    from slackwater_airflow.execution import sweep as sweeping

    done = sweeping.sweep(runtime.open_ledger())
    log.info("Closed jobs: %s. Deleted pods: %s.", done.closed or "none", done.pods_deleted or "none")
    if done.problems:
        raise AirflowException("\n".join(["The rest was swept, but not these:", *done.problems]))
    return asdict(done)
