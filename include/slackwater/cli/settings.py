"""Finds the project and the store that Airflow uses, so that the command needs no setting of its own."""

import configparser
import os
import subprocess
import sys
from pathlib import Path

from slackwater.common.settings import HOME_VARIABLE, Settings
from slackwater.errors import InputError

_VARIABLES = "AIRFLOW__SLACKWATER__"
_INDIRECT = ("store_conn_id", "store_url_cmd", "store_url_secret")
"""The options that only Airflow itself can turn into a URL."""
_WAIT_SECONDS = 120


def load_settings(home: Path | None) -> Settings:
    """The project is `home`, or else the one that the environment names, this folder, or Airflow's.

    Airflow's store is used unless Airflow runs another project, so `--home` never acts on that one's jobs.
    """
    here = Settings.load(home)
    airflow_home = _airflow_home(here.home)
    options = _airflow_options(airflow_home)
    airflows = Settings.load(options.get("home") or os.environ.get(HOME_VARIABLE) or airflow_home)
    is_named = bool(os.environ.get(HOME_VARIABLE) or os.environ.get(f"{_VARIABLES}HOME"))
    if home is None and (is_named or (_is_project(airflows) and not _is_project(here))):
        here = airflows
    if _is_project(airflows) and airflows.home.resolve() != here.home.resolve():
        return here
    is_indirect = any(name in options for name in _INDIRECT)
    return Settings.load(here.home, _ask_airflow(airflow_home) if is_indirect else options.get("store_url"))


def _is_project(settings: Settings) -> bool:
    return settings.fleet_path.exists()


def _airflow_home(project: Path) -> Path:
    usual = project if (project / "airflow.cfg").exists() else "~/airflow"
    return Path(os.environ.get("AIRFLOW_HOME") or usual).expanduser()


def _airflow_options(airflow_home: Path) -> dict[str, str]:
    """The `[slackwater]` options that are set. They are read here, because importing Airflow takes seconds."""
    path = Path(os.environ.get("AIRFLOW_CONFIG") or airflow_home / "airflow.cfg").expanduser()
    parser = configparser.ConfigParser(strict=False)
    try:
        if path.exists():
            parser.read_string(path.read_text("utf-8"))
        options = dict(parser["slackwater"]) if "slackwater" in parser else {}
    except (OSError, UnicodeError, configparser.Error) as error:  # The error's own text may quote a password.
        cause = getattr(error, "strerror", None) or type(error).__name__
        raise InputError(f"{path}: cannot be read ({cause}), so the store that Airflow uses is unknown.") from None
    for name, value in os.environ.items():
        if name.startswith(_VARIABLES):
            options[name.removeprefix(_VARIABLES).lower()] = value
    return {name: os.path.expandvars(value) for name, value in options.items() if value}


def _ask_airflow(airflow_home: Path) -> str | None:
    command = [sys.executable, "-P", "-m", "slackwater_airflow.print_store"]
    environment = os.environ | {"AIRFLOW_HOME": str(airflow_home)}
    try:
        said = subprocess.run(command, capture_output=True, text=True, timeout=_WAIT_SECONDS, env=environment).stdout
    except subprocess.TimeoutExpired:
        said = ""
    kind, _, text = said.rstrip("\n").rpartition("\n")[2].partition(": ")
    if kind == "store":
        return text or None
    cause = text if kind == "problem" else "Run this where `airflow connections list` works."
    raise InputError(f"Airflow could not be asked for the store that its [slackwater] options name. {cause}")
