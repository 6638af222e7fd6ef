import re
from pathlib import Path

import pytest
import yaml

from slackwater.cli.doctor.manifests.checks import examine_files
from slackwater.cli.doctor.manifests.files import ManifestFiles
from slackwater.config import Fleet, load_fleet
from slackwater.errors import InputError
from slackwater.kube import DO_NOT_DISRUPT
from testkit.projects import site
from testkit.rendering import Example


@pytest.fixture
def example(tmp_path):
    return Example(tmp_path)


@pytest.fixture(scope="module")
def rendered(tmp_path_factory):
    return Example(tmp_path_factory.mktemp("rendered")).render()


def requirements(node_pool):
    return {one["key"].rpartition("/")[2]: one["values"] for one in node_pool["template"]["spec"]["requirements"]}


def test_each_rented_pool_is_a_node_pool_that_its_own_pods_select_and_tolerate(rendered):
    node_pools = rendered.specs("virginia", "NodePool")
    core, batch = node_pools.values()
    assert requirements(core) == {"capacity-type": ["on-demand"], "instance-type": ["g6e.xlarge"]}
    assert requirements(batch) == {"capacity-type": ["spot"], "instance-type": ["g6.xlarge"]}
    assert (core["limits"], batch["limits"]) == ({"nvidia.com/gpu": "4"}, {"nvidia.com/gpu": "32"})
    assert rendered.specs("texas", "NodePool") == rendered.specs("texas", "EC2NodeClass") == {}

    fleet = load_fleet(rendered.config / "fleet.yaml")
    assert Fleet.model_validate_json(fleet.model_dump_json()) == fleet
    for pool in fleet.site("virginia").pools:
        labels = {name: spec["template"]["metadata"]["labels"] for name, spec in node_pools.items()}
        (name,) = [name for name in labels if pool.node_selector.items() <= labels[name].items()]
        assert name == f"slackwater-{pool.name}"
        (taint,), (toleration,) = node_pools[name]["template"]["spec"]["taints"], pool.tolerations
        assert (toleration.key, toleration.operator, toleration.effect) == (taint["key"], "Exists", taint["effect"])


def test_a_pools_own_selector_toleration_and_quota_shape_its_node_pool(example):
    del example.batch["instance"]
    example.batch |= {"gpu": "NVIDIA A100-80GB", "watts_per_gpu": 400, "gpus_per_node": 8, "gpu_memory_gb": 80}
    example.batch["node_selector"] = {"karpenter.sh/nodepool": "big", "topology.kubernetes.io/zone": "a", "size": "1e3"}
    example.batch["tolerations"] = [{"key": "nvidia.com/gpu", "value": "true"}]
    example.virginia["max_gpus"] = {"spot": 16}

    big = example.render("virginia").specs("virginia", "NodePool")["big"]

    assert requirements(big) == {
        "capacity-type": ["spot"],
        "instance-gpu-name": ["a100"],
        "instance-gpu-count": ["8"],
        "instance-gpu-memory": ["72000"],
        "zone": ["a"],
    }
    assert (big["limits"], big["template"]["spec"]["taints"][0]["value"]) == ({"nvidia.com/gpu": "16"}, "true")
    assert 'size: "1e3"' in (example.out / "virginia/karpenter.yaml").read_text()


def test_an_endpoint_starts_at_home_alone_and_the_base_never_states_its_replicas(rendered):
    first = {site: rendered.specs(f"{site}/first-time", "InferenceService") for site in ("texas", "virginia")}
    assert {site: found["chat"].pop("replicas") for site, found in first.items()} == {"texas": 2, "virginia": 0}
    assert first["virginia"]["summarise"].pop("replicas") == 1
    assert first == {site: rendered.specs(site, "InferenceService") for site in first}

    (chat, summarise), disk = first["virginia"].values(), {"ephemeralStorage": "11Gi"}
    assert (chat["nodeSelector"], chat["resources"]) == (
        {"slackwater/pool": "core"},
        {"gpu": 1, "memory": "8Gi"} | disk,
    )
    assert (summarise["nodeSelector"], summarise["noWarmup"]) == ({"slackwater/pool": "batch"}, True)
    assert (summarise["podAnnotations"][DO_NOT_DISRUPT], summarise["disruption"]) == ("10m", {"protectStartup": False})
    assert [one["metadata"]["name"] for one in rendered.objects("texas") if one["kind"] == "Namespace"] == [
        "slackwater"
    ]


def test_an_old_karpenter_gets_no_protection_in_the_template_where_it_would_never_end(example):
    example.virginia["karpenter"]["version"] = "v1.11.2"
    for spec in example.render("virginia").specs("virginia", "InferenceService").values():
        assert ("podAnnotations" in spec, spec["disruption"]) == (False, {"protectStartup": False})


def test_a_whole_repository_is_left_to_the_runtime_and_a_cpu_endpoint_takes_no_gpu_node(example):
    example.summarise |= {"gpus": 0, "model": {"source": "org/name", "runtime": "vllm", "cpus": 1.5}}
    spec = example.render("virginia").specs("virginia", "InferenceService")["summarise"]
    assert (spec["skipModelInit"], spec["resources"]) == (True, {"cpu": "1500m"})
    assert not {"nodeSelector", "tolerations", "noWarmup"} & spec.keys()


