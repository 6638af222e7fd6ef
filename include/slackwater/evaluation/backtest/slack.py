"""The comparison of backtests that differ only in the slack given to jobs that have no deadline."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import timedelta
from typing import Any, Self

from slackwater.common.times import format_duration, parse_duration
from slackwater.errors import InputError
from slackwater.evaluation.backtest.results import BacktestResults
from slackwater.planner.model import MAX_HORIZON

MAX_SLACKS = 10


def parse_slacks(texts: Sequence[str]) -> tuple[timedelta, ...]:
    slacks = tuple(dict.fromkeys(parse_duration(text, "--slack") for text in texts))
    if len(slacks) > MAX_SLACKS or any(slack > MAX_HORIZON for slack in slacks):
        raise InputError(f"--slack: give at most {MAX_SLACKS}, each of up to {MAX_HORIZON.days} days.")
    return slacks


def slack_label(slack: timedelta) -> str:
    """Such as 90m, 24h or 3d. Up to two days are given in hours, as people say them."""
    hours = slack / timedelta(hours=1)
    return f"{hours:g}h" if hours.is_integer() and hours <= 48 else format_duration(slack)


@dataclass(frozen=True)
class SlackOutcome:
    """The main figures of the backtest with one slack."""

    slack: timedelta
    saving: float | None
    saved_usd: float | None
    saved_kg: float | None
    late: int
    made_late: int
    mean_wait_hours: float

    @classmethod
    def of(cls, slack: timedelta, results: BacktestResults) -> Self:
        ours = results.ours.totals
        saved = (results.saving(results.objective), results.saved("cost"), results.saved("carbon"))
        return cls(slack, *saved, ours.late, ours.made_late, ours.mean_wait_hours)

    @property
    def label(self) -> str:
        return slack_label(self.slack)

    def summary(self) -> dict[str, Any]:
        figures = asdict(self)
        return {"slack_hours": figures.pop("slack") / timedelta(hours=1)} | figures
