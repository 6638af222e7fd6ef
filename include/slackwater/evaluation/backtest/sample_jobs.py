"""Generated jobs, for a backtest by someone who has signals but no record of past jobs."""

from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from slackwater.billing.rates import carbon_series, price_series
from slackwater.common.times import from_epoch, utcnow
from slackwater.config import Fleet, Policy, Site, load_fleet, load_policy
from slackwater.errors import InputError
from slackwater.evaluation.backtest.limits_file import read_limits
from slackwater.evaluation.backtest.scenario import MAX_JOBS, Scenario, find_table, signals_path
from slackwater.evaluation.backtest.tariffs import tariffs_in, with_tariffs
from slackwater.planner.model import Job
from slackwater.signals.curve import Curve, Ints, epoch_seconds
from slackwater.signals.file import read_signals

LOAD = 0.4
"""The share of each site's GPU-hours that the jobs ask for."""
MAX_JOBS_A_DAY = 200
"""At one site. A larger site is left emptier, so that the replay stays quick."""
_HOUR = 3600
_YEAR_HOURS = 366 * 24
_DUE_HOURS = 24
_MINUTES = (60, 360)
_SIZES = (1, 2, 4, 8)


def sample_scenario(folder: Path, days: int, signals_file: Path | None, limits_file: Path | None) -> Scenario:
    """A scenario folder that needs no jobs file."""
    fleet = load_fleet(folder / "fleet.yaml")
    policy = load_policy(folder / "policy.yaml", fleet)
    if limits_file is None and any(folder.glob("power_limits.csv*")):
        limits_file = find_table(folder, "power_limits", "--power-limits")
    tariffs, limits = tariffs_in(folder / "fleet.yaml"), read_limits(limits_file, fleet) if limits_file else []
    path = signals_path(folder, signals_file, bool(tariffs), "--signals")
    given, origin = read_signals(path) if path else None, str(path or f"the tariff in {folder / 'fleet.yaml'}")
    end = given["end"].max() if given is not None and len(given) else utcnow().replace(hour=0, minute=0, second=0)
    signals = with_tariffs(given, tariffs, end - timedelta(hours=_YEAR_HOURS if path else 24 * days + _DUE_HOURS), end)
    jobs = sample_jobs(fleet, policy, signals, days, origin)
    return Scenario(fleet, policy, jobs, signals, origin, limits, notes=[_describe(jobs)])


def sample_jobs(fleet: Fleet, policy: Policy, signals: pd.DataFrame, days: int, origin: str) -> list[Job]:
    """Jobs for the last `days` days' worth of hours that have a whole day of signals after them."""
    hours = _last_hours(signals)
    covered = {site.name: _covered(site, policy, signals, hours) for site in fleet.sites if _sizes(site)}
    sites = [site for site in fleet.sites if site.name in covered and covered[site.name].any()]
    if not sites:
        zones = ", ".join(sorted(set(signals["zone"]))[:10]) or "none"
        wanted = ", ".join(sorted({site.zone for site in fleet.sites if site.zone})) or "none"
        raise InputError(
            f"{origin}: no site has {_DUE_HOURS + 1} unbroken hours of prices or carbon, so no job can be generated. "
            f"Zones of the signals: {zones}. Zones of fleet.yaml: {wanted}."
        )
    starts = hours[np.logical_and.reduce([covered[site.name] for site in sites])][-24 * days :]
    names = tuple(site.name for site in sites)
    if not len(starts):
        raise InputError(f"{origin}: the signals of {', '.join(names)} have no day in common. Give the same dates.")
    random = np.random.default_rng(0)
    jobs = [job for site in sites for job in _jobs_of(site, names, starts, random)]
    if len(jobs) > MAX_JOBS:
        raise InputError(f"--sample-jobs: {days} days make {len(jobs):,} jobs, and the most is {MAX_JOBS:,}.")
    return sorted(jobs, key=lambda job: job.submitted)


def _describe(jobs: Sequence[Job]) -> str:
    return (
        f"The {len(jobs):,} jobs are generated, from {jobs[0].submitted:%Y-%m-%d} to {jobs[-1].submitted:%Y-%m-%d}: "
        f"1 to 6 hours each, due in {_DUE_HOURS} hours, with no data to move, and filling up to {LOAD:.0%} of a site."
    )


def _last_hours(signals: pd.DataFrame) -> Ints:
    last = int(epoch_seconds(signals["end"]).max()) // _HOUR if len(signals) else 0
    return np.arange(last - _YEAR_HOURS, last + 1, dtype=np.int64) * _HOUR


def _covered(site: Site, policy: Policy, signals: pd.DataFrame, hours: Ints) -> NDArray[np.bool_]:
    """For each hour, whether every series that the site has is known until a job of that hour is due."""
    spans = []
    for key in filter(None, (price_series(site), carbon_series(site, policy))):
        rows = signals[(signals["zone"] == key.zone) & (signals["signal"] == key.signal)]
        if len(rows):
            known = ~np.isnan(Curve.from_table(rows).means(hours))
            ahead = np.append(known, np.zeros(_DUE_HOURS + 1, bool))
            spans.append(np.lib.stride_tricks.sliding_window_view(ahead, _DUE_HOURS + 1).all(axis=1))
    return np.all(spans, axis=0) if spans else np.zeros(len(hours), bool)


def _sizes(site: Site) -> list[int]:
    """A job takes at most half a site, or else one GPU, so that it does not keep all the others waiting."""
    largest = max(map(site.most_gpus, site.pools))
    return [size for size in _SIZES if size <= min(largest, max(_gpus(site) // 2, 1))]


def _gpus(site: Site) -> int:
    return sum(pool.gpus for pool in site.pools)


def _jobs_of(site: Site, sites: tuple[str, ...], starts: Ints, random: np.random.Generator) -> list[Job]:
    sizes = _sizes(site)
    an_hour = min(LOAD * _gpus(site) / (np.mean(sizes) * np.mean(_MINUTES) / 60), MAX_JOBS_A_DAY / 24)
    count = max(round(float(an_hour) * len(starts)), 1)
    moments = np.sort(random.choice(starts, count) + random.integers(0, _HOUR, count))
    return [
        Job(
            id=f"generated-{site.name}-{number}",
            submitted=submitted,
            deadline=submitted + timedelta(hours=_DUE_HOURS),
            duration=timedelta(minutes=int(random.integers(*_MINUTES, endpoint=True))),
            gpus=int(random.choice(sizes)),
            home=site.name,
            sites=sites,
        )
        for number, submitted in enumerate(map(from_epoch, moments), 1)
    ]