def test_replicas_share_no_volume_never_expire_and_are_drained_one_at_a_time(rendered):
    assert {spec["template"]["spec"]["expireAfter"] for spec in rendered.specs("virginia", "NodePool").values()} == {
        "Never"
    }
    assert rendered.specs("texas", "InferenceService")["chat"]["modelCache"] == {"persistence": "Ephemeral"}
    budgets = rendered.specs("virginia", "PodDisruptionBudget")
    assert (budgets["chat"]["maxUnavailable"], budgets["summarise"]["minAvailable"]) == (1, 1)
    assert budgets["chat"]["selector"] == {"matchLabels": {"inference.llmkube.dev/service": "chat"}}


@pytest.mark.parametrize(
    ("model", "source", "service"),
    [
        ({"source": "org/name", "files": ["a.gguf"]}, "hf://org/name", {"modelCache": {"persistence": "Ephemeral"}}),
        ({"source": "https://huggingface.co/org/name/tree/v2", "files": ["a.gguf"]}, "hf://org/name@v2", {}),
        ({"source": "https://host/a.gguf", "cache_claim": "all"}, None, {"modelCache": {"claimName": "all"}}),
        ({"source": "pvc://claim/a.gguf"}, None, {"modelCache": None}),
        ({"source": "/m/a.gguf", "allow_host_path": True, "cache_claim": "all", "sha256": "0" * 64}, None, {}),
        (
            {"source": "https://huggingface.co/org/name", "runtime": "sglang", "token_secret": "hf"},
            "hf://org/name",
            {"skipModelInit": True, "sglangConfig": {"hfTokenSecretRef": {"name": "hf", "key": "token"}}},
        ),
    ],
)
def test_each_source_is_written_as_llmkube_reads_it(example, model, source, service):
    example.summarise["model"] = model
    spec = example.render("virginia").specs("virginia", "InferenceService")["summarise"]
    assert example.specs("virginia", "Model")["summarise"]["source"] == (source or model["source"])
    assert {key: spec.get(key) for key in service} == service


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"source": "org/name"}, "source: is a repository, and llama.cpp needs a file"),
        ({"source": "hf://org/name/a.gguf"}, "source: is not a repository"),
        ({"source": "a.gguf"}, "source: is not a repository"),
        ({"source": "https://host/folder", "files": ["a.gguf"]}, "files: LLMKube takes these only from"),
        ({"source": "pvc://claim/folder", "files": ["a.gguf"]}, "files: LLMKube takes these only from"),
        ({"source": "org/name", "files": ["*.gguf"]}, "files[0]: must be one file"),
        ({"source": "pvc://claim"}, "source: needs a path after the claim"),
        ({"source": "s3://bucket/a.gguf"}, "source: needs a source_secret"),
        ({"source": "pvc://claim/folder", "runtime": "tgi"}, "source: must be a whole repository for tgi"),
        ({"source": "https://host/a.safetensors", "runtime": "vllm"}, "source: is one file"),
        ({"source": "hf://org/name@v2", "runtime": "vllm"}, "source: has a revision"),
        ({"source": "file:///m/a.gguf"}, "allowedHostPathRoots"),
        ({"source": "/m/a.gguf", "allow_host_path": True}, "Add a cache_claim"),
        ({"source": "https://host/a.gguf", "sha256": "0" * 64}, "sha256: would not be checked"),
        (
            {"source": "org/name", "files": ["a.gguf"], "token_secret": "hf"},
            "token_secret: LLMKube's download sends no",
        ),
        ({"source": "org/name", "runtime": "vllm", "source_secret": "hf"}, "source_secret: is only for an s3"),
        ({"source": "org/name", "runtime": "vllm", "cache_claim": "all"}, "cache_claim: would not be used"),
    ],
)
def test_a_model_that_llmkube_could_not_serve_is_refused_in_the_file_but_not_in_a_stored_fleet(
    tmp_path, model, message
):
    endpoint = {"name": "chat", "home": "texas", "slo": {"p95_ms": 900}, "replicas": {"max": 2}, "model": model}
    fleet = {"version": 1, "sites": [site("texas")], "endpoints": [endpoint]}
    (tmp_path / "fleet.yaml").write_text(yaml.safe_dump(fleet))
    with pytest.raises(InputError, match=rf"fleet.yaml, line \d+: .*{re.escape(message)}"):
        load_fleet(tmp_path / "fleet.yaml")
    assert Fleet.model_validate(fleet).endpoints[0].model.source == model["source"]


