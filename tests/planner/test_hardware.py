"""GPU types, memory, whole nodes, quotas, and fleets that mix owned and rented GPUs."""

import random
from dataclasses import replace
from datetime import timedelta

import pytest

from slackwater.batch.jobs import JobRequest, Owner, check_request
from slackwater.errors import InputError
from slackwater.planner.model import Fallback, Hold
from slackwater.planner.planner import fits, hold_time, replan
from tests.planner.builders import Ledger, at, booking, job, pool, site, snapshot

FLAT = [100] * 24


def decide(world, new):
    return Ledger().submit(world, new)[0]


def rented(name, gpus, usd, **more):
    return pool(name, gpus, purchase="on-demand", usd_per_gpu_hour=usd, **more)


def cloud(*pools, name="home", **more):
    return site(name, *pools, energy="included", **more)


class TestGpuTypes:
    def world(self, **more):
        pools = pool("h100", watts_per_gpu=700), pool("l4", gpu="L4", watts_per_gpu=70)
        return snapshot(site("home", *pools), **{"price": FLAT, "carbon": [400] * 24} | more)

    @pytest.mark.parametrize("weight", ["cost", "carbon"])
    @pytest.mark.parametrize(("speed", "winner", "hours", "kwh"), [(0.125, "l4", 8, 0.56), (0.08, "h100", 1, 0.7)])
    def test_the_type_that_does_more_work_per_watt_wins(self, weight, speed, winner, hours, kwh):
        new = job(gpus=1, due=20, speeds=(("H100", 1), ("l4", speed)))
        decision = decide(self.world(batch={"weights": {weight: 1}}), new)
        assert (decision.placement.pool, decision.placement.end) == (winner, at(hours))
        assert (decision.chosen.cost_usd, decision.chosen.carbon_kg) == pytest.approx((kwh * 0.1, kwh * 0.4))
        assert decision.chosen.score < decision.runner_up.score or decision.runner_up.pool == winner

    def test_a_jobs_own_watts_can_turn_the_choice(self):
        new = job(gpus=1, due=20, speeds=(("H100", 1), ("L4", 0.125)), watts=(("H100", 400),))
        decision = decide(self.world(), new)
        assert (decision.placement.pool, decision.chosen.cost_usd) == ("h100", pytest.approx(0.04))

    def test_a_dearer_instance_wins_if_it_is_faster_by_more(self):
        world = snapshot(cloud(rented("l4", 8, 1, gpu="L4"), rented("h100", 8, 7)))
        assert decide(world, job(speeds=(("L4", 1), ("H100", 8)))).placement.pool == "h100"
        assert decide(world, job(speeds=(("L4", 1), ("H100", 6)))).placement.pool == "l4"

    def test_the_deadline_rules_out_a_thrifty_type_that_is_too_slow(self):
        decision = decide(self.world(), job(gpus=1, due=7, speeds=(("H100", 1), ("L4", 0.125))))
        assert (decision.placement.pool, decision.on_time) == ("h100", True)

    def test_a_late_job_takes_the_capacity_that_ends_first(self):
        world = self.world(running=[Hold("home", "h100", at(0), at(2), 8)])
        decision = decide(world, job(due=2, speeds=(("H100", 1), ("L4", 0.125))))
        assert (decision.placement.pool, decision.placement.end) == ("h100", at(3))
        assert "end 1h after its deadline" in decision.reason

    def test_a_slow_run_does_not_reach_past_the_forecast_for_a_saving(self):
        decision = decide(self.world(price=[100] * 5), job(gpus=1, due=20, speeds=(("H100", 1), ("L4", 0.125))))
        assert (decision.placement.pool, decision.fallback) == ("h100", None)

    def test_with_no_price_the_thrifty_type_still_wins_on_carbon(self):
        world = self.world(price=None, batch={"weights": {"cost": 1, "carbon": 1}})
        decision = decide(world, job(gpus=1, due=20, speeds=(("H100", 1), ("L4", 0.125))))
        assert (decision.placement.pool, decision.fallback) == ("l4", Fallback.NO_PRICE)

    def test_start_up_and_margins_do_not_shrink_with_speed(self):
        new = job(hours=2, speeds=(("H100", 4),), startup=timedelta(minutes=10))
        assert hold_time(self.world(margins=True), new, "home", "h100") == timedelta(minutes=30 + 10 + 2 + 5)

    def test_a_type_without_a_speed_is_not_used_even_to_be_on_time(self):
        world = self.world(running=[Hold("home", "l4", at(0), at(9), 8)])
        decision = decide(world, job(speeds=(("L4", 1),)))
        assert (decision.placement.pool, decision.on_time) == ("l4", False)

    @pytest.mark.parametrize("seed", range(5))
    def test_a_speed_of_one_everywhere_changes_nothing(self, seed):
        rng = random.Random(seed)
        world = self.world(price=[rng.uniform(-20, 200) for _ in range(24)], slot="15m", now=at(0.1))
        plain = job(hours=rng.uniform(0.2, 5), due=20)
        assert decide(world, replace(plain, speeds=(("H100", 1), ("L4", 1)))) == decide(world, plain)


