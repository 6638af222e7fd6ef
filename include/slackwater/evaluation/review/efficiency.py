"""Rank GPU types by work per unit of energy. Each workload has its own ranking, so that work is comparable."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from slackwater.batch.jobs import JobRecord
from slackwater.batch.ledger.configuration import stored_configuration
from slackwater.batch.ledger.store.jobs import run_configs
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.batch.receipts.store import receipt_of
from slackwater.batch.spec import SUBMIT_DAG
from slackwater.common.times import format_duration
from slackwater.config import Fleet
from slackwater.config.profiles import Performance, Profile, load_profile
from slackwater.errors import InputError
from slackwater.signals.store.power import measured_watts

MIN_JOBS, MEASURED_SHARE = 3, 0.9
MAX_FILES, MAX_TASKS = 500, 20


@dataclass(frozen=True)
class GpuEfficiency:
    gpu: str
    work_per_energy: float | None
    watts_per_gpu: float | None
    measured: bool
    """Whether both the work and the power were measured. Only such types get a rank."""
    basis: str


@dataclass(frozen=True)
class GpuRanking:
    workload: str
    unit: str
    types: list[GpuEfficiency]
    """The measured ones first, best first."""


class PoolPowerDraw(NamedTuple):
    pool: str
    gpu: str
    rated_watts: float
    measured_watts: float | None


@dataclass(frozen=True)
class EfficiencyReport:
    rankings: list[GpuRanking]
    pools: list[PoolPowerDraw]
    """Each pool's power draw over the last day, regardless of the work done."""
    notes: list[str]


def efficiency(tx: LedgerTransaction, entries: Sequence[JobRecord], config_folder: Path) -> EfficiencyReport:
    fleet, notes = tx.config.fleet, list[str]()
    profiles = _profiles(fleet, config_folder, notes)
    rankings = [
        _ranking(name, "tokens per joule", [_profiled(*pair) for pair in profile.gpu_types.items()])
        for name, profile in profiles.items()
        if profile.gpu_types
    ]
    read = measured_watts(tx, fleet, tx.config.policy, tx.now)
    pools = [
        PoolPowerDraw(f"{site.name}/{pool.name}", pool.gpu, pool.watts_per_gpu, one.watts if one else None)
        for site in fleet.sites
        for pool in site.pools
        for one in [read.get((site.name, pool.name))]
    ]
    return EfficiencyReport([*rankings, *islice(_tasks(tx, entries), MAX_TASKS)], pools, notes)


def _ranking(workload: str, unit: str, types: list[GpuEfficiency]) -> GpuRanking:
    return GpuRanking(workload, unit, sorted(types, key=lambda one: (not one.measured, -(one.work_per_energy or 0))))


def _profiles(fleet: Fleet, folder: Path, notes: list[str]) -> dict[str, Profile]:
    found: dict[str, Profile] = {}
    for path in sorted(islice(folder.rglob("*.y*ml"), MAX_FILES)):
        try:
            if _looks_like_a_profile(path):
                found[f"Profile {path.relative_to(folder)}"] = load_profile(path)
        except (InputError, OSError) as error:
            notes.append(f"A profile was left out. {error}")
    found |= {f"Endpoint {one.name}": one.profile for one in fleet.endpoints if one.profile}
    return {name: one for name, one in found.items() if name == next(key for key in found if found[key] == one)}


def _looks_like_a_profile(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return re.search(rb"(?m)^\W{0,3}(?<![ #])gpu_types\W?:", file.read(100_000).replace(b"\0", b"")) is not None


def _profiled(gpu: str, one: Performance) -> GpuEfficiency:
    if one.watts_per_gpu is None:
        return GpuEfficiency(gpu, None, None, False, f"{one.tokens_per_second:,.0f} tokens/s, and no power figure")
    power = f"power read by {one.power_source.upper()}" if one.power_source else "power stated, not measured"
    per_joule = one.tokens_per_second / (one.watts_per_gpu * one.gpus)
    basis = f"{one.tokens_per_second:,.0f} tokens/s, {power}"
    return GpuEfficiency(gpu, per_joule, one.watts_per_gpu, one.power_source is not None, basis)


class _Sample(NamedTuple):
    gpu_hours: float
    kwh: float
    """At the GPUs, without the site's PUE."""
    measured: bool


def _tasks(tx: LedgerTransaction, entries: Sequence[JobRecord]) -> Iterator[GpuRanking]:
    """A ranking for each task and job size. The submit DAG is skipped, since its one task runs any workload."""
    alike: dict[str, list[JobRecord]] = defaultdict(list)
    for entry in entries:
        job, owner = entry.request.job, entry.request.owner
        if job.gpus and owner.dag_id != SUBMIT_DAG and len(entry.runs) == 1 and entry.runs[0].verified:
            alike[f"Task {owner.dag_id}.{owner.task_id}, {job.gpus} GPUs for {format_duration(job.duration)}"] += [
                entry
            ]
    fleet_of = cache(lambda config_id: stored_configuration(tx, config_id).fleet)
    for name, jobs in sorted(alike.items(), key=lambda item: -len(item[1])):
        by_type: dict[str, list[_Sample]] = defaultdict(list)
        for entry in jobs:
            run, receipt = entry.runs[0], receipt_of(tx, entry.id)
            config_id = run_configs(tx, entry.id).get(run.number)
            place = config_id and fleet_of(config_id).find(run.placement.site, run.placement.pool)
            if place and receipt and (kwh := sum(line.kwh for line in receipt.actual.lines) / place[0].pue):
                hours = receipt.gpus * run.elapsed.total_seconds() / 3600
                kwh += hours * place[1].idle_watts / 1000
                by_type[place[1].gpu.upper()].append(_Sample(hours, kwh, receipt.measured_share >= MEASURED_SHARE))
        types = [_from_receipts(gpu, samples) for gpu, samples in by_type.items() if len(samples) >= MIN_JOBS]
        if len(types) > 1:
            yield _ranking(name, "jobs per kWh", types)


def _from_receipts(gpu: str, samples: list[_Sample]) -> GpuEfficiency:
    read = [one for one in samples if one.measured]
    used = read if len(read) >= MIN_JOBS else samples
    kwh, hours = sum(one.kwh for one in used), sum(one.gpu_hours for one in used)
    basis = f"{len(used):,} jobs timed, power {'read by telemetry' if used is read else 'modelled, not measured'}"
    return GpuEfficiency(gpu, len(used) / kwh, 1000 * kwh / hours, used is read, basis)
