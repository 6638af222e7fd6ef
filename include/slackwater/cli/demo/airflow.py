"""A local Airflow on SQLite, as child processes that listen on loopback only."""

import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import psutil
import requests
from filelock import FileLock, Timeout

from slackwater.common.settings import sqlite_url
from slackwater.errors import InputError, SlackwaterError

USER = "admin"
VIEWER = "viewer"
"""A second login, with the same password, with read-only rights."""
COMPONENTS = {
    "api-server": (),
    "dag-processor": (),
    "scheduler": ("--skip-serve-logs",),  # The log servers would listen on every interface.
    "triggerer": ("--skip-serve-logs",),
}
REQUIRED_DAGS = tuple(f"slackwater_{name}" for name in ("ingest", "forecast", "plan", "sweep"))
_DEFAULT_PORT = 8080
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_AIRFLOW = (sys.executable, "-m", "airflow")
_Found = TypeVar("_Found")


class AirflowError(SlackwaterError):
    """The child Airflow failed, or took too long."""


def free_port(wanted: int = 0) -> int:
    """`wanted` if it is free, or any free port for 0."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", wanted))
        except (OSError, OverflowError) as error:
            raise InputError(f"Port {wanted} cannot be used ({error}). Choose another with --port.") from None
        return int(probe.getsockname()[1])


def choose_port(wanted: int | None) -> int:
    """`wanted`, or else Airflow's usual port, or any other if that is taken."""
    if wanted is None:
        with suppress(InputError):
            return free_port(_DEFAULT_PORT)
    return free_port(wanted or 0)


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Create the folder, and keep a second local Airflow out of it."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = FileLock(folder / ".slackwater.lock", timeout=0).acquire()
    except Timeout:
        raise InputError(f"Another Airflow is running in {folder}. Stop it, or choose another --home.") from None
    except OSError as error:
        raise InputError(f"{folder} cannot be used: {error.strerror}.") from None
    with lock:
        yield


