import random
from dataclasses import replace
from datetime import timedelta

import pytest

from slackwater.planner.model import Booking, EndpointHold, PowerLimit, hold_of
from slackwater.planner.planner import fits, preempt, replan
from tests.planner.builders import Ledger, at, booking, job, pool, site, snapshot

CHEAP_AT_TWO = [90, 80, 10, 20, 70, 95] + [100] * 18


def limit(start, end, kw, where="home"):
    return PowerLimit(where, at(start), at(end), kw)


def stopped(running, *limits, waiting=(), sites=(), ahead=0):
    now = snapshot(*sites, power_limits=limits, running=[hold_of(each.job, each.placement) for each in running])
    return preempt(now, running, waiting, timedelta(hours=ahead))


def names(stops):
    return {stop.job_id for stop in stops}


def runner(name, gpus, due, hours=4, **more):
    return booking(job(name, hours, due, gpus, **{"interruptible": True} | more), 0)


@pytest.mark.parametrize("price", [CHEAP_AT_TWO, None])
def test_a_limit_counts_gpus_watts_and_pue_over_all_pools_with_or_without_a_signal(price):
    home = site("home", pool("a", watts_per_gpu=500), pool("b", watts_per_gpu=500), pue=1.2)
    now, ledger = snapshot(home, price=price, power_limits=[limit(0, 4, 4.8)]), Ledger()
    for name in "vwxyz":
        ledger.submit(now, job(name, hours=2, gpus=4))
    starts = [ledger.start(name) for name in "vwxyz"]
    assert max(sum(start <= hour < start + 2 for start in starts) for hour in range(4)) == 2


def test_a_limit_outranks_the_deadline_and_the_decision_names_it():
    (made,) = Ledger().submit(snapshot(power_limits=[limit(0, 8, 0)]), job())
    assert (made.placement.start, made.on_time) == (at(8), False)
    assert "the power limit of 0 kW at home" in made.reason


def test_replicas_and_a_jobs_own_watts_count():
    now = snapshot(power_limits=[limit(0, 3, 5)], endpoints=[EndpointHold("chat", "home", "main", 1, 3)])
    assert Ledger().submit(now, job(gpus=4))[0].placement.start == at(3)
    ledger, light = Ledger(), job(gpus=4, hours=3, watts=(("h100", 250),))
    starts = [ledger.submit(now, replace(light, id=name, gpus=2))[0].placement.start for name in "ab"]
    assert starts == [at(0), at(0)]


def test_a_round_moves_or_defers_what_a_new_limit_leaves_no_capacity_for():
    now = snapshot(site("home"), site("far"), price={"home": CHEAP_AT_TWO, "far": [50] * 24})
    waiting = [booking(job("roams", gpus=4, sites=("home", "far")), 2), booking(job("stays", gpus=4), 2)]
    capped = replace(now, power_limits=[limit(2, 4, 3)])
    assert fits(now, waiting)
    assert not fits(capped, waiting)
    roams, stays = replan(capped, waiting).decisions
    assert (roams.placement.site, stays.placement.start) == ("far", at(4))


def test_the_fewest_jobs_stop_and_those_with_most_slack():
    running = [runner("big", 4, 9), runner("easy", 2, 20), runner("less easy", 2, 12)]
    assert names(stopped(running, limit(0, 3, 8))) == set()
    assert names(stopped(running, limit(0, 3, 6))) == {"easy"}
    assert names(stopped(running, limit(0, 3, 4))) == {"big"}
    assert names(stopped(running, limit(0, 3, 2))) == {"big", "easy"}


def test_jobs_stop_only_when_the_limit_is_near_and_only_if_they_would_run_into_it():
    running = [runner("long", 4, 20), runner("short", 4, 20, hours=1)]
    assert not stopped(running, limit(2, 3, 0), ahead=1)
    assert names(stopped(running, limit(2, 3, 0), ahead=2)) == {"long"}


def test_two_jobs_that_stay_on_time_stop_rather_than_one_that_would_be_late():
    running = [runner("tight", 4, 5), runner("a", 2, 20), runner("b", 2, 20)]
    assert names(stopped(running, limit(0, 3, 4))) == {"a", "b"}
    (stop,) = stopped([runner("tight", 4, 5, priority=1), runner("low", 4, 5)], limit(0, 3, 4))
    assert stop.job_id == "low"
    assert "may now miss" in stop.reason


def test_a_job_without_slack_moves_if_another_site_has_capacity():
    running = [runner("roams", 4, 4, sites=("home", "far")), runner("stays", 4, 5)]
    (stop,) = stopped(running, limit(0, 3, 4), sites=[site("home"), site("far")])
    assert (stop.job_id, "resume on far/main" in stop.reason) == ("roams", True)


