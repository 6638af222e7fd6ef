"""`slackwater curtailment`."""

from itertools import groupby
from typing import TYPE_CHECKING, Annotated

import typer

from slackwater.cli.options import Home, Json, print_json
from slackwater.cli.settings import load_settings
from slackwater.common.times import format_instant, parse_duration, parse_instant
from slackwater.errors import InputError

if TYPE_CHECKING:
    from slackwater.planner.compliance import ComplianceMinute

app = typer.Typer(help="Demand-response power limits.", no_args_is_help=True)


@app.callback()
def _group() -> None:
    """Keeps `report` a subcommand while it is the only one."""


@app.command()
def report(
    home: Home = None,
    site: Annotated[str | None, typer.Option(metavar="NAME", help="Only this site.")] = None,
    since: Annotated[str | None, typer.Option("--from", metavar="TIME", help="Default: 7 days before --to.")] = None,
    until: Annotated[str | None, typer.Option("--to", metavar="TIME", help="Default: now.")] = None,
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV, with a row for every minute.")] = False,
    as_json: Json = False,
) -> None:
    """Show each site's load against its power limit. Exits 3 if a limit was exceeded."""
    from slackwater.batch.ledger import Ledger, compliance
    from slackwater.planner.compliance import as_csv, periods, verdict

    if csv and as_json:
        raise InputError("Choose --csv or --json, not both.")
    with Ledger.open(load_settings(home)).reading() as tx:
        end = parse_instant(until, "--to") if until else tx.now
        start = parse_instant(since, "--from") if since else end - parse_duration("7d")
        if end <= start:
            raise InputError(f"--from must be before {format_instant(end)}, where the report ends.")
        minutes = compliance.report(tx, start, end, site)
    if csv:
        print(as_csv(minutes), end="")
    elif as_json:
        print_json([minute._asdict() | {"shortfall_kw": minute.shortfall_kw} for minute in minutes])
    elif minutes:
        print(*_table(minutes), "", *map(verdict, periods(minutes)), sep="\n")
    else:
        print(f"No power limit has been in force from {format_instant(start)} to {format_instant(end)}.")
    raise typer.Exit(3 if any(minute.shortfall_kw for minute in minutes) else 0)


def _table(minutes: "list[ComplianceMinute]") -> list[str]:
    """Consecutive minutes with the same figures are merged into one line."""
    width = max(len("site"), *(len(minute.site) for minute in minutes))
    figures = "".join(f"{name:>15}" for name in ("limit, kW", "load, kW", "shortfall, kW"))
    lines = [f"{'site':{width}}  {'from':20}  {'to':20}{figures}  basis"]
    stretches: list[ComplianceMinute] = []
    for _, alike in groupby(minutes, key=lambda one: (one.site, one.limit_kw, one.load_kw, one.basis)):
        for index, one in enumerate(alike):
            follows = index > 0 and stretches[-1].end == one.start
            stretches.append(stretches.pop()._replace(end=one.end) if follows else one)
    for one in stretches:
        figures = "".join(f"{kw:>15,.3f}" for kw in (one.limit_kw, one.load_kw, one.shortfall_kw))
        when = f"{format_instant(one.start)}  {format_instant(one.end)}"
        lines.append(f"{one.site:{width}}  {when}{figures}  {one.basis}")
    return lines
