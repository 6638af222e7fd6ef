"""`slackwater step`."""

import os
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from slackwater.errors import InputError


def step(
    name: Annotated[str, typer.Argument(help="The step's name in the migration's journal.")],
    answer: Annotated[Path | None, typer.Option(metavar="FILE", help="Where to write the answer as JSON.")] = None,
    kubeconfig: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: the pod's own account.")] = None,
) -> None:
    """Run one step of an endpoint's migration. The migration DAG starts this in a pod, and gives it its order."""
    # The first process of a container ignores a signal for which it has no handler.
    signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))

    from pydantic import ValidationError

    from slackwater.endpoints.migration.protocol import KEY_VARIABLE, ORDER_VARIABLE, StepOrder
    from slackwater.endpoints.migration.steps import perform
    from slackwater.kube.objects import Cluster

    if ORDER_VARIABLE not in os.environ:
        raise InputError(f"${ORDER_VARIABLE} is not set. To move an endpoint, trigger slackwater_migrate_endpoint.")
    try:
        order = StepOrder.model_validate_json(os.environ[ORDER_VARIABLE])
    except ValidationError as error:
        cause = error.errors(include_input=False)[0]
        raise InputError(
            f"${ORDER_VARIABLE} cannot be read at {'.'.join(map(str, cause['loc'])) or 'its start'}: {cause['msg']}. "
            "Give own_pods.image the release of Slackwater that Airflow runs."
        ) from None
    result = perform(Cluster.open(kubeconfig), order, os.environ.get(KEY_VARIABLE))
    print(f"{name}: {result.status}. {result.detail}")
    if answer:
        answer.write_text(result.as_message(), "utf-8")
    sys.exit(result.status not in ("done", "pending"))
