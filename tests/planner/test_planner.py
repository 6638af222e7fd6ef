from dataclasses import replace
from datetime import timedelta

import pytest

from slackwater.planner.model import Booking, Fallback, Hold, PoolLimit
from slackwater.planner.planner import admit, fits, hold_time, replan
from slackwater.signals.kinds import PRICE, SeriesKey
from tests.planner.builders import Ledger, at, booking, job, pool, site, snapshot

DIP = [90, 80, 10, 60, 70, 95]
BOTH = ("home", "far")
MINUTE = timedelta(minutes=1)


def decide(world, new=None):
    return admit(world, new or job(), Ledger())[0]


def two_sites(**more):
    return snapshot(site("home"), site("far"), **more)


def again(world, *bookings, arrivals=()):
    return {decision.job_id: decision for decision in replan(world, bookings, arrivals).decisions}


class TestChoosing:
    def test_a_job_waits_for_the_cheapest_hour_and_says_what_it_saves(self):
        decision = decide(snapshot(price=DIP))
        assert (decision.placement.start, decision.on_time, decision.fallback) == (at(2), True, None)
        assert decision.chosen.cost_usd == pytest.approx(0.08)
        assert decision.baseline.cost_usd == pytest.approx(0.72)
        assert decision.runner_up.start == at(3)
        assert "Wait until 2026-03-02T02:00:00Z" in decision.reason
        assert "0.64 USD (89%)" in decision.reason

    def test_a_saving_of_a_fraction_of_a_cent_is_not_shown_as_zero(self):
        assert "0.0013 USD" in decide(snapshot(price=DIP), job(hours=1 / 60, gpus=1)).reason

    def test_jobs_that_all_want_one_hour_fill_the_next_best_in_turn(self):
        world, ledger = snapshot(price=DIP), Ledger()
        for number in range(24):
            ledger.submit(world, job(f"j{number}", gpus=1))
        assert sorted(map(ledger.start, ledger.waiting)) == [2] * 8 + [3] * 8 + [4] * 8
        assert ledger.bookings_read == 0

    def test_a_run_never_reaches_past_the_end_of_the_forecast_for_a_saving(self):
        assert decide(snapshot(price=[90, 80, 70, 1]), job(hours=2, due=24)).placement.start == at(2)

    def test_a_gap_in_the_signal_is_not_a_free_hour(self):
        assert decide(snapshot(price=[50, float("nan"), 60, 70, 70, 70])).placement.start == at(0)

    def test_a_gain_below_min_saving_is_not_worth_a_wait(self):
        prices = [100, 99, 100, 100, 100, 100]
        assert decide(snapshot(price=prices)).placement.start == at(0)
        assert decide(snapshot(price=prices, batch={"min_saving": 0.005})).placement.start == at(1)

    def test_ties_go_to_the_earlier_start_and_to_home(self):
        world = two_sites(price={"home": [0.1] * 6, "far": [0.1] * 6}, batch={"min_saving": 0})
        placement = decide(world, job(home="far", sites=BOTH)).placement
        assert (placement.site, placement.start) == ("far", at(0))

    @pytest.mark.parametrize("prices", [[0, 0, -40, 0, 0, 0], [-5, -10, -90, -20, -5, -5]])
    def test_zero_and_negative_prices_are_planned_on_like_any_other(self, prices):
        assert decide(snapshot(price=prices)).placement.start == at(2)

    def test_the_weights_trade_cost_against_carbon_and_waiting(self):
        def start(**weights):
            world = snapshot(price=DIP, carbon=[500, 500, 500, 500, 50, 500], batch={"weights": weights})
            return decide(world).placement.start

        assert [start(cost=9, carbon=1), start(cost=1, carbon=9), start(cost=1, latency=9)] == [at(2), at(4), at(0)]

    def test_a_job_moves_only_to_an_allowed_site_and_only_if_that_repays_the_egress(self):
        world = two_sites(price={"home": [100] * 6, "far": [10] * 6}, egress=0.02)
        assert decide(world, job()).placement.site == "home"
        assert decide(world, job(sites=BOTH, data_gb=50)).placement.site == "home"
        assert decide(world, job(sites=BOTH, avoid=frozenset({("far", "main")}))).placement.site == "home"
        moved = decide(world, job(sites=BOTH, data_gb=10))
        assert (moved.placement.site, moved.chosen.cost_usd) == ("far", pytest.approx(0.08 + 0.2))

    def test_spot_is_used_only_by_a_job_with_no_other_pool(self):
        pools = pool("spot", purchase="spot", market="m"), pool("firm", purchase="on-demand", usd_per_gpu_hour=9)
        world = snapshot(site("home", *pools, energy="included"))
        assert decide(world).placement.pool == "firm"
        assert decide(world, job(avoid=frozenset({("home", "firm")}))).placement.pool == "spot"


