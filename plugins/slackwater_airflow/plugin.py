"""The plugin, which Airflow finds through its entry point."""

from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

from airflow.plugins_manager import AirflowPlugin

from slackwater.times import format_instant


def next_time(after: datetime, clock: str, timezone: str = "UTC") -> str:
    """The first moment after `after` at which that zone's clocks show `clock`, for a deadline such as 08:00."""
    day = after.astimezone(ZoneInfo(timezone)).date()
    moments = (datetime.combine(day + timedelta(n), time.fromisoformat(clock), ZoneInfo(timezone)) for n in (0, 1))
    return format_instant(next(moment for moment in moments if moment.timestamp() > after.timestamp()))


class SlackwaterPlugin(AirflowPlugin):
    name = "slackwater"
    macros = [next_time]  # noqa: RUF012
