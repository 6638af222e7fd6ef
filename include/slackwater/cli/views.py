"""The ledger as text for a terminal."""

from collections.abc import Sequence
from datetime import datetime

from rich.console import Console
from rich.table import Table

from slackwater.batch.jobs import JobLabels, JobRecord, JobState
from slackwater.batch.ledger.statements import billed_months, statements
from slackwater.batch.ledger.store import jobs
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.batch.receipts import store as receipts
from slackwater.batch.receipts.records import REPLAY, Receipt
from slackwater.batch.receipts.wording import amount, describe_receipt, describe_statements, in_currency, money
from slackwater.billing.rates import series_of
from slackwater.common.times import format_duration, format_instant, to_epoch
from slackwater.config.tariffs import Currency
from slackwater.feeds.store import feed_health
from slackwater.planner.model import Option
from slackwater.reporting.store.jobs import last_planned_at
from slackwater.reporting.store.savings import SavingsTotal
from slackwater.reporting.views.job_responses import JobResponse
from slackwater.reporting.views.savings import SavingsReport
from slackwater.reporting.views.status import open_jobs
from slackwater.signals.kinds import SeriesKey
from slackwater.signals.store import series
from slackwater.signals.store.forecast_errors import errors_of


def print_table(title: str, headers: Sequence[str], rows: Sequence[Sequence[str]], empty: str) -> None:
    print(f"\n{title}" + ("" if rows else f": {empty}"))
    if rows:
        console = Console(markup=False, highlight=False, emoji=False)
        table = Table(box=None, header_style="bold")
        for header in headers:
            table.add_column(header, overflow="fold")
        for row in rows:
            table.add_row(*row)
        console.width = console.width if console.is_terminal else 240
        console.print(table)


def minute(moment: datetime | None) -> str:
    return moment.strftime("%m-%d %H:%M") if moment else "never"


def show_status(tx: LedgerTransaction, limit: int) -> None:
    entries = open_jobs(tx)
    running, at_risk = sum(e.state is JobState.RUNNING for e in entries), sum(e.at_risk for e in entries)
    total, planned_at = receipts.totals(tx), last_planned_at(tx)
    print(f"{running} running, {len(entries) - running} waiting, {at_risk} at risk. Times are UTC.")
    if pause := tx.at_once():
        print(f"{pause} `slackwater resume` ends that.")
    currency = tx.config.fleet.currency
    print(
        f"Saved {money(total.saving_usd, currency)} and {amount(total.saving_kg, 'kg CO2e')} over {total.jobs} ended "
        f"jobs, {total.late} late." + f" {total.generated} of them ran on GENERATED signals." * bool(total.generated)
    )
    if total.unqueued:
        earlier = money(total.unqueued_saving_usd, currency)
        print(f"That leaves out {earlier} on {total.unqueued} earlier receipts, whose baseline knew no queue.")
    for month in billed_months(tx)[-1:]:
        print(f"In {month} so far:", *describe_statements(statements(tx, [month]), currency), sep="\n  ")
    print(f"Last planning round: {minute(planned_at)}. Policy: {tx.config.policy_hash}.")
    if tx.config.problem:
        print(f"The last good configuration is in use, because:\n{tx.config.problem}")
    headers = ("job", "name", "state", "GPUs", "where", "start", "deadline")
    print_table("Jobs", headers, [_job_row(entry) for entry in entries[:limit]], "none is waiting or running.")
    headers = ("job", "name", "ended", "state", "saving", "", "notes")
    print_table("Receipts", headers, [_receipt_row(tx, one) for one in receipts.latest_receipts(tx, limit)], "none.")
    rows = [_series_row(tx, key) for key in series_of(tx.config.fleet, tx.config.policy)]
    print_table("Signals", ("series", "now", "known until", "error a day ahead", "notes"), rows, "no site has a zone.")
    health = feed_health(tx)
    rows = [
        (feed.name, feed.type, minute(seen.succeeded_at if seen else None), (seen and seen.error) or "")
        for feed in tx.config.fleet.feeds
        for seen in [health.get(feed.name)]
    ]
    print_table("Feeds", ("feed", "type", "last success", "error"), rows, "none. Add one to fleet.yaml.")


def _name(entry: JobRecord) -> str:
    return entry.request.name or str(entry.request.owner)


def _job_row(entry: JobRecord) -> Sequence[str]:
    job, at = entry.request.job, entry.placement
    where = (f"{at.site}/{at.pool}", minute(at.start)) if at else ("no room", "")
    state = f"{entry.state}{', AT RISK' * entry.at_risk}"
    return (job.id[:8], _name(entry), state, str(job.gpus), *where, minute(job.deadline))