@contextmanager
def interruptible() -> Iterator[None]:
    """The first signal to stop raises KeyboardInterrupt. Later ones are ignored, so that Airflow is stopped whole."""

    def interrupt(*_: object) -> None:
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    before = {number: signal.signal(number, interrupt) for number in _STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class LocalAirflow:
    """Runs the DAGs in `project`, and keeps its own files in `project/airflow`. Use it as a context manager."""

    def __init__(self, project: Path, port: int, settings: Mapping[str, str] | None = None) -> None:
        self.home, self.url, self.password = project / "airflow", f"http://127.0.0.1:{port}", secrets.token_urlsafe(12)
        # Whatever Airflow or store the caller's shell is set up for must not leak into this one.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("AIRFLOW", "SLACKWATER", "KUBECONFIG"))}
        self.environment = inherited | self._settings(project, port) | dict(settings or {})
        self._children: dict[str, subprocess.Popen[bytes]] = {}
        self._http = requests.Session()
        self._http.trust_env = False

    def _settings(self, project: Path, port: int) -> dict[str, str]:
        options = {
            "CORE__DAGS_FOLDER": project / "dags",
            "CORE__LOAD_EXAMPLES": False,
            "CORE__PARALLELISM": 8,
            "CORE__SIMPLE_AUTH_MANAGER_USERS": f"{USER}:admin,{VIEWER}:viewer",
            "CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": self.home / "passwords.json",
            "CORE__DAGBAG_IMPORT_TIMEOUT": 120,
            "API__HOST": "127.0.0.1",
            "API__PORT": port,
            "API__BASE_URL": self.url,
            "API__SECRET_KEY": secrets.token_hex(32),
            "API_AUTH__JWT_SECRET": secrets.token_hex(64),
            "DAG_PROCESSOR__REFRESH_INTERVAL": 15,
            "DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": 300,
            "DAG_PROCESSOR__DAG_FILE_PROCESSOR_TIMEOUT": 150,
            "WORKERS__EXECUTION_API_TIMEOUT": 60,  # The first request builds the API, slowly on a busy machine.
            "SLACKWATER__POLL_SECONDS": 2,
        }
        return {f"AIRFLOW__{name}": str(value) for name, value in options.items()} | {
            "AIRFLOW_HOME": str(self.home),
            "SLACKWATER_HOME": str(project),
            "AWS_EC2_METADATA_DISABLED": "true",
            "no_proxy": ",".join(filter(None, ["127.0.0.1", os.environ.get("no_proxy", os.environ.get("NO_PROXY"))])),
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)]),
        }

    @property
    def greeting(self) -> str:
        return (
            f"Airflow is at {self.url}   user: {USER}   password: {self.password}\n"
            f"Slackwater's page: {self.url}/plugin/slackwater   (to only look, log in as {VIEWER})"
        )

    def __enter__(self) -> "LocalAirflow":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop(*self._children)

    def start(self) -> None:
        """Create Airflow's database, start its components, and log in."""
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self.home / "passwords.json").write_text(json.dumps(dict.fromkeys((USER, VIEWER), self.password)))
        self._spawn("migrate", [*_AIRFLOW, "db", "migrate"], self._with_database("migrate"))
        self._finish("migrate")
        for name in COMPONENTS:
            self.start_component(name)
        self.wait_for(self._log_in, "the API server")

    def start_component(self, name: str) -> None:
        self._spawn(name, [*_AIRFLOW, name, *COMPONENTS[name]], self._with_database(name))

    def _with_database(self, name: str) -> dict[str, str]:
        """The environment of a component, with how long it waits for SQLite's lock.

        Airflow's API server writes its audit log on its event loop. If another of its requests holds the lock, both
        stand still until that write gives up. The scheduler dies unless it waits for longer.
        """
        database = f"{sqlite_url(self.home / 'airflow.db')}?timeout={5 if name == 'api-server' else 60}"
        return {"AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": database} | self.environment

    def pid(self, name: str) -> int:
        return self._children[name].pid

    def _spawn(self, name: str, command: Sequence[str], environment: Mapping[str, str]) -> None:
        with (self.home / f"{name}.log").open("ab") as log:
            self._children[name] = subprocess.Popen(
                command,
                env=environment,
                cwd=self.home,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def _finish(self, name: str) -> None:
        if self._children[name].wait():
            raise self._failure(name)
        del self._children[name]

    def stop(self, *names: str, grace: float = 8) -> None:
        """End these components and all that they started, with SIGTERM and then, after `grace` seconds, SIGKILL."""
        children = [self._children.pop(name) for name in names]
        processes = _process_tree(children)
        for child in children if grace else ():
            child.terminate()
        psutil.wait_procs(processes, timeout=grace)
        processes = list({*processes, *_process_tree(children)})
        for process in processes:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(processes, timeout=3)
        for child in children:
            child.poll()

    def wait_for(self, condition: Callable[[], _Found | None], what: str, seconds: float = 300) -> _Found:
        """Poll `condition` and return its first true value. Raises as soon as a component dies."""
        give_up = time.monotonic() + seconds
        while not (found := condition()):
            self.check()
            if time.monotonic() > give_up:
                raise AirflowError(f"Waited {seconds:.0f} s for {what}. Airflow's logs are in {self.home}.")
            time.sleep(0.5)
        return found

    def check(self) -> None:
        for name, child in self._children.items():
            if child.poll() is not None:
                raise self._failure(name)

    def _failure(self, name: str) -> AirflowError:
        log = self.home / f"{name}.log"
        last = log.read_text(errors="replace").strip().splitlines()[-1:]
        return AirflowError(f"Airflow's {name} stopped: {''.join(last)[:300]}\nIts log is {log}.")

    def _log_in(self) -> bool:
        login = {"username": USER, "password": self.password}
        try:
            reply = self._http.post(f"{self.url}/auth/token", json=login, timeout=30)
        except requests.RequestException:
            return False
        if reply.ok:
            self._http.headers["Authorization"] = f"Bearer {reply.json()['access_token']}"
        return reply.ok

    def api(self, method: str, path: str, body: object = None) -> Any:
        """Call Airflow's REST API, below /api/v2."""
        for tries_left in range(4, -1, -1):
            try:
                reply = self._http.request(method, f"{self.url}/api/v2/{path}", json=body, timeout=60)
            except requests.RequestException as error:
                cause = str(error)
            else:
                if reply.ok:
                    return reply.json() if reply.content else None
                cause = f"{reply.status_code} {reply.text[:500]}"
                if reply.status_code < 500:
                    break
            time.sleep(min(tries_left, 1))  # SQLite is sometimes busy.
        raise AirflowError(f"Airflow did not accept {method} {path}: {cause}")

    def wait_for_dags(self, dag_ids: set[str]) -> None:
        """A file that is named after one of them must load. An error in any other is left to Airflow's pages."""

        def parsed() -> bool:
            errors = self.api("GET", "importErrors")["import_errors"]
            if errors := [one for one in errors if Path(one["filename"]).stem in dag_ids]:
                raise AirflowError(f"{errors[0]['filename']} cannot be loaded: {errors[0]['stack_trace']}")
            listed = self.api("GET", f"dags?limit=100&dag_id_pattern={quote('|'.join(dag_ids))}")["dags"]
            return dag_ids <= {dag["dag_id"] for dag in listed}

        self.wait_for(parsed, "the DAGs to be parsed")

    def unpause(self, dag_id: str) -> None:
        self.api("PATCH", f"dags/{dag_id}", {"is_paused": False})

    def trigger(self, dag_id: str, conf: Mapping[str, object] | None = None) -> str:
        """Start a run, and return its id."""
        run_id = f"manual_{secrets.token_hex(4)}"
        self.api("POST", f"dags/{dag_id}/dagRuns", {"dag_run_id": run_id, "logical_date": None, "conf": conf or {}})
        return run_id


def _process_tree(children: list["subprocess.Popen[bytes]"]) -> list[psutil.Process]:
    """Every process in these children's sessions, orphans included, and whatever those have started."""
    sessions, found = {child.pid for child in children}, set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if os.getsid(process.pid) in sessions:
                found |= {process, *process.children(recursive=True)}
    return list(found)
