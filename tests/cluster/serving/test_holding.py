"""The rendered holding proxy behind a real Traefik, with rounds of scaling under Airflow's rights."""

from pathlib import Path

from slackwater.common.times import utcnow
from slackwater.config import load_fleet
from slackwater.config.scaling import Scaling
from slackwater.endpoints.autoscaling.metering import wanted_awake
from slackwater.endpoints.holding.handover import Handover, proxy_state, withdrawn_pods
from slackwater.endpoints.probe import in_flight
from slackwater.endpoints.workload import EndpointWorkload
from testkit.rendering import Example
from testkit.tools import wait_for
from tests.cluster.crds.llmkube import llmkube
from tests.cluster.harness.access import created
from tests.cluster.pod_jobs import remove_pods
from tests.cluster.serving import server
from tests.cluster.serving.fixtures import holding
from tests.endpoints.autoscaling.worlds import Scaled

TO_ZERO = {"replicas": {"min": 0, "max": 2}, "scaling": {"idle_after": "10m", "hold": {"propagation": "2s"}}}


def test_no_request_fails_as_it_goes_to_zero_and_the_proxy_wakes_it_by_itself(deploy, clusters, tmp_path):
    chat = deploy(gpus=1, wait=False)
    as_airflow = {name: region.cluster(region.airflow_kubeconfig) for name, region in clusters.items()}
    project, workload = Scaled(tmp_path, as_airflow, chat.entry(**TO_ZERO), now=utcnow()), chat.workload("texas")
    assert "Nothing could wake it" in project.after(30).reason

    with holding(clusters["texas"], endpoint := chat.endpoint(**TO_ZERO)):
        chat.wait_until_ready("texas")
        (first,) = chat.ready("texas")
        # The stored history says that it is idle, so the load meets every step of the way down.
        with chat.load(rate=20, stream_every=0, timeout=120) as load:
            wait_for(lambda: project.after(1).action == "sleep", "a round that finds no request in flight")
            wait_for(lambda: chat.ready("texas"), "the proxy to start a replica")
            wait_for(lambda: not proxy_state(workload.cluster, endpoint).in_path, "the proxy to leave")
            load.next(10)
        assert load.failures == []
        assert wanted_awake(project.ledger, lambda _: None, lambda site: as_airflow[site.name]) == {chat.name: True}
        assert project.after(1, requests=None).action == "wake"
        assert chat.ready("texas")[0].name != first.name
        assert all(one.leaving for one in withdrawn_pods(workload))


def test_the_rendered_readiness_probe_takes_a_replica_out_without_a_spare_pod(clusters, tmp_path):
    region, example = clusters["texas"], Example(tmp_path)
    example.fleet["endpoints"] = [example.summarise | {"namespace": region.namespace, "home": "texas", "pools": {}}]
    example.fleet["endpoints"][0]["gpus"] = 0
    (service,) = [one for one in example.render("texas").objects("texas") if one["kind"] == "InferenceService"]
    workload = EndpointWorkload(region.cluster(), load_fleet(example.config / "fleet.yaml").endpoints[0])
    container = {
        "image": region.slackwater_image(),
        "command": ["python", "-S", "-c", Path(server.__file__).read_text()],
    }
    container["env"] = [{"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}]
    with llmkube(region, container), created(region, [service]):
        (pod,) = wait_for(
            lambda: [one for one in workload.pods() if one.ready and in_flight(one.url) == 0], "a replica"
        )
        assert Handover(workload, Scaling(hold={"propagation": "0s"})).withdraw(utcnow())
        assert [(one.name, one.ready) for one in workload.pods()] == [(pod.name, False)]
    remove_pods({"texas": region})
