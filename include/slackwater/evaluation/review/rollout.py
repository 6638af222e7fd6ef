"""The report on a rollout or on shadow mode, from the store."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np

from slackwater.batch.jobs import JobState
from slackwater.batch.ledger.rollout import unit_key
from slackwater.batch.ledger.statements import billed_months, statements
from slackwater.batch.ledger.store.groups import RolloutMember, RolloutStage, latest_stage, members
from slackwater.batch.ledger.store.shadow import ShadowSettlement, shadows_between
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.batch.receipts.wording import describe_statements
from slackwater.config.rollout import WHOLE, Rollout, Unit
from slackwater.errors import InputError
from slackwater.evaluation.review.comparison import (
    MIN_UNITS,
    NAMES,
    STEPS,
    Figures,
    JobObservation,
    RolloutAdvice,
    advise,
    aims,
    compare,
)
from slackwater.evaluation.review.intervals import Estimate, ratio

MAX_JOBS = 100_000
_HOUR = timedelta(hours=1)
_MORE_LATE = 0.01
_LEFT_OUT = {
    "pause": "shifting was paused between their submission and their deadline",
    "store_down": "they began while the store was down",
}


@dataclass(frozen=True)
class GroupSize:
    units: int
    jobs: int


@dataclass(frozen=True)
class GroupsReport:
    rollout: str
    unit: Unit
    shifted: GroupSize
    control: GroupSize
    figures: Figures
    advice: RolloutAdvice
    reason: str
    notes: list[str]


@dataclass(frozen=True)
class ShadowSaving:
    total: float
    share: Estimate | None
    """The saving as a share of what the jobs really cost or emitted."""


@dataclass(frozen=True)
class ShadowReport:
    rollout: str
    jobs: int
    settled: int
    would_save: dict[str, ShadowSaving | None]
    added_wait_hours: float | None
    late: int
    would_be_late: int
    advice: RolloutAdvice
    reason: str
    notes: list[str]


def report(
    tx: LedgerTransaction, wanted: Rollout | None, since: datetime, until: datetime
) -> GroupsReport | ShadowReport:
    """Report on the `wanted` stage; by default the current one, or else the last that had two groups."""
    policy, until = tx.config.policy, min(until, tx.now)
    if wanted and not (wanted.shadow or wanted.has_two_groups):
        raise InputError(f"A rollout of {wanted} has only one group, so there is nothing to compare.")
    stage, asked = None, wanted or policy.rollout
    if asked.shadow:
        return _shadow(tx, since, until)
    if asked != policy.rollout or not asked.has_two_groups:
        stage = latest_stage(tx, wanted.share if wanted else None)
    stage = stage or RolloutStage(asked.share, policy.rollout_unit)
    found = members(tx, stage, since, until, MAX_JOBS)
    seen = [_observe(one, stage.unit, tx.now) for one in found if not one.left_out]
    figures, notes = compare(seen), [*_notes(found), *_bills(tx, since, until, shadow=False)]
    advice, reason = advise(figures, Rollout(stage.share), policy.batch.weights)
    if stage.share in (0, WHOLE):
        reason = f"The rollout is {asked}, so there is only one group. Set `rollout: 10%` in policy.yaml to compare."
    elif Rollout(stage.share) != policy.rollout:
        notes.insert(0, f"This is about an earlier stage. The rollout is now {policy.rollout}.")
    groups = [[one.unit for one in seen if one.shifted is shifted] for shifted in (True, False)]
    shifted, control = (GroupSize(len(set(units)), len(units)) for units in groups)
    return GroupsReport(str(Rollout(stage.share)), stage.unit, shifted, control, figures, advice, reason, notes)


def _bills(tx: LedgerTransaction, since: datetime, until: datetime, shadow: bool) -> list[str]:
    """Peaks and the whole bill, over the calendar months that the report touches."""
    return describe_statements(statements(tx, billed_months(tx, since, until), shadow), tx.config.fleet.currency)


def _is_late(member: RolloutMember) -> bool:
    """Every member's deadline has passed, so one that is still open is late."""
    return member.closed_at is None or member.closed_at > member.request.job.deadline


def _observe(member: RolloutMember, unit: Unit, now: datetime) -> JobObservation:
    job, end = member.request.job, member.closed_at or now
    start, gpus = next((run.started_at for run in member.runs if run.started_at), end), max(job.gpus, 1)
    return JobObservation(
        unit=unit_key(member.request.owner, unit),
        shifted=member.shifted,
        late=_is_late(member),
        succeeded=member.state is JobState.SUCCEEDED,
        wait_hours=(start - job.earliest) / _HOUR,
        turnaround_hours=(end - job.earliest) / _HOUR,
        work=gpus * job.duration / _HOUR,
        gpu_hours=gpus * sum(run.elapsed / _HOUR for run in member.runs),
        cost_usd=member.cost_usd,
        carbon_kg=member.carbon_kg,
    )


