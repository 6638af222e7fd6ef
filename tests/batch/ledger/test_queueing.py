"""Kueue's quota as capacity, and the choice between its queue and another pool."""

from datetime import timedelta

import pytest

from slackwater.kube.state import KueueQuota, NodeState, PoolState
from testkit.projects import HOUR, MINUTE, Project, busiest, site

BOTH = ("texas", "virginia")


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    project.write_fleet(site("texas", gpus=16, pool={"kueue": {"local_queue": "gpus"}}), site("virginia"))
    project.prices("TEXAS", [10] * 48)
    project.prices("VIRGINIA", [90] * 48)
    return project


def observe(project, available, total=16):
    node = NodeState(name="node", gpus=16, usable=True, foreign=total - available, jobs={})
    project.ledger.observe(
        "texas", {"h100": PoolState(nodes=[node], quota=KueueQuota(total=total, available=available))}
    )


def queued(project, name, **job):
    project.submit(name, **job)
    entry = project.ledger.claim(name)
    assert entry.open_run.placement.site == "texas"
    return project.ledger.report(entry.request, entry.open_run.model_copy(update={"queued": "No quota."}))


def test_jobs_are_booked_within_the_quota(project):
    observe(project, available=8, total=8)
    assert busiest([project.submit(name) for name in "abc"]) == 8


def test_a_job_avoids_a_full_queue_if_it_has_another_site_and_joins_it_at_once_if_not(project):
    observe(project, available=0)
    assert project.submit("movable", sites=BOTH).placement.site == "virginia"

    project.submit("pinned")
    project.ledger.replan()
    entry = project.ledger.claim("pinned")
    assert (entry.open_run.placement.start, entry.at_risk) == (project.now, False)
    assert "joins Kueue's queue at texas/h100" in entry.open_run.reason


def test_a_waiting_job_joins_the_queue_when_others_fill_it(project):
    project.prices("TEXAS", [90] * 6 + [10] * 42)
    observe(project, available=16)
    assert project.submit("job").placement.start == project.now + 6 * HOUR

    observe(project, available=0)
    project.ledger.replan()
    assert project.placement("job").start == project.now


def test_no_more_joins_the_queue_than_its_quota_and_no_work_that_kueue_might_not_see(project):
    observe(project, available=0, total=8)
    assert busiest([project.submit(name) for name in "ab"]) == 8
    assert project.submit("too-large", gpus=12).placement is None
    assert project.submit("gated", starts_pod=False).placement is None


def test_a_queued_job_stays_until_only_the_slack_for_an_overrun_is_left_elsewhere(project):
    queued(project, "job", sites=BOTH, slack=3 * HOUR)
    assert project.ledger.time_in_queue("job") == 150 * MINUTE
    project.now += 150 * MINUTE
    assert project.ledger.time_in_queue("job") == timedelta(0)


def test_a_queued_job_never_leaves_for_a_pool_that_has_no_room(project):
    queued(project, "pinned")
    assert project.ledger.time_in_queue("pinned") is None

    project.submit("long", home="virginia", sites=("virginia",), duration=9 * HOUR, slack=timedelta(0))
    project.start("long")
    queued(project, "job", sites=BOTH, slack=HOUR)
    assert project.ledger.time_in_queue("job") == 9 * HOUR


def test_a_queued_job_is_taken_out_of_the_queue_for_a_power_limit(project):
    queued(project, "job")
    project.write_fleet(site("texas", gpus=16, max_kw=1, pool={"kueue": {"local_queue": "gpus"}}), site("virginia"))
    project.ledger.replan()
    assert project.ledger.entry("job").stop_reason
