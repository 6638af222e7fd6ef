"""Run a backtest, and total the results of each strategy."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from slackwater.billing.meter import Usage
from slackwater.billing.rates import Charges, known
from slackwater.billing.statement import Statement, break_even_usd_per_kw, peaks_kw, statement_rows
from slackwater.common.times import format_instant, to_epoch
from slackwater.config.tariffs import USD
from slackwater.errors import InputError
from slackwater.evaluation.backtest import baselines
from slackwater.evaluation.backtest.hindsight import MEASURES, HindsightBilling, Measure, run_seconds
from slackwater.evaluation.backtest.replay import Runs, replay, weighed_series
from slackwater.evaluation.backtest.scenario import Scenario
from slackwater.evaluation.backtest.spot import spot_first
from slackwater.planner.compliance import ComplianceMinute, SiteLoads, compliance, periods, verdict
from slackwater.planner.model import Placement, PlanningSnapshot, hold_of
from slackwater.signals.kinds import GENERATED

SUMMARY_VERSION = 1
_MAX_LIMIT_NOTES = 5


@dataclass(frozen=True)
class StrategyTotals:
    """One strategy's totals. A figure is None if a signal that it needs is unknown for some run."""

    cost_usd: float | None
    carbon_kg: float | None
    late: int
    """Jobs that ended after their deadline, or never ran."""
    made_late: int
    """Late jobs that are on time in the run-now baseline."""
    rescued: int
    """On-time jobs that are late in the run-now baseline."""
    never_ran: int
    moved: int
    mean_wait_hours: float
    p95_wait_hours: float
    restarts: int
    """Runs that followed a pause or a preemption."""
    peak_kw: Mapping[str, float]
    """By site, the highest quarter-hour at its meter."""

    def of(self, measure: Measure) -> float | None:
        return self.cost_usd if measure == "cost" else self.carbon_kg


@dataclass(frozen=True)
class StrategyOutcome:
    runs: Mapping[str, Sequence[Placement]]
    totals: StrategyTotals
    pieces: Mapping[str, Sequence[Usage]]
    """Each job's part of the bill."""

    @property
    def usages(self) -> list[Usage]:
        return [piece for own in self.pieces.values() for piece in own]


@dataclass(frozen=True)
class BacktestResults:
    scenario: Scenario
    hindsight: HindsightBilling
    objective: Measure
    """The measure that the policy weighs most, of those that are known."""
    ours: StrategyOutcome
    run_now: StrategyOutcome
    own_best_window: StrategyOutcome
    bound: float | None
    notes: list[str]
    spot_first: StrategyOutcome | None = None
    """Only for a fleet with spot pools."""
    compliance: Sequence[ComplianceMinute] = ()
    """Each minute under a power limit."""

    @cached_property
    def statements(self) -> list[Statement]:
        return self.hindsight.statements(self.run_now.usages, self.ours.usages)

    def saved(self, measure: Measure, outcome: StrategyOutcome | None = None) -> float | None:
        """The saving over the run-now baseline, in USD or kg. None if some job never ran."""
        totals = (outcome or self.ours).totals
        before, after = self.run_now.totals.of(measure), totals.of(measure)
        return None if before is None or after is None or totals.never_ran else before - after

    def saving(self, measure: Measure, outcome: StrategyOutcome | None = None) -> float | None:
        """`saved` as a share of the baseline."""
        saved, before = self.saved(measure, outcome), self.run_now.totals.of(measure)
        return saved / abs(before) if saved is not None and before else None

    @property
    def saved_name(self) -> str:
        """The saving's label. It is "Energy cost" if all pools are prepaid and no site states demand charges."""
        only_power = all(pool.is_paid_for for site in self.scenario.fleet.sites for pool in site.pools)
        no_demand_charges = only_power and all(site.lacks_demand_charges for site in self.scenario.fleet.sites)
        return "Carbon" if self.objective == "carbon" else "Energy cost" if no_demand_charges else "Cost"

    @property
    def share_of_possible(self) -> float | None:
        saved, before = self.saved(self.objective), self.run_now.totals.of(self.objective)
        if saved is None or before is None or self.bound is None or before - self.bound <= 1e-9 * abs(before):
            return None
        return saved / (before - self.bound)

    def summary(self) -> dict[str, Any]:
        jobs = self.scenario.real_jobs
        limits = [
            asdict(period) | {"start": format_instant(period.start), "end": format_instant(period.end)}
            for period in periods(self.compliance)
        ]
        return {
            "version": SUMMARY_VERSION,
            "objective": self.objective,
            "jobs": len(jobs),
            "gpu_hours": sum(job.gpus * run_seconds(job) for job in jobs) / 3600,
            "first_submitted": format_instant(min(job.submitted for job in jobs)),
            "last_submitted": format_instant(max(job.submitted for job in jobs)),
            "policy": self.scenario.policy.fingerprint(),
            "slackwater": asdict(self.ours.totals),
            "run_now": asdict(self.run_now.totals),
            "own_best_window": asdict(self.own_best_window.totals),
            "spot_first": asdict(self.spot_first.totals) if self.spot_first else None,
            "made_late": self.ours.totals.made_late,
            "rescued": self.ours.totals.rescued,
            "bound": self.bound,
            "saving": self.saving(self.objective),
            "saved_usd": self.saved("cost"),
            "saved_kg": self.saved("carbon"),
            "share_of_possible": self.share_of_possible,
            "break_even_usd_per_kw": break_even_usd_per_kw(self.statements),
            "statements": [row._asdict() for row in statement_rows(self.statements, USD)],
            "notes": self.notes,
        } | ({"power_limits": limits} if limits else {})


