"""Manifests as people save them, and input that is no manifest."""

import copy
import json
import random

import pytest
import yaml

from slackwater.cli.doctor.manifests import files, parsing
from slackwater.cli.doctor.manifests.checks import examine_files
from slackwater.errors import InputError
from tests.cli.doctor.objects import (
    AWS,
    EAGER,
    LARGE,
    TEAM_TAINT,
    TYPE,
    affinity,
    budget,
    command,
    make,
    model,
    need,
    plain,
    pool,
    service,
    together,
)

BAD = together(pool(taint=TEAM_TAINT), service(tolerations=[{"key": "other"}]))
YAML = yaml.safe_dump_all(BAD)
FORMS = {
    "documents": YAML.encode(),
    "windows": YAML.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": YAML.encode("utf-16"),
    "helm": ("---\n# Source: a.yaml\n---\n" + YAML + "---\n\n# empty\n").encode(),
    "list": yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": BAD}).encode(),
    "json": json.dumps({"kind": "List", "note": "\N{GRINNING FACE}", "items": BAD}, indent="\t").encode(),
    "jq": "\n".join(json.dumps(one, indent=2) for one in BAD).encode(),
    "guide": f"# Guide: GPUs\n\n```bash\nkubectl: [\n```\nThen:\n```yaml\n{YAML}```\nDone: yes: no\n".encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_finding_at_its_line(tmp_path, form):
    path = tmp_path / "all.yaml"
    path.write_bytes(FORMS[form])
    lines = FORMS[form].decode("utf-16" if form == "powershell" else "utf-8").splitlines()
    (line,) = (number for number, text in enumerate(lines, 1) if "tolerations" in text)
    result = command(path)
    assert result.exit_code == 1
    assert result.output.startswith(f"problem {path}, line {line}: InferenceService chat: [missing-toleration] It has")
    assert "Fix: Add to spec.tolerations: {key: team, operator: Exists" in result.output
    assert result.output.endswith("Problems: 1.\n")


@pytest.mark.parametrize(
    ("found", "api_version", "is_noted"),
    [
        (service(), "inference.llmkube.io/v1alpha1", True),
        (service(), "serving.kserve.io/v1beta1", False),
        (pool(), "Karpenter.sh/v1", True),
        (plain(), "app/v1", True),
        (plain(), "v1", True),
        (plain("Job"), "batch.volcano.sh/v1alpha1", False),
    ],
)
def test_a_misspelt_group_is_noted_and_another_projects_is_not(found, api_version, is_noted):
    result = command("-", stdin=yaml.safe_dump(found | {"apiVersion": api_version}))
    assert result.exit_code == 0
    assert (f"[not-checked] Its apiVersion is {api_version}" in result.output) == is_noted


def test_anchors_and_merges_are_followed():
    text = yaml.safe_dump_all(together(service(resources=None))) + "  base: &b {gpu: 2}\n  resources: {<<: *b}\n"
    assert "[too-few-gpus] One pod asks for 2" in command("-", stdin=text).output


def test_a_folder_is_checked_as_one_without_its_patches_and_other_files(tmp_path):
    for index, one in enumerate(together()):
        (tmp_path / f"{index}.yml").write_text(yaml.safe_dump(one))
    (tmp_path / "values.yaml").write_text("replicas: 3\n")
    (tmp_path / "patch.yaml").write_text(yaml.safe_dump(make("karpenter.sh/v1", "NodePool", "gpu", {"weight": 5})))
    (tmp_path / "kustomization.yaml").write_text("patches: [{path: ./patch.yaml}]\n")
    assert command(tmp_path).output == "ok      manifests: objects read: 4\nNo problems found.\n"
    assert command(*tmp_path.glob("*.yml"), tmp_path / "kustomization.yaml").exit_code == 0


def test_each_folder_s_workloads_meet_its_own_pool_and_model(tmp_path):
    for name, objects in {"a": together(), "b": together(model(LARGE), pool("g6e.2xlarge"))}.items():
        (tmp_path / name).mkdir()
        for index, one in enumerate(objects):
            (tmp_path / name / f"{index}.json").write_text(json.dumps(one))
    assert command(tmp_path).output == "ok      manifests: objects read: 8\nNo problems found.\n"


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "holds no Kubernetes object"),
        (b"Dear all,\nno.\n", "holds no Kubernetes object"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\xff\xfe", "bad.yaml"),
        (b"kind: Pod\nspec: [\n", "line 3: [unreadable-file] not valid YAML"),
        (b"spec:\n\tx: 1\n", "line 2: [unreadable-file] not valid YAML: it is indented with a tab"),
        (
            b"metadata:\n  name: {{ .Release.Name }}\n",
            "line 2: [unreadable-file] a key must be plain text. Is it a templ",
        ),
        (b"kind: Pod\nkind: Job\n", "Put a line with --- between two objects"),
        (b"kind: Pod\nmetadata: {name: a}\n", "apiVersion is required"),
        (b"a: &a [*a]\n", "has no complete anchor"),
        (b"[" * 100_000, "line 1: [unreadable-file]"),
        (b"- " * 100_000, "nested more than 100 levels"),
        (BOMB.encode(), f"more than {parsing.MAX_VALUES:,} values"),
        (
            b"apiVersion: v1\nkind: Pod\nspec:\n  containers: x\n",
            "line 4: Pod: [invalid-manifest] spec.containers should",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named_and_stops_no_other_file(tmp_path, content, cause):
    (tmp_path / "bad.yaml").write_bytes(content)
    result = command(tmp_path / "bad.yaml", "-", stdin=yaml.safe_dump_all(together(service(replicas=11))))
    assert result.exit_code == 1
    assert cause in result.output
    assert "[invalid-service]" in result.output
    assert result.output.endswith("Problems: 2.\n")


def test_a_missing_file_and_too_many_bytes_are_refused(tmp_path):
    assert "cannot be read: No such file" in command(tmp_path / "none.yaml").output
    with (tmp_path / "huge.yaml").open("wb") as file:
        file.truncate(100 * files.MAX_BYTES)
    with pytest.raises(InputError, match="past the limit of 20,000,000 bytes"):
        command(tmp_path / "huge.yaml")


def test_output_holds_no_control_character_and_no_signed_url():
    named = service(replicas=11)
    named["metadata"]["name"] = "a\x1b]0;title\x07"
    output = command("-", stdin=json.dumps(together(named, model(LARGE + "?token=hunter2")))).output
    assert "InferenceService a?]0;title?: [model-too-big]" in output
    assert "hunter2" not in output


ODD = [None, "", "x", "Never", "true", -1, 0, 1.5, 1e308, "9" * 5000, "²", "1e99Ei", True, [], [None], [[]], {}]
ODD += [{"a": None}, [{}], ["x"], "9999999999h", "0b", "Gt", {"limits": {"nvidia.com/gpu": "1e99"}}]


def places(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from places(value[key])


def test_mangled_manifests_give_findings_and_never_an_exception(tmp_path):
    rng, path, seen = random.Random(6), tmp_path / "mangled.json", set()
    node = make("v1", "Node", "n", {"taints": []}, labels={TYPE: "g5.xlarge", "nvidia.com/gpu.memory": "23028"})
    node["status"] = {"allocatable": {"cpu": "4", "memory": "14Gi", "nvidia.com/gpu": "1"}}
    sound = together(
        pool(need(f"{AWS}family", "g5"), capacity=["spot"], disruption=EAGER | {"budgets": [{"nodes": "1"}]}),
        model(LARGE, {"count": 1, "layers": 90, "memory": "40Gi"}, quantization="Q4_K_M"),
        service(disruption={"protectStartup": False}, nodeSelector={TYPE: "g5.xlarge"}, extraArgs=["-ngl", "70"]),
        plain(mark="1m", affinity=affinity(need(f"{AWS}gpu-memory", "9", operator="Gt"))),
        budget("other"),
        node,
    )
    for _ in range(120):
        objects = json.loads(json.dumps(sound))
        for holder, key in rng.sample(list(places(objects)), rng.randint(1, 4)):
            holder[key] = copy.deepcopy(rng.choice(ODD))
        raw = bytearray(json.dumps(objects).encode())
        if rng.random() < 0.15:
            raw[rng.randrange(len(raw))] = rng.randrange(256)
        path.write_bytes(raw)
        for result in examine_files(files.ManifestFiles.read([path])):
            assert result.level == "ok" or (result.subject.startswith(str(path)) and result.name and result.text)
            seen.add(result.name)
    assert seen >= {"invalid-manifest", "unreadable-file", "model-too-big", "consolidation-during-load"}
