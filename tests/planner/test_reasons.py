"""What a reason says about the starts that a job did not get."""

import random
from dataclasses import replace

import pytest

from slackwater.planner.model import Booking, Hold, Obstacle, Placement, PowerLimit
from slackwater.planner.planner import fits, replan
from tests.planner.builders import Ledger, at, booking, job, pool, site, snapshot

DIP = [90, 90, 10, 50, 90, 90]
CLOSED = [{"start": at(2), "end": at(3)}]


def decide(world, *waiting, **more):
    return Ledger.of(*waiting).submit(world, job(**more))[0]


def held(start, end, gpus=8, **more):
    return Hold("home", "main", at(start), at(end), gpus, **more)


@pytest.mark.parametrize(
    ("world", "obstacle", "said"),
    [
        (snapshot(price=DIP, running=[held(2, 3)]), Obstacle.CAPACITY, "too few GPUs are free"),
        (snapshot(price=DIP, power_limits=[PowerLimit("home", at(2), at(3), 3)]), Obstacle.POWER_LIMIT, "3 kW"),
        (snapshot(site("home", pool(maintenance=CLOSED)), price=DIP), Obstacle.MAINTENANCE, "maintenance"),
        (
            snapshot(price=DIP, teams={"red": {"max_gpus": 4}}, running=[held(2, 3, 1, team="red")]),
            Obstacle.QUOTA,
            "team's quota",
        ),
    ],
)
def test_a_better_start_that_is_not_free_is_priced_with_what_is_in_its_way(world, obstacle, said):
    made = decide(world, gpus=4, team="red")
    assert (made.chosen.start, made.passed_over.start, made.obstacle) == (at(3), at(2), obstacle)
    assert "the best free room" in made.reason
    assert "at 2026-03-02T02:00:00Z would save 0.16 USD, and start 1h sooner, but" in made.reason
    assert said in made.reason

    late = decide(world, gpus=4, team="red", not_before=at(2), due=3)
    assert (late.on_time, late.obstacle, said in late.reason) == (False, obstacle, True)


def test_a_job_that_is_late_even_in_an_empty_fleet_blames_nothing_else():
    made = decide(snapshot(price=DIP, running=[held(0, 1)]), hours=2, due=1)
    assert (made.obstacle, "needs an earlier start" in made.reason) == (Obstacle.DEADLINE, False)


def test_a_full_pool_under_a_limit_that_it_just_keeps_lacks_gpus_and_not_power():
    world = snapshot(running=[held(0, 3)], power_limits=[PowerLimit("home", at(0), at(9), 8)])
    assert decide(world, due=2).obstacle is Obstacle.CAPACITY


def test_only_a_limit_that_the_job_would_not_fit_under_is_kept_clear_of():
    def reason(kw):
        return decide(snapshot(price=DIP, power_limits=[PowerLimit("home", at(0), at(1), kw)])).reason

    assert "It keeps clear of the power limit of 7 kW" in reason(7)
    assert "limit" not in reason(8)


def test_a_free_start_that_is_too_near_the_deadline_is_named_and_priced():
    made = decide(snapshot(price=[90, 90, 50, 90, 90, 10], batch={"late_penalty": 3.5}))
    assert (made.chosen.start, made.runner_up.start, made.obstacle) == (at(2), at(5), Obstacle.RISK)
    assert "not the best free room" in made.reason
    assert "would save 0.32 USD, and start 3h later, but that leaves too little time" in made.reason


def test_a_free_start_that_is_left_for_expected_jobs_is_named_and_priced():
    daily = [job(f"d{day}", submitted=at(1 - 24 * day), due=3 - 24 * day) for day in (1, 2, 3)]
    (made,) = replan(snapshot(price=[500, 500, 10, 20] + [500] * 70), [booking(job(), 2)], daily).decisions
    assert (made.chosen.start, made.passed_over.start, made.obstacle) == (at(3), at(2), Obstacle.OTHER_JOBS)
    assert "would save 0.080 USD, and start 1h sooner, but that room is left for other jobs" in made.reason


def test_a_better_start_that_overlaps_the_reservation_is_not_overlooked():
    world = snapshot(price=[90, 50.2, 50, 50, 90, 90])
    (made,) = replan(world, [booking(job(hours=2), 1)]).decisions
    assert (made.chosen.start, made.runner_up.start, made.obstacle) == (at(1), at(2), Obstacle.SMALL_GAIN)
    assert "nearly the best" in made.reason


@pytest.mark.parametrize("seed", range(8))
def test_the_best_free_room_is_claimed_exactly_when_no_free_start_is_cheaper(seed):
    rng = random.Random(seed)
    price = {name: [rng.randrange(10, 200) for _ in range(80)] for name in ("home", "far")}
    world = snapshot(site("home"), site("far"), price=price, batch={"late_penalty": rng.choice([0, 3.5])})

    def some_job(name, since=0):
        shape = {"hours": rng.randint(1, 3), "due": since + rng.randint(6, 14), "gpus": rng.choice([2, 4, 8])}
        return job(name, submitted=at(since), sites=("home", "far"), **shape)

    jobs, past = [some_job(f"j{n}") for n in range(8)], [some_job(f"p{n}", -rng.randint(1, 60)) for n in range(30)]
    waiting = [Booking(one, None) for one in jobs]
    made = replan(world, waiting, past).decisions
    assert [one.placement for one in made] == [
        one.placement for one in replan(world, waiting, past, reasons=False).decisions
    ]
    plan = [Booking(one, decision.placement) for one, decision in zip(jobs, made, strict=True)]
    for own, decision in zip(plan, made, strict=True):
        hours, others = own.job.duration // (at(1) - at(0)), [one for one in plan if one is not own]
        least = min(
            own.job.gpus * sum(price[name][start : start + hours]) / 1000
            for name in price
            for start in range(14)
            if at(start + hours) <= own.job.deadline
            and fits(world, [*others, replace(own, placement=Placement(name, "main", at(start), at(start + hours)))])
        )
        assert (": the best free room" in decision.reason) == (decision.chosen.cost_usd == pytest.approx(least))
        assert min(decision.chosen.cost_usd, (decision.runner_up or decision.chosen).cost_usd) == pytest.approx(least)
