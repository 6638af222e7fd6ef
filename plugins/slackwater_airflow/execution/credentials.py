"""Keeps the credentials of a checkpoint URL out of what Airflow shows."""

import json
from typing import Any

from airflow.sdk import Variable
from airflow.sdk.log import mask_secret

from slackwater.common.redaction import masked, secrets

PREFIX = "slackwater_secret_"
"""The prefix of each DAG run's Variable. Airflow encrypts it, and hides it for the word `secret` in its name."""
_WITHHELD = "withheld"


def mask_in_logs(url: object) -> None:
    """Register the URL's credentials with Airflow, which masks them in logs and rendered fields."""
    if isinstance(url, str):
        for secret in secrets(url) | secrets(url.replace("$$", "$")):  # Kubernetes reads `$$` as `$`.
            mask_secret(secret)


def withhold(arguments: dict[str, Any], run_id: str) -> dict[str, Any]:
    """A submission's arguments as they may go into an XCom. Those with a credential are kept in a Variable."""
    mask_in_logs(arguments.get("checkpoint"))
    shown: dict[str, Any] = masked(arguments, arguments.get("checkpoint"))
    if shown == arguments:
        return arguments
    Variable.set(PREFIX + run_id, json.dumps({name: one for name, one in arguments.items() if one != shown[name]}))
    return shown | {_WITHHELD: run_id}


def withheld(shown: dict[str, Any]) -> dict[str, Any]:
    """The arguments that `withhold` has masked."""
    arguments: dict[str, Any] = json.loads(Variable.get(PREFIX + shown[_WITHHELD])) if _WITHHELD in shown else {}
    mask_in_logs(arguments.get("checkpoint"))
    return arguments
