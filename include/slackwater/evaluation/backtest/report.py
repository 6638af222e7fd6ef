"""report.html: one file, with no script and nothing to fetch."""

from collections.abc import Sequence

import numpy as np

from slackwater.batch.receipts.wording import describe_statements
from slackwater.billing import rates as pricing
from slackwater.billing.statement import statement_rows
from slackwater.common.times import to_epoch
from slackwater.config import Site
from slackwater.evaluation.backtest import charts
from slackwater.evaluation.backtest.results import BacktestResults, StrategyOutcome
from slackwater.evaluation.backtest.slack import SlackOutcome
from slackwater.evaluation.html_report import render_html
from slackwater.signals.curve import Floats, Ints


def render_report(results: BacktestResults, slacks: Sequence[SlackOutcome] = ()) -> str:
    scenario = results.scenario
    outcomes = {
        "Run at once": results.run_now,
        "Each job's own best window": results.own_best_window,
        **({"Cheapest spot first": results.spot_first} if results.spot_first else {}),
        "Slackwater": results.ours,
    }
    first = min(job.submitted for job in scenario.jobs)
    ends = [runs[-1].end for outcome in (results.ours, results.run_now) for runs in outcome.runs.values()]
    edges = charts.time_edges(to_epoch(first), to_epoch(max(ends, default=first)) + 1)
    figures = [outcome.totals.of(results.objective) for outcome in outcomes.values()]
    compared = sorted(slacks, key=lambda outcome: outcome.slack)
    savings = [(one.label, np.nan if one.saving is None else 100 * one.saving) for one in compared]
    return render_html(
        __package__,
        results=results,
        summary=results.summary(),
        outcomes=outcomes,
        largest=max(abs(figure or 0) for figure in (*figures, results.bound)) or 1,
        weights=scenario.policy.batch.weights,
        currency=scenario.fleet.currency,
        findings=describe_statements(results.statements, scenario.fleet.currency),
        statement_rows=statement_rows(results.statements, scenario.fleet.currency),
        sites=[(site, _site_charts(results, site, edges)) for site in scenario.fleet.sites],
        slack=slacks[0].label if slacks else None,
        compared=compared,
        slack_chart=charts.bars(f"{results.saved_name} saved, %, by slack", savings, 220) if len(slacks) > 1 else None,
        frame=charts,
    )


def _site_charts(results: BacktestResults, site: Site, edges: Ints) -> list[charts.Chart]:
    policy, currency = results.scenario.policy, results.scenario.fleet.currency
    signals = [
        (f"Power price, {currency.code}/MWh", "price", pricing.price_series(site), currency.usd_rate),
        (f"Carbon intensity ({policy.carbon}), g/kWh", "carbon", pricing.carbon_series(site, policy), 1),
    ]
    drawn = []
    # The signal that was planned on goes last, next to the load.
    for title, style, key, unit in signals[:: -1 if results.objective == "cost" else 1]:
        if key and not np.isnan(values := results.hindsight.actual[key].means(edges)).all():
            drawn.append(charts.chart(title, edges, [("", style, values / unit)], height=120))
    for pool in site.pools:
        key = pricing.spot_available_series(pool)
        if key and not np.isnan(values := results.hindsight.actual[key].means(edges)).all():
            title = f"{pool.name}: share of the time that spot was up, %"
            drawn.append(charts.chart(title, edges, [("", "price", 100 * values)], height=90, at_least=100))
    loads = [
        ("Run at once", "before area", _load(results, results.run_now, site, edges)),
        ("Slackwater", "after area", _load(results, results.ours, site, edges)),
    ]
    return [*drawn, charts.chart("GPUs in use", edges, loads, height=170, at_least=1)]


def _load(results: BacktestResults, outcome: StrategyOutcome, site: Site, edges: Ints) -> Floats:
    runs = ((run, job.gpus) for job in results.scenario.jobs for run in outcome.runs.get(job.id, ()))
    here = ((to_epoch(run.start), to_epoch(run.end), gpus) for run, gpus in runs if run.site == site.name)
    return charts.mean_load(here, edges)