class TestMemory:
    WORLD = snapshot(
        cloud(
            rented("unknown", 8, 0.1),
            rented("share", 7, 0.4, gpu="A100-1g", gpu_memory_gb=5, resource="nvidia.com/mig-1g.5gb"),
            rented("small", 8, 1, gpus_per_node=1, gpu_memory_gb=24, memory_gb_per_node=16),
            rented("large", 8, 2, gpus_per_node=1, gpu_memory_gb=48, memory_gb_per_node=32),
        )
    )

    @pytest.mark.parametrize(
        ("needs", "winner"),
        [
            ({}, "unknown"),
            ({"gpu_memory_gb": 5}, "share"),
            ({"gpu_memory_gb": 24}, "small"),
            ({"gpu_memory_gb": 24.5}, "large"),
            ({"memory_gb": 20}, "large"),
            ({"memory_gb": 20, "memory_from_pod": True}, "unknown"),
            ({"memory_gb": 20, "memory_from_pod": True, "gpu_memory_gb": 10}, "large"),
        ],
    )
    def test_the_cheapest_pool_that_is_known_to_be_large_enough_wins(self, needs, winner):
        assert decide(self.WORLD, job(gpus=1, **needs)).placement.pool == winner

    def test_a_job_that_no_card_holds_is_told_why_for_each_pool(self):
        new = job(gpus=1, gpu_memory_gb=80)
        owner = Owner(dag_id="dag", run_id="run", task_id="task")
        with pytest.raises(InputError) as refusal:
            check_request(JobRequest(job=new, owner=owner), self.WORLD.fleet, self.WORLD.policy)
        decision = decide(self.WORLD, new)
        assert decision.placement is None
        for text in (str(refusal.value), decision.reason):
            assert "home/unknown does not state its gpu_memory_gb in fleet.yaml" in text
            assert "home/large has 48 GB of GPU memory, and the job needs 80 GB." in text

    def test_a_speed_so_low_that_no_plan_reaches_the_end_is_refused(self):
        assert "would take over 31d" in decide(snapshot(), job(speeds=(("H100", 1e-12),))).reason

    def test_a_booking_on_a_card_that_is_too_small_is_moved(self):
        wrong = booking(job(gpus=1, gpu_memory_gb=40), 0, pool="small")
        assert not fits(self.WORLD, [wrong])
        assert replan(self.WORLD, [wrong]).decisions[0].placement.pool == "large"

    @pytest.mark.parametrize(("nodes", "memory", "at_once"), [(1, 30, 3), (1, 10, 8), (2, 60, 2), (2, 50, 4)])
    def test_host_memory_limits_what_runs_together(self, nodes, memory, at_once):
        world = snapshot(site("home", pool(gpus=8 * nodes, gpus_per_node=8, memory_gb_per_node=100)), price=FLAT)
        ledger = Ledger()
        for number in range(10):
            ledger.submit(world, job(f"j{number}", gpus=1, memory_gb=memory))
        assert [ledger.start(name) for name in ledger.waiting].count(0) == at_once


