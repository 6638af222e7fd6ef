"""A real PostgreSQL server on loopback. Import `postgres_server` and `postgres_url` into a conftest.py to use it."""

import os
import pwd
import secrets
import signal
import socket
import stat
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from testkit.tools import STATE_VARIABLE, FixtureError, run, tool, wait_for

USER = "slackwater"

# Arguments: a folder closed to other users, the installation inside it, an empty folder, then the command.
# In a private mount namespace, the closed folder is replaced by one that holds the installation alone.
REVEAL = """umask 022 && mount --bind "$2" "$3" && mount -t tmpfs -o mode=755 tmpfs "$1" &&
mkdir -p "$2" && mount --bind "$3" "$2" && shift 3 && exec "$@"
"""


class PostgresServer:
    def __init__(self, folder, user=USER, password=None, flags=()):
        self._folder, self._user, self._flags = folder, user, flags
        self.programs = tool("postgres").resolve().parent
        self._password = password or secrets.token_hex(16)
        self.log = folder / "postgres.log"
        self._process = None
        self._launcher = self._unprivileged() if os.geteuid() == 0 else []
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        password = folder / "password"
        password.write_text(self._password)
        password.chmod(0o644)  # the folder is closed to all but the server's user
        options = ["--auth=scram-sha-256", "--encoding=UTF8", "--no-locale", "--no-sync", f"--pwfile={password}"]
        run(*self._launcher, self.programs / "initdb", f"--username={self._user}", *options, "data", cwd=folder)

    def start(self):
        """Starts the server, always on the same port, unless it is running."""
        if self._process:
            return
        settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "dynamic_shared_memory_type": "mmap",
            "max_connections": 200,
            "fsync": "off",  # commits still survive a crash of the server, though not of the machine
        }
        command = [*self._launcher, self.programs / "postgres", "-D", "data"]
        command += [f"--{name}={value}" for name, value in settings.items()] + list(self._flags)
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log)
        wait_for(self._ready, "PostgreSQL to start")

    def stop(self, *, crash=False):
        """Drops every connection and stops. After `crash=True`, the next start has to recover from the log."""
        if self._process:
            self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self._process.wait()
            self._process = None

    def restart(self, *, crash=False):
        self.stop(crash=crash)
        self.start()

    def create_database(self):
        """Returns the SQLAlchemy URL of a new, empty database."""
        name = f"test_{secrets.token_hex(6)}"
        self._execute(f"CREATE DATABASE {name}")
        return self._url("postgresql+psycopg", name)

    def drop_database(self, url):
        self._execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def run_script(self, path, environment):
        """Runs a file through psql in a new database named after the user, as PostgreSQL's image does at first."""
        self._execute(f"CREATE DATABASE {self._user}")
        url = self._url("postgresql", self._user)
        run(self.programs / "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", f"--file={path}", url, env=environment)

    def _url(self, scheme, database):
        return f"{scheme}://{self._user}:{self._password}@127.0.0.1:{self.port}/{database}"

    def _execute(self, statement):
        import psycopg  # an optional dependency, and this module loads for every test run

        with psycopg.connect(self._url("postgresql", "postgres"), autocommit=True, connect_timeout=10) as connection:
            connection.execute(statement)

    def _ready(self):
        import psycopg

        if self._process.poll() is not None:
            self._process = None
            raise FixtureError(f"PostgreSQL exited:\n{self.log.read_text()[-2000:]}")
        try:
            self._execute("SELECT 1")
        except psycopg.OperationalError:
            return False
        return True

    def _unprivileged(self):
        """The words that run a program as nobody, since PostgreSQL refuses to run as root."""
        nobody = pwd.getpwnam("nobody")
        os.chown(self._folder, nobody.pw_uid, nobody.pw_gid)
        launcher = ["setpriv", f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}", "--clear-groups"]
        installation = self.programs.parent
        closed = [folder for folder in installation.parents if not folder.stat().st_mode & stat.S_IXOTH]
        if not closed:
            return launcher
        stage = self._folder / "installation"
        stage.mkdir()
        return ["unshare", "--mount", "sh", "-c", REVEAL, "sh", closed[-1], installation, stage, *launcher]


@contextmanager
def running_postgres(**options):
    # Not pytest's tmp_path or root's TMPDIR, which other users cannot enter.
    parent = os.environ.get(STATE_VARIABLE) or ("/tmp" if os.geteuid() == 0 else None)
    with tempfile.TemporaryDirectory(prefix="slackwater-postgres-", dir=parent) as folder:
        server = PostgresServer(Path(folder), **options)
        try:
            server.start()
            yield server
        finally:
            server.stop()


@pytest.fixture(scope="session")
def postgres_server():
    with running_postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres_server):
    """The URL of an empty database. A server that the test left stopped is started again."""
    postgres_server.start()
    url = postgres_server.create_database()
    yield url
    postgres_server.start()
    postgres_server.drop_database(url)
