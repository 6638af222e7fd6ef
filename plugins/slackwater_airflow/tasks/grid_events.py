"""The task of the slackwater_grid_event DAG."""

from collections.abc import Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any

from airflow.sdk import get_current_context

from slackwater.common.times import format_instant, parse_duration, parse_instant, utcnow
from slackwater_airflow.execution import runtime
from slackwater_airflow.tasks.failures import no_retry_on_bad_input

if TYPE_CHECKING:
    from slackwater.feeds.manual import ManualEvents


def record_grid_event() -> str:
    """Enter, change or end the event that the form describes, and plan on it at once."""
    from slackwater.feeds.manual import ManualEvents
    from slackwater_airflow.execution import outage

    context = get_current_context()
    with no_retry_on_bad_input():
        ledger = runtime.open_ledger()
        events = ManualEvents(ledger.store, ledger.config.fleet)
        done = _apply(events, context["params"], context["run_id"], parse_instant(context["dag_run"].run_after))
    outage.publish(ledger)
    ledger.try_to_replan()
    return done


def _apply(events: "ManualEvents", form: Mapping[str, Any], run_id: str, asked_at: datetime) -> str:
    """Apply the form. Times count from when the run was triggered, so that the task is idempotent."""
    if form["end_now"]:
        return events.end(utcnow(), form["name"] or "").message
    start = parse_instant(form["start"], "start") if form["start"] else asked_at
    terms = {name: form[name] for name in ("zone", "site", "stress", "limit_kw", "surcharge_usd_per_mwh", "reason")}
    given = {name: value for name, value in terms.items() if value not in (None, "")}
    end = start + parse_duration(form["duration"])
    event = events.enter(utcnow(), id=form["name"] or run_id, start=start, end=end, **given)
    return f"Entered {event.id}, from {format_instant(event.start)} to {format_instant(event.end)}."
