"""Random fleets and jobs, checked by counting that shares no code with the planner."""

import math
import random
from collections import defaultdict
from dataclasses import replace
from datetime import timedelta

import pytest

from slackwater.planner.model import Hold, PoolLimit
from slackwater.planner.planner import fits, hold_time, replan
from tests.planner.builders import Ledger, at, job, pool, site, snapshot

SITES = ("a", "b", "c")


def random_snapshot(rng, margins=False):
    def some_pool(name):
        closed = rng.uniform(0, 10)
        maintenance = [{"start": at(closed), "end": at(closed + 1)}] if rng.random() < 0.3 else []
        node = rng.choice([None, 4, 6, 8])
        return pool(name, (node or 4) * rng.randint(1, 3), gpus_per_node=node, maintenance=maintenance)

    def signals():
        return {
            name: [rng.uniform(-20, 200) for _ in range(rng.choice([5, 30, 30]))]
            for name in SITES
            if rng.random() < 0.9
        }

    return snapshot(
        *(site(name, *map(some_pool, "pq"[: rng.randint(1, 2)])) for name in SITES),
        price=signals(),
        carbon=signals(),
        slot=rng.choice(["5m", "15m", "1h"]),
        batch={
            "weights": {"cost": 3, "carbon": rng.choice([0, 2]), "latency": 0.2},
            "min_saving": rng.choice([0, 0.02]),
            "late_penalty": rng.choice([0, 3]),
        },
        teams={"red": {"max_gpus": 9}},
        egress=0.01,
        margins=rng.random() < 0.5 or margins,
    )


def random_job(rng, name, now):
    hours = rng.randint(300, 9000) / 3600
    return replace(
        job(name, hours, gpus=rng.choice([0, 1, 1, 2, 3, 4, 5, 8]), home=rng.choice(SITES)),
        submitted=now,
        deadline=now + timedelta(seconds=round(3600 * (hours + rng.choice([-0.05, 0.1, 1, 3, 8])))),
        not_before=now + timedelta(seconds=rng.randint(0, 3000)) if rng.random() < 0.2 else None,
        sites=tuple(rng.sample(SITES, rng.randint(1, 2))),
        data_gb=rng.choice([0, 10]),
        priority=rng.choice([0, 0, 0, 1, 2]),
        team=rng.choice([None, "red", "blue"]),
        avoid=frozenset({("a", "p")} if rng.random() < 0.1 else ()),
    )


def with_hardware(rng, world):
    """The same fleet with two GPU types, memory, rented pools and quotas."""

    def some_pool(settings):
        return settings.model_copy(
            update={
                "gpu": rng.choice(["H100", "L4"]),
                "gpu_memory_gb": rng.choice([None, 24, 80, 80]),
                "memory_gb_per_node": settings.gpus_per_node and rng.choice([None, 100, 100, 200]),
            }
            | rng.choice([{}, *[{"purchase": "on-demand", "usd_per_gpu_hour": rng.uniform(0.1, 3)}] * 2])
        )

    sites = [
        each.model_copy(
            update={"pools": tuple(map(some_pool, each.pools)), "max_gpus": {"on-demand": rng.choice([6, 10, 99])}}
        )
        for each in world.fleet.sites
    ]
    return replace(world, fleet=world.fleet.model_copy(update={"sites": tuple(sites)}))


def with_needs(rng, task):
    return replace(
        task,
        speeds=rng.choice([(), (("H100", 2),), (("H100", 1.5), ("L4", 0.4))]),
        watts=rng.choice([(), (("L4", 60),)]),
        gpu_memory_gb=rng.choice([0, 0, 20, 40]),
        memory_gb=rng.choice([0, 0, 10, 35, 60, 150]),
        memory_from_pod=rng.random() < 0.5,
    )


def packs(sizes, nodes):
    """Sizes and nodes are pairs of GPUs and host memory."""
    if not sizes:
        return True
    gpus, memory = sizes[0]
    return any(
        packs(sizes[1:], [*nodes[:index], (free[0] - gpus, free[1] - memory), *nodes[index + 1 :]])
        for index, free in enumerate(nodes)
        if free[0] >= gpus and free[1] >= memory and free not in nodes[:index]
    )