class TestWholeNodes:
    def world(self, **more):
        large = rented("large", 32, 2, gpus_per_node=8, memory_gb_per_node=800)
        single = rented("single", 32, 3, gpus_per_node=1, memory_gb_per_node=800)
        return snapshot(cloud(large, single), **more)

    def test_a_small_job_does_not_start_a_large_instance(self):
        decision = decide(self.world(), job(gpus=1))
        assert (decision.placement.pool, decision.chosen.cost_usd) == ("single", pytest.approx(3))
        assert decision.baseline.pool == "single"

    def test_small_jobs_fill_a_node_that_is_paid_for_and_no_more(self):
        world, ledger = self.world(running=[Hold("home", "large", at(0), at(1), 4)]), Ledger()
        decisions = [ledger.submit(world, job(f"j{number}", gpus=1))[0] for number in range(5)]
        assert [each.placement.pool for each in decisions] == ["large"] * 4 + ["single"]
        assert [each.chosen.cost_usd for each in decisions] == [0, 0, 0, 0, 3]

    @pytest.mark.parametrize(
        ("held", "needed", "winner"), [(400, 400, "large"), (400, 500, "single"), (780, 50, "single")]
    )
    def test_spare_gpus_are_free_only_with_spare_host_memory(self, held, needed, winner):
        world = self.world(running=[Hold("home", "large", at(0), at(1), 2, memory_gb=held)])
        assert decide(world, job(gpus=1, memory_gb=needed)).placement.pool == winner

    def test_a_job_waits_to_share_a_node_and_rounds_keep_the_two_together(self):
        nodes = cloud(rented("main", 32, 2, gpus_per_node=8))
        world, ledger = snapshot(nodes, batch={"weights": {"cost": 0.6, "latency": 0.05}}), Ledger()
        ledger.submit(world, job("fixed", gpus=2, not_before=at(4), due=5))
        ledger.submit(world, job("patient", gpus=4))
        assert ledger.start("patient") == 4
        ledger.apply(replan(world, ledger.bookings()).decisions)
        assert ledger.start("patient") == 4

    def test_a_round_packs_jobs_that_were_booked_apart(self):
        world = snapshot(cloud(rented("main", 32, 2, gpus_per_node=8)))
        ledger = Ledger.of(*(booking(job(f"j{hour}", gpus=2), hour) for hour in range(1, 5)))
        ledger.apply(replan(world, ledger.bookings()).decisions)
        assert len({ledger.start(name) for name in ledger.waiting}) == 1

    def test_nodes_that_are_paid_for_are_not_worth_a_wait_to_share(self):
        nodes = cloud(rented("main", 32, 2, gpus_per_node=8) | {"purchase": "reserved"})
        world = snapshot(nodes, running=[Hold("home", "main", at(3), at(4), 4)])
        assert decide(world, job(gpus=1)).placement.start == at(0)


class TestHybrid:
    def world(self, price=FLAT, **quota):
        pools = rented("a", 64, 4), rented("b", 64, 5)
        batch = {"weights": {"cost": 0.6, "latency": 0.05}}
        return snapshot(cloud(*pools, name="cloud", max_gpus=quota), site("home"), price=price, batch=batch)

    def job(self, name="job", **more):
        return job(name, sites=("cloud", "home"), **more)

    def test_jobs_spill_to_the_cloud_while_owned_gpus_are_full_and_later_ones_come_back(self):
        world, ledger = self.world(), Ledger()
        for name, due in (("first", 1), ("spilt", 1), ("later", 6)):
            assert ledger.submit(world, self.job(name, due=due))[0].on_time
        ledger.apply(replan(world, ledger.bookings()).decisions)
        places = {name: (each.placement.site, ledger.start(name)) for name, each in ledger.waiting.items()}
        assert places == {"first": ("home", 0), "spilt": ("cloud", 0), "later": ("home", 1)}

    def test_a_spilt_job_returns_when_owned_gpus_come_free(self):
        ledger = Ledger()
        full = replace(self.world(), running=[Hold("home", "main", at(0), at(9), 8)])
        assert ledger.submit(full, self.job(not_before=at(2)))[0].placement.site == "cloud"
        assert replan(self.world(), ledger.bookings()).decisions[0].placement.site == "home"

    def test_a_job_rents_when_power_is_dearer_than_the_instance(self):
        assert decide(self.world(price=[5000] * 2 + FLAT), self.job(due=2)).placement.site == "cloud"

    def test_rented_pools_do_not_stop_a_job_from_waiting_for_cheap_power(self):
        placement = decide(self.world(price=[100, 100, 60, *FLAT]), self.job()).placement
        assert (placement.site, placement.start) == ("home", at(2))

    def test_with_no_signal_owned_gpus_come_first(self):
        assert decide(snapshot(site("home", rented("a", 8, 4), pool())), job()).placement.pool == "main"

    def test_a_quota_is_shared_by_the_pools_that_are_bought_that_way(self):
        world, ledger = self.world(**{"on-demand": 16, "spot": 0}), Ledger()
        decisions = [ledger.submit(world, self.job(f"j{number}", due=1))[0] for number in range(4)]
        assert [each.on_time for each in decisions] == [True, True, True, False]
        too_many = [booking(self.job(name), 0, "cloud", name[0]) for name in ("a1", "a2", "b1")]
        assert fits(world, too_many[1:])
        assert not fits(world, too_many)

    def test_a_job_in_another_pool_of_the_quota_moves_aside(self):
        world = self.world(**{"on-demand": 8})
        ledger = Ledger.of(booking(job("patient", sites=("cloud",)), 0, "cloud", "b"))
        assert ledger.submit(world, job("urgent", due=1, sites=("cloud",), avoid=frozenset({("cloud", "b")})))[
            0
        ].on_time
        assert ledger.start("patient") == 1

    def test_a_job_larger_than_the_quota_is_told_so(self):
        decision = decide(self.world(**{"on-demand": 4}), job(sites=("cloud",)))
        assert "cloud/a can give one job at most 4 GPUs, the site's on-demand quota" in decision.reason
