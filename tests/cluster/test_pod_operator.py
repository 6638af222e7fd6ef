"""ShiftedPodOperator on real clusters, with Airflow's part played in this process so that it can crash anywhere."""

import signal
import threading
import time

import pytest
from airflow import sdk
from airflow.providers.cncf.kubernetes.callbacks import KubernetesPodOperatorCallback
from airflow.providers.cncf.kubernetes.secret import Secret
from airflow.sdk.exceptions import AirflowException, AirflowSkipException, AirflowTaskTimeout
from kubernetes.client import V1ResourceRequirements

from slackwater.batch.jobs import JobState, RunOutcome
from slackwater.batch.workloads.workload import Workload
from slackwater.kube.api import ClusterError
from slackwater.planner.model import Fallback
from slackwater_airflow.tasks.reconcile import sweep
from testkit.projects import SECOND, store_down
from testkit.tasks import Airflow, Crash
from testkit.tools import wait_for
from tests.cluster.pod_jobs import BOTH, UNTIL_STOPPED, cheap, fleet_sites, is_running, job_pods, outcomes

WRITE_XCOM = "echo '{\"answer\": 42}' > /airflow/xcom/return.json"


def test_the_pod_gets_its_pool_and_its_sites_overrides(project, clusters, pod_task):
    toleration = {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}
    project.write_fleet(*fleet_sites(clusters, tolerations=[toleration]))
    cheap(project, "VIRGINIA")
    task = pod_task(
        'echo "\\"$BUCKET\\"" > /airflow/xcom/return.json',
        sites=BOTH,
        gpus=None,
        container_resources=V1ResourceRequirements(limits={"nvidia.com/gpu": "3", "memory": "64Mi"}),
        env_vars={"BUCKET": "west"},
        site_overrides={"virginia": {"env_vars": {"BUCKET": "{{ 'east' }}"}}},
        max_runtime="10m",
        do_xcom_push=True,
        on_finish_action="keep_pod",
    )

    assert task.run() == "east"
    ((region, pod),) = job_pods(clusters)
    assert region == task.xcom["placement"]["site"] == "virginia"
    assert pod.spec.node_selector == {"topology.kubernetes.io/region": "virginia"}
    assert "nvidia.com/gpu" in [one.key for one in pod.spec.tolerations]
    assert pod.spec.containers[0].resources.limits == {"nvidia.com/gpu": "3", "memory": "64Mi"}
    assert (pod.spec.active_deadline_seconds, project.find("pod").request.job.gpus) == (600, 3)


def double(number):
    return 2 * number


def test_a_decorated_function_runs_in_a_pod_and_returns_its_result(project, clusters, monkeypatch):
    def build():
        job = {"duration": "1m", "deadline": "1h", "home": "texas", "gpus": 1, "not_before": "1s"}
        return sdk.task.shifted(image=clusters["texas"].slackwater_image(), do_xcom_push=True, **job)(double)(
            21
        ).operator

    assert Airflow(monkeypatch, project).task(build).run() == 42
    assert [run.outcome for run in project.find("double").runs] == [RunOutcome.SUCCEEDED]


def test_a_server_beside_the_main_container_runs_in_the_pool_that_the_selector_leaves(project, clusters, pod_task):
    project.write_fleet(*fleet_sites(clusters))
    cheap(project, "VIRGINIA")
    selector = {"topology.kubernetes.io/region": "texas"}
    server = {"name": "server", "image": clusters["texas"].shell_image, "command": ["sh", "-c", UNTIL_STOPPED]}
    server |= {"restartPolicy": "Always", "resources": {"limits": {"nvidia.com/gpu": "8"}}}
    template = {"spec": {"containers": [{"name": "base"}], "initContainers": [server]}}
    pod_task(sites=BOTH, gpus=8, node_selector=selector, pod_template_dict=template, on_finish_action="keep_pod").run()

    ((_, pod),) = job_pods(clusters)
    assert outcomes(project) == [("texas", RunOutcome.SUCCEEDED)]
    assert (pod.spec.node_selector, pod.spec.containers[0].resources.limits) == (selector, None)


def test_a_site_that_lacks_a_secret_is_ruled_out_and_with_none_left_the_error_says_why(project, clusters, pod_task):
    cheap(project, "VIRGINIA")
    task = pod_task(sites=BOTH, secrets=[Secret("env", "KEY", "only-here", "key")], retries=1)
    with pytest.raises(AirflowException, match=r"texas: it has no Secret \S+/only-here; virginia: it has no Secret"):
        task.start()

    clusters["texas"].kubectl("create", "secret", "generic", "only-here", "--from-literal=key=1")
    task.run()
    assert outcomes(project) == [("texas", RunOutcome.SUCCEEDED)]


STEPS = {
    "intent recorded": lambda state: state["run"] and state["run"]["pod"],
    "pod created": lambda state: state["run"] and state["run"]["pod"]["uid"],
    "pod running": lambda state: state["run"] and state["run"]["started_at"],
    "success stored": lambda state: state["run"] and state["run"]["outcome"],
}


