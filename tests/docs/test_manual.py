"""The manual's examples work, its links lead somewhere, and its reference matches the code.

One file, so that Airflow and the backtest are imported once.
"""

import importlib
import inspect
import json
import math
import os
import re
import shlex
from datetime import datetime, timedelta
from pathlib import Path
from textwrap import indent
from urllib.parse import unquote, urlsplit

import pytest
import yaml
from airflow.dag_processing.dagbag import DagBag
from airflow.serialization.serialized_objects import DagSerialization
from typer.testing import CliRunner

import slackwater_airflow
from slackwater.cli import app
from slackwater.cli.project import project_files, write_project
from slackwater.config import Fleet, Policy, Site, load_fleet, load_policy
from slackwater.config.endpoints import Endpoint
from slackwater.config.profiles import Profile, load_profile
from slackwater.feeds.registry import FleetFeeds
from slackwater_airflow.operators.base import JobOperator
from slackwater_airflow.provider import get_provider_info
from tests.docs import generate
from tests.docs.pages import DOCS, PAGES, anchors, commands, examples, inline, merged, save

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: f"{page.parent.name}/{page.name}")


def named_in(*pages):
    """Each word that those pages, or else any, set as code."""
    paths = [DOCS / page for page in pages] or PAGES
    return {word for path in paths for span in inline(path, "code_inline") for word in re.findall(r"\w+", span.content)}


def links(page):
    targets = [one.attrs["href"] for one in inline(page, "link_open")] + [
        one.attrs["src"] for one in inline(page, "image")
    ]
    found = [urlsplit(unquote(target)) for target in targets]
    return [((page.parent / one.path).resolve() if one.path else page, one.fragment) for one in found if not one.scheme]


@each_page
def test_every_link_and_anchor_resolves(page):
    assert [(to.name, at) for to, at in links(page) if not to.exists() or (at and at not in anchors(to))] == []


def test_the_index_leads_to_every_page():
    assert set(DOCS.rglob("*.md")) - {to for to, _ in links(DOCS / "README.md")} == {DOCS / "README.md"}


@each_page
def test_every_command_and_option_exists(page):
    tree = generate.command_tree()
    for words in commands(page):
        name = max((known for known in tree if tuple(words[: len(known)]) == known), key=len)
        command, rest = tree[name], words[len(name) :]
        options = {"--help", *(option for param in command.params for option in param.opts)}
        assert {word.partition("=")[0] for word in rest if word.startswith("--")} <= options, words
        if hasattr(command, "list_commands") and rest:
            assert rest[0].isupper() or rest[0] in options, words


def test_every_make_target_exists():
    spans = [span.content for page in PAGES for span in inline(page, "code_inline")]
    named = set(re.findall(r"^make ([a-z-]+)", "\n".join([*spans, *(one.text for one in examples("sh"))]), re.M))
    targets = re.findall(r"^(?:\.PHONY:|LANES :=) (.*)", (DOCS.parent / "Makefile").read_text(), re.M)
    assert {"demo", "test"} <= named <= set(" ".join(targets).split())


def test_every_dag_and_param_that_a_command_triggers_exists():
    lines = [line for example in examples("sh") for line in example.lines]
    runs = re.findall(r"airflow dags trigger (slackwater_\w+) +--conf '(.*)'", "\n".join(lines))
    assert runs
    for dag_id, conf in runs:
        assert json.loads(conf).keys() <= set(generate.shipped_dags()[dag_id].params)


def test_the_generated_parts_are_current():
    stale = [page.name for page in PAGES if generate.current(text := page.read_text("utf-8")) != text]
    assert stale == [], "Run: python -m tests.docs.generate"