def test_a_job_that_cannot_be_interrupted_is_never_stopped():
    running = [runner("firm", 6, 20, interruptible=False), runner("soft", 2, 20)]
    assert names(stopped(running, limit(0, 3, 4))) == {"soft"}


def test_a_job_with_slack_gives_its_power_to_one_that_the_limit_would_make_late():
    urgent = [Booking(job("urgent", gpus=2, due=2), None)]
    running = [runner("easy", 2, 20), runner("less easy", 2, 12)]
    assert names(stopped(running, limit(0, 3, 4), waiting=urgent)) == {"easy"}
    assert not stopped([runner("tight", 4, 4)], limit(0, 3, 4), waiting=urgent)


def test_a_long_job_is_split_around_limits_if_only_that_is_on_time():
    now, long = snapshot(power_limits=[limit(5, 8, 0), limit(12, 13, 0)]), job(hours=12, due=17, interruptible=True)
    (made,) = Ledger().submit(now, long)
    assert (made.placement.start, made.placement.end, made.on_time) == (at(0), at(5), True)
    assert replan(now, [Booking(long, made.placement)]).decisions == [made]
    assert not Ledger().submit(now, replace(long, interruptible=False))[0].on_time
    assert not Ledger().submit(now, replace(long, deadline=at(15)))[0].on_time


WATTS = {("home", "a"): 1.5, ("home", "b"): 0.6, ("far", "main"): 1.0}


def random_world(rng):
    sites = site("home", pool("a"), pool("b", watts_per_gpu=400, gpus=4), pue=1.5), site("far")
    prices = {name: [rng.randrange(100) for _ in range(40)] for name in ("home", "far") if rng.random() < 0.8}
    starts = [rng.randrange(24) / 4 for _ in range(rng.randint(1, 3))]
    limits = [limit(s, s + rng.randint(1, 16) / 4, rng.uniform(0, 12), rng.choice(["home", "far"])) for s in starts]
    return snapshot(*sites, price=prices, slot="30m", power_limits=limits)


def random_job(rng, name):
    hours, sites = rng.randint(1, 16) / 4, rng.choice([("home",), ("far",), ("home", "far")])
    more = {"interruptible": rng.random() < 0.7, "priority": rng.randrange(2), "at_once": rng.choice([None, None, "!"])}
    return job(name, hours, hours + rng.randrange(10), rng.choice([1, 2, 4]), sites=sites, **more)


def kw(bookings, where, when):
    there = [each for each in bookings if each.placement and each.placement.site == where]
    return sum(
        e.job.gpus * WATTS[where, e.placement.pool] for e in there if e.placement.start <= when < e.placement.end
    )


def assert_within(now, bookings):
    for one in now.power_limits:
        moments = [one.start, *(each.placement.start for each in bookings if each.placement)]
        assert all(kw(bookings, one.site, t) <= one.kw + 1e-9 for t in moments if one.start <= t < one.end)
    assert fits(now, bookings)


@pytest.mark.parametrize("seed", range(12))
def test_no_admission_or_round_exceeds_a_limit(seed):
    rng = random.Random(seed)
    now, ledger = random_world(rng), Ledger()
    for number in range(6):
        ledger.submit(replace(now, power_limits=()), random_job(rng, f"before{number}"))
    ledger.apply(replan(now, ledger.bookings()).decisions)
    for number in range(8):
        assert_within(now, ledger.bookings())
        ledger.submit(now, random_job(rng, f"after{number}"))
    ledger.apply(replan(now, ledger.bookings()).decisions)
    assert_within(now, ledger.bookings())


@pytest.mark.parametrize("seed", range(30))
def test_stops_keep_any_limit_that_can_be_kept_and_none_is_needless(seed):
    rng = random.Random(seed)
    now, ledger = random_world(rng), Ledger()
    for number in range(8):
        ledger.submit(replace(now, power_limits=(), at_once="!"), random_job(rng, f"j{number}"))
    running = [each for each in ledger.bookings() if each.placement.start == at(0)]
    cap = limit(0, 3, rng.uniform(0, kw(running, "home", at(0))))
    now = replace(now, power_limits=[cap], running=[hold_of(each.job, each.placement) for each in running])

    gone = names(preempt(now, running, [], timedelta(0)))
    load = kw([each for each in running if each.job.id not in gone], "home", at(0))
    firm = kw([each for each in running if not each.job.interruptible], "home", at(0))
    assert load <= max(cap.kw, firm) + 1e-9
    for each in running:
        assert each.job.id not in gone or (each.job.interruptible and load + kw([each], "home", at(0)) > cap.kw)