@pytest.mark.parametrize("step", [*STEPS, "reply to the creation lost"])
def test_a_crash_at_any_step_runs_the_pod_exactly_once(project, clusters, pod_task, monkeypatch, step):
    created, create = [], Workload.create

    def counted(*arguments, **options):
        created.append(create(*arguments, **options))
        if step not in STEPS:
            raise Crash
        return created[-1]

    monkeypatch.setattr(Workload, "create", counted)
    monkeypatch.setattr("slackwater_airflow.pods.handle.CREATE_TIMEOUT", 2 * SECOND)
    cheap(project, "VIRGINIA")
    task = pod_task(f"sleep 1; {WRITE_XCOM}", sites=BOTH, retries=1, do_xcom_push=True)
    task.task_state.crash_after = STEPS.get(step)
    with pytest.raises(Crash):
        task.run()

    cheap(project, "TEXAS")
    assert task.run() == {"answer": 42}
    assert len(created) == 1
    assert project.find("pod").state is JobState.SUCCEEDED
    wait_for(lambda: not job_pods(clusters), "the pod to be removed")


def test_a_creation_that_goes_through_after_its_request_timed_out_makes_no_second_pod(project, pod_task, monkeypatch):
    create = Workload.create

    def slow(*arguments, **options):
        threading.Timer(2, create, arguments, options).start()
        raise ClusterError("The cluster did not answer.")

    monkeypatch.setattr(Workload, "create", slow)
    pod_task(sites=BOTH).run()
    assert outcomes(project) == [("texas", RunOutcome.SUCCEEDED)]


def test_a_site_with_no_working_connection_is_passed_over_and_a_fixed_name_is_kept(project, pod_task, monkeypatch):
    monkeypatch.delenv("AIRFLOW_CONN_K8S_VIRGINIA")
    cheap(project, "VIRGINIA")
    template = {"metadata": {"name": "fixed"}, "spec": {"containers": [{"name": "base"}]}}
    task = pod_task(sites=BOTH, pod_template_dict=template, random_name_suffix=False)

    task.run()
    assert (outcomes(project), task.xcom["pod_name"]) == ([("texas", RunOutcome.SUCCEEDED)], "fixed")


def test_a_job_that_fits_only_at_a_site_that_is_ruled_out_fails_at_once(project, clusters, pod_task):
    texas, virginia = fleet_sites(clusters)
    texas["pools"][0]["gpus"] = 1
    del virginia["kubernetes_conn_id"]
    project.write_fleet(texas, virginia)

    with pytest.raises(AirflowException, match="has been ruled out"):
        pod_task(sites=BOTH).start()


def test_a_failed_pod_fails_the_try_and_the_retry_is_planned_afresh(project, clusters, pod_task):
    task = pod_task(
        "exit $CODE",
        sites=BOTH,
        retries=1,
        env_vars={"CODE": "3"},
        site_overrides={"virginia": {"env_vars": {"CODE": "0"}}},
    )
    with pytest.raises(AirflowException, match="exited with code 3"):
        task.run()
    deadline = project.find("pod").remaining.deadline
    project.write_fleet(fleet_sites(clusters)[1])

    task.run()
    assert outcomes(project) == [("texas", RunOutcome.FAILED), ("virginia", RunOutcome.SUCCEEDED)]
    assert project.ledger.receipt(task.job_id).deadline == deadline


def test_a_pod_deleted_while_it_runs_has_vanished_even_if_it_exits_with_0(project, clusters, pod_task):
    task = pod_task(UNTIL_STOPPED).start().run_until(is_running)
    clusters["texas"].kubectl("delete", "pod", task.xcom["pod_name"], "--wait=false")

    with pytest.raises(AirflowException, match=r"deleted while it ran|is gone"):
        task.finish()
    assert project.ledger.receipt(task.job_id).state is JobState.VANISHED


def test_a_pod_collected_after_its_success_was_seen_is_a_success(project, clusters, pod_task):
    task = pod_task("sleep 6").start().run_until(is_running)
    event = task.wait()
    clusters["texas"].kubectl("delete", "pod", task.xcom["pod_name"])

    assert task.resume(event).state == "success"
    assert project.ledger.receipt(task.job_id).on_time


def test_a_clear_starts_nothing_until_the_old_pod_in_the_other_region_is_gone(project, clusters, pod_task):
    task = pod_task("sleep 120", sites=BOTH, termination_grace_period=3).start().run_until(is_running)
    old = task.job_id
    cheap(project, "VIRGINIA")
    task.clear()

    assert task.start().job_id == old
    assert [region for region, _ in job_pods(clusters)] == ["texas"]
    task.resume()
    running = [region for region, pod in job_pods(clusters) if not pod.metadata.deletion_timestamp]
    assert (running, project.find(old).state) == (["virginia"], JobState.CANCELLED)


