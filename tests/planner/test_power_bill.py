"""Demand charges, fees, other load on the meter, and GPUs that are paid for."""

import json
from dataclasses import replace

import pytest

from slackwater.planner.model import Hold, PowerLimit
from slackwater.planner.planner import replan
from tests.planner.builders import Ledger, at, booking, job, pool, site, snapshot

DIP = [100, 100, 10, 100, 100, 100]
MONTH = ("home", "2026-03")


def charged(usd_per_kw, gpus=16, **when):
    return snapshot(site("home", pool(gpus=gpus), demand_charges=[{"usd_per_kw": usd_per_kw} | when]), price=DIP)


def starts(world, *jobs, rounds=1):
    ledger = Ledger()
    for each in jobs:
        ledger.submit(world, each)
    for _ in range(rounds):
        ledger.apply(replan(world, ledger.bookings()).decisions)
    return [ledger.start(each.id) for each in jobs]


@pytest.mark.parametrize("rounds", [0, 2])
@pytest.mark.parametrize(("usd_per_kw", "together"), [(0.08, True), (0.1, False)])
def test_a_new_peak_is_priced_against_the_energy_saved(usd_per_kw, together, rounds):
    a, b = starts(charged(usd_per_kw), job("a"), job("b"), rounds=rounds)
    assert (2 in (a, b), a == b) == (True, together)


def test_a_peak_that_the_month_has_reached_is_free():
    assert starts(replace(charged(18), peaks_kw={MONTH: [16]}), job("a"), job("b")) == [2, 2]


def test_a_charge_for_some_hours_keeps_load_out_of_those_alone():
    assert 2 not in starts(charged(18, start="02:00", end="03:00"), job("a"), job("b"))
    assert starts(charged(18, start="04:00", end="05:00"), job("a"), job("b")) == [2, 2]


def test_the_peak_is_exceeded_when_a_deadline_needs_that_and_no_sooner():
    assert starts(charged(18), job("a", due=1), job("b", due=1)) == [0, 0]
    flexible, fixed = starts(charged(18), job("a"), job("b", not_before=at(2), due=3), rounds=0)
    assert (flexible != 2, fixed) == (True, 2)


def test_a_round_takes_down_a_peak_that_is_booked_but_not_yet_reached():
    ledger = Ledger.of(*(booking(job(name), 2) for name in "abc"))
    ledger.apply(replan(charged(18, gpus=24), ledger.bookings()).decisions)
    assert len({ledger.start(name) for name in "abc"}) == 3


def test_a_peak_that_the_load_to_come_needs_anyway_is_used():
    world = replace(charged(18), curves=snapshot(price=DIP * 12).curves)
    days = [job(f"{day}{n}", submitted=at(12 - 24 * day), due=13 - 24 * day) for day in range(1, 15) for n in "ab"]
    ledger = Ledger.of(booking(job("a"), 2), booking(job("b"), 3))
    ledger.apply(replan(world, ledger.bookings(), days).decisions)
    assert [ledger.start(name) for name in "ab"] == [2, 2]


def test_fees_by_time_of_use_are_planned_on():
    world = snapshot(site("home", energy_charges=[{"usd_per_kwh": 0.2, "start": "02:00", "end": "03:00"}]), price=DIP)
    decision = Ledger().submit(world, job())[0]
    assert (decision.placement.start, decision.chosen.cost_usd) == (at(0), pytest.approx(0.8))


def test_the_rate_of_reserved_gpus_never_sends_a_job_to_rented_ones():
    prepaid = pool("prepaid", purchase="reserved", usd_per_gpu_hour=3)
    world = snapshot(
        site("home", pool("cheap", purchase="on-demand", usd_per_gpu_hour=2.4), prepaid, energy="included")
    )
    decision = Ledger().submit(replace(world, running=[Hold("home", "prepaid", at(0), at(2), 8)]), job())[0]
    assert (decision.placement.pool, decision.placement.start, decision.chosen.cost_usd) == ("prepaid", at(2), 0)


@pytest.mark.parametrize("standing", [True, False])
@pytest.mark.parametrize(("foreign", "at_once"), [(0, 8), (3, 5)])
def test_a_limit_counts_base_load_idle_gpus_and_other_peoples_pods(standing, foreign, at_once):
    """10 kW of base load and 4 of idle GPUs leave 6 kW, and a job adds 0.75 for each GPU."""
    home = site("home", pool(gpus=16, idle_watts_per_gpu=250), base_kw=10, max_kw=20 if standing else None)
    limits = [] if standing else [PowerLimit("home", at(0), at(9), 20)]
    world = snapshot(home, price=[50] * 9, power_limits=limits, foreign_gpus={("home", "main"): foreign})
    assert starts(world, *(job(f"j{n}", gpus=1) for n in range(12))).count(0) == at_once


def test_a_job_that_alone_would_exceed_max_kw_is_told_so():
    decision = Ledger().submit(snapshot(site("home", base_kw=3, max_kw=10)), job())[0]
    assert decision.placement is None
    assert "has 7 kW to spare under its site's max_kw, and the job draws 8" in decision.reason


def test_no_peak_is_bought_for_the_hedge_on_a_nearly_full_fleet():
    """Flexible work fills 12 of 16 GPUs day after day. Hedged, it would fill them all."""
    world = replace(charged(18), curves=snapshot(price=[50] * 72).curves)
    past = [job(f"p{hour}", gpus=12, submitted=at(-hour), due=24 - hour) for hour in range(1, 24 * 7)]
    plan = replan(world, [booking(job("a", gpus=1), 0)], past)
    (target_kw,) = json.loads(plan.warm_start)["targets"].values()
    assert 6 < target_kw <= 12
