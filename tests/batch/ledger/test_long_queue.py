"""What an admission reads in bulk, or leaves unread, must not change what fits."""

import random
from dataclasses import replace

import pytest

from slackwater.batch.jobs import JobState
from slackwater.batch.ledger.store import jobs
from slackwater.planner import planner
from slackwater.planner.capacity import CapacityTimeline
from slackwater.planner.model import hold_of
from slackwater.planner.planned_job import PoolIndex
from testkit.projects import HOUR, MINUTE, Project, site


@pytest.fixture
def project(tmp_path, store_url):
    project = Project(tmp_path, store_url)
    project.write_fleet(site("texas", 16, {"gpus_per_node": 8, "memory_gb_per_node": 100}), site("virginia"))
    project.write_policy(teams={"ml": {"max_gpus": 12}, "ops": {"max_gpus": 24}})
    rng, ledger = random.Random(1), project.ledger
    with project.store.write() as tx:
        for number in range(40):
            needs = {"gpus": rng.choice([1, 2, 4, 8]), "team": rng.choice([None, "ml"]), "sites": ("texas", "virginia")}
            needs |= {"memory_gb": rng.choice([0, 40.5]), "watts": rng.choice([(), (("H100", 500.0),)])}
            request = project.request(f"job-{number}", rng.choice([20, 60, 95]) * MINUTE, 30 * HOUR, **needs)
            jobs.save_job(tx, request, request.job, JobState.WAITING)
    ledger.replan()
    return project


def test_holds_read_in_bulk_take_the_same_room_as_one_by_one(project):
    project.now += 7 * MINUTE
    with project.ledger.reading() as tx:
        queue, pools = jobs.WaitingJobs(tx, without="job-0"), PoolIndex(tx.capacity())
        waiting, (bulk, apart) = queue.bookings(), queue.in_bulk([("virginia", "h100")], watts=True)
    single, mixed = CapacityTimeline(pools), CapacityTimeline(pools)
    single.add([hold_of(each.job, each.placement) for each in waiting], waiting=True)
    mixed.add([*bulk, *(hold_of(each.job, each.placement) for each in apart)], waiting=True)

    assert apart == [each for each in waiting if each.job.watts or each.placement.site == "virginia"]
    assert 0 < len(apart) < len(waiting)
    assert (single.free == mixed.free).all()


def test_in_a_long_queue_an_urgent_job_moves_its_neighbours_and_reads_no_others(project, monkeypatch):
    ledger, read_all = project.ledger, jobs.WaitingJobs.bookings
    monkeypatch.setattr(planner, "LONG_QUEUE", 40)
    monkeypatch.setattr(jobs.WaitingJobs, "bookings", lambda _: pytest.fail("read the whole queue"))
    urgent = project.request("urgent", 2 * HOUR, HOUR, team="ops")
    with ledger.reading() as tx:
        advice = tx.advise(replace(urgent.job, id="asked"))

    assert ledger.submit(urgent).placement == advice.placement
    with ledger.reading() as tx:
        waiting = read_all(jobs.WaitingJobs(tx))
        assert planner.fits(tx.capacity(), waiting)
    assert all(each.placement.end <= each.job.deadline for each in waiting)
    assert any("make room for urgent" in ledger.reason(each.job.id) for each in waiting)
