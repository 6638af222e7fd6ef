"""The files of a request backtest: replicas.csv, summary.json and report.html."""

import csv
import io
import json
import math
from pathlib import Path

import numpy as np

from slackwater.common.times import format_instant, from_epoch
from slackwater.endpoints.autoscaling.demand import DAY, Floats, Ints
from slackwater.evaluation.backtest import charts
from slackwater.evaluation.backtest.output import as_text, write_files
from slackwater.evaluation.backtest.requests.replay import OURS, TITLES, ScalingReplay
from slackwater.evaluation.backtest.requests.traces import MONDAY
from slackwater.evaluation.html_report import render_html

FILES = ("replicas.csv", "summary.json", "report.html")
_MAX_BINS = 500


def write_replays(replays: list[ScalingReplay], folder: Path) -> None:
    summaries = {one.trace.name: one.summary() for one in replays}
    sections = [(one.trace.name, summaries[one.trace.name], _charts(one)) for one in replays]
    report = render_html(__package__, sections=sections, titles=TITLES, ours=OURS, frame=charts)
    summary = json.dumps({"traces": summaries}, indent=2, allow_nan=False) + "\n"
    write_files(folder, dict(zip(FILES, (_steps(replays), summary, report), strict=True)))


def _steps(replays: list[ScalingReplay]) -> str:
    text, dated = io.StringIO(), replays[0].trace.dated
    writer, plain = csv.writer(text, lineterminator="\n"), [method for method in TITLES if method != OURS]
    figures: tuple[str, ...] = ("step_s", "requests", "replicas", "serving", "capacity", "cause")
    figures += (*(f"{name}_replicas" for name in plain), "billed", "held", "wait_s")
    writer.writerow(("trace", "start" if dated else "offset_s", *figures))
    for one in replays:
        demand, name, serving = one.trace.demand, as_text(one.trace.name), one.serving(OURS)
        times = [format_instant(from_epoch(at)) if dated else at - MONDAY for at in demand.epochs.tolist()]
        requests, capacity = (map(_number, values.tolist()) for values in (demand.requests, serving * one.capacity))
        columns = (requests, one.replicas[OURS], serving, capacity, one.causes, *(one.replicas[key] for key in plain))
        held = one.held(OURS)
        waiting = (map(_number, values.tolist()) for values in (held, one.waits(OURS) * (held > 0)))
        rows = zip(times, *columns, one.billed(OURS), *waiting, strict=True)
        writer.writerows((name, at, demand.step, *row) for at, *row in rows)
    return text.getvalue()


def _number(value: float) -> str:
    return "" if math.isnan(value) else f"{value:.15g}"


def _charts(one: ScalingReplay) -> list[charts.Chart]:
    """The whole trace, and its last two days if it is much longer."""
    steps, close_up = len(one.trace.demand), one.trace.demand.steps(2 * DAY)
    spans = {"Replicas": 0} | ({"The last two days": steps - close_up} if steps > 2 * close_up else {})
    return [_chart(one, title, first) for title, first in spans.items()]


def _chart(one: ScalingReplay, title: str, first: int) -> charts.Chart:
    demand = one.trace.demand
    width = math.ceil((len(demand) - first) / _MAX_BINS)
    cuts = np.append(np.arange(first, len(demand), width), len(demand))

    def binned(values: Floats) -> Floats:
        return np.asarray(np.add.reduceat(values, cuts[:-1]) / np.diff(cuts))

    series = [
        ("Replicas", "after area", binned(one.billed(OURS).astype(np.float64))),
        ("Load, in replicas", "load", binned(demand.requests / one.capacity)),
    ]
    title += f", as means over {width * demand.step // 60} minutes" if width > 1 else ""
    chart = charts.chart(title, demand.start + demand.step * cuts, series, height=170, at_least=one.rule.most)
    if not one.trace.dated:
        chart.x_ticks[:] = [(x, label if ":" in label else _day(one, cuts, x)) for x, label in chart.x_ticks]
    return chart


def _day(one: ScalingReplay, cuts: Ints, x: float) -> str:
    step = np.interp(x, [charts.LEFT, charts.WIDTH - charts.RIGHT], cuts[[0, -1]])
    return f"day {round((one.trace.demand.start + step * one.trace.demand.step - MONDAY) / DAY) + 1}"
