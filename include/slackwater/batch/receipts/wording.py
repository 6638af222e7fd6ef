"""Receipts and statements in plain words, for task logs, the terminal and reports."""

import math
import re
from collections.abc import Iterator, Sequence

from slackwater.batch.receipts.records import REPLAY, Bill, Line, Receipt
from slackwater.billing.rates import Charges, known
from slackwater.billing.statement import Statement, break_even_usd_per_kw, peaks_kw
from slackwater.common.times import format_duration, format_instant
from slackwater.config.tariffs import Currency

_DOLLARS = re.compile(r"([-+]?\d[\d,]*(?:\.\d+)?) USD\b")
_BASELINES = {
    True: "The baseline starts all jobs at once at home, where they queue for GPUs.",
    False: "Its baseline is the earlier kind, which knew no queue, so its saving is not added to the totals.",
}


def amount(value: float | None, unit: str) -> str:
    """Two decimals, or as many as four significant digits need."""
    if value is None:
        return f"unknown {unit}"
    value = round(value, 9) + 0.0
    decimals = min(max(2, 3 - math.floor(math.log10(abs(value)))), 7) if value else 2
    return f"{value:,.{decimals}f} {unit}"


def money(usd: float | None, currency: Currency, per: str = "") -> str:
    return amount(currency.of(usd), currency.code + per)


def in_currency(text: str, currency: Currency) -> str:
    """Convert the USD amounts in a stored reason to another currency."""
    if currency.code == "USD":
        return text
    return _DOLLARS.sub(lambda match: money(float(match[1].replace(",", "")), currency), text)


def describe_receipt(receipt: Receipt, currency: Currency) -> str:
    """Every figure that the saving rests on, so that it can be checked by hand."""
    timing = {True: ", on time", False: ", LATE", None: ""}[receipt.on_time]
    head = (
        f"Receipt for job {receipt.job_id}: {receipt.state} at {format_instant(receipt.closed_at)}{timing} "
        f"(deadline {format_instant(receipt.deadline)})."
    )
    if not receipt.actual.lines:
        return f"{head} It never ran."
    saving = f"Saving: {money(receipt.saving_usd, currency)} and {amount(receipt.saving_kg, 'kg CO2e')}."
    bills = [*_bill("What ran", receipt.actual, currency), *_bill("At once, at home", receipt.baseline, currency)]
    return "\n".join([head, *bills, f"  {saving}", f"  {basis(receipt)}"])


def basis(receipt: Receipt) -> str:
    """What was measured, and what was not."""
    unpublished = any(line.estimated for line in receipt.actual.lines + receipt.baseline.lines)
    notes = [
        "Times are measured." if receipt.verified else "Unverified: the end was assumed, not seen.",
        _energy_basis(receipt.measured_share),
        f"Carbon is {receipt.carbon_kind}.",
        _BASELINES[receipt.baseline_kind == REPLAY],
        "It is an estimate until the jobs ahead of it there have ended." * receipt.provisional,
        "Lines marked ~ use a signal that was not published yet." * unpublished,
        "The signals are GENERATED, not real." * receipt.generated,
    ]
    return " ".join(filter(None, notes))


def _energy_basis(share: float) -> str:
    if share == 0:
        return "Energy is modelled as GPUs x watts x PUE."
    if share == 1:
        return "Energy is measured at the GPUs, x PUE."
    percent = min(max(round(100 * share), 1), 99)
    return f"Energy is measured at the GPUs for {percent}% of the time and modelled for the rest, x PUE."


def _bill(title: str, bill: Bill, currency: Currency) -> list[str]:
    extras: tuple[tuple[str, float], ...] = (
        ("egress", bill.egress_usd),
        ("migration penalty", bill.migration_penalty_usd),
    )
    extras += (("demand charge on a higher peak", bill.demand_usd),)
    return [
        f"  {title}: {money(bill.cost_usd, currency)}, {amount(bill.carbon_kg, 'kg')}",
        *(text for line in bill.lines for text in _line(line, currency)),
        *(f"    {name}: {money(usd, currency)}" for name, usd in extras if usd),
    ]


def _line(line: Line, currency: Currency) -> list[str]:
    when = f"{format_instant(line.start)} for {format_duration(line.end - line.start)}"
    rented = "instance" if line.rented_gpus is None else f"rent of {line.rented_gpus} GPUs"
    parts = [f"{rented} {money(line.instance_usd, currency)}"] if line.instance_usd != 0 else []
    if line.usd_per_mwh is not None or line.energy_usd is None:
        parts.append(f"x {money(line.usd_per_mwh, currency, '/MWh')} = {money(line.energy_usd, currency)}")
    parts.append(f"x {amount(line.g_per_kwh, 'g/kWh')} = {amount(line.carbon_kg, 'kg')}")
    mark = "~ " if line.estimated else ""
    energy = f"a {line.energy_basis} {amount(line.kw, 'kW')} = {amount(line.kwh, 'kWh')}"
    return [f"    {mark}{line.site}/{line.pool} from {when} at {energy}", f"      {'; '.join(parts)}"]


def describe_statements(statements: Sequence[Statement], currency: Currency) -> list[str]:
    """What kind of saving it is, how it stands to the whole bill, and what became of each site's peak."""
    saving = Charges.sum([one.saving for one in statements])
    whole = known(sum(one.baseline.whole.total_usd for one in statements))
    said = []
    if whole and (saved := known(saving.cost_usd)) is not None:
        said.append(
            f"The whole bill, with fixed costs and other load, is {money(whole, currency)} without shifting, and "
            f"{abs(saved / whole):.1%} {'higher' if round(saved, 9) < 0 else 'lower'} with it."
        )
    peaks = [f"{site} {before:,.1f} to {after:,.1f} kW" for site, (before, after) in peaks_kw(statements).items()]
    said += [f"Peak load without and with shifting: {'; '.join(peaks)}."] * bool(peaks)
    return [*said, *_reserved_use(statements, currency), *_demand_caveat(statements, currency)]


def _reserved_use(statements: Sequence[Statement], currency: Currency) -> Iterator[str]:
    hours: dict[str, list[tuple[float, float, float]]] = {}
    for one in statements:
        for pool in (pool for pool in one.site.pools if pool.purchase == "reserved" and pool.gpus):
            used = one.baseline.gpu_hours[pool.name], one.actual.gpu_hours[pool.name]
            hours.setdefault(f"{one.site.name}/{pool.name}", []).append(
                (*used, pool.gpus * (one.end - one.start) / 3600)
            )
    if hours:
        sums = {name: [sum(column) for column in zip(*months, strict=True)] for name, months in hours.items()}
        use = "; ".join(f"{name} {was / of:.0%} to {now / of:.0%}" for name, (was, now, of) in sums.items() if of)
        rent = money(known(sum(one.saving.rent_usd for one in statements)), currency)
        yield f"Rent avoided by waiting for reserved GPUs: {rent}. Their use without and with shifting: {use}."


def _demand_caveat(statements: Sequence[Statement], currency: Currency) -> Iterator[str]:
    silent = [one.site.name for one in statements if one.site.lacks_demand_charges]
    if silent:
        names, break_even = ", ".join(dict.fromkeys(silent)), break_even_usd_per_kw(statements)
        cancelled = f" A demand charge of {money(break_even, currency)} per kW would cancel it." if break_even else ""
        yield f"No demand charge is stated for {names}, so the saving there is one of the energy charge.{cancelled}"
