import ast
import re
from datetime import UTC, datetime

import pytest
from airflow.dag_processing.dagbag import DagBag
from airflow.plugins_manager import get_plugin_info
from airflow.providers_manager import ProvidersManager
from airflow.sdk import DAG
from airflow.serialization.serialized_objects import DagSerialization

from slackwater.errors import InputError
from slackwater_airflow import ShiftedPodOperator
from slackwater_airflow.plugin import next_time
from testkit.tools import CHECKOUT

COPIED = [path for path in (CHECKOUT / "dags").rglob("*.py") if path.parent.name != "demo"]
"""The files of which users keep copies. The demo writes its own anew at each run."""


@pytest.fixture(scope="module")
def dags():
    """Parsed with no project, store or connection."""
    bag = DagBag(dag_folder=CHECKOUT / "dags")
    assert bag.import_errors == {}
    return bag.dags


def test_airflow_finds_the_provider_and_the_plugin():
    assert "slackwater" in ProvidersManager().providers
    assert "slackwater" in [plugin["name"] for plugin in get_plugin_info()]


def test_assets_link_ingest_to_forecast_to_plan(dags):
    def produced(dag_id):
        return [asset.name for task in dags[dag_id].tasks for asset in task.outlets]

    def consumed(dag_id):
        return [asset.name for asset in dags[dag_id].timetable.asset_condition.objects]

    assert produced("slackwater_ingest") == consumed("slackwater_forecast") == ["slackwater_signals"]
    assert produced("slackwater_forecast") == consumed("slackwater_plan") == ["slackwater_forecasts"]


def test_every_shipped_dag_can_be_stored_and_the_demo_stays_out(dags):
    assert {"slackwater_sweep", "slackwater_submit_job"} <= dags.keys()
    assert "slackwater_demo" not in dags
    assert all(DagSerialization.to_dict(dag)["dag"]["tasks"] for dag in dags.values())


@pytest.mark.parametrize("path", sorted((CHECKOUT / "dags").glob("*/*.py")), ids=lambda path: path.stem)
def test_the_demo_and_the_examples_parse(path):
    bag = DagBag(dag_folder=path)
    assert bag.import_errors == {}
    (dag,) = bag.dags.values()
    assert DagSerialization.to_dict(dag)["dag"]["tasks"]


@pytest.mark.parametrize("path", sorted(COPIED), ids=lambda path: path.stem)
def test_a_shipped_file_imports_only_public_names(path):
    rows = re.findall(r"^\| `(slackwater[\w.]*)` \| (.*?) \|", (CHECKOUT / "docs/public.md").read_text("utf-8"), re.M)
    public = {f"{module}.{name}" for module, names in rows for name in re.findall(r"\w+", names)}
    imported = {
        f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    }
    assert {name for name in imported if name.startswith("slackwater")} - public == set()


def test_the_operator_takes_default_args_and_can_be_mapped():
    with DAG(dag_id="mapped", schedule=None, default_args={"duration": "1h", "namespace": "batch"}) as dag:
        single = ShiftedPodOperator(task_id="one", image="x", deadline="4h")
        ShiftedPodOperator.partial(task_id="many", image="x", deadline="4h").expand(gpus=[1, 2])

    assert (single.duration, single.namespace, single.startup_timeout_seconds) == ("1h", "batch", 1200)
    assert len(DagSerialization.to_dict(dag)["dag"]["tasks"]) == 2


def test_a_mistyped_override_is_refused_when_the_dag_is_parsed():
    with pytest.raises(InputError, match="Did you mean 'image'"):
        ShiftedPodOperator(task_id="a", duration="1h", deadline="2h", site_overrides={"texas": {"imgae": "x"}})


def test_the_next_time_macro_follows_a_clock_change():
    assert next_time(datetime(2030, 3, 30, 12, tzinfo=UTC), "08:00", "Europe/Berlin") == "2030-03-31T06:00:00Z"
