"""The review's report.html: one file, with no script and nothing to fetch."""

from typing import NamedTuple

from slackwater.evaluation.html_report import render_html
from slackwater.evaluation.review import efficiency, scatter, verdict
from slackwater.evaluation.review.trials import PolicyTrial, describe
from slackwater.evaluation.review.weekly import WeeklyReview

_TITLES = {"cost": "Cost, {}", "carbon": "Carbon, kg", "wait": "Mean wait, hours"}


class _Row(NamedTuple):
    label: str
    style: str
    trial: PolicyTrial
    remark: str


def render_report(review: WeeklyReview) -> str:
    rows, submitted = _rows(review), [job.submitted for job in review.scenario.jobs]
    return render_html(
        __package__,
        {"describe": describe},
        review=review,
        currency=review.scenario.fleet.currency,
        rows=rows,
        plots=_plots(review, rows),
        first=min(submitted),
        last=max(submitted),
        frame=scatter,
        rule=verdict,
        ranking_rule=efficiency,
    )


def _rows(review: WeeklyReview) -> list[_Row]:
    rows = [_Row("P", "current", review.trials.current, "the policy today")]
    for number, one in enumerate(review.verdict.assessments, 1):
        style = "proposed" if one is review.verdict.best else "other"
        remark = one.objection or ("proposed" if style == "proposed" else "also clearly better")
        rows.append(_Row(str(number), style, one.trial, remark))
    return rows


def _plots(review: WeeklyReview, rows: list[_Row]) -> list[scatter.ScatterPlot]:
    """Cost against carbon with the wait as size, then each against the wait. The dots that matter are drawn last."""
    measures, currency = review.trials.measures, review.scenario.fleet.currency
    shown = [row for row in rows if all(row.trial.totals.of(measure) is not None for measure in measures)]
    shown.sort(key=lambda row: ("other", "current", "proposed").index(row.style))
    longest = max(row.trial.totals.mean_wait_hours for row in rows) or 1

    def plot(x: str, y: str, width: int, height: int) -> scatter.ScatterPlot:
        dots = []
        for row in shown:
            totals = row.trial.totals
            at = {
                "cost": currency.of(totals.cost_usd) or 0,
                "carbon": totals.carbon_kg or 0,
                "wait": totals.mean_wait_hours,
            }
            dots.append(scatter.ScatterPoint(at[x], at[y], at["wait"] / longest, row.label, row.style))
        return scatter.scatter(_TITLES[x].format(currency.code), _TITLES[y].format(currency.code), dots, width, height)

    if not shown:
        return []
    if len(measures) == 1:
        return [plot("wait", measures[0], 1000, 380)]
    return [plot("cost", "carbon", 1000, 380), *(plot("wait", measure, 490, 300) for measure in measures)]
