from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest

from slackwater.planner.model import Booking, Hold, Placement, PoolLimit, Preemption
from slackwater.planner.planner import admit, fits, replan, review
from slackwater.planner.spot.markets import markets_of, spells
from slackwater.signals.curve import Curve
from slackwater.signals.kinds import SPOT_AVAILABLE, SPOT_PRICE, SeriesKey
from slackwater.signals.store.forecasts import load_spells, save_spells
from slackwater.store import Database
from tests.planner.builders import NOW, Ledger, at, job, pool, site, snapshot

STARTUP = timedelta(minutes=10)


def steps(values, first, hours=1.0):
    return Curve(int(at(first).timestamp()) + int(3600 * hours) * np.arange(len(values) + 1), np.array(values, float))


def cloud(name="home", steady=8):
    on_demand = pool("steady", steady, purchase="on-demand", usd_per_gpu_hour=3)
    return site(name, on_demand, pool("spot", 64, purchase="spot", market=name), energy="included")


def market(*sites, up=(1,) * 48, price=1.0, **more):
    """`up` is the availability by the hour, the last of which has just begun. It may be given by site."""
    base, curves, past = snapshot(*sites or [cloud()], slot="10m", **more), {}, {}
    for each in base.fleet.sites:
        curves[SeriesKey(each.name, SPOT_PRICE)] = steps([price], -1, 200)
        if values := up.get(each.name) if isinstance(up, dict) else up:
            curves[SeriesKey(each.name, SPOT_AVAILABLE)] = known = steps(values, 1 - len(values))
            past[each.name] = spells(known, NOW)
    return replace(base, curves=base.curves | curves, spells=past)


def long_job(name="job", hours=10, due=20, **more):
    return job(name, hours, due, **{"interruptible": True, "startup": STARTUP} | more)


def first(state, one, ledger=None):
    return admit(state, one, ledger or Ledger())[0]


def running(state, one, pool_name, site_name="home", since=-2):
    """The snapshot with this job running, and its booking."""
    where = Placement(site_name, pool_name, at(since), NOW + one.duration)
    booking = Booking(replace(one, data_at=site_name), where)
    hold = Hold(site_name, pool_name, where.start, where.end, one.gpus, one.team)
    on_spot = [*state.on_spot, booking] if pool_name == "spot" else state.on_spot
    return replace(state, running=[*state.running, hold], on_spot=on_spot), booking


def lost(minutes_ago, ran=5):
    return Preemption("home", "spot", NOW - timedelta(minutes=minutes_ago), timedelta(minutes=ran))


def test_an_interruptible_job_takes_spot_that_is_up_and_is_told_its_fallback():
    made = first(market(), long_job())
    assert (made.placement.pool, made.placement.start, made.on_time) == ("spot", NOW, True)
    assert "home/steady is held for it" in made.reason
    assert made.chosen.cost_usd == pytest.approx(made.runner_up.cost_usd / 3)


def test_while_spot_is_down_a_job_waits_on_a_fallback_that_needs_no_further_round():
    ledger = Ledger()
    made = ledger.submit(market(up=[1] * 47 + [0]), long_job())[0]
    assert (made.placement.pool, made.placement.end, made.on_time) == ("steady", at(20), True)
    assert "waits for spot" in made.reason
    pulled = replan(market(), ledger.bookings()).decisions[0]
    assert (pulled.placement.pool, pulled.placement.start) == ("spot", NOW)


def test_a_booking_on_spot_is_given_up_if_the_market_goes_down_before_it_starts():
    ledger = Ledger()
    ledger.submit(market(), long_job())
    assert replan(market(), ledger.bookings()).decisions[0].placement.pool == "spot"
    assert replan(market(up=[1] * 47 + [0]), ledger.bookings()).decisions[0].placement.pool == "steady"


@pytest.mark.parametrize(("margins", "due"), [(False, 10.25), (True, 10.75)])
def test_a_job_with_no_slack_for_a_second_start_keeps_off_spot(margins, due):
    assert first(market(margins=margins), long_job(due=due)).placement.pool == "steady"
    assert first(market(margins=margins), long_job(due=due + 2)).placement.pool == "spot"


