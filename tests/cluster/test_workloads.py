"""Jobs on several nodes, and users' own Jobs, under the real Job controller."""

from datetime import timedelta

import pytest
from airflow.sdk.exceptions import AirflowException

from slackwater.batch.jobs import JobState, RunOutcome
from slackwater.batch.workloads.kinds import JOB
from slackwater.batch.workloads.pod_group import PodGroup
from slackwater.common.times import utcnow
from slackwater_airflow.tasks.reconcile import sweep
from testkit.projects import HOUR, MINUTE, site
from testkit.tasks import Crash
from testkit.tools import wait_for
from testkit.workloads import job as job_manifest
from tests.cluster.pod_jobs import BOTH, UNTIL_STOPPED, cheap, evict, is_running, job_pods, outcomes, round_in_a_while
from tests.cluster.ranks import (
    MEET,
    THEN_WAIT_IN_THE_FIRST_RUN,
    holding_gpus,
    template,
    wait_until_nothing_is_left,
)


@pytest.mark.slow
def test_ranks_meet_are_paused_and_resume_at_a_cheaper_site(project, clusters, pod_task, capfd):
    cheap(project, "TEXAS")
    arguments = {"sites": BOTH, "interruptible": True, "duration": "40m", "deadline": "2h", "do_xcom_push": True}
    script = THEN_WAIT_IN_THE_FIRST_RUN + "\necho $PET_NODE_RANK.5 > /airflow/xcom/return.json"
    task = pod_task(script, nodes=2, gpus=6, termination_grace_period=4, **arguments).start().run_until(is_running)
    second = f"job/{task.xcom['pod_name']}", "--all-pods", "--container=base"
    wait_for(lambda: "rank 0 of 2 has 3 GPUs" in clusters["texas"].kubectl("logs", *second), "the ranks to meet")

    cheap(project, "VIRGINIA")
    assert round_in_a_while(project).pausing == 1
    assert task.finish() == 0.5

    assert outcomes(project) == [("texas", RunOutcome.PAUSED), ("virginia", RunOutcome.SUCCEEDED)]
    assert (task.try_number, project.find("pod").remaining.duration) == (1, 30 * MINUTE)
    assert capfd.readouterr().out.count("rank 0 was found") == 2
    wait_until_nothing_is_left(clusters)


def test_a_rank_that_fails_stops_the_others_and_its_last_lines_are_logged(project, clusters, pod_task, capfd):
    script = MEET + '[ $PET_NODE_RANK = 0 ] || { sleep 1; echo "loss is NaN"; exit 7; }; sleep 600 & wait $!'
    with pytest.raises(AirflowException, match=r"exited with code 7.* It was rank 1"):
        pod_task(script, nodes=2).run()

    assert (outcomes(project), holding_gpus(clusters)) == ([("texas", RunOutcome.FAILED)], [])
    assert "loss is NaN" in capfd.readouterr().out


def test_when_a_node_is_taken_away_no_rank_keeps_its_gpus(project, clusters, pod_task, monkeypatch):
    texas, pool = clusters["texas"], {"gpus_per_node": 8}
    monkeypatch.setattr("slackwater_airflow.pods.runner.RETRY_BACKOFF", timedelta(0))
    project.write_fleet(site("texas", gpus=16, pool=pool, kubernetes_conn_id="k8s_texas"))
    with texas.real_node() as (node, _):
        task = pod_task(THEN_WAIT_IN_THE_FIRST_RUN, nodes=2, gpus=16, interruptible=True, schedule_timeout_seconds=3)
        task.start().run_until(is_running)
        placed = {pod.spec.node_name: pod.metadata.name for _, pod in job_pods(clusters)}
        assert placed.keys() == {texas.node, node}

        texas.kubectl("cordon", node)
        evict(texas, placed[node])
        task.run_until(lambda state: state.run and state.run.number == 2)
        assert not {*placed.values()} & {*holding_gpus(clusters)}
        task.run_until(lambda state: state.run and state.run.outcome)
        wait_for(lambda: not holding_gpus(clusters), "the rank that had a node to give it up")

        texas.kubectl("uncordon", node)
        task.finish()
    ended = [outcome for _, outcome in outcomes(project)]
    assert (ended, task.try_number) == ([RunOutcome.PREEMPTED, RunOutcome.NOT_STARTED, RunOutcome.SUCCEEDED], 1)


def test_a_worker_that_dies_between_the_job_and_its_service_leaves_one_whole_job(project, pod_task, monkeypatch):
    def die(*_):
        monkeypatch.setattr(PodGroup, "create_dependents", create)
        raise Crash

    create = PodGroup.create_dependents
    monkeypatch.setattr(PodGroup, "create_dependents", die)
    task = pod_task(MEET, nodes=2, retries=1)
    with pytest.raises(Crash):
        task.start()

    task.run()
    assert outcomes(project) == [("texas", RunOutcome.SUCCEEDED)]


def test_the_sweep_stops_all_ranks_of_a_task_that_is_gone(project, clusters, pod_task):
    task = pod_task(UNTIL_STOPPED, nodes=2).start().run_until(is_running)
    task.state = "failed"

    wait_for(lambda: sweep(project.ledger).closed, "the sweep to close the job")
    assert (project.find("pod").state, holding_gpus(clusters)) == (JobState.CANCELLED, [])


def test_a_users_job_is_booked_from_its_manifest_and_keeps_its_name(project, clusters, workload_task, capfd):
    texas = clusters["texas"]
    pods = template(texas.shell_image, 'echo "index $JOB_COMPLETION_INDEX of {{ run_id }}"', 3)
    spec = {"completionMode": "Indexed", "completions": 2, "parallelism": 2, "ttlSecondsAfterFinished": 0}
    spec |= {"suspend": True}
    task = workload_task(job_manifest(pods, {"name": "mine"}, **spec), on_finish_action="keep_pod")
    task.run()

    job = project.find("pod").request.job
    assert (job.gpus, job.nodes, outcomes(project)) == (6, 2, [("texas", RunOutcome.SUCCEEDED)])
    assert "index 0 of run" in capfd.readouterr().out
    project.now = utcnow() + HOUR
    assert sweep(project.ledger).pods_deleted == []
    kept = texas.cluster().get(JOB.resource, "mine", texas.namespace)
    assert kept["spec"]["template"]["spec"]["nodeSelector"] == {"topology.kubernetes.io/region": "texas"}

    with pytest.raises(AirflowException, match='"mine" already exists'):
        workload_task(job_manifest(pods, {"name": "mine"}), task_id="other").run()
    assert texas.cluster().get(JOB.resource, "mine", texas.namespace)["metadata"]["uid"] == kept["metadata"]["uid"]


@pytest.mark.parametrize(
    ("script", "cause"), [("exit 3", "Job failed. BackoffLimitExceeded"), (UNTIL_STOPPED, "max_runtime")]
)
def test_a_users_job_that_fails_or_runs_too_long_fails_the_task(clusters, workload_task, script, cause):
    manifest = job_manifest(template(clusters["texas"].shell_image, script, 1), backoffLimit=0)
    with pytest.raises(AirflowException, match=cause):
        workload_task(manifest, duration="1s", max_runtime="1s" if "max" in cause else "1h").run()
    wait_until_nothing_is_left(clusters)
