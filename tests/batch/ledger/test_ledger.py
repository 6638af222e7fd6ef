import random
from dataclasses import replace
from datetime import timedelta

import pytest

from slackwater.batch.jobs import JobState, RunOutcome
from slackwater.batch.ledger.store import jobs
from slackwater.errors import InputError
from slackwater.kube.state import NodeState, PoolState
from slackwater.planner import planner
from testkit.projects import HOUR, MINUTE, SECOND, T0, Project, busiest, site

DIP_AT_3 = [100, 100, 100, 10, *[100] * 20]


def open_entries(project):
    with project.store.read() as tx:
        return jobs.entries(tx, JobState.WAITING, JobState.RUNNING)


def test_a_job_waits_for_the_cheap_hour_runs_there_and_leaves_a_receipt(tmp_path, store_url):
    project = Project(tmp_path, store_url)
    project.prices("TEXAS", DIP_AT_3)

    assert project.submit("a").placement.start == T0 + 3 * HOUR
    assert project.ledger.claim("a").state is JobState.WAITING
    assert project.ledger.replan().moved == 0
    assert project.start("a").state is JobState.RUNNING
    receipt = project.finish("a", after=HOUR)

    assert (receipt.on_time, receipt.saving_usd) == (True, pytest.approx(8 * (100 - 10) / 1000))
    assert open_entries(project) == []
    assert [made.kind for made in project.decisions("a")] == ["admitted", "kept", "started", "ended"]


def test_a_round_with_no_jobs_does_nothing(project):
    project.prices("TEXAS", DIP_AT_3)
    assert project.ledger.replan().waiting == 0


def test_jobs_that_all_want_the_same_hour_share_it_out(project):
    project.prices("TEXAS", DIP_AT_3)
    entries = [project.submit(f"job{n}", gpus=4) for n in range(6)]

    assert busiest(entries) == 8
    assert sum(entry.placement.start == T0 + 3 * HOUR for entry in entries) == 2
    assert not any(entry.at_risk for entry in entries)


def test_a_tight_job_moves_a_waiting_one_out_of_its_way(project):
    project.prices("TEXAS", DIP_AT_3)
    project.submit("loose")
    tight = project.submit("tight", not_before=T0 + 3 * HOUR, slack=3 * HOUR)

    assert (tight.placement.start, tight.at_risk) == (T0 + 3 * HOUR, False)
    assert busiest(open_entries(project)) == 8
    assert "tight" in project.ledger.reason("loose")


def test_the_plan_follows_a_revised_price(project):
    project.prices("TEXAS", DIP_AT_3)
    project.submit("a")
    project.now += MINUTE
    project.prices("TEXAS", [500, 100, 5], start=T0 + 3 * HOUR)

    assert project.ledger.replan().moved == 1
    assert project.placement("a").start == T0 + 5 * HOUR


def test_a_reservation_about_to_start_is_not_moved_for_a_saving(project):
    project.prices("TEXAS", DIP_AT_3)
    project.submit("a")
    project.now += 3 * HOUR - timedelta(seconds=30)
    project.prices("TEXAS", [500, 100, 5], start=T0 + 3 * HOUR)

    assert project.ledger.replan().moved == 0


def test_the_whole_run_must_lie_inside_the_known_prices(project):
    project.prices("TEXAS", [100, 90, 80, 1])
    assert project.submit("a", duration=2 * HOUR).placement.end == T0 + 4 * HOUR


@pytest.mark.parametrize(
    ("sites", "data_gb", "expected"),
    [(("texas",), 0, "texas"), (("texas", "virginia"), 1, "virginia"), (("texas", "virginia"), 100, "texas")],
)
def test_a_job_moves_only_where_it_may_and_where_that_repays_the_egress(project, sites, data_gb, expected):
    project.prices("TEXAS", [100] * 24)
    project.prices("VIRGINIA", [10] * 24)
    assert project.submit("a", sites=sites, data_gb=data_gb).placement.site == expected


def test_submitting_again_changes_nothing(project):
    project.prices("TEXAS", DIP_AT_3)
    first = project.submit("a")
    project.now += HOUR

    assert project.submit("a") == first
    assert len(project.decisions("a")) == 1


def test_a_second_claim_gets_the_same_run(project):
    project.submit("a")
    assert project.ledger.claim("a").runs == project.ledger.claim("a").runs != ()


