"""A site's bill for one month, beside the bill of the baseline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from slackwater.billing.calendar import Month
from slackwater.billing.meter import Meter, Usage, priced
from slackwater.billing.rates import Charges, Rates, known
from slackwater.config import Site
from slackwater.config.tariffs import Currency

LINES = ("energy", "demand", "rent", "egress", "fixed", "total")
"""Each is a figure of `Charges`, with `_usd` after it."""


@dataclass(frozen=True)
class MonthlyBill:
    """One site's charges in one month, under one schedule."""

    jobs: Charges
    """The sum of the jobs' receipts."""
    shared: Charges
    """What belongs to no one job: base load, idle GPUs, endpoints, other pods and fixed costs."""
    peak_kw: float
    gpu_hours: Mapping[str, float]
    """The GPU-hours used, by pool."""

    @property
    def whole(self) -> Charges:
        return Charges.sum([self.jobs, self.shared])


@dataclass(frozen=True)
class Statement:
    """One site's actual and baseline bills for one month."""

    site: Site
    month: str
    start: int
    end: int
    """The part of the month that it covers. Fixed costs are in proportion, and demand charges are whole."""
    baseline: MonthlyBill
    actual: MonthlyBill

    @property
    def saving(self) -> Charges:
        """Receipts are subtracted on their own, so that an unknown shared line hides no saving."""
        saving = Charges(*(was - now for was, now in zip(self.baseline.jobs, self.actual.jobs, strict=True)))
        return saving._replace(demand_usd=self.baseline.whole.demand_usd - self.actual.whole.demand_usd)


def statement(
    site: Site,
    month: Month,
    period: tuple[int, int],
    rates: Rates,
    baseline: Sequence[Usage],
    actual: Sequence[Usage],
    others: Sequence[Usage] = (),
) -> Statement:
    """`baseline` and `actual` are the jobs' priced pieces. `others` is the load that both schedules have."""
    start, end = max(period[0], month.start), min(period[1], month.end)
    meter, pools, hours = Meter(), {pool.name: pool for pool in site.pools}, (end - start) / 3600
    clipped = (replace(usage, start=max(usage.start, start), end=min(usage.end, end)) for usage in others)
    background = [
        priced(site, pools[usage.pool], piece, rates)
        for usage in clipped
        if usage.site == site.name and usage.pool in pools and usage.start < usage.end
        for piece in meter.add(site, pools[usage.pool], usage)
    ]
    fixed = hours * sum(pool.gpus * pool.usd_per_gpu_hour for pool in site.pools if pool.is_paid_for)
    fixed += site.fixed_usd_per_month * (end - start) / (month.end - month.start)
    standing = rates.price(site, site.pools[0], start, end, site.standing_kw, 0)._replace(fixed_usd=fixed)
    shared = Charges.sum([standing, *(usage.charges for usage in background)])

    def bill(usages: Sequence[Usage]) -> MonthlyBill:
        own = [usage for usage in usages if usage.site == site.name and month.start <= usage.start < month.end]
        jobs, load = Charges.sum([usage.charges for usage in own]), Meter([*background, *own]).load(site, month)
        used = dict.fromkeys(pools, 0.0)
        for usage in (usage for usage in (*background, *own) if usage.pool in used):
            used[usage.pool] += usage.gpus * (usage.end - usage.start) / 3600
        rest = shared._replace(demand_usd=round(load.demand_usd() - jobs.demand_usd, 9))
        return MonthlyBill(jobs, rest, load.peak_kw(), used)

    return Statement(site, month.name, start, end, bill(baseline), bill(actual))


class StatementRow(NamedTuple):
    """One line of a statement, in a currency. None is unknown."""

    site: str
    month: str
    line: str
    currency: str
    baseline: float | None
    actual: float | None
    saving: float | None
    baseline_in_receipts: float | None
    actual_in_receipts: float | None
    """The rest of the line belongs to no one job."""
    baseline_peak_kw: float
    actual_peak_kw: float


def statement_rows(statements: Sequence[Statement], currency: Currency) -> list[StatementRow]:
    rows = []
    for one in statements:
        bills = (one.baseline.whole, one.actual.whole, one.saving, one.baseline.jobs, one.actual.jobs)
        for line in LINES:
            figures = [currency.of(known(getattr(charges, f"{line}_usd"))) for charges in bills]
            rows.append(
                StatementRow._make(
                    [one.site.name, one.month, line, currency.code, *figures, one.baseline.peak_kw, one.actual.peak_kw]
                )
            )
    return rows


def peaks_kw(statements: Sequence[Statement]) -> dict[str, tuple[float, float]]:
    """By site, the highest peak in all these months: the baseline's, and the actual one."""
    peaks: dict[str, tuple[float, float]] = {}
    for one in statements:
        before, after = peaks.get(one.site.name, (0, 0))
        peaks[one.site.name] = max(before, one.baseline.peak_kw), max(after, one.actual.peak_kw)
    return peaks


def break_even_usd_per_kw(statements: Sequence[Statement]) -> float | None:
    """The monthly demand charge that would cancel the saving, at the metered sites that do not state theirs.

    None if there is no saving, or if those sites' peaks did not rise.
    """
    silent = [one for one in statements if one.site.lacks_demand_charges]
    rise = sum(one.actual.peak_kw - one.baseline.peak_kw for one in silent)
    saved = sum(one.saving.cost_usd for one in statements)
    return saved / rise if rise > 1e-6 and saved > 0 else None