@pytest.mark.parametrize(
    ("allow_spot", "due", "expected"), [(False, 30, "steady"), (True, 30, "spot"), (True, 3.9, "steady")]
)
def test_a_job_that_cannot_resume_needs_leave_and_the_slack_to_run_again(allow_spot, due, expected):
    assert first(market(), job(hours=2, due=due, allow_spot=allow_spot)).placement.pool == expected


def test_spot_that_is_dear_or_has_no_price_is_left_alone():
    unpriced = market()
    del unpriced.curves[SeriesKey("home", SPOT_PRICE)]
    for state in (market(price=3.1), unpriced):
        made = first(state, long_job())
        assert (made.placement.pool, made.placement.start) == ("steady", NOW)


def test_a_market_with_no_availability_signal_is_usable_but_one_gone_silent_is_not():
    assert first(market(up=None), long_job()).placement.pool == "spot"
    silent = market()
    del silent.curves[SeriesKey("home", SPOT_AVAILABLE)]
    assert first(silent, long_job()).placement.pool == "steady"


def test_each_quick_preemption_doubles_the_cool_off_and_jobs_lost_together_count_once():
    def minutes(*preemptions):
        return (markets_of(market(preemptions=preemptions))["home", "spot"].closed_until - NOW.timestamp()) / 60

    assert minutes(lost(0)) == minutes(lost(0), lost(1)) + 1 == 20
    assert minutes(lost(100), lost(50), lost(0)) == 80
    assert minutes(lost(400), lost(350), lost(0, ran=200)) == 10


def test_a_pool_that_is_cooling_off_is_not_used_and_the_reason_says_so():
    made = first(market(preemptions=[lost(40), lost(0)]), long_job())
    assert made.placement.pool == "steady"
    assert "home/spot preempted us and cools off until 2026-03-02T00:40:00Z" in made.reason


def test_a_pool_that_takes_every_node_back_is_tried_a_few_times_and_the_job_ends_on_demand_in_time():
    state, one, tries = market(up=None, margins=True), long_job(), []
    ledger = Ledger()
    where = ledger.submit(state, one)[0].placement
    while where.pool == "spot" or where.start > state.now:
        state = replace(state, now=state.now + timedelta(minutes=5))
        if where.pool == "spot":
            tries.append(Preemption("home", "spot", state.now, timedelta(minutes=5)))
            state, ledger = replace(state, preemptions=list(tries)), Ledger()
            ledger.submit(state, replace(one, not_before=state.now))
        else:
            ledger.apply(replan(state, ledger.bookings()).decisions)
        where = ledger.waiting["job"].placement
    assert 2 <= len(tries) <= 5
    assert where.end <= one.deadline


def test_a_small_job_does_not_take_a_whole_spot_node_that_costs_more_than_one_gpu_on_demand():
    whole = pool("spot", 64, purchase="spot", market="home", gpus_per_node=8)
    state = market(site("home", cloud()["pools"][0], whole, energy="included"))
    assert first(state, long_job(gpus=1)).placement.pool == "steady"
    assert first(state, long_job(gpus=8)).placement.pool == "spot"


def test_steady_capacity_is_held_for_a_job_on_spot_against_other_jobs():
    ledger = Ledger()
    ledger.submit(market(), long_job("a"))
    assert first(market(), long_job("b"), ledger).placement.pool == "steady"
    assert first(market(cloud(steady=16)), long_job("b"), ledger).placement.pool == "spot"
    state, _ = running(market(), long_job("a"), "spot")
    assert first(state, job("b", hours=2, due=40, not_before=at(12))).placement.start == at(20)
    rival = Booking(long_job("b"), Placement("home", "spot", NOW, at(10) + STARTUP))
    assert (fits(market(), [rival]), fits(state, [rival])) == (True, False)


def test_a_teams_quota_is_held_for_the_fallback_but_not_counted_twice():
    state = market(cloud(steady=64), teams={"red": {"max_gpus": 8}})
    ledger = Ledger()
    assert ledger.submit(state, long_job(due=12, team="red"))[0].placement.pool == "spot"
    assert first(state, job("b", due=40, team="red"), ledger).placement.start == at(12)


def test_a_claim_on_spot_that_comes_too_late_no_longer_fits():
    state = market(margins=True)
    booked = Booking(long_job(due=13), first(state, long_job(due=13)).placement)
    assert booked.placement.pool == "spot"
    assert fits(replace(state, now=at(0.03)), [booked])
    assert not fits(replace(state, now=at(2.3)), [booked])