def _receipt_row(tx: LedgerTransaction, receipt: Receipt) -> Sequence[str]:
    entry = jobs.find(tx, receipt.job_id)
    flags = {"unverified": not receipt.verified, "estimated": receipt.estimated, "generated": receipt.generated}
    flags["unqueued baseline"] = receipt.baseline_kind != REPLAY
    state = f"{receipt.state}{', LATE' * (receipt.on_time is False)}"
    savings = (money(receipt.saving_usd, tx.config.fleet.currency), amount(receipt.saving_kg, "kg"))
    notes = ", ".join(name for name, on in flags.items() if on)
    return (receipt.job_id[:8], _name(entry), minute(receipt.closed_at), state, *savings, notes)


def _series_row(tx: LedgerTransaction, key: SeriesKey) -> Sequence[str]:
    now, curve = tx.now, tx.curves.get(key)
    end = series.last_end(tx, key, now)
    error = next((one for one in errors_of(tx, key) if one.lead_hours == 24), None)
    flags = {
        "no values": end is None,
        "STALE, not used": end is not None and curve is None,
        "forecast": end is not None and curve is not None and end <= now,
        "generated": series.is_generated(tx, key, now - tx.config.policy.stale_after, now),
    }
    value = f"{float(curve.at(to_epoch(now))):,.2f}".replace("nan", "") if curve else ""
    notes = ", ".join(name for name, on in flags.items() if on)
    return (str(key), value, minute(end), f"{error.mean_absolute_error:,.2f}" if error else "", notes)


def show_jobs(found: Sequence[JobResponse]) -> None:
    headers = (
        "job",
        "name",
        "image or DAG",
        "sender",
        "team",
        "state",
        "priority",
        "GPUs",
        "where",
        "start",
        "deadline",
    )
    print_table("Jobs, with times in UTC", headers, [_listed_job(job) for job in found], "none.")


def _listed_job(job: JobResponse) -> Sequence[str]:
    where, start = "", None
    if job.instance:
        where, start = f"{job.instance.site}/{job.instance.pool}", job.instance.start
    elif job.runs:
        where, start = f"{job.runs[-1].site}/{job.runs[-1].pool}", job.runs[-1].started_at
    names = (job.id, job.name, job.image or job.dag_id, job.sender or "", job.team or "")
    state = (f"{job.state}{', AT RISK' * job.at_risk}", str(job.priority), str(job.gpus))
    return (*names, *state, where, minute(start) if start else "", minute(job.deadline))


def show_savings(report: SavingsReport, currency: Currency) -> None:
    def row(label: str, one: SavingsTotal) -> Sequence[str]:
        savings = money(one.saving_usd, currency), money(one.baseline_usd, currency), amount(one.saving_kg, "kg")
        return (label, f"{one.jobs:,}", f"{one.late:,}", *savings)

    total, none = report.total, "(never ran)" if report.by == "site" else f"(no {report.by})"
    rows = [*(row(one.key or none, one) for one in report.items), row("Total", total)] if total.jobs else []
    headers = (report.by, "jobs", "late", "saved", "of a baseline of", "CO2e avoided")
    print_table("Savings", headers, rows, "no job ended in this period.")
    notes = {
        "Rest on GENERATED signals": total.generated,
        "Estimated, and may still change": total.estimated,
        "Left out of the money, because a price is missing": total.unknown,
        "Left out, because their baseline knew no queue": total.unqueued,
    }
    for note, count in notes.items():
        if count:
            print(f"{note}: {count:,} of {total.jobs:,} receipts.")


def show_job(tx: LedgerTransaction, name: str) -> None:
    entry = jobs.find(tx, name)
    job, owner, currency = entry.request.job, entry.request.owner, tx.config.fleet.currency
    print(f"Job {job.id} is {entry.state}{' and AT RISK' * entry.at_risk}. Task {owner}, run {owner.run_id}.")
    labels = (entry.request.labels or JobLabels()).model_dump() | {"team": job.team}
    labels |= {"priority": entry.remaining.priority}
    if said := [f"{key}: {value}" for key, value in labels.items() if value]:
        print(f"Its {'; '.join(said)}.")
    print(
        f"It asked for {job.gpus} GPUs for {format_duration(job.duration)}, by {format_instant(job.deadline)}. "
        f"Home is {job.home}; it may run at {', '.join(job.sites)}."
    )
    for made in jobs.decisions_of(tx, job.id):
        fallback = f", fallback {made.fallback}" if made.fallback else ""
        print(f"\n{format_instant(made.made_at)} {made.kind} (policy {made.policy_hash}{fallback})")
        print(f"  {in_currency(made.reason, currency)}")
        weighed = made.options
        for label, option in (
            ("chosen", weighed.chosen),
            ("runner-up", weighed.runner_up),
            ("passed over", weighed.passed_over if weighed.passed_over != weighed.runner_up else None),
            ("baseline", weighed.baseline),
        ):
            if option:
                print(f"    {label + ':':14}{_option(option, currency)}")
    if receipt := receipts.receipt_of(tx, job.id):
        print(f"\n{describe_receipt(receipt, currency)}")


def _option(option: Option, currency: Currency) -> str:
    figures = f"{money(option.cost_usd, currency)}, {amount(option.carbon_kg, 'kg')}"
    return f"{option.site}/{option.pool} at {format_instant(option.start)}: {figures}"
