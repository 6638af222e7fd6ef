"""`slackwater rollout`."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from slackwater.cli.options import Home, Json
from slackwater.cli.settings import load_settings
from slackwater.common.times import format_instant, parse_instant
from slackwater.errors import InputError

if TYPE_CHECKING:
    from slackwater.config.tariffs import Currency
    from slackwater.evaluation.review.intervals import Estimate
    from slackwater.evaluation.review.rollout import GroupsReport, ShadowReport

_SPAN = timedelta(days=90)
_ROWS = {
    "wait_hours": ("wait, hours", ",.2f"),
    "turnaround_hours": ("turnaround, hours", ",.2f"),
    "late": ("late", ".1%"),
    "unfinished": ("did not succeed", ".1%"),
    "gpu_hours": ("GPU-hours used *", ",.3f"),
    "cost_usd": ("cost, {} *", ",.4f"),
    "carbon_kg": ("carbon, kg *", ",.4f"),
}


def rollout(
    home: Home = None,
    stage: Annotated[
        str | None, typer.Option(metavar="ROLLOUT", help="An earlier stage, such as 10% or shadow. Default: today's.")
    ] = None,
    since: Annotated[str | None, typer.Option("--from", metavar="TIME", help="Default: 90 days before --to.")] = None,
    until: Annotated[str | None, typer.Option("--to", metavar="TIME", help="Default: now.")] = None,
    as_json: Json = False,
) -> None:
    """Compare the shifted jobs with the control, or show what shadow mode would have saved, and advise."""
    from slackwater.batch.ledger import Ledger
    from slackwater.config.rollout import parse_rollout
    from slackwater.evaluation.review.rollout import ShadowReport, report

    wanted = None if stage is None else parse_rollout(stage, "--stage")
    ledger = Ledger.open(load_settings(home))
    if ledger.config.problem:
        raise InputError(ledger.config.problem)
    with ledger.reading() as tx:
        end = min(parse_instant(until, "--to"), tx.now) if until else tx.now
        start = parse_instant(since, "--from") if since else end - min(_SPAN, end - end.replace(1, 1, 1))
        if end <= start:
            raise InputError(f"--from must be before {format_instant(end)}, where the report ends.")
        found = report(tx, wanted, start, end)
    period = {"from": format_instant(start), "to": format_instant(end)}
    if as_json:
        print(json.dumps({"version": 1, **period, **asdict(found)}, indent=2, allow_nan=False))
        return
    currency = ledger.config.fleet.currency
    print(f"Rollout: {found.rollout}, from {period['from']} to {period['to']}")
    print(*(_shadow(found, currency) if isinstance(found, ShadowReport) else _groups(found, currency)), sep="\n")
    print("", *found.notes, f"Advice: {found.advice}. {found.reason}", sep="\n")


def _groups(found: "GroupsReport", currency: "Currency") -> Iterator[str]:
    rows = [("", "shifted", "control", "difference", "95% interval")]
    if found.unit == "dag_run":
        rows.append(("DAG runs", f"{found.shifted.units:,}", f"{found.control.units:,}", "", ""))
    rows.append(("jobs", f"{found.shifted.jobs:,}", f"{found.control.jobs:,}", "", ""))
    for name, (label, form) in _ROWS.items():
        title, unit = label.format(currency.code), currency.usd_rate if name == "cost_usd" else 1
        if one := found.figures[name]:
            values = [f"{group.value / unit:{form}}" for group in (one.shifted, one.control)]
            change = f"{one.difference.value / unit:+{form}}"
            rows.append((title, values[0], values[1], change, _interval(one.difference, f"+{form}", unit)))
        else:
            rows.append((title, "", "", "", "too few known"))
    yield ""
    yield from (f"{title:18}{a:>12}{b:>12}{change:>12}   {interval}".rstrip() for title, a, b, change, interval in rows)
    yield "* For each GPU-hour that was asked for, by the jobs that succeeded."


def _shadow(found: "ShadowReport", currency: "Currency") -> Iterator[str]:
    from slackwater.batch.receipts.wording import amount

    yield f"\nJobs that came in shadow mode: {found.jobs:,}. Settled: {found.settled:,}."
    for name, unit, rate in (("cost_usd", currency.code, currency.usd_rate), ("carbon_kg", "kg", 1)):
        one = found.would_save[name]
        share = f", or {one.share.value:.1%} (95% interval {_interval(one.share, '.1%')})" if one and one.share else ""
        yield f"Would have saved {amount(one.total / rate if one else None, unit)}{share}."
    if found.added_wait_hours is not None:
        yield f"The mean wait would have changed by {found.added_wait_hours:+.1f} hours."
        yield f"Jobs that were late: {found.late:,}. That would have been: {found.would_be_late:,}."


def _interval(estimate: "Estimate", form: str, unit: float = 1) -> str:
    return f"{estimate.low / unit:{form}} to {estimate.high / unit:{form}}"