def test_a_retry_keeps_its_deadline_and_gets_a_new_run(project):
    deadline = project.submit("a").request.job.deadline
    project.start("a")

    assert project.finish("a", after=10 * MINUTE, outcome=RunOutcome.FAILED, retry=True) is None
    entry = project.start("a")
    assert (entry.remaining.deadline, entry.open_run.number) == (deadline, 2)


def test_a_late_report_cannot_rewrite_a_run_that_has_ended(project):
    project.submit("a")
    running = project.start("a")
    project.finish("a", after=HOUR)

    after = project.ledger.report(running.request, running.open_run.ended(RunOutcome.CANCELLED, project.now))
    assert after.state is JobState.SUCCEEDED


def test_an_impossible_deadline_is_known_at_once(project):
    entry = project.submit("a", slack=-MINUTE)
    assert (entry.at_risk, entry.placement.start) == (True, T0)


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ({"gpus": 9}, "at most 8 GPUs, and it asks for 9"),
        ({"sites": ("texsa",)}, "Did you mean 'texas'"),
        ({"duration": timedelta(0)}, "more than 0"),
        ({"slack": timedelta(days=40)}, "at most 31d"),
        ({"data_gb": float("nan")}, "data_gb"),
        ({"max_runtime": MINUTE}, "shorter than duration"),
    ],
)
def test_a_job_that_could_never_run_is_refused_and_not_stored(project, job, message):
    with pytest.raises(InputError, match=message):
        project.submit("a", **job)
    assert project.ledger.entry("a") is None


def test_a_job_that_overruns_keeps_its_gpus_and_the_next_is_planned_again(project):
    project.submit("first", max_runtime=3 * HOUR)
    project.start("first")
    assert project.submit("second").placement.start == T0 + HOUR

    project.now += HOUR
    refused = project.ledger.claim("second")
    assert (refused.state, refused.placement.start) == (JobState.WAITING, T0 + 1.5 * HOUR)


def test_a_job_put_at_risk_by_an_overrun_recovers_when_the_overrun_ends(project):
    project.submit("first", max_runtime=6 * HOUR)
    project.start("first")
    project.submit("second", slack=80 * MINUTE)
    project.now += HOUR
    assert project.ledger.claim("second").at_risk

    project.finish("first", after=20 * MINUTE)
    second = project.ledger.entry("second")
    assert (second.at_risk, second.placement.start) == (False, project.now)


def test_a_sensor_job_with_no_teardown_holds_its_gpus_for_its_duration_only(project):
    project.submit("gate", starts_pod=False)
    project.start("gate")
    project.submit("next")
    assert project.start("next").open_run.placement.start == T0 + HOUR


@pytest.mark.parametrize("left", [[site("texas", pool={"name": "a100"}), site("virginia")], [site("virginia")]])
def test_a_job_whose_pool_or_site_is_removed_is_planned_again(project, left):
    project.prices("TEXAS", DIP_AT_3)
    project.prices("VIRGINIA", [200] * 24)
    project.submit("a", sites=("texas", "virginia"))
    project.write_fleet(*left)

    assert project.ledger.needs_repair()
    placement = project.start("a").placement
    assert (placement.site, placement.pool) == (left[0]["name"], left[0]["pools"][0]["name"])
    assert project.finish("a", after=HOUR).state is JobState.SUCCEEDED


def test_nothing_is_planned_during_maintenance(project):
    window = {"start": T0.isoformat(), "end": (T0 + 2 * HOUR).isoformat()}
    project.write_fleet(site("texas", pool={"maintenance": [window]}))
    assert project.submit("a").placement.start == T0 + 2 * HOUR


def nodes(*foreign, usable=True, jobs=None):
    states = [NodeState(name=f"n{n}", gpus=8, usable=usable, foreign=f, jobs={}) for n, f in enumerate(foreign)]
    for state, ours in zip(states, jobs or [], strict=False):
        state.jobs = ours
    return {"h100": PoolState(nodes=states)}


def test_four_and_four_free_gpus_are_not_eight(project):
    project.write_fleet(site("texas", gpus=16, pool={"gpus_per_node": 8}))
    project.ledger.observe("texas", nodes(4, 4))

    assert project.submit("small", gpus=4).placement.start == T0
    large = project.submit("large", gpus=8)
    assert (large.placement, large.at_risk) == (None, True)

    project.ledger.observe("texas", nodes(0, 4))
    assert project.ledger.claim("large").state is JobState.RUNNING


