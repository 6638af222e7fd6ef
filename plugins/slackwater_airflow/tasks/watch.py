"""The tasks of slackwater_watch_grid, slackwater_discover_endpoints and slackwater_spot_eviction."""

import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sdk import BaseHook, get_current_context
from airflow.sdk.exceptions import AirflowNotFoundException, AirflowSkipException

from slackwater.errors import InputError
from slackwater_airflow.assets import UNSHED_LOAD
from slackwater_airflow.execution import runtime
from slackwater_airflow.execution.sites import cached_per_site, fleet_may_have, has_cluster, url_of
from slackwater_airflow.tasks.failures import no_retry_on_bad_input, raise_problems

if TYPE_CHECKING:
    from slackwater.batch.ledger import Ledger
    from slackwater.endpoints.placement.messages import MoveOrder, UnshedLoad
    from slackwater.endpoints.placement.store import Channel

log = logging.getLogger(__name__)
MIGRATION_DAG = "slackwater_migrate_endpoint"
_HOOK_SECONDS = 15


def discover_endpoints() -> dict[str, list[str]]:
    """Find endpoints by their llm.* annotations."""
    with no_retry_on_bad_input():
        if not fleet_may_have(has_cluster):
            raise AirflowSkipException("No site has a kubernetes_conn_id.")
        from slackwater.endpoints import discovery

        done = discovery.discover(runtime.open_ledger(), runtime.cluster_of)
    raise_problems(done.problems)
    return {"found": done.found, "forgotten": done.forgotten}


def decide_moves() -> list[dict[str, Any]]:
    """Decide on every endpoint, and return the migrations to start."""
    with no_retry_on_bad_input():
        if not fleet_may_have(lambda fleet: bool(fleet.endpoints) or has_cluster(fleet)):
            raise AirflowSkipException("The fleet has no endpoint.")
        from slackwater.endpoints.placement.watch import unreported, watch

        ledger = runtime.open_ledger()
    if not (watched := watch(ledger)).choices:
        raise AirflowSkipException("No endpoint is listed in fleet.yaml, and none has been found.")
    ti = get_current_context()["ti"]
    ti.xcom_push("decisions", {choice.endpoint: f"{choice.action}: {choice.reason}" for choice in watched.choices})
    ti.xcom_push("unshed", [load.model_dump(mode="json") for load in watched.loads])
    hooked = ledger.config.policy.endpoints.watch.hook_conn_id and unreported(ledger, watched.loads, "hooked_at")
    if not (watched.orders or hooked or unreported(ledger, watched.loads, "announced_at")):
        raise AirflowSkipException(f"Decided on {len(watched.choices)} endpoints. There is nothing to start or report.")
    return _runs(watched.orders)


def announce_unshed_load() -> None:
    """Put the load that cannot be shed on its Asset, once for each event."""
    from slackwater.endpoints.placement.watch import report_load

    ledger, loads = _unreported("announced_at")
    get_current_context()["outlet_events"][UNSHED_LOAD].extra = {"loads": [x.model_dump(mode="json") for x in loads]}
    for load in loads:
        report_load(ledger, load, "announced_at", lambda load: log.warning("%s", load))


def post_unshed_load() -> None:
    """Send the load that cannot be shed to the policy's HTTP connection, once for each event."""
    from slackwater.endpoints.placement.watch import report_load
    from slackwater.errors import SlackwaterError

    ledger, loads = _unreported("hooked_at")
    if (conn_id := ledger.config.policy.endpoints.watch.hook_conn_id) is None:
        raise AirflowSkipException("policy.yaml has no endpoints.watch.hook_conn_id.")
    problems = []
    for load in loads:
        try:
            report_load(ledger, load, "hooked_at", lambda load: post(conn_id, load))
        except SlackwaterError as error:
            problems.append(f"The hook {conn_id} was not told of {load.id}, and the next run tries again: {error}")
    raise_problems(problems)


def post(conn_id: str, load: "UnshedLoad") -> None:
    """POST the load to an HTTP connection, whose extra holds the headers."""
    from slackwater.endpoints.calls import CallError, authorization, call

    try:
        found = BaseHook.get_connection(conn_id)
    except AirflowNotFoundException:
        raise InputError("the connection does not exist.") from None
    headers = {name: str(value) for name, value in found.extra_dejson.items()}
    headers |= authorization(found.login, found.password)
    headers |= {"Content-Type": "application/json", "Idempotency-Key": load.id.encode("ascii", "replace").decode()}
    status, _ = call(url_of(found, "https"), _HOOK_SECONDS, load.model_dump_json().encode(), headers)
    if not 200 <= status < 300:
        raise CallError(f"it answered {status}.")


def respond_to_evictions() -> list[dict[str, Any]]:
    """Drain and replace each pod with a spot notice. Returns the migrations of endpoints with no pod left."""
    from slackwater.endpoints.placement import eviction

    context = get_current_context()
    events = [event for events in context["triggering_asset_events"].values() for event in events]
    sites = {site for event in events if (site := (event.extra.get("payload") or {}).get("site"))}
    with no_retry_on_bad_input():
        done = eviction.respond(runtime.open_ledger(), cached_per_site(runtime.cluster_of), sites)
    context["ti"].xcom_push("actions", done.actions)
    for problem in done.problems:
        log.error("%s", problem)
    if not done.orders:
        raise_problems(done.problems)
    return _runs(done.orders)


def start_migrations(runs: Any) -> None:
    """Add the task that triggers one run of the migration DAG for each of `runs`."""
    TriggerDagRunOperator.partial(
        task_id="migrate",
        trigger_dag_id=MIGRATION_DAG,
        logical_date=None,
        skip_when_already_exists=True,
        fail_when_dag_is_paused=True,
        map_index_template="{{ task.conf.endpoint }}",
    ).expand_kwargs(runs)


def _runs(orders: "Iterable[MoveOrder]") -> list[dict[str, Any]]:
    return [{"trigger_run_id": order.run_id, "conf": order.conf()} for order in orders]


def _unreported(channel: "Channel") -> "tuple[Ledger, list[UnshedLoad]]":
    from slackwater.endpoints.placement.messages import UnshedLoad
    from slackwater.endpoints.placement.watch import unreported

    ledger, pushed = runtime.open_ledger(), get_current_context()["ti"].xcom_pull(task_ids="decide", key="unshed")
    if not (loads := unreported(ledger, list(map(UnshedLoad.model_validate, pushed or [])), channel)):
        raise AirflowSkipException("There is no new load that cannot be shed.")
    return ledger, loads
