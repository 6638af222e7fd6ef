"""The plugin, which Airflow finds through its entry point."""

import sys
from datetime import datetime, time, timedelta
from importlib import import_module
from typing import Any
from zoneinfo import ZoneInfo

from airflow.plugins_manager import AirflowPlugin
from airflow.sdk import conf

from slackwater.common.times import format_instant
from slackwater_airflow.links import NAME, PREFIX, page_path
from slackwater_airflow.web.mount import LazyApp, TrailingSlashRedirect


def next_time(after: datetime, clock: str, timezone: str = "UTC") -> str:
    """The first moment after `after` at which that zone's clocks show `clock`, for a deadline such as 08:00."""
    day = after.astimezone(ZoneInfo(timezone)).date()
    moments = (datetime.combine(day + timedelta(n), time.fromisoformat(clock), ZoneInfo(timezone)) for n in (0, 1))
    return format_instant(next(moment for moment in moments if moment.timestamp() > after.timestamp()))


class SlackwaterPlugin(AirflowPlugin):
    name = NAME
    macros = [next_time]  # noqa: RUF012
    fastapi_apps = [{"name": "Slackwater", "app": LazyApp(), "url_prefix": PREFIX}]  # noqa: RUF012
    fastapi_root_middlewares = [{"name": "Slackwater's address", "middleware": TrailingSlashRedirect}]  # noqa: RUF012
    external_views = [  # noqa: RUF012
        {
            "name": "Slackwater",
            "href": page_path(),
            "icon": f"{page_path()}static/icon.svg",
            "url_route": NAME,
            "destination": "nav",
            "nav_top_level": True,
        }
    ]

    @classmethod
    def on_load(cls, *args: Any, **kwargs: Any) -> None:
        if sys.argv[1:2] == ["scheduler"] and "LocalExecutor" in str(conf.get("core", "executor")):
            import_module("slackwater_airflow.preload")
