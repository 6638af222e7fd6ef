"""`slackwater status` and `slackwater explain`."""

from typing import Annotated

import typer

from slackwater.cli.options import Home, Json, print_json
from slackwater.cli.settings import load_settings
from slackwater.errors import InputError


def status(
    home: Home = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="The most jobs and receipts to list.")] = 20,
    as_json: Json = False,
) -> None:
    """Show what runs, waits and serves, what was saved, and how fresh the signals are."""
    from slackwater.batch.ledger import Ledger
    from slackwater.cli.endpoint_views import show_endpoints
    from slackwater.cli.views import show_status
    from slackwater.reporting.views.status import status_report

    ledger = Ledger.open(load_settings(home))
    with ledger.reading() as tx:
        if as_json:
            print_json(status_report(tx, ledger.store.name, limit))
            return
        print(f"Store: {ledger.store.name}")
        show_status(tx, limit)
        show_endpoints(tx)


def explain(
    job: Annotated[
        str | None,
        typer.Argument(
            metavar="JOB", help="A job's id or its start, a submission's name, or a task: TASK or DAG.TASK."
        ),
    ] = None,
    endpoint: Annotated[
        str | None, typer.Option(metavar="NAME", help="In place of JOB: its last decisions, and its last migration.")
    ] = None,
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Show why a job or an endpoint runs where it does, with each decision and its runner-up.

    A job that has ended also has its receipt. Of the rounds that left a job as it was, only the latest is kept.
    """
    from slackwater.batch.ledger import Ledger
    from slackwater.batch.ledger.store import jobs
    from slackwater.cli.endpoint_views import endpoint_report, show_endpoint
    from slackwater.cli.views import show_job
    from slackwater.reporting.views.status import job_report

    if bool(job) == bool(endpoint):
        raise InputError("Give a JOB, or else --endpoint NAME. `slackwater status` lists both.")
    with Ledger.open(load_settings(home)).reading() as tx:
        if job and as_json:
            print_json(job_report(tx, jobs.find(tx, job).id))
        elif job:
            show_job(tx, job)
        elif endpoint and as_json:
            print_json(endpoint_report(tx, endpoint))
        elif endpoint:
            show_endpoint(tx, endpoint)
