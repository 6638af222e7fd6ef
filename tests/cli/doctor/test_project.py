"""The fleet's endpoints, and sites whose clusters cannot be reached."""

import json

import pytest

from slackwater.cli.doctor.checks import examine
from slackwater.cli.doctor.context import CheckContext
from slackwater.errors import InputError
from slackwater.feeds.secrets import Credentials
from testkit.http import Response, serve
from testkit.projects import Project, site
from tests.cli.doctor.objects import LARGE, command

CHAT = {"name": "chat", "home": "texas", "slo": {"p95_ms": 900}}
SMALL = {"gpu_memory_gb": 24, "gpus_per_node": 4}


def results(project, connections=None):
    found = examine(CheckContext(project.settings, project.now, (connections or {}).get))
    return [result for result in found if result.name]


SLEEPS = {"replicas": {"min": 0}, "scaling": {}}


@pytest.mark.parametrize(
    ("name", "bad", "good"),
    [
        ("unknown-round-trip", {"sites": ["ohio"]}, {"sites": ["virginia"]}),
        ("no-pool-for-endpoint", {"gpus": 8}, {"gpus": 4}),
        ("cannot-wake", SLEEPS | {"scaling": {"cold_start": "20m"}}, SLEEPS),
        ("model-too-big", {"model": {"source": LARGE}}, {"model": {"source": LARGE}, "gpus": 2}),
    ],
)
def test_an_endpoint_that_its_sites_cannot_serve_is_a_problem(tmp_path, name, bad, good):
    project = Project(tmp_path)
    sites = site("texas", pool=SMALL, rtt_ms={"virginia": 30}), site("virginia"), site("ohio")
    for changes, expected in ((bad, [name]), (good, [])):
        project.write_fleet(*sites, endpoints=[CHAT | changes])
        assert [result.name for result in results(project) if result.level == "problem"] == expected


def test_an_endpoint_that_only_an_unchecked_proxy_could_wake_is_noted(tmp_path):
    project = Project(tmp_path)
    project.write_fleet(site("texas", kubernetes_conn_id="absent"), endpoints=[CHAT | SLEEPS])
    assert {"cannot-wake", "no-traffic-metrics"} <= {result.name for result in results(project)}


@pytest.fixture
def server():
    with serve(lambda _: Response(status=401)) as server:
        yield server


def kubeconfig(server):
    cluster = {"name": "a", "cluster": {"server": server.url}}
    context = {"name": "a", "context": {"cluster": "a", "user": "a"}}
    return {"current-context": "a", "clusters": [cluster], "contexts": [context], "users": [{"name": "a", "user": {}}]}


def test_a_site_out_of_reach_is_a_note_and_the_ambient_kubeconfig_is_never_used(tmp_path, monkeypatch, server):
    project = Project(tmp_path)
    (tmp_path / "ambient").write_text(json.dumps(kubeconfig(server)))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "ambient"))
    project.write_fleet(*(site(name, kubernetes_conn_id=name) for name in ("absent", "bare", "refused")))
    connections = {"bare": Credentials()}
    assert [(one.level, one.name) for one in results(project, connections)] == [("note", "cluster-unreachable")] * 3
    assert server.requests == []
    connections["refused"] = Credentials(extra={"kube_config": json.dumps(kubeconfig(server))})
    assert "The cluster answered 401" in results(project, connections)[-1].text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["--context", "a"], "needs --kubeconfig"), (["--kubeconfig", "none.yaml"], "none.yaml: no such file")],
)
def test_a_cluster_must_be_named_in_full(arguments, cause):
    with pytest.raises(InputError, match=cause):
        command(*arguments)