class TestTime:
    def test_a_job_starts_this_second_or_on_a_slot_boundary(self):
        assert decide(snapshot(price=[10] * 6, now=at(0.3))).placement.start == at(0.3)
        assert decide(snapshot(price=DIP, now=at(0.3))).placement.start == at(2)
        assert decide(snapshot(price=DIP), job(not_before=at(2.1))).placement.start == at(2.1)

    def test_the_hold_covers_every_margin_but_only_the_run_is_priced(self):
        world = snapshot(site("home"), site("far", pool(autoscaled=True)), price=[10] * 6, margins=True)
        pod = job(startup=3 * MINUTE, data_gb=24)
        assert hold_time(world, pod, "home", "main") == (63 + 2 + 5) * MINUTE
        assert hold_time(world, pod, "far", "main") == (63 + 2 + 5 + 10 + 4) * MINUTE
        assert hold_time(world, replace(pod, starts_pod=False, retry_after=MINUTE), "home", "main") == 129 * MINUTE
        decision = decide(world, pod)
        assert decision.placement.end - decision.placement.start == 70 * MINUTE
        assert decision.chosen.cost_usd == pytest.approx(0.08 * 63 / 60)

    def test_a_deadline_is_kept_to_the_second(self):
        assert decide(snapshot(price=DIP), job(due=3)).placement.start == at(2)
        assert decide(snapshot(price=DIP), job(due=3 - 1 / 3600)).placement.start == at(1)

    def test_a_job_that_fits_only_without_its_margin_starts_at_once_and_is_told_so(self):
        decision = decide(snapshot(price=DIP, margins=True), job(due=1.05))
        assert (decision.placement.start, decision.on_time) == (at(0), False)
        assert "margin" in decision.reason

    def test_an_impossible_deadline_is_reported_at_once(self):
        decision = decide(snapshot(price=DIP), job(hours=3, due=2))
        assert (decision.placement.start, decision.on_time) == (at(0), False)
        assert "1h after its deadline" in decision.reason

    def test_a_deadline_a_month_away_is_planned_on_ten_second_slots(self):
        assert decide(snapshot(price=DIP, slot="10s"), job(due=31 * 24)).placement.start == at(2)


class TestCapacity:
    def test_jobs_that_cannot_share_nodes_do_not_run_together(self):
        world, ledger = snapshot(site("home", pool(gpus=16, gpus_per_node=8))), Ledger()
        for name, gpus in zip("abcde", (5, 5, 5, 1, 9), strict=True):
            ledger.submit(world, job(name, gpus=gpus))
        assert [ledger.start(name) for name in "abcd"] == [0, 0, 1, 0]
        assert ledger.waiting["e"].placement is None

    @pytest.mark.parametrize("gpus", [0, 8])
    def test_nothing_runs_during_maintenance(self, gpus):
        closed = pool(maintenance=[{"start": at(2.5), "end": at(3.5)}])
        assert decide(snapshot(site("home", closed), price=DIP), job(gpus=gpus)).placement.start == at(4)

    def test_a_job_of_no_gpus_needs_no_capacity(self):
        world = snapshot(running=[Hold("home", "main", at(-1), at(9), 12)])
        assert decide(world, job(gpus=0)).placement.start == at(0)

    def test_a_limit_bounds_the_total_and_the_largest_job_until_it_ends(self):
        def start(limit, gpus):
            placement = decide(snapshot(limits=[limit]), job(gpus=gpus)).placement
            return placement and placement.start

        assert start(PoolLimit("home", "main", gpus=4, largest=4, end=at(1.5)), 8) == at(2)
        assert start(PoolLimit("home", "main", gpus=8, largest=4, end=at(3)), 5) == at(3)
        assert start(PoolLimit("home", "main", gpus=8, largest=4), 4) == at(0)
        assert start(PoolLimit("home", "main", gpus=8, largest=4), 5) is None

    def test_a_quota_counts_a_teams_gpus_over_all_sites(self):
        running = [Hold("far", "main", at(-1), at(1), 4, "red")]
        world, ledger = two_sites(teams={"red": {"max_gpus": 6}}, running=running), Ledger()
        for name, team in (("a", "red"), ("b", "red"), ("c", "blue")):
            ledger.submit(world, job(name, gpus=4, team=team, sites=BOTH))
        assert [ledger.start(name) for name in "abc"] == [1, 2, 0]
        assert "quota of team red is 6" in decide(world, job(team="red")).reason

    def test_fits_ignores_overbooking_that_no_waiting_job_is_part_of(self):
        world = snapshot(running=[Hold("home", "main", at(-1), at(1), 8, count=2)])
        assert fits(world, [booking(job(), 1)])
        assert not fits(world, [booking(job(gpus=1), 0.9)])
        assert not fits(world, [booking(job("a"), 1), booking(job("b", gpus=1), 1.5)])
        assert not fits(world, [booking(job(), 1, pool="gone")])


