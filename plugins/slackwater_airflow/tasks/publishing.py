"""The task of the slackwater_publish DAG."""

import logging
from dataclasses import asdict
from typing import Any

from airflow.sdk.exceptions import AirflowSkipException

from slackwater_airflow.execution import runtime
from slackwater_airflow.execution.sites import fleet_may_have, has_cluster
from slackwater_airflow.tasks.failures import no_retry_on_bad_input, raise_problems

log = logging.getLogger(__name__)


def publish_signals() -> dict[str, dict[str, Any]]:
    """Write every site's EnergySignal to every cluster, and label the nodes. Skips if no site has a connection."""
    with no_retry_on_bad_input():
        if not fleet_may_have(has_cluster):
            raise AirflowSkipException("No site has a kubernetes_conn_id.")
    from slackwater.clusters import publish as publishing

    with no_retry_on_bad_input():
        ledger = runtime.open_ledger()
    if ledger.config.problem:
        log.warning("Publishing on the last good configuration. %s", ledger.config.problem)
    results = publishing.publish(ledger, runtime.cluster_of)
    for name, done in results.items():
        counts = done.signals_written, done.signals_deleted, done.nodes_labelled
        log.info("%s: %s signals written, %s deleted, %s nodes labelled.", name, *counts)
    raise_problems([f"{name}: {problem}" for name, done in results.items() for problem in done.problems])
    return {name: asdict(done) for name, done in results.items()}
