"""`slackwater status` and `slackwater explain`."""

from typing import Annotated

import typer

from slackwater.cli.options import Home


def status(
    home: Home = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="The most jobs and receipts to list.")] = 20,
) -> None:
    """Show what runs, what waits, what was saved, and how fresh the signals are."""
    from slackwater.cli.views import show_status
    from slackwater.ledger import Ledger
    from slackwater.settings import Settings

    with Ledger.open(Settings.load(home)).reading() as book:
        show_status(book, limit)


def explain(
    job: Annotated[str, typer.Argument(metavar="JOB", help="A job's id or its start, or a task: TASK or DAG.TASK.")],
    home: Home = None,
) -> None:
    """Show why a job runs where and when it does, and its receipt."""
    from slackwater.cli.views import show_job
    from slackwater.ledger import Ledger
    from slackwater.settings import Settings

    with Ledger.open(Settings.load(home)).reading() as book:
        show_job(book, job)
