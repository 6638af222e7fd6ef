"""`slackwater savings`."""

from typing import Annotated, Literal

import typer

from slackwater.cli.options import Dag, Home, Json, Since, Site, Team, Until, period, print_json
from slackwater.cli.settings import load_settings
from slackwater.errors import InputError


def savings(
    home: Home = None,
    by: Annotated[
        Literal["team", "dag", "site", "month", "day", "job"],
        typer.Option(help="What to sum by. Days and months are UTC, and `job` needs --csv."),
    ] = "month",
    team: Team = None,
    dag: Dag = None,
    site: Site = None,
    since: Since = None,
    until: Until = None,
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV, in US dollars.")] = False,
    as_json: Json = False,
) -> None:
    """Sum the receipts, by when their jobs ended. With no period, all that are kept."""
    from slackwater.batch.ledger import Ledger
    from slackwater.cli.views import show_savings
    from slackwater.reporting.scope import DagScope
    from slackwater.reporting.store.savings import SavingsFilter
    from slackwater.reporting.views.savings import savings_csv, savings_report

    if csv and as_json:
        raise InputError("Choose --csv or --json, not both.")
    selection = SavingsFilter(DagScope(), *period(since, until), site, dag, team)
    with Ledger.open(load_settings(home)).reading() as tx:
        if csv:
            print(savings_csv(tx, selection, by), end="")
        elif by == "job":
            raise InputError("--by job needs --csv.")
        elif as_json:
            print_json(savings_report(tx, selection, by))
        else:
            show_savings(savings_report(tx, selection, by), tx.config.fleet.currency)