class TestMovingOthers:
    def test_an_urgent_job_moves_a_patient_one_aside(self):
        ledger = Ledger.of(booking(job("patient"), 0))
        urgent, moved = ledger.submit(snapshot(price=[10, 50, 40, 60, 70, 80]), job("urgent", due=1))
        assert (urgent.on_time, moved.on_time, ledger.start("urgent"), ledger.start("patient")) == (True, True, 0, 2)
        assert "make room for urgent" in moved.reason

    def test_a_whole_queue_shifts_if_that_gets_a_job_on_time(self):
        ledger = Ledger.of(*(booking(job(f"j{hour}", due=hour + 2), hour) for hour in range(9)))
        decisions = ledger.submit(snapshot(), job("urgent", due=1))
        assert [decision.on_time for decision in decisions] == [True] * 10

    @pytest.mark.parametrize(("priority", "winner"), [(-1, "first"), (0, "first"), (1, "second")])
    def test_only_a_higher_priority_takes_another_jobs_deadline(self, priority, winner):
        ledger = Ledger.of(booking(job("first", due=1), 0))
        ledger.submit(snapshot(), job("second", due=1, priority=priority))
        assert sorted(ledger.waiting, key=ledger.start)[0] == winner
        assert sorted(map(ledger.start, ledger.waiting)) == [0, 1]

    def test_the_lowest_priority_is_the_one_to_lose(self):
        ledger = Ledger.of(booking(job("middle", due=2, priority=1), 0), booking(job("low", due=2), 1))
        ledger.submit(snapshot(), job("high", due=1, priority=2))
        assert [ledger.start(name) for name in ("high", "middle", "low")] == [0, 1, 2]

    def test_a_job_that_will_be_late_anyway_makes_nobody_else_late(self):
        ledger = Ledger.of(booking(job("first", due=1), 0))
        assert len(ledger.submit(snapshot(), job("hopeless", hours=2, due=1, priority=9))) == 1
        assert ledger.start("hopeless") == 1


class TestReplanning:
    def test_the_plan_follows_a_new_forecast(self):
        assert again(snapshot(price=DIP), booking(job(), 4))["job"].placement.start == at(2)

    def test_the_plan_does_not_churn_for_a_trivial_gain(self):
        world, booked = snapshot(price=[90, 90, 50, 90, 50.05, 90], batch={"min_saving": 0}), booking(job(), 4)
        assert again(world, booked)["job"].placement == booked.placement

    def test_the_cheap_hour_goes_to_the_job_that_gains_most_from_it(self):
        world = snapshot(price=[500, 500, 10, 20, 500, 500])
        plan = again(world, booking(job("flexible"), 2), booking(job("stuck", due=3), 1))
        assert (plan["stuck"].placement.start, plan["flexible"].placement.start) == (at(2), at(3))

    def test_capacity_is_left_for_jobs_that_come_every_day_and_admissions_remember_it(self):
        world = snapshot(price=[500, 500, 10, 20] + [500] * 70)
        daily = [job(f"d{day}", submitted=at(1 - 24 * day), due=3 - 24 * day) for day in (1, 2, 3)]
        plan = replan(world, [booking(job(), 2)], daily)
        assert plan.decisions[0].placement.start == at(3)
        assert "left for other jobs" in plan.decisions[0].reason
        assert decide(replace(world, warm_start=replan(world, [], daily * 2).warm_start)).placement.start == at(3)

    @pytest.mark.parametrize(
        "warm_start",
        ["", "{", "[]", '{"version":9}', '{"version":1,"start":1772409600,"step":60,"prices":{"home/main":["x"]}}'],
    )
    def test_unreadable_warm_start_is_ignored(self, warm_start):
        assert decide(snapshot(price=DIP, warm_start=warm_start)).placement.start == at(2)

    def test_a_reservation_about_to_start_does_not_move_for_a_saving(self):
        booked = booking(job(), 1)
        for now in (at(1) - MINUTE, at(1.2)):
            assert again(snapshot(price=DIP, now=now), booked)["job"].placement == booked.placement

    def test_a_task_that_wakes_slowly_keeps_its_gpus_and_the_next_job_moves(self):
        waking, behind = booking(job("waking"), 0), booking(job("behind"), 1)
        world = snapshot(now=at(0.5))
        assert not fits(world, [waking, behind])
        plan = again(world, waking, behind)
        assert (plan["waking"].placement, plan["behind"].placement.start) == (waking.placement, at(2))

    def test_invalid_bookings_are_repaired(self):
        world = snapshot(running=[Hold("home", "main", at(-1), at(2), 8)])
        broken = [booking(job("overrun"), 1), booking(job("removed"), 3, pool="gone"), Booking(job("none"), None)]
        plan = again(world, *broken)
        assert sorted(decision.placement.start for decision in plan.values()) == [at(2), at(3), at(4)]
        assert all(decision.on_time for decision in plan.values())

    def test_a_late_job_takes_capacity_that_has_come_free(self):
        assert again(snapshot(), booking(job(due=2), 5))["job"].on_time