def test_the_reference_names_every_dag_argument_option_and_key():
    def keys(model):
        schema = model.model_json_schema()
        return {key for one in (schema, *schema["$defs"].values()) for key in one.get("properties", ())}

    signatures = (inspect.unwrap(one.__init__) for one in (JobOperator, slackwater_airflow.ShiftedPodOperator))
    arguments = {name for one in signatures for name in inspect.signature(one).parameters} - {"self", "kwargs"}
    assert "deadline" in arguments
    assert arguments - named_in("reference/operators.md") == set()
    assert generate.shipped_dags().keys() - named_in("reference/dags.md") == set()
    assert get_provider_info()["config"]["slackwater"]["options"].keys() - named_in("operations/deployment.md") == set()
    assert (keys(Fleet) | keys(Policy)) - named_in("reference/configuration.md") == set()


def test_the_public_names_exist_and_the_examples_import_no_others():
    rows = re.findall(r"^\| `(slackwater[\w.]*)` \| (.*?) \|", (DOCS / "public.md").read_text("utf-8"), re.M)
    public = {module: set(re.findall(r"\w+", names)) for module, names in rows}
    assert "slackwater_airflow" in public
    for name, names in public.items():
        module = importlib.import_module(name)
        assert set(getattr(module, "__all__", names)) == names
        assert [one for one in names if not hasattr(module, one)] == []
    for example in examples("python"):
        for name, names in re.findall(r"^from (slackwater\S*) import (.*)", example.text, re.M):
            assert set(names.split(", ")) <= public[name], example


# What a part of a DAG, and the forecaster's example, take for granted.
SURROUNDINGS = """
from datetime import timedelta

import pandas as pd
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG

from slackwater_airflow import CheapWindowSensor, ShiftedPodOperator

history = newer_history = pd.Series(range(48), pd.date_range("2030-01-01", periods=48, freq="h", tz="UTC"))
covariates = history.to_frame("wind")
with DAG(dag_id="example", schedule=None):
    train = EmptyOperator(task_id="train")
"""


@pytest.mark.parametrize("example", examples("python"), ids=str)
def test_every_python_example_parses_as_a_dag(example, tmp_path):
    text = example.text if "DAG(" in example.text else SURROUNDINGS + indent(example.text, "    ")
    (tmp_path / "example.py").write_text(text)
    bag = DagBag(dag_folder=tmp_path / "example.py")

    assert bag.import_errors == {}
    (dag,) = bag.dags.values()
    assert DagSerialization.to_dict(dag)["dag"]["tasks"]


def as_fleet(part):
    """A part of fleet.yaml, put where it belongs. None if it is none."""
    if isinstance(part, list):
        return {"feeds": part}
    if part.keys() <= Fleet.model_fields.keys() and not isinstance(part.get("endpoints"), dict):
        return part
    for model, key, name in ((Site, "sites", "texas"), (Endpoint, "endpoints", "chat")):
        if part.keys() <= model.model_fields.keys():
            return {key: [{"name": name} | part]}
    return None


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    """A project's configuration, with the profile that examples name."""
    folder = tmp_path_factory.mktemp("project")
    write_project(folder, {name: text for name, text in project_files().items() if name.startswith("include/config")})
    (folder / "include/config/profiles").mkdir()
    (profile,) = examples("yaml", pages=[DOCS / "reference/inference.md"])
    (folder / "include/config/profiles/chat.yaml").write_text(profile.text)
    return folder / "include/config"


@pytest.mark.parametrize("example", examples("yaml"), ids=str)
def test_every_yaml_example_loads_with_the_real_models(example, config):
    part, path = yaml.safe_load(example.text), config / "example.yaml"
    if fleet := as_fleet(part):
        whole = yaml.safe_load((config / "examples/fleet-endpoints.yaml").read_text())
        path.write_text(yaml.safe_dump(fleet if "version" in fleet else merged(whole, fleet)))
        feeds = FleetFeeds(path)
        assert all(feeds.open(entry.name) for entry in load_fleet(path).feeds)
    elif part.keys() <= Policy.model_fields.keys():
        path.write_text(yaml.safe_dump({"version": 1} | part))
        assert load_policy(path) != Policy(version=1) or "retention" in part
    elif part.keys() <= Profile.model_fields.keys():
        path.write_text(example.text)
        assert load_profile(path).gpu_types
    else:
        of_another_file = example.file and Path(example.file).name not in ("fleet.yaml", "policy.yaml")
        assert "spec" in part or of_another_file, "It has a key that no model knows."


