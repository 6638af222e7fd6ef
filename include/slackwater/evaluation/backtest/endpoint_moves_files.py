"""What `slackwater backtest-moves` reads and writes."""

import json
import math
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from slackwater.common.times import format_instant, parse_instant
from slackwater.config import load_fleet, load_policy
from slackwater.endpoints.placement.classes import classify
from slackwater.errors import InputError
from slackwater.evaluation.backtest.endpoint_moves import STEP, EndpointReplay
from slackwater.evaluation.backtest.output import as_text, csv_text, write_files
from slackwater.evaluation.backtest.scenario import Scenario, find_table
from slackwater.signals.file import read_signals
from slackwater.signals.kinds import GENERATED, PRICE

FILES = ("places.csv", "moves.csv", "summary.json")


def load(folder: Path, signals: Path | None) -> Scenario:
    if not folder.is_dir():
        raise InputError(f"{folder}: is not a folder. Give one with fleet.yaml, policy.yaml and signals.csv.")
    fleet = load_fleet(folder / "fleet.yaml")
    policy = load_policy(folder / "policy.yaml", fleet)
    if not fleet.endpoints:
        raise InputError(f"{folder / 'fleet.yaml'}: has no endpoints. Add those that you want to replay.")
    signals = signals or find_table(folder, "signals", "--signals")
    return Scenario(fleet, policy, (), read_signals(signals), str(signals))


def span(scenario: Scenario, start: str | None, end: str | None) -> tuple[datetime, datetime]:
    """The period to replay. By default, all the time for which an endpoint's home site has prices."""
    zones = sorted({scenario.fleet.site(one.home).zone or one.home for one in scenario.fleet.endpoints})
    rows = scenario.signals[scenario.signals["zone"].isin(zones) & (scenario.signals["signal"] == PRICE)]
    if rows.empty:
        raise InputError(f"{scenario.origin}: has no {PRICE} for {', '.join(zones)}, where the endpoints are at home.")
    since, until = parse_instant(rows["start"].min()), parse_instant(rows["end"].max())
    first, last = parse_instant(start or since, "--from"), parse_instant(end or until, "--to")
    if first >= until or last <= since:
        covered = f"{format_instant(since)} to {format_instant(until)}"
        raise InputError(f"{scenario.origin}: has prices from {covered}. Choose --from and --to in that time.")
    return first, last


def summary(scenario: Scenario, replays: Sequence[EndpointReplay], above: float) -> dict[str, Any]:
    if not math.isfinite(above):
        raise InputError(f"--above: {above} is not a price.")
    steps = replays[0].steps
    return {
        "from": format_instant(steps[0].start),
        "to": format_instant(steps[-1].start + STEP),
        "above_usd_per_mwh": above,
        "generated": bool((scenario.signals["source"] == GENERATED).any()),
        "endpoints": {replay.state.endpoint.name: _figures(scenario, replay, above) for replay in replays},
    }


def _figures(scenario: Scenario, replay: EndpointReplay, above: float) -> dict[str, Any]:
    classed, (hours, away) = classify(scenario.fleet, replay.state.endpoint), replay.hours_above(above)
    figures = {
        "staying_usd": replay.staying_usd,
        "moving_usd": replay.running_usd + replay.penalty_usd,
        "penalty_usd": replay.penalty_usd,
        "moves": len(replay.moves),
        "most_moves_in_24_hours": replay.max_daily_moves,
        "hours_away": replay.hours_away,
        "hours_above": hours,
        "hours_above_away": away,
        "unpriced_hours": replay.unpriced_hours,
    }
    return {"class": classed.move_class, "class_reason": classed.reason} | {k: round(v, 4) for k, v in figures.items()}


def describe(name: str, figures: dict[str, Any], above: float) -> str:
    text = (
        "{name} is {class}. {class_reason}\n"
        "  {moves} moves, at most {most_moves_in_24_hours} in 24 hours; away for {hours_away:,.1f} hours, and for "
        "{hours_above_away:,.1f} of the {hours_above:,.1f} above {above:g} USD/MWh.\n"
        "  {moving_usd:,.2f} USD with {penalty_usd:,.2f} of penalties, against {staying_usd:,.2f} for staying."
    )
    left_out = " Left out for want of a price: {unpriced_hours:,.1f} hours." if figures["unpriced_hours"] else ""
    return (text + left_out).format(name=name, above=above, **figures)


def write(folder: Path, replays: Sequence[EndpointReplay], figures: dict[str, Any]) -> None:
    places = (
        (format_instant(step.start), replay.state.endpoint.name, step.site, step.moving_to or "")
        for replay in replays
        for step in replay.steps
    )
    moves = (
        (format_instant(start), format_instant(end), choice.endpoint, choice.source, choice.target or "", choice.reason)
        for replay in replays
        for start, end, choice, _ in replay.moves
    )
    texts = (
        _table(("start", "endpoint", "site", "moving_to"), places),
        _table(("start", "end", "endpoint", "source", "target", "reason"), moves),
        json.dumps(figures, indent=2, allow_nan=False) + "\n",
    )
    write_files(folder, dict(zip(FILES, texts, strict=True)))


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return csv_text(header, (map(as_text, row) for row in sorted(map(tuple, rows))))