@pytest.mark.parametrize("found_by", ["trigger", "sweep"])
def test_cancelling_stops_the_pod_and_frees_its_gpus(project, clusters, pod_task, found_by):
    task = pod_task(UNTIL_STOPPED).start().run_until(is_running)
    task.kill_trigger("deferred")
    assert sweep(project.ledger).closed == []
    assert job_pods(clusters)[0][1].metadata.deletion_timestamp is None

    if found_by == "trigger":
        task.kill_trigger("failed")
    else:
        task.state = "failed"
        wait_for(lambda: sweep(project.ledger).closed, "the sweep")
    assert (project.find("pod").state, project.find("pod").placement) == (JobState.CANCELLED, None)
    wait_for(lambda: not job_pods(clusters), "the pod to be removed")


@pytest.mark.parametrize("retries", [1, 0])
def test_a_stopping_worker_never_reports_success_and_leaves_the_pod_only_to_a_retry(
    project, clusters, pod_task, retries
):
    task = pod_task("trap 'exit 0' TERM; sleep 8 & wait", deferrable=False, retries=retries).start()
    before = signal.signal(signal.SIGUSR1, lambda *_: task.operator.on_kill())

    def stop_the_worker():
        wait_for(lambda: task.operator._following_log, "the task to follow the log")
        time.sleep(0.5)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    threading.Thread(target=stop_the_worker).start()
    with pytest.raises(AirflowException, match="keeps running" if retries else "deleted pod"):
        task.finish()
    signal.signal(signal.SIGUSR1, before)

    if retries:
        task.run()
    else:
        wait_for(lambda: sweep(project.ledger).closed, "the sweep")
    assert outcomes(project) == [("texas", RunOutcome.SUCCEEDED if retries else RunOutcome.CANCELLED)]


def test_a_pod_that_stays_pending_is_planned_again_without_a_retry(project, clusters, pod_task):
    texas, virginia = fleet_sites(clusters)
    texas["pools"][0]["node_selector"] = {"no-such": "node"}
    project.write_fleet(texas, virginia)

    pod_task(sites=BOTH, schedule_timeout_seconds=2).run()
    assert outcomes(project) == [("texas", RunOutcome.NOT_STARTED), ("virginia", RunOutcome.SUCCEEDED)]
    assert "node affinity/selector" in project.find("pod").runs[0].detail


def test_a_cluster_that_does_not_answer_is_passed_over(project, clusters, pod_task, monkeypatch, tmp_path):
    dead = tmp_path / "dead.kubeconfig"
    live = clusters["texas"].core.api_client.configuration.host
    dead.write_text(clusters["texas"].airflow_kubeconfig.read_text().replace(live, "https://127.0.0.1:1"))
    connection = clusters["texas"].connection().replace(str(clusters["texas"].airflow_kubeconfig), str(dead))
    monkeypatch.setenv("AIRFLOW_CONN_K8S_TEXAS", connection)

    pod_task(sites=BOTH).run()
    assert outcomes(project) == [("texas", RunOutcome.NOT_STARTED), ("virginia", RunOutcome.SUCCEEDED)]


def test_execution_timeout_counts_the_run_and_not_the_wait(project, clusters, pod_task):
    assert pod_task("sleep 2", not_before=7 * SECOND, execution_timeout=6 * SECOND).start().finish() is None

    with pytest.raises(AirflowTaskTimeout):
        pod_task(UNTIL_STOPPED, task_id="slow", execution_timeout=2 * SECOND).run()
    assert project.find("slow").state is JobState.FAILED


def test_max_runtime_stops_a_pod_that_overruns(project, pod_task):
    with pytest.raises(AirflowException, match="DeadlineExceeded"):
        pod_task(UNTIL_STOPPED, duration="2s", max_runtime="6s").run()
    assert project.find("pod").state is JobState.FAILED


def test_an_image_that_cannot_be_had_fails_at_once(pod_task):
    with pytest.raises(AirflowException, match="ErrImageNeverPull"):
        pod_task(image="localhost/absent:1", image_pull_policy="Never").run()


def test_skip_on_exit_code_and_callbacks_work_as_in_the_plain_operator(pod_task):
    steps = []

    class Callback(KubernetesPodOperatorCallback):
        on_pod_manifest_created = staticmethod(lambda **_: steps.append("manifest"))
        on_pod_creation = staticmethod(lambda **_: steps.append("created"))
        on_pod_starting = staticmethod(lambda **_: steps.append("starting"))
        on_pod_completion = staticmethod(lambda **_: steps.append("completed"))

    with pytest.raises(AirflowSkipException):
        pod_task("exit 7", skip_on_exit_code=7, callbacks=Callback, retries=3).run()
    assert steps == ["manifest", "created", "starting", "completed"]


def test_with_the_store_down_the_pod_runs_where_it_was_booked_and_is_recorded_later(project, clusters, pod_task):
    cheap(project, "VIRGINIA")
    task = pod_task(sites=BOTH, not_before=10 * SECOND).start()
    with store_down(project):
        task.finish()

    sweep(project.ledger)
    assert outcomes(project) == [("virginia", RunOutcome.SUCCEEDED)]
    assert Fallback.STORE_DOWN in project.fallbacks(task.job_id)
