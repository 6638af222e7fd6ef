"""Replay one history under each of a range of weights."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from slackwater.batch.receipts.wording import describe_statements
from slackwater.billing.rates import Charges
from slackwater.common.times import format_duration, format_instant
from slackwater.config.policy import Weights
from slackwater.config.review import ReviewOptions
from slackwater.errors import InputError
from slackwater.evaluation.backtest import baselines
from slackwater.evaluation.backtest.hindsight import MEASURES, HindsightBilling, Measure
from slackwater.evaluation.backtest.replay import replay
from slackwater.evaluation.backtest.results import StrategyOutcome, StrategyTotals, outcome_of, signal_notes
from slackwater.evaluation.backtest.scenario import Scenario
from slackwater.evaluation.backtest.signals import ForecastCache
from slackwater.evaluation.review.history import TooLittleHistoryError
from slackwater.signals.curve import Floats


@dataclass(frozen=True)
class PolicyTrial:
    """The result of replaying the history under one set of weights."""

    weights: Weights | None
    """None for running every job at once."""
    totals: StrategyTotals
    daily: Mapping[str, Floats]
    """`cost`, `carbon` and hours of `wait`, each summed over the jobs submitted on each day."""


@dataclass(frozen=True)
class PolicyTrials:
    at_once: PolicyTrial
    current: PolicyTrial
    others: Sequence[PolicyTrial]
    measures: Sequence[Measure]
    """The measures that the signals cover, and that are not 0 throughout."""
    notes: Sequence[str] = ()


class _OutOfTimeError(Exception):
    pass


def run_trials(
    scenario: Scenario,
    options: ReviewOptions,
    progress: Callable[[str], None] = lambda line: None,
    clock: Callable[[], float] = time.monotonic,
) -> PolicyTrials:
    """Replay the current weights, then the other candidates from nearest to furthest, until the time limit."""
    hindsight, forecasts, stop_at = (
        HindsightBilling(scenario),
        ForecastCache(scenario),
        clock() + options.time_limit.total_seconds(),
    )
    baseline = outcome_of(scenario, hindsight, baselines.run_now(scenario))
    at_once = _trial(scenario, None, baseline)
    measures = [measure for measure in MEASURES if at_once.totals.of(measure)]
    if not measures:
        first = format_instant(min(job.submitted for job in scenario.jobs))
        raise TooLittleHistoryError(
            f"The stored signals give neither the cost nor the carbon of the jobs, which begin at {first}. "
            "Import earlier signals, or review fewer weeks."
        )

    def check_time_limit(_started: int) -> None:
        if clock() > stop_at:
            raise _OutOfTimeError

    wanted, done, notes = candidates(scenario.policy.batch.weights, options, measures), list[PolicyTrial](), list[str]()
    for weights in wanted:
        progress(f"Replaying {len(done) + 1} of {len(wanted)}: {describe(weights)}")
        batch = scenario.policy.batch.model_copy(update={"weights": weights})
        changed = replace(scenario, policy=scenario.policy.model_copy(update={"batch": batch}))
        try:
            outcome = outcome_of(scenario, hindsight, replay(changed, check_time_limit, forecasts), baseline)
        except _OutOfTimeError:
            limit = format_duration(options.time_limit)
            if not done:
                raise InputError(f"Not one replay ended within {limit}. Raise time_limit, or lower weeks.") from None
            notes.append(f"The time limit of {limit} allowed {len(done)} of {len(wanted)} replays, nearest first.")
            break
        if not done:
            notes += signal_notes(scenario, hindsight, outcome)
            notes += describe_statements(hindsight.statements(baseline.usages, outcome.usages), scenario.fleet.currency)
        done.append(_trial(scenario, weights, outcome))
    return PolicyTrials(at_once, done[0], done[1:], measures, notes)


def candidates(current: Weights, options: ReviewOptions, measures: Sequence[Measure]) -> list[Weights]:
    """The weights to try. All keep the policy's scale, so that a diff touches only those whose proportion changes."""
    both = current.cost + current.carbon
    scale = both or current.latency
    splits = [(current.cost, current.carbon)] if both else []
    shares = options.carbon_shares if len(measures) > 1 else [] if both else [float("carbon" in measures)]
    splits += [(_rounded(scale * (1 - share)), _rounded(scale * share)) for share in shares]
    latencies = [current.latency, *(_rounded(scale * share / (1 - share)) for share in options.latency_shares)]
    grid = [Weights(latency=latency, cost=cost, carbon=carbon) for cost, carbon in splits for latency in latencies]
    found = [current]
    for weights in sorted(grid, key=lambda weights: _distance(weights, current)):
        if all(_distance(weights, other) > 0.005 for other in found):
            found.append(weights)
    return found


def describe(weights: Weights) -> str:
    return f"latency {weights.latency:g}, cost {weights.cost:g}, carbon {weights.carbon:g}"


def _rounded(weight: float) -> float:
    return min(float(f"{weight:.2g}"), 1e9)


def _distance(one: Weights, other: Weights) -> float:
    a, b = (np.array([weights.latency, weights.cost, weights.carbon]) for weights in (one, other))
    return float(np.abs(a / a.sum() - b / b.sum()).sum())


def _trial(scenario: Scenario, weights: Weights | None, outcome: StrategyOutcome) -> PolicyTrial:
    days, day_of = np.unique([job.submitted.toordinal() for job in scenario.jobs], return_inverse=True)
    daily = {name: np.zeros(len(days)) for name in (*MEASURES, "wait")}
    for job, day in zip(scenario.jobs, day_of, strict=True):
        if runs := outcome.runs.get(job.id):
            daily["wait"][day] += (runs[0].start - job.earliest).total_seconds() / 3600
            charges = Charges.sum([piece.charges for piece in outcome.pieces[job.id]])
            daily["cost"][day] += charges.cost_usd
            daily["carbon"][day] += charges.carbon_kg
    return PolicyTrial(weights, outcome.totals, daily)
