import json
import subprocess
import sys

import pytest

from slackwater.cli.project import FEATURES
from slackwater.config import load_fleet, load_policy
from slackwater.signals.kinds import GENERATED
from testkit.projects import HOUR, Project, site
from testkit.tools import CHECKOUT


def test_help_loads_none_of_the_heavy_libraries():
    probe = "import sys, slackwater.cli; print({'airflow', 'pandas', 'sqlalchemy', 'kubernetes'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True).stdout == "set()\n"


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def test_init_writes_what_batch_jobs_need_and_adds_features_later(slackwater, tmp_path):
    assert slackwater("init", tmp_path)[0] == 0
    config, base = tmp_path / "include/config", files_in(tmp_path)
    assert load_policy(config / "policy.yaml", load_fleet(config / "fleet.yaml")).allow.images == ()
    assert base == {
        *(f"dags/slackwater_{name}.py" for name in ("ingest", "forecast", "plan", "sweep")),
        *(f"include/config/{name}.{kind}" for name in ("fleet", "policy") for kind in ("yaml", "schema.json")),
        ".gitignore",
    }

    assert slackwater("init", tmp_path, "--with", "submit,helm")[0] == 0
    assert (tmp_path / ".env").stat().st_mode & 0o077 == 0
    mine = [tmp_path / name for name in (".env", "dags/slackwater_submit_job.py", "include/config/fleet.yaml")]
    for path in mine:
        path.write_text("mine")
    assert slackwater("init", tmp_path, "--with", "all")[0] == 0
    assert {path.read_text() for path in mine} == {"mine"}
    shipped = {f"include/{name}" for name in files_in(CHECKOUT / "include") if name.startswith(("config", "deploy"))}
    assert files_in(tmp_path) >= shipped | {f"dags/{path.name}" for path in CHECKOUT.glob("dags/*.py")}
    assert "Did you mean 'queue'" in slackwater("init", tmp_path, "--with", "qeueu")[1]
    assert [name for name in FEATURES if name not in slackwater("init", "--help")[1]] == []


def test_a_new_project_passes_doctor_with_one_site_that_has_only_a_tariff(slackwater, tmp_path):
    slackwater("init", tmp_path)
    tariff = {"name": "tariff", "type": "tariff", "options": {"zone": "OHIO", "timezone": "UTC", "price_per_kwh": 0.09}}
    fleet = {"version": 1, "sites": [site("ohio")], "feeds": [tariff]}
    (tmp_path / "include/config/fleet.yaml").write_text(json.dumps(fleet))

    code, printed = slackwater("doctor", "--home", tmp_path, "--json")
    assert (code, {one["level"] for one in json.loads(printed)}) == (0, {"ok", "note"})
    assert "go by price alone" in printed


def test_init_overwrites_nothing_and_writes_nothing_halfway(slackwater, tmp_path):
    (tmp_path / "docker-compose.yaml").write_text("mine")
    code, printed = slackwater("init", tmp_path, "--with", "compose")
    assert (code, "already has docker-compose.yaml" in printed) == (1, True)

    (tmp_path / "docker-compose.yaml").rename(tmp_path / "include")
    code, printed = slackwater("init", tmp_path)
    assert (code, "cannot be written" in printed) == (1, True)
    assert [path.name for path in tmp_path.iterdir()] == ["include"]


def test_init_names_a_kubeconfig_that_it_cannot_use(slackwater, tmp_path):
    (tmp_path / "config").write_text("not: [a kubeconfig")
    code, printed = slackwater("init", tmp_path / "new", "--from-kubeconfig", tmp_path / "config")
    assert (code, (tmp_path / "new").exists()) == (1, False)
    assert f"{tmp_path / 'config'}: cannot be used as a kubeconfig" in printed


def test_status_and_explain_show_the_plan_the_runner_up_and_the_receipt(slackwater, tmp_path):
    project = Project(tmp_path, now=None)
    project.prices("TEXAS", [100, 100, 100, 10, 100], start=project.clock() - HOUR, source=GENERATED)
    project.submit("[bold]waits")
    project.now = project.clock()
    project.submit("done", slack=0 * HOUR)
    project.start("done")
    project.finish("done", after=HOUR)

    code, status = slackwater("status", "--home", tmp_path)
    assert code == 0
    assert all(text in status for text in ("0 running, 1 waiting", "dag.[bold]waits", "GENERATED", "no values"))
    explained = slackwater("explain", "[bold]", "--home", tmp_path)[1]
    assert all(text in explained for text in ("runner-up:", "baseline:", project.ledger.config.policy_hash))
    assert "Saving: 0.00 USD" in slackwater("explain", "dag.done", "--home", tmp_path)[1]
    assert slackwater("explain", "dnoe", "--home", tmp_path) == (
        1,
        "error: No job or task is called 'dnoe'. Did you mean 'done'?\n",
    )


def test_status_outside_a_project_says_so_and_creates_nothing(slackwater, tmp_path):
    code, printed = slackwater("status", "--home", tmp_path)
    assert (code, "fleet.yaml: cannot be read" in printed, list(tmp_path.iterdir())) == (1, True, [])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--from", "2023-06-21T01:58:00Z"], "go together"),
        (["--scenario", "nowhere", "--from", "2023-06-21T01:58"], "no time zone"),
        (["--scenario", "nowhere", "--from", "2023-06-21T01:58Z"], "nowhere/fleet.yaml: cannot be read"),
        (["--port", "70000"], "Port 70000 cannot be used"),
        ([], "is not empty, and no demo made it"),
    ],
)
def test_the_demo_refuses_bad_input_and_leaves_a_users_folder_alone(slackwater, tmp_path, arguments, message):
    (tmp_path / "dags").mkdir()
    code, printed = slackwater("demo", "--home", tmp_path, "--port", 0, *arguments)
    assert (code, message in printed) == (1, True)
    assert [path.name for path in tmp_path.iterdir()] == ["dags"]


def test_standalone_refuses_a_store_that_another_airflow_may_use(slackwater, tmp_path, monkeypatch):
    assert "slackwater init" in slackwater("standalone", "--home", tmp_path)[1]
    slackwater("init", tmp_path)
    monkeypatch.setenv("AIRFLOW__SLACKWATER__STORE_URL", f"sqlite:///{tmp_path}/shared.db")
    code, printed = slackwater("standalone", "--home", tmp_path)
    assert (code, "Another store is set" in printed, (tmp_path / "airflow").exists()) == (1, True, False)
