"""The command finds the project and the store that Airflow uses."""

import pytest

from slackwater.cli.settings import load_settings
from slackwater.errors import InputError
from slackwater_airflow.execution import runtime
from testkit.projects import Project


@pytest.fixture
def home(tmp_path, monkeypatch):
    """Airflow's home. The working folder is no project."""
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path / "airflow"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "airflow").mkdir()
    return tmp_path / "airflow"


def test_airflows_home_and_variables_give_what_a_task_gets(home, tmp_path, monkeypatch):
    Project(home)
    assert load_settings(None) == runtime.settings()
    monkeypatch.setenv("SLACKWATER_HOME", str(home))
    monkeypatch.setenv("SLACKWATER_STORE_URL", "sqlite:///loses.db")
    monkeypatch.setenv("AIRFLOW__SLACKWATER__HOME", str(Project(tmp_path / "named").settings.home))
    monkeypatch.setenv("AIRFLOW__SLACKWATER__STORE_URL", "sqlite:///wins.db")
    assert load_settings(None) == load_settings(tmp_path / "named") == runtime.settings()
    assert runtime.settings().store_url == "sqlite:///wins.db"


def test_airflows_file_is_read_and_its_store_is_not_used_for_another_project(home, tmp_path, monkeypatch):
    ours, other = (Project(tmp_path / name).settings for name in ("ours", "other"))
    (home / "airflow.cfg").write_text(f"[slackwater]\nhome = {ours.home}\nstore_url = postgresql://a:b%%40@db/c\n")
    assert (load_settings(None).home, load_settings(None).store_url) == (ours.home, "postgresql://a:b%40@db/c")
    assert load_settings(other.home) == other
    monkeypatch.chdir(other.home)
    assert load_settings(None) == other

    (home / "airflow.cfg").write_text("store_url = postgresql://a:hunter2@db/c")
    with pytest.raises(InputError, match=r"airflow\.cfg: cannot be read") as raised:
        load_settings(None)
    assert "hunter2" not in str(raised.value)


def test_a_connection_is_resolved_by_airflow_itself(home, monkeypatch):
    monkeypatch.setenv("AIRFLOW__SLACKWATER__STORE_CONN_ID", "store")
    monkeypatch.setenv("AIRFLOW_CONN_STORE", "postgres://ada:p%40ss@127.0.0.1:24001/ledger?sslmode=require")
    assert load_settings(None).store_url == runtime.settings().store_url
    assert "ada:p%40ss@127.0.0.1:24001/ledger?sslmode=require" in runtime.settings().store_url
