"""What the planner does to save time agrees with the long way."""

import random
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest

from slackwater.planner import planner
from slackwater.planner.memo import Memo
from slackwater.planner.planned_job import PoolIndex
from slackwater.planner.planner import admit_together, replan
from slackwater.planner.schedule import Schedule
from slackwater.planner.screening import settled_jobs
from tests.planner.builders import Ledger, job, pool, site, snapshot
from tests.planner.test_rules import advance, random_job, random_snapshot


@pytest.mark.parametrize("seed", [0, 1, 2, 4, 5])
def test_jobs_admitted_together_get_what_they_would_get_one_by_one(seed):
    rng = random.Random(seed)
    world, ledger, together = random_snapshot(rng), Ledger(), 0
    for batch in range(5):
        jobs = [random_job(rng, f"j{batch}-{number}", world.now) for number in range(4)]
        wanted = [made.placement for made in admit_together(world, jobs, ledger)]
        alone = [ledger.submit(world, new) for new in jobs][: len(wanted)]
        assert [[made.placement for made in own] for own in alone] == [[placement] for placement in wanted]
        together += len(wanted)
    assert together


@pytest.mark.parametrize("seed", range(4))
def test_the_memo_changes_no_plan(seed):
    rng = random.Random(seed)
    world, ledger = random_snapshot(rng), Ledger()
    for turn in range(4):
        arrivals = [random_job(rng, f"j{turn}-{number}", world.now) for number in range(5)]
        for new in arrivals:
            ledger.submit(world, new)
        other = replace(random_snapshot(rng), now=world.now, memo=world.memo)
        for each in (world, other, world := advance(world, ledger, rng)):
            waiting = ledger.bookings()
            assert replan(each, waiting, arrivals) == replan(replace(each, memo=Memo()), waiting, arrivals)


@pytest.mark.parametrize("seed", range(4))
def test_the_screen_passes_over_exactly_the_distant_jobs_that_are_settled(seed):
    rng, sites = random.Random(seed), ("home", "far")
    prices = {name: [rng.uniform(20, 120) for _ in range(30)] for name in sites}
    batch = {"weights": {"cost": 1, "latency": 0.1}, "late_penalty": 5, "min_saving": 0}
    world = snapshot(*(site(name, pool(gpus=32)) for name in sites), price=prices, egress=0.001, batch=batch)
    ledger = Ledger()
    for number in range(40):
        size = rng.choice([1, 2.5]), rng.randint(8, 24), rng.choice([1, 4])
        ledger.submit(world, job(f"j{number}", *size, sites=sites[: rng.randint(1, 2)], data_gb=9))
    pools = PoolIndex(world)
    planned_jobs = [pools.prepare(one.job) for one in ledger.bookings()]
    schedule = Schedule(pools, planned_jobs)
    booked = schedule.restore(planned_jobs, ledger.bookings())
    schedule.unassign(planned_jobs)
    schedule.shadow, schedule.crowding = np.random.default_rng(seed).random((2, *schedule.shadow.shape)) * [
        [[0.3]],
        [[0.02]],
    ]
    settled, wanted = settled_jobs(schedule, booked), {}
    for planned, at in booked.items():
        own = at.pool, slice(*schedule.timeline.span(at.start, planned.holds[at.pool]))
        schedule.shadow[own] -= schedule.crowding[own] * planned.job.gpus
        starts = schedule.timeline.starts(planned, schedule.last_start(planned))
        values = schedule.values(planned, starts)
        if at.start > pools.now + 3600 and schedule.is_settled(planned, starts, values, at):
            wanted[planned] = pytest.approx(list(values[:, 0] - values[schedule.cell(planned, at)]), abs=1e-4)
        schedule.shadow[own] += schedule.crowding[own] * planned.job.gpus
    assert 0 < len(settled) < len(booked)
    assert settled == wanted


def cheap_at(hour):
    return snapshot(site("home", pool(gpus=64)), price={"home": [10 if at == hour else 100 for at in range(30)]})


def test_in_a_long_queue_every_job_gets_its_turn_and_only_the_soonest_are_compared(monkeypatch):
    monkeypatch.setattr(planner, "MAX_REPLACED", 10)
    monkeypatch.setattr(planner, "MAX_COMPARED", 5)
    ledger, world, moved = Ledger(), cheap_at(12), []
    for number in range(30):
        ledger.submit(cheap_at(6), job(f"j{number}", 1, 24, 1))
    waiting = ledger.bookings()
    for turn in range(3):
        plan = replan(replace(world, now=world.now + turn * world.policy.slot), waiting)
        waiting = [replace(one, placement=made.placement) for one, made in zip(waiting, plan.decisions, strict=True)]
        moved.append(sum(one.placement.start == world.now + timedelta(hours=12) for one in waiting))
        assert sum(made.runner_up is not None for made in plan.decisions) == 5
        assert sum("the best free room" in made.reason for made in plan.decisions) <= 5
    assert 0 < moved[0] < moved[1] < moved[2] == 30


def test_a_round_counts_as_a_repeat_only_on_the_same_signals():
    warm_start = replan(cheap_at(6), []).warm_start
    repeats = [Schedule(PoolIndex(replace(cheap_at(hour), warm_start=warm_start)), []).replanned for hour in (6, 7)]
    assert repeats == [True, False]
