"""Receipts in plain words, for task logs and the terminal."""

import math

from slackwater.receipts import Bill, Line, Receipt
from slackwater.times import format_duration, format_instant


def amount(value: float | None, unit: str) -> str:
    """Two decimals, or as many as four significant digits need."""
    if value is None:
        return f"unknown {unit}"
    value = round(value, 9) + 0.0
    decimals = min(max(2, 3 - math.floor(math.log10(abs(value)))), 7) if value else 2
    return f"{value:,.{decimals}f} {unit}"


def describe_receipt(receipt: Receipt) -> str:
    """Every figure that the saving rests on, so that it can be checked by hand."""
    timing = {True: ", on time", False: ", LATE", None: ""}[receipt.on_time]
    head = (
        f"Receipt for job {receipt.job_id}: {receipt.state} at {format_instant(receipt.closed_at)}{timing} "
        f"(deadline {format_instant(receipt.deadline)})."
    )
    if not receipt.actual.lines:
        return f"{head} It never ran."
    saving = f"Saving: {amount(receipt.saving_usd, 'USD')} and {amount(receipt.saving_kg, 'kg CO2e')}."
    bills = [*_bill("What ran", receipt.actual), *_bill("Now, at home", receipt.baseline)]
    return "\n".join([head, *bills, f"  {saving}", f"  {basis(receipt)}"])


def basis(receipt: Receipt) -> str:
    """What was measured, and what was not."""
    notes = [
        "Times are measured." if receipt.verified else "Unverified: the end was assumed, not seen.",
        _energy_basis(receipt.measured_share),
        f"Carbon is {receipt.carbon_kind}.",
        "Lines marked ~ use a signal that was not published yet." * receipt.estimated,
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


def _bill(title: str, bill: Bill) -> list[str]:
    extras = (("egress", bill.egress_usd), ("migration penalty", bill.migration_penalty_usd))
    return [
        f"  {title}: {amount(bill.cost_usd, 'USD')}, {amount(bill.carbon_kg, 'kg')}",
        *(text for line in bill.lines for text in _line(line)),
        *(f"    {name}: {amount(usd, 'USD')}" for name, usd in extras if usd),
    ]


def _line(line: Line) -> list[str]:
    when = f"{format_instant(line.start)} for {format_duration(line.end - line.start)}"
    parts = [f"instance {amount(line.instance_usd, 'USD')}"] if line.instance_usd != 0 else []
    if line.usd_per_mwh is not None or line.energy_usd is None:
        parts.append(f"x {amount(line.usd_per_mwh, 'USD/MWh')} = {amount(line.energy_usd, 'USD')}")
    parts.append(f"x {amount(line.g_per_kwh, 'g/kWh')} = {amount(line.carbon_kg, 'kg')}")
    mark = "~ " if line.estimated else ""
    energy = f"a {line.energy_basis} {amount(line.kw, 'kW')} = {amount(line.kwh, 'kWh')}"
    return [f"    {mark}{line.site}/{line.pool} from {when} at {energy}", f"      {'; '.join(parts)}"]
