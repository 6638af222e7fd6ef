"""The fleet and signals that the demo runs on."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Protocol

import pandas as pd

from slackwater.common.files import shipped_root
from slackwater.common.times import format_instant
from slackwater.config import Fleet, load_fleet
from slackwater.errors import InputError
from slackwater.signals.file import read_signals, write_signals
from slackwater.signals.outlook import HISTORY

_SPIKE_ENDS_AFTER = timedelta(minutes=2)
_SPIKE_USD_PER_MWH = 900
_AFTERMATH, _AFTERMATH_USD_PER_MWH = timedelta(hours=4), 200
"""Power stays dear for this long after the spike, so that the long jobs wait whatever the time of day."""


class DemoScenario(Protocol):
    @property
    def fleet(self) -> Fleet: ...

    @property
    def second(self) -> int | None:
        """The second of the minute at which to submit, so that time-shifted signals change on slot boundaries."""

    @property
    def has_history(self) -> bool:
        """Whether to make up past jobs. On real signals, their receipts would not say that they are generated."""

    def describe(self) -> str: ...

    def feeds(self, folder: Path, submit_at: datetime) -> list[dict[str, Any]]:
        """The feeds for fleet.yaml. Writes what they read into `folder`."""


class GeneratedScenario:
    second, has_history = 0, True

    def __init__(self) -> None:
        self.fleet = load_fleet(shipped_root() / "include/config/fleet.yaml")

    def describe(self) -> str:
        return f"a month of GENERATED jobs and signals, with a made-up price spike in {self.fleet.sites[0].name}"

    def feeds(self, folder: Path, submit_at: datetime) -> list[dict[str, Any]]:
        end = submit_at + _SPIKE_ENDS_AFTER
        times = {"start": format_instant(end - timedelta(hours=1)), "end": format_instant(end)}
        spike = {"zone": self.fleet.sites[0].zone, "usd_per_mwh": _SPIKE_USD_PER_MWH, **times}
        after = {"usd_per_mwh": _AFTERMATH_USD_PER_MWH, "start": times["end"], "end": format_instant(end + _AFTERMATH)}
        options = {"seed": 1, "history": "60d", "origin": times["end"], "spikes": [spike, spike | after]}
        return [{"name": "generated", "type": "generated", "options": options}]


class LiveScenario:
    second, has_history = None, False

    def __init__(self, fleet_path: Path | None = None) -> None:
        self.fleet = load_fleet(fleet_path or shipped_root() / "include/config/examples/fleet-live.yaml")

    def describe(self) -> str:
        return f"live signals from {', '.join(feed.name for feed in self.fleet.feeds)}"

    def feeds(self, folder: Path, submit_at: datetime) -> list[dict[str, Any]]:
        return [feed.model_dump(mode="json", exclude_defaults=True) for feed in self.fleet.feeds]


@dataclass(frozen=True)
class ReplayedScenario:
    fleet: Fleet
    signals: pd.DataFrame
    folder: Path
    moment: datetime
    has_history = False

    @classmethod
    def load(cls, folder: Path, moment: datetime) -> "ReplayedScenario":
        fleet = load_fleet(folder / "fleet.yaml")
        path = folder / "signals.csv" if (folder / "signals.csv").exists() else folder / "signals.csv.gz"
        signals = read_signals(path)
        if signals.empty or not signals["known_at"].min() <= moment < signals["end"].max():
            span = "nothing" if signals.empty else " to ".join(map(format_instant, _span(signals)))
            raise InputError(f"--from {format_instant(moment)} is outside {path}, which covers {span}.")
        return cls(fleet, signals[signals["end"] > moment - HISTORY], folder, moment)

    @property
    def second(self) -> int:
        return self.moment.second

    def describe(self) -> str:
        return f"the signals of {self.folder}, from {format_instant(self.moment)} on"

    def feeds(self, folder: Path, submit_at: datetime) -> list[dict[str, Any]]:
        moved = {name: self.signals[name] + (submit_at - self.moment) for name in ("start", "end", "known_at")}
        write_signals(self.signals.assign(**moved), folder / "signals.csv")
        return [{"name": "scenario", "type": "file", "options": {"path": "signals.csv"}}]


def _span(signals: pd.DataFrame) -> tuple[datetime, datetime]:
    return signals["start"].min(), signals["end"].max()
