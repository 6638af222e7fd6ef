"""A site's load against its power limit, minute by minute."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from itertools import groupby
from typing import Literal, NamedTuple

import numpy as np

from slackwater.common.times import format_duration, format_instant, from_epoch, to_epoch
from slackwater.planner.model import Hold, PlanningSnapshot, PowerLimit
from slackwater.planner.power import hold_watts, strictest
from slackwater.signals.curve import Curve, Floats, Ints

MAX_MINUTES = 500_000
"""The most that one report covers, over all sites."""

Basis = Literal["measured", "modelled", "mixed"]


class ComplianceMinute(NamedTuple):
    """Means over a minute of the clock, or over the part of it in which the limit held."""

    site: str
    start: datetime
    end: datetime
    limit_kw: float
    load_kw: float
    shortfall_kw: float
    basis: Basis
    """Where `load_kw` comes from. It is mixed where only some of the pools in use were measured."""
    modelled_batch_kw: float
    modelled_endpoints_kw: float


@dataclass(frozen=True)
class SiteLoads:
    """Everything that drew power in the fleet's pools during a report."""

    batch: Sequence[Hold]
    endpoints: Sequence[Hold] = ()
    measured: Mapping[tuple[str, str], Curve] = field(default_factory=dict)
    """The watts that a pool's busy GPUs draw beyond their idle power, before PUE, by site and pool."""
    foreign: Sequence[Hold] = ()
    """Other people's pods."""


@dataclass(frozen=True)
class CompliancePeriod:
    """A summary of consecutive minutes under one limit."""

    site: str
    start: datetime
    end: datetime
    limit_kw: float
    peak_kw: float
    minutes_over: float
    """The length of the minutes, and parts of minutes, whose mean load was over the limit."""
    worst_shortfall_kw: float
    shortfall_kwh: float
    basis: Basis


def minutes_under(limits: Iterable[PowerLimit]) -> float:
    return sum((piece.end - piece.start).total_seconds() for piece in strictest(limits)) / 60


def compliance(snapshot: PlanningSnapshot, loads: SiteLoads) -> list[ComplianceMinute]:
    """The minutes under each of the snapshot's power limits, ended or not, sorted by site and time."""
    joined: list[PowerLimit] = []
    for piece in strictest(snapshot.power_limits):  # An event that lowers no limit must not cut a minute in two.
        follows = joined and (joined[-1].site, joined[-1].end, joined[-1].kw) == (piece.site, piece.start, piece.kw)
        joined.append(replace(joined.pop(), end=piece.end) if follows else piece)
    return [minute for limit in joined for minute in _minutes(snapshot, loads, limit)]


def _minutes(snapshot: PlanningSnapshot, loads: SiteLoads, limit: PowerLimit) -> Iterator[ComplianceMinute]:
    site, start, end = snapshot.fleet.site(limit.site), to_epoch(limit.start), to_epoch(limit.end)
    edges = np.unique([start, *range(start - start % 60 + 60, end, 60), end])
    batch, served, load, read, guessed = np.zeros((5, len(edges) - 1))
    load += site.standing_kw
    for pool in site.pools:
        where = site.name, pool.name
        jobs, replicas, foreign = (
            _mean_kw(snapshot, holds, where, edges) for holds in (loads.batch, loads.endpoints, loads.foreign)
        )
        modelled = jobs + replicas + foreign
        measured = loads.measured.get(where, Curve.empty()).means(edges) * site.pue / 1000
        known = ~np.isnan(measured)
        batch += jobs
        served += replicas
        load += np.where(known, measured, modelled)
        read += known
        guessed += ~known & (modelled > 0)
    for index, figures in enumerate(np.array([load, load - limit.kw, batch, served]).round(3).T.tolist()):
        kw, over, batch_kw, endpoints_kw = figures
        basis: Basis = "modelled" if not read[index] else "mixed" if guessed[index] else "measured"
        when = from_epoch(edges[index]), from_epoch(edges[index + 1])
        yield ComplianceMinute(site.name, *when, limit.kw, kw, max(0.0, over), basis, batch_kw, endpoints_kw)


def _mean_kw(snapshot: PlanningSnapshot, holds: Sequence[Hold], where: tuple[str, str], edges: Ints) -> Floats:
    joules = np.zeros(len(edges) - 1)
    first, last = from_epoch(edges[0]), from_epoch(edges[-1])
    for hold in holds:
        if hold.start < last and first < hold.end and (hold.site, hold.pool) == where:
            joules += np.diff(edges.clip(to_epoch(hold.start), to_epoch(hold.end))) * hold_watts(snapshot, hold)
    return joules / np.diff(edges) / 1000


def periods(minutes: Sequence[ComplianceMinute]) -> list[CompliancePeriod]:
    breaks = np.cumsum(
        [
            (one.site, one.start, one.limit_kw) != (before.site, before.end, before.limit_kw)
            for before, one in zip([*minutes[:1], *minutes], minutes, strict=False)
        ]
    )
    stretches = groupby(zip(breaks.tolist(), minutes, strict=True), key=lambda pair: pair[0])
    return [_period([minute for _, minute in pairs]) for _, pairs in stretches]


def _period(minutes: list[ComplianceMinute]) -> CompliancePeriod:
    first, bases = minutes[0], {one.basis for one in minutes}
    return CompliancePeriod(
        first.site,
        first.start,
        minutes[-1].end,
        first.limit_kw,
        peak_kw=max(one.load_kw for one in minutes),
        minutes_over=round(sum((one.end - one.start).total_seconds() for one in minutes if one.shortfall_kw) / 60, 3),
        worst_shortfall_kw=max(one.shortfall_kw for one in minutes),
        shortfall_kwh=round(sum(one.shortfall_kw * (one.end - one.start).total_seconds() for one in minutes) / 3600, 3),
        basis=first.basis if len(bases) == 1 else "mixed",
    )


def verdict(period: CompliancePeriod) -> str:
    """Say in one sentence whether the limit was kept."""
    window = f"from {format_instant(period.start)} to {format_instant(period.end)}"
    head = f"{period.site}, {period.limit_kw:,.3f} kW {window}"
    if not period.minutes_over:
        return f"{head}: kept, with a peak of {period.peak_kw:,.3f} kW ({period.basis})."
    over = format_duration(timedelta(minutes=period.minutes_over))
    return (
        f"{head}: EXCEEDED for {over}, by up to {period.worst_shortfall_kw:,.3f} kW and "
        f"{period.shortfall_kwh:,.3f} kWh in all ({period.basis})."
    )


def as_csv(minutes: Iterable[ComplianceMinute]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(ComplianceMinute._fields)
    writer.writerows((one.site, format_instant(one.start), format_instant(one.end), *one[3:]) for one in minutes)
    return text.getvalue()
