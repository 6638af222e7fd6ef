"""What a backtest replays: a fleet, a policy, jobs and signals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path

import pandas as pd

from slackwater.billing.rates import series_of
from slackwater.config import Fleet, Policy, load_fleet, load_policy
from slackwater.errors import InputError
from slackwater.evaluation.backtest.jobs_file import JobOptions, JobsFile, read_jobs
from slackwater.evaluation.backtest.limits_file import AnnouncedLimit, read_limits
from slackwater.evaluation.backtest.pipelines import After, critical_windows, due_with_slack
from slackwater.evaluation.backtest.tariffs import tariffs_in, with_tariffs
from slackwater.planner.model import MAX_HORIZON, Job
from slackwater.signals.covariates import with_covariates
from slackwater.signals.file import read_signals
from slackwater.signals.kinds import SeriesKey
from slackwater.signals.outlook import HISTORY

MAX_JOBS = 100_000
MAX_SPAN = timedelta(days=400)


@dataclass(frozen=True)
class Scenario:
    fleet: Fleet
    policy: Policy
    jobs: Sequence[Job]
    signals: pd.DataFrame
    origin: str = "the signals"
    """Where the signals came from, for messages."""
    power_limits: Sequence[AnnouncedLimit] = ()
    actual: Mapping[str, timedelta] = field(default_factory=dict)
    """How long the jobs really took, where that is not their duration. No decision may see it."""
    after: After = field(default_factory=dict)
    undated: frozenset[str] = frozenset()
    """The jobs that came with no deadline, and get theirs from `with_slack`."""
    left_out: Mapping[str, int] = field(default_factory=dict)
    notes: Sequence[str] = ()
    """What the reader of the report should know about the jobs."""

    def with_slack(self, slack: timedelta) -> "Scenario":
        return replace(self, jobs=due_with_slack(self.jobs, self.after, self.undated, slack))

    @cached_property
    def real_jobs(self) -> list[Job]:
        """With their real durations, for hindsight alone."""
        return [replace(job, duration=self.actual.get(job.id, job.duration)) for job in self.jobs]

    @cached_property
    def windowed_jobs(self) -> list[Job]:
        """`real_jobs` as independent ones, whose windows leave time for the rest of their pipelines."""
        return critical_windows(self.real_jobs, self.after)

    def rows(self, key: SeriesKey) -> pd.DataFrame:
        return self.signals[(self.signals["zone"] == key.zone) & (self.signals["signal"] == key.signal)]


def load_scenario(
    folder: Path,
    jobs_file: Path | None = None,
    signals_file: Path | None = None,
    store_url: str | None = None,
    limits_file: Path | None = None,
    options: JobOptions | None = None,
) -> Scenario:
    """Read a scenario folder. Jobs, signals and power limits may come from other files, and signals from a store."""
    if not folder.is_dir():
        raise InputError(f"{folder}: is not a folder. Give one with fleet.yaml, policy.yaml, jobs.csv and signals.csv.")
    if signals_file and store_url:
        raise InputError("Give --signals or --store, not both.")
    fleet = load_fleet(folder / "fleet.yaml")
    policy = load_policy(folder / "policy.yaml", fleet)
    found = _read_jobs(jobs_file or find_table(folder, "jobs", "--jobs"), fleet, options)
    if limits_file is None and _present(folder, "power_limits"):
        limits_file = find_table(folder, "power_limits", "--power-limits")
    limits = read_limits(limits_file, fleet) if limits_file else []
    tariffs, signals, origin = tariffs_in(folder / "fleet.yaml"), None, f"the tariff in {folder / 'fleet.yaml'}"
    start, end = min(job.submitted for job in found.jobs), max(job.deadline for job in found.jobs) + MAX_HORIZON
    if store_url:
        signals, origin = _stored_signals(store_url, series_of(fleet, policy), start, end), "the store"
    elif path := signals_path(folder, signals_file, bool(tariffs), "--signals or --store"):
        signals, origin = read_signals(path), str(path)
    signals = with_tariffs(signals, tariffs, start, end)
    return Scenario(fleet, policy, signals=signals, origin=origin, power_limits=limits, **found._asdict())


def signals_path(folder: Path, given: Path | None, has_tariff: bool, options: str) -> Path | None:
    """None if a tariff can stand in for a file that is not there."""
    if given or (has_tariff and not _present(folder, "signals")):
        return given
    return find_table(folder, "signals", f"{options}, or a tariff feed in fleet.yaml")


def _present(folder: Path, name: str) -> list[Path]:
    return [path for path in (folder / f"{name}.csv", folder / f"{name}.csv.gz") if path.exists()]


def find_table(folder: Path, name: str, option: str) -> Path:
    found = _present(folder, name)
    if len(found) != 1:
        problem = f"both {name}.csv and {name}.csv.gz. Remove one" if found else f"no {name}.csv. Add one"
        raise InputError(f"{folder}: has {problem}, or give {option}.")
    return found[0]


def _read_jobs(path: Path, fleet: Fleet, options: JobOptions | None) -> JobsFile:
    jobs = (found := read_jobs(path, fleet, options)).jobs
    if not jobs:
        raise InputError(f"{path}: has no jobs.")
    if len(jobs) > MAX_JOBS:
        raise InputError(f"{path}: has {len(jobs):,} jobs, and a backtest takes at most {MAX_JOBS:,}.")
    first, last = min(jobs, key=lambda job: job.submitted), max(jobs, key=lambda job: job.submitted)
    if last.submitted - first.submitted > MAX_SPAN:
        raise InputError(f"{path}: jobs {first.id!r} and {last.id!r} are more than {MAX_SPAN.days} days apart.")
    return found


def _stored_signals(url: str, keys: list[SeriesKey], start: datetime, end: datetime) -> pd.DataFrame:
    from slackwater.signals.store.series import SignalStore
    from slackwater.store import Database

    return SignalStore(Database(url)).table(with_covariates(keys), start - HISTORY, end)
