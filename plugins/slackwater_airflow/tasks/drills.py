"""The tasks of slackwater_drill."""

import logging
from typing import TYPE_CHECKING

from airflow.sdk import get_current_context
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from slackwater.common.times import parse_duration
from slackwater_airflow.execution import runtime
from slackwater_airflow.tasks.failures import no_retry_on_bad_input

if TYPE_CHECKING:
    from slackwater.endpoints.drills.live import LiveDrill

log = logging.getLogger(__name__)


def begin_drill() -> str | None:
    """Store the drill's event. In a dry run or in observe mode, only simulate the drill."""
    from slackwater.endpoints.drills import live
    from slackwater.endpoints.drills.plan import DrillRequest
    from slackwater.endpoints.drills.rehearsal import rehearse

    form = get_current_context()["params"]
    with no_retry_on_bad_input():
        site, endpoint = ((form[name] or "").strip() or None for name in ("site", "endpoint"))
        lasts = parse_duration(form["duration"])
        request = DrillRequest(form["drill"], site, endpoint, lasts, form["fault"], form["limit_kw"], form["dry_run"])
        ledger = runtime.open_ledger()
        if underway := live.begin(ledger, request, parse_duration(form["follow"], "follow")):
            log.info("%s", underway.drill)
            return underway.model_dump_json()
        found = rehearse(ledger, request)
    _publish(str(found))
    get_current_context()["ti"].xcom_push("passed", found.passed)
    return None


def announce_drill() -> None:
    """Wake the DAGs that are scheduled on new signals."""
    _underway()


def is_drill_over() -> bool:
    """The sensor's poke: whether the drill has an outcome, or its time is up."""
    from slackwater.endpoints.drills import live

    return live.is_over(runtime.open_ledger(), _underway())


def report_drill() -> None:
    """End the event, and say what happened, or what would have in a rehearsal. Fails if the drill did."""
    from slackwater.endpoints.drills import live

    ti = get_current_context()["ti"]
    if ti.xcom_pull(task_ids="begin"):
        underway, ledger = _underway(), runtime.open_ledger()
        live.end(ledger, underway)
        found = live.report_on(ledger, underway)
        report, passed = str(found), found.passed
    else:
        report, passed = (ti.xcom_pull(task_ids="begin", key=key) for key in ("report", "passed"))
    _publish(report)
    if not passed:
        raise AirflowFailException("The drill failed. The log and the XCom `report` say why.")


def _underway() -> "LiveDrill":
    from slackwater.endpoints.drills.live import LiveDrill

    if text := get_current_context()["ti"].xcom_pull(task_ids="begin"):
        return LiveDrill.model_validate_json(text)
    raise AirflowSkipException("The drill is only rehearsed, so there is no event to follow.")


def _publish(report: str) -> None:
    log.info("%s", report)
    get_current_context()["ti"].xcom_push("report", report)