class TestMissingSignals:
    WEIGHTS = {"weights": {"cost": 1, "carbon": 1}}  # noqa: RUF012

    def test_with_no_signal_a_new_job_takes_the_earliest_capacity_home_first(self):
        ledger = Ledger()
        decisions = [ledger.submit(two_sites(), job(name, home="far", sites=BOTH))[0] for name in "abc"]
        places = [(decision.placement.site, decision.placement.start) for decision in decisions]
        assert places == [("far", at(0)), ("home", at(0)), ("far", at(1))]
        assert {(decision.fallback, decision.chosen.cost_usd) for decision in decisions} == {(Fallback.NO_SIGNAL, None)}

    def test_with_no_signal_a_waiting_job_keeps_its_reservation(self):
        decision = again(snapshot(), booking(job(), 4))["job"]
        assert (decision.placement.start, decision.fallback) == (at(4), Fallback.LAST_RESERVATION)

    @pytest.mark.parametrize(("known", "fallback"), [("price", Fallback.NO_CARBON), ("carbon", Fallback.NO_PRICE)])
    def test_with_one_signal_missing_the_other_is_planned_on(self, known, fallback):
        decision = decide(snapshot(batch=self.WEIGHTS, **{known: DIP}))
        assert (decision.placement.start, decision.fallback) == (at(2), fallback)

    def test_a_site_does_not_win_because_its_signal_is_unknown(self):
        world = two_sites(price={"home": [50] * 6, "far": [50] * 6}, carbon=[900] * 6, batch=self.WEIGHTS)
        assert decide(world, job(sites=BOTH)).placement.site == "home"
        assert decide(world, job(home="far", sites=BOTH)).fallback is Fallback.NO_CARBON

    def test_a_site_with_no_signal_still_saves_a_deadline(self):
        world = two_sites(price=DIP, running=[Hold("home", "main", at(-1), at(9), 8)])
        decision = decide(world, job(sites=BOTH))
        assert (decision.placement.site, decision.on_time, decision.chosen.cost_usd) == ("far", True, None)


def test_a_job_that_cannot_be_on_time_goes_ahead_of_jobs_that_can_wait():
    world = snapshot(
        price=[90, 90, 10, 10, 10, 20, 20, 20] + [90] * 20, running=[Hold("home", "main", at(0), at(2), 8)]
    )
    ledger = Ledger.of(booking(job("patient", hours=3, due=24), 2), booking(job("late", due=2), 5))
    ledger.apply(replan(world, ledger.bookings()).decisions)
    assert (ledger.start("late"), ledger.start("patient")) == (2, 3)


def test_a_job_takes_no_greater_risk_for_a_larger_spike():
    def start(scale):
        price = [100 + scale * hours for hours in range(11, -1, -1)] * 6
        world = snapshot(price=price, batch={"late_penalty": 3.5}, typical={SeriesKey("home", PRICE): 100})
        (ledger := Ledger()).submit(world, job(hours=2, due=12, gpus=1))
        return ledger.start("job")

    assert start(40) == start(12) < 10