def run_backtest(
    scenario: Scenario, bound: bool = False, replayed: Callable[[], Runs] | None = None
) -> BacktestResults:
    """Run every strategy on the scenario. `replayed`, if given, stands in for `replay(scenario)`."""
    hindsight = HindsightBilling(scenario)
    now = outcome_of(scenario, hindsight, baselines.run_now(scenario))
    weights = scenario.policy.batch.weights
    priced = [measure for measure in MEASURES if now.totals.of(measure) is not None]
    if not priced:
        raise InputError(_uncovered(scenario, hindsight))
    objective = max(priced, key=lambda measure: weights.cost if measure == "cost" else weights.carbon)
    spot = any(pool.purchase == "spot" for site in scenario.fleet.sites for pool in site.pools)
    has_restarts = spot or any(job.interruptible for job in scenario.real_jobs)
    if bound:
        from slackwater.evaluation.backtest.bound import hindsight_bound, path_bound, refuse_if_too_large  # Slow.

        refuse_if_too_large(scenario)
    ours = outcome_of(scenario, hindsight, replayed() if replayed else replay(scenario), now)
    own_best = outcome_of(scenario, hindsight, baselines.own_best_window(scenario, hindsight, objective), now)
    least = (path_bound if has_restarts else hindsight_bound)(scenario, hindsight, objective) if bound else None
    usual = outcome_of(scenario, hindsight, spot_first(scenario, hindsight, now.runs), now) if spot else None
    notes = signal_notes(scenario, hindsight, ours)
    if bound and least is None:
        notes.append("There is no hindsight bound: not all jobs can be on time, or a signal is unknown.")
    elif bound and has_restarts:
        notes.append("The hindsight bound gives each job its own best path, as if every pool had room for all.")
    if ours.totals.never_ran:
        notes.append(f"{ours.totals.never_ran:,} of the jobs never found room, so no saving is given.")
    minutes = _compliance(scenario, ours)
    notes += _limit_notes(minutes)
    return BacktestResults(scenario, hindsight, objective, ours, now, own_best, least, notes, usual, minutes)


def _compliance(scenario: Scenario, ours: StrategyOutcome) -> list[ComplianceMinute]:
    limits = [announced.limit for announced in scenario.power_limits]
    if not limits:
        return []
    snapshot = PlanningSnapshot(limits[0].start, scenario.fleet, scenario.policy, {}, power_limits=limits)
    return compliance(
        snapshot, SiteLoads([hold_of(job, at) for job in scenario.real_jobs for at in ours.runs.get(job.id, ())])
    )