def test_a_job_leaves_on_demand_for_spot_that_is_back_and_then_stays():
    state, booking = running(market(), long_job(), "steady")
    (stop,) = review(state, [booking], Ledger())
    assert "Move to home/spot" in stop.reason
    assert first(market(), booking.job).placement.pool == "spot"
    state, booking = running(market(), long_job(), "spot")
    assert review(state, [booking], Ledger()) == []


def test_a_job_that_is_nearly_done_or_has_only_just_started_is_not_stopped():
    for one, since in ((long_job(hours=0.05), -2), (long_job(), -0.1)):
        state, booking = running(market(), one, "steady", since=since)
        assert review(state, [booking], Ledger()) == []


def test_a_job_that_has_fallen_behind_on_spot_is_moved_while_there_is_time():
    state, booking = running(market(margins=True), long_job(due=10.5), "spot")
    (stop,) = review(state, [booking], Ledger())
    assert "no slack left" in stop.reason
    made = first(market(margins=True), booking.job)
    assert (made.placement.pool, made.on_time) == ("steady", True)


def test_a_job_leaves_spot_when_its_fallback_is_taken_away():
    state = market(cloud(), cloud("far"), up={"home": [1] * 48, "far": [0] * 48})
    state = replace(state, limits=[PoolLimit("home", "steady", 0, 0)])
    state, booking = running(state, long_job(sites=("home", "far")), "spot")
    (stop,) = review(state, [booking], Ledger())
    assert "far/steady" in stop.reason


@pytest.mark.parametrize(("data_gb", "expected"), [(1, "far"), (100_000, "home")])
def test_a_job_moves_to_spot_elsewhere_only_if_that_repays_the_egress(data_gb, expected):
    state = market(cloud(), cloud("far"), up={"home": [0] * 48, "far": [1] * 48}, egress=0.02)
    assert first(state, long_job(sites=("home", "far"), data_gb=data_gb)).placement.site == expected


def test_a_resumed_job_pays_for_a_move_from_where_its_data_is():
    state = market(cloud(), cloud("far"), egress=0.02)
    assert first(state, long_job(sites=("home", "far"), data_gb=500, data_at="far")).placement.site == "far"


def test_an_owned_job_pauses_when_a_spike_begins_and_not_before():
    one = long_job(hours=4, due=10)
    early, booking = running(snapshot(price=[50, 900, 900] + [50] * 9), one, "main")
    assert review(early, [booking], Ledger()) == []
    spike = snapshot(price=[900, 900] + [50] * 10)
    (stop,) = review(running(spike, one, "main")[0], [booking], Ledger())
    assert "Pause until 2026-03-02T02:00:00Z" in stop.reason
    assert first(spike, booking.job).placement.start == at(2)


@pytest.mark.parametrize(("price", "due"), [([52, 52] + [50] * 10, 10), ([900, 900] + [50] * 10, 4.1), (None, 10)])
def test_no_pause_for_a_small_gain_without_slack_or_without_a_signal(price, due):
    state, booking = running(snapshot(price=price), long_job(hours=4, due=due), "main")
    assert review(state, [booking], Ledger()) == []


def test_two_jobs_are_not_both_stopped_for_capacity_that_takes_one():
    state = snapshot(site("home"), cloud("far", steady=16), price=[50] * 12)
    state, a = running(state, long_job("a", 4, 5, sites=("home", "far")), "steady", "far")
    state, b = running(state, long_job("b", 4, 5, sites=("home", "far")), "steady", "far")
    assert len(review(state, [a, b], Ledger())) == 1


def test_a_markets_history_survives_the_store(tmp_path):
    store, past = Database(f"sqlite:///{tmp_path}/store.db"), spells(steps([1, 1, 0, 1, 1, 1], -5), NOW)
    with store.write() as tx:
        save_spells(tx, "home", NOW, past)
        loaded, later = load_spells(tx, NOW)["home"], load_spells(tx, at(24 * 8))
    assert ((loaded.edges - NOW.timestamp()) / 3600).tolist() == [-5, -3, -2, 0]
    assert (loaded.values.tolist(), later) == ([1, 0, 1], {})