def check_hardware(task, settings, held):
    speed = dict(task.speeds)[settings.gpu] if task.speeds else 1
    assert held >= task.duration / speed
    assert task.gpu_memory_gb <= (settings.gpu_memory_gb or 0)
    assert task.memory_gb <= (settings.memory_gb_per_node or (math.inf if task.memory_from_pod else 0))


def check_rules(world, waiting):
    slot, now = int(world.policy.slot.total_seconds()), world.now
    sizes, red, bought, wanted = defaultdict(list), defaultdict(int), defaultdict(int), []

    def slots(start, end):
        return range(int(start.timestamp()) // slot, -(-int(end.timestamp()) // slot))

    def count(where, start, end, gpus, team, memory):
        for index in slots(start, end):
            sizes[where.site, where.pool, index] += [(gpus, memory)] * bool(gpus)
            bought[where.site, world.fleet.find(where.site, where.pool)[1].purchase, index] += gpus
            red[index] += gpus * (team == "red")

    for hold in world.running:
        count(hold, now, hold.end, hold.gpus, hold.team, hold.memory_gb)
    for each in (each for each in waiting if each.placement):
        task, placement = each.job, each.placement
        assert placement.site in task.sites
        assert (placement.site, placement.pool) not in task.avoid
        assert placement.start >= task.earliest
        assert placement.end - placement.start == hold_time(world, task, placement.site, placement.pool)
        start = max(placement.start, now)
        count(placement, start, start + (placement.end - placement.start), task.gpus, task.team, task.memory_gb)
        check_hardware(task, world.fleet.find(placement.site, placement.pool)[1], placement.end - placement.start)
        wanted += [(task, placement, index) for index in slots(start, start + (placement.end - placement.start))]
    for task, placement, index in wanted:
        settings, here = (
            world.fleet.find(placement.site, placement.pool)[1],
            sizes[placement.site, placement.pool, index],
        )
        assert not any(index in slots(window.start, window.end) for window in settings.maintenance if window.end > now)
        if task.gpus:
            node = settings.gpus_per_node or settings.gpus
            assert packs(
                sorted(here, reverse=True), [(node, settings.memory_gb_per_node or math.inf)] * (settings.gpus // node)
            )
            quota = world.fleet.site(placement.site).max_gpus.get(settings.purchase, math.inf)
            assert bought[placement.site, settings.purchase, index] <= quota
            assert task.team != "red" or red[index] <= 9
            for limit in world.limits:
                if (limit.site, limit.pool) == (placement.site, placement.pool) and index in slots(now, limit.end):
                    assert sum(gpus for gpus, _ in here) <= limit.gpus
                    assert task.gpus <= limit.largest
    assert fits(world, waiting)


def on_time(ledger):
    return {name for name, each in ledger.waiting.items() if each.placement and each.placement.end <= each.job.deadline}


def advance(world, ledger, rng):
    """Some time later: due jobs have started, and a cluster may have shrunk."""
    now = world.now + timedelta(seconds=rng.randint(1, 2400))
    due = [each for each in ledger.waiting.values() if each.placement and each.placement.start <= now]
    started = Ledger.of(*(ledger.waiting.pop(each.job.id) for each in due if rng.random() < 0.9)).holds()
    limits = [PoolLimit(rng.choice(SITES), "p", 3, 2, now + timedelta(hours=2))] if rng.random() < 0.2 else []
    return replace(
        world, now=now, running=[hold for hold in (*world.running, *started) if hold.end > now], limits=limits
    )


@pytest.mark.parametrize("hardware", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_every_plan_keeps_the_hard_rules_and_no_job_loses_its_deadline_to_an_equal(seed, hardware):
    rng = random.Random(seed)
    world, ledger, arrivals = random_snapshot(rng), Ledger(), []
    world = with_hardware(rng, world) if hardware else world
    for _ in range(6):
        for _ in range(rng.randint(3, 9)):
            before, new = on_time(ledger), random_job(rng, f"j{len(arrivals)}", world.now)
            new = with_needs(rng, new) if hardware else new
            decisions = ledger.submit(world, new)
            arrivals.append(new)
            check_rules(world, ledger.bookings())
            assert decisions[0].on_time == (new.id in on_time(ledger))
            assert all(ledger.waiting[name].job.priority < new.priority for name in before - on_time(ledger))
        world = advance(world, ledger, rng)
        before, valid = on_time(ledger), fits(world, ledger.bookings())
        plan = replan(world, ledger.bookings(), arrivals)
        assert plan == replan(world, ledger.bookings(), arrivals)
        assert [decision.job_id for decision in plan.decisions] == list(ledger.waiting)
        ledger.apply(plan.decisions)
        check_rules(world, ledger.bookings())
        rescued = max((ledger.waiting[name].job.priority for name in ledger.waiting.keys() - before), default=0)
        assert not valid or all(ledger.waiting[name].job.priority < rescued for name in before - on_time(ledger))
        world = replace(world, warm_start=plan.warm_start)


@pytest.mark.parametrize("seed", range(8))
def test_a_plan_that_is_mended_for_longer_holds_keeps_the_rules_and_the_decisions_that_still_fit(seed):
    rng = random.Random(seed)
    world, ledger = random_snapshot(rng, margins=True), Ledger()
    for number in range(15):
        ledger.submit(world, random_job(rng, f"j{number}", world.now))
    first = replan(world, ledger.bookings())
    ledger.apply(first.decisions)
    for name in rng.sample(sorted(ledger.waiting), 5):
        each = ledger.waiting[name]
        ledger.waiting[name] = replace(each, job=replace(each.job, queue_seconds=rng.choice([30, 1800])))

    mended = replan(world, ledger.bookings(), earlier=first)
    ledger.apply(mended.decisions)
    check_rules(world, ledger.bookings())
    assert {made.job_id for made in mended.decisions if made.on_time} == on_time(ledger)
    assert mended.warm_start == first.warm_start
    for was, made in zip(first.decisions, mended.decisions, strict=True):
        if at := made.placement:
            assert at.end - at.start == hold_time(world, ledger.waiting[made.job_id].job, at.site, at.pool)
            assert (made.chosen.site, made.chosen.pool) == (at.site, at.pool)
        if was.on_time and made.on_time and was.placement == at:
            assert made == was


@pytest.mark.parametrize("seed", range(2))
def test_a_full_plan_stays_on_time_when_prices_turn_around(seed):
    rng = random.Random(seed)
    world, ledger = snapshot(site("home", pool(gpus=16)), price=list(range(10, 250, 10))), Ledger()
    for number in range(48):
        ledger.submit(world, job(f"j{number}", rng.randint(1, 3), rng.randint(3, 24), rng.choice([1, 2, 4, 8])))
    before = on_time(ledger)
    world = snapshot(site("home", pool(gpus=16)), price=list(range(250, 10, -10)))
    ledger.apply(replan(world, ledger.bookings()).decisions)
    check_rules(world, ledger.bookings())
    assert before <= on_time(ledger)


def test_with_nothing_new_a_plan_settles():
    rng = random.Random(1)
    world = snapshot(site("home", pool(gpus=32)), price=[rng.uniform(20, 120) for _ in range(24)])
    ledger = Ledger()
    for number in range(100):
        ledger.submit(world, job(f"j{number}", rng.randint(1, 3), rng.randint(8, 24), rng.choice([1, 2, 4])))
    for _ in range(4):
        before, plan = dict(ledger.waiting), replan(world, ledger.bookings())
        ledger.apply(plan.decisions)
        world = replace(world, warm_start=plan.warm_start)
    assert sum(before[name] != ledger.waiting[name] for name in before) <= 2


def test_holds_that_are_counted_together_take_the_same_capacity():
    world = snapshot(
        site("home", pool(gpus=16, gpus_per_node=8)), running=[Hold("home", "main", at(0), at(2), 5, count=2)]
    )
    assert Ledger().submit(world, job(gpus=5))[0].placement.start == at(2)
