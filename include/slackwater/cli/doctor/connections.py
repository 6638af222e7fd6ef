"""Airflow's connections, read from outside Airflow."""

import json
import subprocess
import sys
from collections.abc import Iterable

from slackwater.errors import InputError
from slackwater.feeds.secrets import Credentials, Lookup, from_environment, from_json

_WAIT_SECONDS = 90
_MARK = "connections: "


def airflow_lookup(conn_ids: Iterable[str]) -> Lookup:
    """Airflow is asked once, in a process of its own, and only for the connections that the environment lacks."""
    wanted = sorted(conn_id for conn_id in set(conn_ids) if not _in_environment(conn_id))
    found = _ask_airflow(wanted) if wanted else {}

    def lookup(conn_id: str) -> Credentials | None:
        if conn_id not in wanted:
            return from_environment(conn_id)
        if found is None:
            raise InputError(f"Airflow could not be asked for {conn_id}. Run this where `airflow connections` works.")
        return from_json(found[conn_id]) if conn_id in found else None

    return lookup


def _in_environment(conn_id: str) -> bool:
    try:
        return from_environment(conn_id) is not None
    except InputError:
        return True


def _ask_airflow(conn_ids: list[str]) -> dict[str, str] | None:
    command = [sys.executable, "-P", "-m", "slackwater_airflow.hooks.export", *conn_ids]
    try:
        lines = subprocess.run(command, capture_output=True, text=True, timeout=_WAIT_SECONDS).stdout.splitlines()
    except subprocess.TimeoutExpired:
        return None
    return next((json.loads(line.removeprefix(_MARK)) for line in lines if line.startswith(_MARK)), None)
