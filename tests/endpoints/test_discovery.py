import pytest
from kubernetes.client import ApiClient, Configuration

from slackwater.config import Fleet
from slackwater.endpoints.annotations import annotations_of, endpoint_from
from slackwater.endpoints.discovery import discover
from slackwater.endpoints.placement.classes import classify
from slackwater.errors import InputError
from slackwater.kube.objects import Cluster
from testkit.http import Response, serve
from tests.endpoints.watching import Watching, three_sites

FLEET = Fleet.model_validate({"version": 1, "sites": three_sites()})
ROUTER = "{type: httproute, site: texas, name: chat, backends: {texas: chat, virginia: chat-east}}"
NOTES = {"llm.slo.latency_p95_ms": "800", "llm.migration.tolerant": "true", "slackwater/router": ROUTER}


def deployment(replicas, notes=NOTES, **metadata):
    container = {"resources": {"limits": {"nvidia.com/gpu": "2", "cpu": "4"}}, "ports": [{"containerPort": 8000}]}
    template = {"metadata": {"annotations": notes}, "spec": {"containers": [container]}}
    metadata |= {"name": "chat", "namespace": "llm"}
    return {"kind": "Deployment", "metadata": metadata, "spec": {"replicas": replicas, "template": template}}


def found(notes=NOTES, replicas=(3, 0), earlier=None):
    copies = {site: deployment(count, notes) for site, count in zip(("texas", "virginia"), replicas, strict=True)}
    return endpoint_from(FLEET, copies, earlier)


def test_annotations_describe_an_endpoint_whose_home_outlasts_a_move():
    chat = found(NOTES | {"llm.slo.latency_p95_ms": " 800ms\n", "llm.migration.tolerant": "True"})
    assert (chat.allowed_sites, chat.gpus, chat.port, chat.slo.p95_ms) == (("texas", "virginia"), 2, 8000, 800)
    assert classify(FLEET, chat).move_class == "safe"
    assert found(replicas=(0, 3), earlier=chat).home == "texas"


def test_a_sidecars_gpus_count():
    chat = deployment(1)
    sidecar = {"restartPolicy": "Always", "resources": {"requests": {"nvidia.com/gpu": "1"}}}
    chat["spec"]["template"]["spec"]["initContainers"] = [sidecar]
    assert endpoint_from(FLEET, {"texas": chat, "virginia": deployment(0)}).gpus == 3


def test_an_inference_service_is_found_and_its_deployment_is_not():
    spec = {"podAnnotations": NOTES, "resources": {"gpu": 4}}
    metadata = {"name": "chat", "namespace": "llm", "annotations": {"llm.slo.latency_p95_ms": "500"}}
    chat = endpoint_from(FLEET, {"texas": {"kind": "InferenceService", "metadata": metadata, "spec": spec}})
    assert (chat.kind, chat.gpus, chat.slo.p95_ms) == ("InferenceService", 4, 500)
    assert annotations_of(deployment(1, ownerReferences=[{"controller": True}])) == {}
    assert annotations_of(deployment(1, {"llm.migration.tolerant": "true"})) == {}


@pytest.mark.parametrize(
    ("notes", "expected"),
    [
        (NOTES | {"slackwater/stateful": "true"}, "risky"),
        (NOTES | {"llm.data-gravity": "large", "slackwater/data-gb": "80"}, "risky"),
        (NOTES | {"llm.data-gravity": "large"}, "impossible"),
        (NOTES | {"slackwater/sites": "texas"}, "impossible"),
        ({"llm.slo.latency_p95_ms": "800", "slackwater/router": ROUTER}, "impossible"),
    ],
)
def test_annotations_set_the_class(notes, expected):
    assert classify(FLEET, found(notes)).move_class == expected


@pytest.mark.parametrize(
    ("key", "text", "cause"),
    [
        ("llm.slo.latency_p95_ms", "fast", "llm.slo.latency_p95_ms: should be a valid number"),
        ("llm.slo.latency_p95_ms", "nan", "llm.slo.latency_p95_ms: should be a finite number"),
        ("llm.migration.tolerant", "flase", "llm.migration.tolerant: should be a valid boolean"),
        ("llm.data-gravity", "lrage", "Did you mean 'large'"),
        ("slackwater/sites", "virginia, california", "slackwater/router backends: has no entry for california"),
        ("slackwater/home", "mars", "no annotated copy in 'mars'"),
        ("slackwater/router", "{type: [", "slackwater/router: should be YAML or JSON"),
        ("slackwater/router", "{a: &a [1], b: *a}", "no aliases"),
        ("slackwater/router", ROUTER.replace("site: texas", "site: texsa"), "Did you mean 'texas'"),
    ],
)
def test_a_bad_annotation_is_named_with_its_object(key, text, cause):
    with pytest.raises(InputError, match="Deployment llm/chat in texas") as raised:
        found(NOTES | {key: text})
    assert cause in str(raised.value)


def test_a_home_is_never_guessed():
    with pytest.raises(InputError, match="could be texas or virginia"):
        found(replicas=(1, 1))
    assert found(NOTES | {"slackwater/home": "virginia"}, replicas=(1, 1)).home == "virginia"


def test_a_proxy_s_page_in_the_place_of_one_cluster_holds_up_no_other(tmp_path):
    def listing(request):
        items = [deployment(3)] if "deployments" in request.path else []
        return Response({"items": items, "metadata": {"resourceVersion": "1"}})

    connected = {name: {"kubernetes_conn_id": name} for name in ("texas", "virginia")}
    project = Watching(tmp_path).set_up(sites=three_sites(**connected))
    with serve(listing) as texas, serve(lambda request: Response("<html>Sign in</html>")) as virginia:
        urls = {"texas": texas.url, "virginia": virginia.url}
        done = discover(project.ledger, lambda site: Cluster(ApiClient(Configuration(host=urls[site.name]))))
    assert done.found == ["chat"]
    assert done.problems == ["virginia: The cluster did not answer: the reply is not JSON. Is a proxy in the way?"]
