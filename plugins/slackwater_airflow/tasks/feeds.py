"""The tasks of slackwater_ingest and slackwater_telemetry."""

from airflow.sdk.exceptions import AirflowSkipException

from slackwater.common.times import utcnow
from slackwater_airflow.execution import runtime
from slackwater_airflow.tasks.failures import no_retry_on_bad_input


def list_feeds() -> list[str]:
    """The names of the feeds in fleet.yaml, other than those of power readings."""
    from slackwater.config import load_fleet
    from slackwater.feeds.registry import POWER_TYPES

    with no_retry_on_bad_input():
        return [feed.name for feed in load_fleet(runtime.settings().fleet_path).feeds if feed.type not in POWER_TYPES]


def fetch_feed(feed: str) -> int:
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


def prune_store() -> dict[str, int]:
    """Delete what the policy's retention no longer keeps, once an hour."""
    from slackwater.retention.store import prune_if_due

    with no_retry_on_bad_input():
        ledger = runtime.open_ledger()
    if ledger.config.problem:
        raise AirflowSkipException(f"Nothing is deleted while the configuration is broken. {ledger.config.problem}")
    return prune_if_due(ledger.store, ledger.config.fleet, ledger.config.policy, utcnow())
