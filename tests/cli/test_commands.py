import subprocess
import sys

import pytest

from slackwater.cli import main
from slackwater.config import load_fleet, load_policy
from slackwater.signals.kinds import GENERATED
from testkit.projects import HOUR, Project


@pytest.fixture
def slackwater(monkeypatch, capsys):
    def run(*arguments):
        """The exit code, and all that was printed."""
        monkeypatch.setattr(sys, "argv", ["slackwater", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, "".join(capsys.readouterr())

    return run


def test_help_loads_none_of_the_heavy_libraries():
    probe = "import sys, slackwater.cli; print({'airflow', 'pandas', 'sqlalchemy', 'kubernetes'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True).stdout == "set()\n"


def test_init_writes_a_valid_project_with_private_secrets(slackwater, tmp_path):
    assert slackwater("init", tmp_path / "new")[0] == 0

    config = tmp_path / "new/include/config"
    assert load_policy(config / "policy.yaml", load_fleet(config / "fleet.yaml")).allow.images == ()
    assert (tmp_path / "new/dags/slackwater_plan.py").exists()
    assert (tmp_path / "new/.env").stat().st_mode & 0o077 == 0


def test_init_overwrites_nothing_and_writes_nothing_halfway(slackwater, tmp_path):
    (tmp_path / "docker-compose.yaml").write_text("mine")
    code, printed = slackwater("init", tmp_path)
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
