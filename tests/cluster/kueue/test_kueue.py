"""Jobs under Kueue: its real controller with SLACKWATER_TEST_KUEUE, and otherwise a stand-in."""

from contextlib import ExitStack
from datetime import timedelta

import pytest
from airflow.sdk.exceptions import AirflowException

from slackwater.batch.jobs import RunOutcome
from slackwater.cli.doctor.kueue import check_kueue
from slackwater.clusters.draft import draft_sites
from slackwater.kube import QUEUE_LABEL
from slackwater.reporting.store.job_list import job_rows
from slackwater_airflow.tasks.reconcile import sweep
from testkit.tools import wait_for
from testkit.workloads import job_set
from tests.cluster.kueue.queues import QUEUE, kueue_queue
from tests.cluster.kueue.real import JOBSET_VARIABLE, folder_of, real_jobset
from tests.cluster.pod_jobs import BOTH, cheap, fleet_sites, is_running, outcomes
from tests.cluster.ranks import THEN_WAIT_IN_THE_FIRST_RUN, holding_gpus, template, wait_until_nothing_is_left

KUEUE = {"kueue": {"local_queue": QUEUE}}
PREEMPTED_ONCE = [("texas", RunOutcome.PREEMPTED), ("texas", RunOutcome.SUCCEEDED)]


@pytest.fixture(scope="module")
def queue(clusters):
    with ExitStack() as undo:
        if folder_of(JOBSET_VARIABLE):
            undo.enter_context(real_jobset(clusters["texas"]))
        yield undo.enter_context(kueue_queue(clusters["texas"]))


@pytest.fixture(autouse=True)
def _texas_has_kueue(project, clusters, queue, monkeypatch):
    monkeypatch.setattr("slackwater_airflow.pods.admission.ADMISSION_LAG", timedelta(seconds=1))
    project.write_fleet(fleet_sites(clusters, **KUEUE)[0], fleet_sites(clusters)[1])


def waits_for_quota(state):
    return state.run and "insufficient unused quota" in (state.run.queued or "")


def preempt(queue, task):
    """An urgent workload takes the quota until the task's has been sent again."""
    queue.add("urgent", 8, urgent=True)
    task.run_until(lambda state: state.run and state.run.number == 2 and waits_for_quota(state))
    queue.remove("urgent")


def test_ranks_keep_their_place_in_a_full_queue_and_a_preemption_uses_no_retry(project, clusters, queue, pod_task):
    queue.add("first", 8)
    queue.wait_until_admitted("first")
    assert sweep(project.ledger).problems == []
    task = pod_task(THEN_WAIT_IN_THE_FIRST_RUN, nodes=2, gpus=8, interruptible=True, schedule_timeout_seconds=2)
    task.start().run_until(waits_for_quota)
    with project.ledger.reading() as tx:
        assert "It waits in Kueue's queue research. Kueue says: " in job_rows(tx, [task.job_id])[0].queued
    with pytest.raises(TimeoutError):
        task.wait(3)

    queue.remove("first")
    task.run_until(is_running)
    preempt(queue, task)
    task.finish()

    assert (outcomes(project), task.try_number) == (PREEMPTED_ONCE, 1)
    assert "Preempted to accommodate" in project.find("pod").runs[0].detail
    wait_until_nothing_is_left(clusters)


def test_a_pod_with_its_own_queue_label_starts_over_after_a_preemption(project, clusters, queue, pod_task):
    project.write_fleet(*fleet_sites(clusters))
    script = 'case $HOSTNAME in *-1) trap "exit 0" TERM; sleep 600 & wait;; esac'
    task = pod_task(script, labels={QUEUE_LABEL: QUEUE}).start().run_until(is_running)
    preempt(queue, task)
    task.finish()

    assert (outcomes(project), task.try_number) == (PREEMPTED_ONCE, 1)


def test_a_job_leaves_the_queue_when_only_another_site_can_keep_it_on_time(project, queue, pod_task):
    cheap(project, "TEXAS")
    queue.add("first", 8)
    queue.wait_until_admitted("first")
    pod_task(sites=BOTH, duration="40m", deadline="55m", schedule_timeout_seconds=2).run()

    assert outcomes(project) == [("texas", RunOutcome.NOT_STARTED), ("virginia", RunOutcome.SUCCEEDED)]
    assert "left Kueue's queue" in project.find("pod").runs[0].detail


def test_admitted_and_pending_workloads_count_as_capacity_but_our_own_count_once(project, clusters, queue, pod_task):
    texas = clusters["texas"]
    cheap(project, "TEXAS")
    pod_task("sleep 600", gpus=2, termination_grace_period=0).start().run_until(is_running)
    queue.add("first", 4)
    queue.wait_until_admitted("first")

    def available():
        assert sweep(project.ledger).problems == []
        with project.ledger.reading() as tx:
            return next(limit.gpus for limit in tx.capacity().limits if limit.site == "texas")

    wait_for(lambda: available() == 4, "the admitted workload to count")
    queue.add("second", 3)
    wait_for(lambda: available() == 1, "the pending workload to count")
    assert project.submit("next", gpus=1, sites=tuple(BOTH), slack=timedelta(0)).placement.site == "virginia"

    fleet, cluster = project.ledger.config.fleet, texas.cluster(texas.airflow_kubeconfig)
    assert [one.level for one in check_kueue(fleet.site("texas"), cluster, [texas.namespace])] == ["ok"]
    assert [one.name for one in check_kueue(fleet.site("texas"), cluster, ["other"])][:1] == ["kueue-queue-missing"]
    assert [one.name for one in check_kueue(fleet.site("virginia"), cluster, [])] == ["kueue-not-named"]
    assert draft_sites(texas.kubeconfig)[0].keys["pools"][0]["kueue"] == KUEUE["kueue"]


def tune(region, script):
    return job_set((2, 1, template(region.shell_image, script, 4)), metadata={"name": "tune"})


@pytest.mark.skipif(not folder_of(JOBSET_VARIABLE), reason=f"{JOBSET_VARIABLE} is not set")
def test_a_job_set_runs_is_preempted_and_fails_under_its_real_controller(
    project, clusters, queue, workload_task, capfd
):
    texas = clusters["texas"]
    rank = "PET_NODE_RANK=$(echo $HOSTNAME | cut -d- -f3); PET_MASTER_ADDR=tune-set0-0-0.tune; PET_MASTER_PORT=80"
    task = workload_task(tune(texas, rank + THEN_WAIT_IN_THE_FIRST_RUN), interruptible=True)
    task.start().run_until(is_running)
    preempt(queue, task)
    task.finish()

    job = project.find("pod").request.job
    assert (job.gpus, job.nodes, outcomes(project), task.try_number) == (8, 2, PREEMPTED_ONCE, 1)
    assert "rank 0 was found" in capfd.readouterr().out

    with pytest.raises(AirflowException, match="The JobSet failed"):
        workload_task(tune(texas, "exit 3"), task_id="other").run()
    assert holding_gpus(clusters) == []