def _limit_notes(minutes: Sequence[ComplianceMinute]) -> list[str]:
    found = sorted(periods(minutes), key=lambda period: -period.shortfall_kwh)
    notes = [f"Power limit at {verdict(period)}" for period in found[:_MAX_LIMIT_NOTES]]
    if len(found) > len(notes):
        notes.append(f"summary.json has the other {len(found) - len(notes):,} power limits.")
    return [*notes, "Only Slackwater keeps to the power limits; what it is compared with does not."] if notes else []


def outcome_of(
    scenario: Scenario,
    hindsight: HindsightBilling,
    runs: Mapping[str, Sequence[Placement]],
    at_once: StrategyOutcome | None = None,
) -> StrategyOutcome:
    """Price and total a schedule. `at_once` is the baseline's outcome, or None for the baseline itself."""
    ran = [(job, runs[job.id]) for job in scenario.real_jobs if job.id in runs]
    pieces = hindsight.charged(runs)
    usages = [piece for own in pieces.values() for piece in own]
    charges, bills = Charges.sum([usage.charges for usage in usages]), hindsight.statements([], usages)
    waits = [(own[0].start - job.earliest).total_seconds() / 3600 for job, own in ran] or [0.0]
    never_ran = len(scenario.real_jobs) - len(ran)
    late, late_at_once = _late(scenario, runs), _late(scenario, at_once.runs if at_once else runs)
    totals = StrategyTotals(
        cost_usd=known(charges.cost_usd),
        carbon_kg=known(charges.carbon_kg),
        late=len(late),
        made_late=len(late - late_at_once),
        rescued=len(late_at_once - late),
        never_ran=never_ran,
        moved=sum(any(run.site != job.home for run in own) for job, own in ran),
        mean_wait_hours=float(np.mean(waits)),
        p95_wait_hours=float(np.percentile(waits, 95)),
        restarts=sum(len(own) - 1 for _, own in ran),
        peak_kw={site: after for site, (_, after) in peaks_kw(bills).items()},
    )
    return StrategyOutcome(runs, totals, pieces)


def _late(scenario: Scenario, runs: Mapping[str, Sequence[Placement]]) -> set[str]:
    return {job.id for job in scenario.jobs if job.id not in runs or runs[job.id][-1].end > job.deadline}


def _uncovered(scenario: Scenario, hindsight: HindsightBilling) -> str:
    first = min(job.earliest for job in scenario.real_jobs)
    lacking = [str(key) for key, curve in hindsight.actual.items() if np.isnan(curve.at([to_epoch(first)])[0])]
    return (
        f"{scenario.origin}: no value for {', '.join(lacking)} at {format_instant(first)}, when the jobs begin, so "
        "neither cost nor carbon can be worked out. Check the zones in fleet.yaml and the dates."
    )


def signal_notes(scenario: Scenario, hindsight: HindsightBilling, ours: StrategyOutcome) -> list[str]:
    first = min(to_epoch(job.earliest) for job in scenario.real_jobs)
    last = max((to_epoch(run.end) for runs in ours.runs.values() for run in runs), default=first + 1)
    weighed, notes = weighed_series(scenario.fleet, scenario.policy), []
    for key, curve in hindsight.actual.items():
        start, end, _ = curve.intervals()
        missing = last - first - int(np.clip(np.minimum(end, last) - np.maximum(start, first), 0, None).sum())
        if not len(start) or start[0] > first or end[-1] <= first:
            planned = " Plans made do without it." if key in weighed else ""
            notes.append(f"{key} is unknown when the jobs begin, so totals that need it are left out.{planned}")
        elif missing:
            notes.append(f"{key} has no value for {missing / 3600:,.1f} hours; the value before was billed.")
    if generated := [str(key) for key in hindsight.actual if (scenario.rows(key)["source"] == GENERATED).any()]:
        notes.insert(0, f"These signals are generated, not measured: {', '.join(generated)}.")
    return notes