def _notes(found: Sequence[RolloutMember]) -> Iterator[str]:
    kept = [one for one in found if not one.left_out]
    if any(one.generated for one in kept):
        yield "Some signals are generated, not measured."
    for cause, count in Counter(one.left_out for one in found if one.left_out).items():
        late = Counter(one.shifted for one in found if one.left_out == cause and _is_late(one))
        yield (
            f"Jobs left out of both groups because {_LEFT_OUT[cause]}: {count:,}. "
            f"Late among them: {late[True]:,} shifted and {late[False]:,} of the control."
        )
    counts = {
        "Jobs run by hand, which stay in their group": sum(one.by_hand for one in kept),
        "Receipts that are still estimates": sum(bool(one.estimated) for one in kept),
        "Jobs whose end was assumed, not seen": sum(not all(run.verified for run in one.runs) for one in kept),
    }
    yield from (f"{what}: {count:,}." for what, count in counts.items() if count)
    if len(found) == MAX_JOBS:
        yield f"Only the latest {MAX_JOBS:,} jobs were read."


def _shadow(tx: LedgerTransaction, since: datetime, until: datetime) -> ShadowReport:
    found = shadows_between(tx, since, until, MAX_JOBS)
    runs: dict[tuple[str, str], list[ShadowSettlement]] = defaultdict(list)
    for one in found:
        if one.settlement and one.settlement.late is not None:
            runs[one.dag_id, one.run_id].append(one.settlement)
    settled = [one for run in runs.values() for one in run]
    would_save = {
        "cost_usd": _would_save([[(one.would_save_usd, one.cost_usd) for one in run] for run in runs.values()]),
        "carbon_kg": _would_save([[(one.would_save_kg, one.carbon_kg) for one in run] for run in runs.values()]),
    }
    late, would_be_late = sum(bool(one.late) for one in settled), sum(bool(one.would_be_late) for one in settled)
    notes = ["Nothing was saved: these jobs ran at once. Energy is modelled, on published signals."]
    notes += ["Some signals are generated, not measured."] * any(one.generated for one in settled)
    if any(pool.purchase == "spot" for site in tx.config.fleet.sites for pool in site.pools):
        notes.append("A job that would have run on spot is taken never to be preempted. The backtest replays that.")
    notes += [f"Only the latest {MAX_JOBS:,} jobs were read."] * (len(found) == MAX_JOBS)
    notes += _bills(tx, since, until, shadow=True) if settled else []
    wait = float(np.mean([one.added_wait_hours or 0 for one in settled])) if settled else None
    advice = _advise_on_shadow(tx, would_save, (would_be_late - late) / max(len(settled), 1))
    return ShadowReport("shadow", len(found), len(settled), would_save, wait, late, would_be_late, *advice, notes)


def _would_save(runs: Sequence[Sequence[tuple[float | None, float | None]]]) -> ShadowSaving | None:
    known = [pairs for run in runs if (pairs := [(less, abs(was or 0)) for less, was in run if less is not None])]
    if not known:
        return None
    saved, spent = np.array([np.sum(pairs, axis=0) for pairs in known]).T
    return ShadowSaving(float(saved.sum()), ratio(saved, spent) if np.count_nonzero(spent) >= MIN_UNITS else None)


def _advise_on_shadow(
    tx: LedgerTransaction, would_save: dict[str, ShadowSaving | None], more_late: float
) -> tuple[RolloutAdvice, str]:
    weighed = aims(tx.config.policy.batch.weights)
    known = [(NAMES[name], one.share) for name in weighed if (one := would_save[name]) and one.share]
    if not known:
        return RolloutAdvice.NOT_ENOUGH_DATA, f"It takes {MIN_UNITS} DAG runs with settled jobs."
    aim, saving = known[0]
    if more_late > _MORE_LATE:
        return RolloutAdvice.HOLD, "More jobs would have been late. Check that they keep to their stated durations."
    if saving.low <= 0:
        return RolloutAdvice.HOLD, f"The data do not yet show that {aim} would be lower."
    return (
        RolloutAdvice.WIDEN,
        f"The {aim} would have been lower. Set `rollout: {Rollout(STEPS[0])}` to try it on real jobs.",
    )