def needs_a_server(words):
    return words[1] in ("demo", "standalone", "draft-site") or (words[1] == "explain" and "--endpoint" not in words)


def follow(*pages):
    """Do as the pages say, leaving out what needs Airflow or a cluster. Gives what each command printed."""
    printed = {}
    for example in examples(pages=[DOCS / page for page in pages]):
        if example.file:
            save(example, Path())
        for line in example.lines if example.language == "sh" else ():
            if line.startswith("mkdir "):
                Path(line.removeprefix("mkdir ")).mkdir()
            elif line.startswith("cd "):
                os.chdir(line.removeprefix("cd "))
            elif line.startswith("slackwater ") and not needs_a_server(shlex.split(line)):
                command, _, file = line.partition(" > ")
                result = CliRunner().invoke(app, shlex.split(command)[1:], catch_exceptions=False)
                assert result.exit_code == 0, f"{example}: {line}\n{result.output}"
                printed[command] = Path(file).write_text(result.stdout) if file else result.output
    return printed


def test_the_backtest_guide_goes_from_a_download_to_a_saving(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = ['"MTU (CET/CEST)","Day-ahead Price [EUR/MWh]","Currency","BZN|DE-LU"']
    for hour in range(72):  # Generated, in ENTSO-E's layout: dear in the evening.
        start, end = (datetime.fromisoformat("2026-03-02") + timedelta(hours=hour + more) for more in (0, 1))
        rows.append(
            f'"{start:%d.%m.%Y %H:%M} - {end:%d.%m.%Y %H:%M}","{90 + 60 * math.cos((hour - 18) / 3.82):.2f}","EUR"'
        )
    (tmp_path / "prices.csv").write_text("\n".join(rows))

    (tmp_path / "sacct.txt").write_text(
        "JobID|Submit|Elapsed|AllocTRES|NNodes\n7|2026-03-02T16:12:00|02:00:00|gres/gpu=16|2\n"
    )
    (tmp_path / "tasks.csv").write_text(
        "dag_id,task_id,start_date,duration\nnightly,embed_all,2026-03-02 17:00:00+00,3600\n"
    )

    follow("guides/backtest.md")

    slurm, tasks = (json.loads((tmp_path / out / "summary.json").read_text()) for out in ("report", "tasks"))
    assert (slurm["gpu_hours"], tasks["gpu_hours"], len(slurm["slacks"])) == (32, 4, 3)
    assert min(slurm["saving"], tasks["saving"]) > 0
    sample, mine = (json.loads((tmp_path / out / "summary.json").read_text()) for out in ("sample", "mine"))
    assert (sample["slackwater"]["late"], mine["slackwater"]["late"], mine["jobs"]) == (0, 0, 2)
    assert min(sample["saving"], mine["saving"], mine["share_of_possible"]) > 0
    assert "jobs are generated" in sample["notes"][0]
    assert "jobs are generated" in (tmp_path / "sample/report.html").read_text()


def test_the_other_guides_lead_from_a_new_project_to_an_endpoint_that_may_move(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for site in ("TEXAS", "VIRGINIA"):  # They name no cluster, so doctor asks neither Airflow nor a server.
        monkeypatch.setenv(f"AIRFLOW_CONN_K8S_{site}", '{"conn_type": "kubernetes"}')

    guides = ("guides/existing-dag.md", "guides/add-cluster.md", "guides/move-endpoint.md")
    printed = follow("guides/getting-started.md", *guides, "operations/runbook.md")

    assert "to virginia" in printed["slackwater drill grid-stress --site texas"]
    assert "serves at texas. Home is texas (mode: act)" in printed["slackwater explain --endpoint chat"]
    assert "is intact" in printed["slackwater store restore --check nightly.gz"]
    applied = re.findall(r" -[fk] (deploy/\S+)", "".join((DOCS / page).read_text("utf-8") for page in guides))
    assert {Path(name).exists() for name in applied} == {True}
