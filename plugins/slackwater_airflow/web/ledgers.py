"""The ledger for a request. Reading the configuration takes longer than most answers, so it is cached until edited."""

import time
from contextlib import suppress
from functools import lru_cache
from typing import Annotated

from airflow.sdk.exceptions import AirflowNotFoundException
from fastapi import Depends, HTTPException

from slackwater.batch.ledger import Ledger
from slackwater.common.settings import Settings
from slackwater.errors import InputError
from slackwater_airflow.execution import runtime

_CACHE_SECONDS = 60
"""An edit to a file that the fleet only names, such as a profile, shows after this long."""


def current_ledger() -> Ledger:
    try:
        settings = runtime.settings()
        return _open(settings, _file_versions(settings), time.monotonic() // _CACHE_SECONDS)
    except (InputError, AirflowNotFoundException) as error:  # The server's set-up is at fault, not the request.
        raise HTTPException(503, f"Slackwater is not set up on the API server. {error}") from None


def _file_versions(settings: Settings) -> tuple[tuple[int, int], ...]:
    found = []
    for path in (settings.fleet_path, settings.policy_path):
        with suppress(OSError):
            stat = path.stat()
            found.append((stat.st_mtime_ns, stat.st_size))
    return tuple(found)


@lru_cache(maxsize=1)
def _open(settings: Settings, *_version: object) -> Ledger:
    return Ledger.open(settings)


OpenLedger = Annotated[Ledger, Depends(current_ledger)]