def test_our_own_jobs_split_the_nodes_only_until_they_end(project):
    project.write_fleet(site("texas", gpus=16, pool={"gpus_per_node": 8}))
    for name, hours in (("short", 1), ("long", 3)):
        project.submit(name, gpus=4, duration=hours * HOUR)
        project.start(name)
    project.ledger.observe("texas", nodes(0, 0, jobs=[{"short": 4}, {"long": 4}]))

    assert project.submit("large", gpus=8).placement.start == T0 + HOUR


def test_a_dead_node_takes_its_gpus_until_the_observation_is_too_old_to_trust(project):
    project.ledger.observe("texas", nodes(0, usable=False))
    assert project.submit("a").placement is None

    project.now += HOUR
    assert project.ledger.claim("a").state is JobState.RUNNING


def test_an_autoscaled_pool_is_not_empty_for_want_of_nodes(project):
    project.write_fleet(site("texas", pool={"purchase": "on-demand", "usd_per_gpu_hour": 3}))
    project.ledger.observe("texas", nodes())
    assert project.submit("a").placement.start == T0


def test_a_round_does_not_overbook_room_that_was_taken_while_it_planned(project, monkeypatch):
    project.prices("TEXAS", DIP_AT_3)
    project.submit("a")
    project.now += MINUTE
    project.prices("TEXAS", [1], start=T0 + 6 * HOUR)

    def plan_while_another_submits(*arguments):
        plan = planner.replan(*arguments)
        monkeypatch.undo()
        project.submit("b")
        return plan

    monkeypatch.setattr("slackwater.planner.wakeups.replan", plan_while_another_submits)
    project.ledger.replan()
    assert {entry.placement.start for entry in open_entries(project)} == {T0 + 3 * HOUR, T0 + 6 * HOUR}


def test_each_decision_records_the_policy_that_made_it_and_doing_nothing_is_kept_once(project):
    project.prices("TEXAS", DIP_AT_3)
    project.submit("a")
    first = project.ledger.config.policy_hash
    project.write_policy(batch={"min_saving": 0.03})
    project.ledger.replan()
    project.ledger.replan()

    admitted, kept = project.decisions("a")
    assert admitted.policy_hash == first != kept.policy_hash == project.ledger.config.policy_hash
    assert kept.options.runner_up.score >= kept.options.chosen.score


@pytest.mark.parametrize("seed", range(3))
def test_no_sequence_of_steps_overbooks_or_makes_an_admitted_job_late(project, seed):
    chance, promised = random.Random(seed), set()
    for zone in ("TEXAS", "VIRGINIA"):
        project.prices(zone, [chance.uniform(-20, 200) for _ in range(40)])
    for step in range(40):
        project.now = T0 + step * 15 * MINUTE - SECOND
        for entry in open_entries(project):
            if entry.state is JobState.RUNNING and entry.placement.end <= project.now + SECOND:
                assert project.finish(entry.id).on_time or entry.id not in promised
        project.now += SECOND
        if step < 16:
            job = {"gpus": chance.choice([1, 2, 4, 8]), "sites": chance.choice([("texas",), ("texas", "virginia")])}
            lengths = {"duration": chance.randint(1, 6) * 15 * MINUTE, "slack": chance.randint(0, 16) * 15 * MINUTE}
            if not project.submit(f"job{step}", **job, **lengths).at_risk:
                promised.add(f"job{step}")
        if chance.random() < 0.3:
            project.ledger.replan()
        if chance.random() < 0.1:
            project.ledger.close(f"job{chance.randint(0, 15)}", "Cancelled.")
        for entry in open_entries(project):
            if entry.state is JobState.WAITING and entry.placement.start <= project.now:
                booked = entry.placement  # A job at risk may have been booked a second ago, as GPUs came free.
                delay = project.now - booked.start
                assert project.start(entry.id).placement == replace(booked, end=booked.end + delay)
        assert busiest(open_entries(project)) <= 8
    assert len(promised) > 8
    assert not promised & {entry.id for entry in open_entries(project)}


def test_host_memory_is_held_by_waiting_and_running_jobs(tmp_path, store_url):
    project = Project(tmp_path, store_url)
    project.write_fleet(site("texas", pool={"gpus_per_node": 8, "memory_gb_per_node": 100}))
    needs = {"gpus": 1, "memory_gb": 40, "speeds": (("H100", 2),)}
    project.submit("running", **needs)
    project.start("running")

    assert project.submit("waiting", **needs).placement.start == T0
    assert project.submit("third", **needs).placement.start == T0 + 30 * MINUTE