def test_only_what_the_fleet_asks_for_is_rendered(example):
    def programs(name):
        return [one["metadata"]["name"] for one in example.objects(name) if one["apiVersion"] == "apps/v1"]

    example.fleet["endpoints"] = [example.embed]
    objects = example.render("texas").objects("texas")
    assert (programs("texas"), len(objects)) == ([], 11)
    assert [one["metadata"]["name"] for one in objects if one["kind"] == "ServiceAccount"] == ["slackwater-airflow"]

    example.embed["replicas"], example.texas["health_url"] = {"min": 0}, "https://texas.test"
    example.fleet["own_pods"] |= {"scheduler": True, "agent": True}
    example.render()
    assert programs("texas") == [f"slackwater-{name}" for name in ("scheduler", "agent", "health", "hold-embed")]
    agents = [example.specs(name, "DaemonSet")["slackwater-agent"] for name in ("texas", "virginia")]
    assert [agent["template"]["spec"].get("runtimeClassName") for agent in agents] == ["nvidia", None]


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("batch", {"node_selector": {"power.stress": "low"}}, "node_selector.power.stress: is a live signal"),
        ("batch", {"node_selector": {"power.price.whole_usd_per_mwh": "0"}}, "is a live signal"),
        ("batch", {"node_selector": {"karpenter.sh/capacity-type": "on-demand"}}, "nodes will have spot"),
        ("batch", {"node_selector": {"kubernetes.io/hostname": "a"}}, "a NodePool may not set"),
        ("batch", {"node_selector": {"team": "a b"}}, "not a legal label"),
        ("batch", {"node_selector": {"topology.kubernetes.io/zone": "a"}}, "also pick the nodes of pool core"),
        ("batch", {"tolerations": [{"key": "nvidia.com/gpu", "effect": "NoExecute"}]}, "do not cover the taint"),
        ("batch", {"resource": "nvidia.com/mig-1g.10gb"}, "Karpenter starts no node"),
        ("batch", {"instance": None, "gpu": "Z9", "watts_per_gpu": 9}, "has no name for 'Z9'"),
        ("summarise", {"critical": True}, "endpoints[1]: No pool of virginia can serve"),
        ("summarise", {"name": "3b"}, "must begin with a letter"),
        ("summarise", {"model": {"source": "https://me:hunter2@host/m.gguf"}}, "holds a password"),
        ("virginia", {"karpenter": {"role": "arn:aws:iam::1:role/nodes"}}, "not an ARN"),
    ],
)
def test_what_could_not_work_is_refused_with_its_line_and_nothing_is_written(example, part, change, message):
    getattr(example, part).update(change)
    with pytest.raises(InputError, match=rf"fleet.yaml, line \d+: .*{re.escape(message)}") as refused:
        example.render("virginia")
    assert "hunter2" not in str(refused.value)
    assert not example.out.exists()


def test_doctor_finds_nothing_in_what_is_rendered_unless_the_user_insists(example, rendered):
    def problems(folder):
        return {one.name for one in examine_files(ManifestFiles.read([folder])) if one.level == "problem"}

    assert problems(rendered.out) == problems(rendered.out / "virginia") == set()
    example.summarise["model"]["memory_gb"] = 40
    with pytest.raises(InputError, match="inference/summarise: One pod asks for 40 GiB of host memory"):
        example.render("virginia")
    assert not example.out.exists()
    assert len(problems(example.render("virginia", despite_doctor=True).out)) == 1


def test_rendering_again_gives_the_same_bytes_and_removes_only_its_own_leftovers(example, rendered, capsys):
    assert example.render().tree() == rendered.tree()
    kept = example.out / "virginia/my-copy.yaml"
    kept.write_bytes((example.out / "virginia/endpoint-summarise.yaml").read_bytes())
    checked_out_on_windows = example.out / "virginia/kustomization.yaml"
    checked_out_on_windows.write_bytes(checked_out_on_windows.read_bytes().replace(b"\n", b"\r\n"))
    example.fleet["endpoints"].remove(example.summarise)

    after = example.render("virginia").tree().keys()

    gone = {Path("virginia", below, "endpoint-summarise.yaml") for below in ("", "first-time")}
    gone.add(Path("virginia/hold-summarise.yaml"))
    assert after == rendered.tree().keys() - gone | {Path("virginia/my-copy.yaml")}
    assert list(example.specs("virginia", "Model")) == ["chat"]
    assert "stays in the cluster" in capsys.readouterr().out


def test_an_edited_file_or_a_failure_halfway_changes_nothing(example, monkeypatch):
    rights = example.render("texas").out / "texas/rights.yaml"
    written = rights.read_text()
    rights.write_text(written + "# mine\n")
    before, example.fleet["own_pods"]["namespace"] = example.tree(), "other"
    with pytest.raises(InputError, match=r"texas/rights.yaml was not written by .* or has been edited"):
        example.render()
    assert example.tree() == before

    def rename_until_the_disk_fails(path, target, rename=Path.rename):
        if target.name == "karpenter.yaml":
            raise OSError(5, "Input/output error")
        return rename(path, target)

    rights.write_text(written)
    before = example.tree()
    monkeypatch.setattr(Path, "rename", rename_until_the_disk_fails)
    with pytest.raises(InputError, match="Input/output error"):
        example.render()
    assert example.tree() == before
