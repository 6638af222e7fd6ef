"""The task of the slackwater_scale_endpoints DAG."""

import logging

from airflow.sdk import get_current_context
from airflow.sdk.exceptions import AirflowSkipException

from slackwater.common.times import format_instant, parse_duration
from slackwater_airflow.execution import runtime
from slackwater_airflow.execution.sites import cached_per_site, may_have_endpoints, metrics_of
from slackwater_airflow.tasks.failures import no_retry_on_bad_input, raise_problems

log = logging.getLogger(__name__)


def autoscale_endpoints() -> dict[str, str]:
    """Wake the endpoint that the form names, if any. Then scale all endpoints, and return each one's action."""
    form = get_current_context()["params"]
    with no_retry_on_bad_input():
        if not form["endpoint"] and not may_have_endpoints():
            raise AirflowSkipException("There is no endpoint, or no site has a kubernetes_conn_id.")
        from slackwater.endpoints.autoscaling import wake
        from slackwater.endpoints.autoscaling.rounds import scale_endpoints

        ledger = runtime.open_ledger()
        if form["endpoint"]:
            stay = parse_duration(form["stay"], "stay")
            asked = wake(ledger, form["endpoint"].strip(), stay, form["replicas"], form["reason"] or "")
            log.info("%s is to stay awake until %s.", asked.endpoint, format_instant(asked.until))
    done = scale_endpoints(ledger, cached_per_site(runtime.cluster_of), cached_per_site(metrics_of))
    for name, made in done.decisions.items():
        log.info("%s at %s: %s. %s", name, made.site, made.action, made.reason)
    raise_problems(done.problems)
    if not done.decisions:
        raise AirflowSkipException("No endpoint serves at a site that has a kubernetes_conn_id.")
    return {name: made.action for name, made in done.decisions.items()}
