"""The services of a project's docker-compose.yaml, as plain processes on loopback."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from slackwater.cli.demo.airflow import LocalAirflow, free_port
from testkit.postgres import running_postgres
from testkit.rabbitmq import RabbitMQ
from testkit.tools import tool
from tests.cluster.production.compose import Service, dotenv, resolve

ONCE = ("migrate", "upgrade-store")
# Their log servers would listen on every interface.
LOG_SERVERS = ("scheduler", "triggerer", "worker")
# Of LocalAirflow's settings, those that bind to loopback, or suit a small and busy machine.
KEPT = ("AIRFLOW__API__HOST", "AIRFLOW__API__PORT", "AIRFLOW__CORE__DAGBAG", "AIRFLOW__DAG_PROC", "AIRFLOW__SLACKWATER")


class Topology(LocalAirflow):
    """Commands, settings, accounts and secrets are those of `project`, which `slackwater init` wrote.

    `stop` and `start_component` take "postgres", "rabbitmq", "prometheus", "api-server", "scheduler", "dag-processor",
    and the names in `workers` and `triggerers`: "worker", "worker-2" and so on. `settings` override the environment of
    every Airflow component. With `revive`, one that exits is started again at the next `check`, as Docker would do,
    and its name is added to `revived`.
    """

    def __init__(self, project, port, settings=None, *, workers=1, triggerers=1, concurrency=8, revive=False):
        super().__init__(project, port)
        self.secrets, self.revived = dotenv(project), []
        self.password = self.secrets["AIRFLOW_ADMIN_PASSWORD"]
        self.workers, self.triggerers = _replicas("worker", workers), _replicas("triggerer", triggerers)
        self.compose = resolve(
            project, AIRFLOW_PORT=port, WORKER_CONCURRENCY=concurrency, PARALLELISM=concurrency * workers
        )
        self.postgres = self.rabbitmq = None
        self._project, self._overrides, self._revive = project, dict(settings or {}), revive
        self._ports = {"api-server": (8080, port), "prometheus": (9090, free_port())}
        self._outside = {k: v for k, v in self.environment.items() if k.startswith(KEPT) or "AIRFLOW__" not in k}
        self._servers = ExitStack()

    def __exit__(self, *_):
        with self._servers:
            self.stop(*self._children, grace=0)

    @property
    def store_url(self):
        return self.environment["SLACKWATER_STORE_URL"]

    @property
    def prometheus_url(self):
        return f"http://127.0.0.1:{self._ports['prometheus'][1]}"

    def service(self, name):
        kind = name.rstrip("-0123456789")
        paths = {"/opt/airflow": self.home, "/opt/project": self._project}
        return Service(self.compose, kind, self._ports, self.home, paths)

    def start(self):
        """Starts all but Prometheus and Grafana, and logs in. Tasks wait in the queue until a worker is up."""
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._create_rabbitmq()
        with ThreadPoolExecutor() as beside:
            broker = beside.submit(self.rabbitmq.start)
            self._create_postgres()
            self.environment = self._environment("scheduler")
            for name in ONCE:
                self.start_component(name)
            for name in ONCE:
                self._finish(name)
            broker.result()
        for name in ("api-server", "dag-processor", "scheduler", *self.triggerers, *self.workers):
            self.start_component(name)
        self.wait_for(self._log_in, "the API server")

    def _create_postgres(self):
        service = self.service("postgres")
        given = service.environment
        login = {"user": given["POSTGRES_USER"], "password": given["POSTGRES_PASSWORD"]}
        self.postgres = self._servers.enter_context(running_postgres(**login, flags=service.command[1:]))
        self._ports["postgres"] = (5432, self.postgres.port)
        (script,) = service.write_files(self.secrets)
        self.postgres.run_script(script, given)

    def _create_rabbitmq(self):
        (self.home / "rabbitmq").mkdir()
        self.rabbitmq = broker = RabbitMQ(self.home / "rabbitmq")
        self._servers.callback(broker.kill)
        self._ports["rabbitmq"] = (5672, broker.port)
        for path in self.service("rabbitmq").write_files(self.secrets):
            if path.suffix == ".conf":
                broker.configure(path.read_text())
        broker.user, broker.password, broker.vhost = "sender", self.secrets["RABBITMQ_SENDER_PASSWORD"], "slackwater"

    def _environment(self, name):
        return self._outside | self.service(name).environment | {"HOSTNAME": name} | self._overrides

    def start_component(self, name):
        if name in ("postgres", "rabbitmq"):
            return getattr(self, name).start()
        service = self.service(name)
        service.write_files(self.secrets)
        command = service.command
        if name == "prometheus":
            command = [tool(name), *command, f"--web.listen-address={self.prometheus_url.removeprefix('http://')}"]
        if name.startswith(LOG_SERVERS):
            command.append("--skip-serve-logs")
        if name in self.workers:
            command.append(f"--celery-hostname={name}")
        return self._spawn(name, command, self._environment(name))

    def stop(self, *names, grace=8):
        """With `grace=0` it is a crash. RabbitMQ is always killed."""
        if "postgres" in names:
            self.postgres.stop(crash=not grace)
        if "rabbitmq" in names:
            self.rabbitmq.kill()
        super().stop(*(name for name in names if name not in ("postgres", "rabbitmq")), grace=grace)

    def restart(self, name, grace=0):
        self.stop(name, grace=grace)
        self.start_component(name)

    def pid(self, name):
        return self._children[name].pid

    def check(self):
        if not self._revive:
            super().check()
            return
        for name in [name for name, child in self._children.items() if child.poll() is not None]:
            self.restart(name)
            self.revived.append(name)

    def health(self, name):
        """Runs the service's health check, and returns the finished process."""
        environment = self.rabbitmq.environment if name == "rabbitmq" else self._environment(name)
        environment["PATH"] += f"{os.pathsep}{self.postgres.programs}"
        options = {"capture_output": True, "text": True, "check": False, "timeout": 300}
        return subprocess.run(self.service(name).health_check, env=environment, cwd=self.home, **options)


def _replicas(kind, count):
    return [f"{kind}-{number}" if number > 1 else kind for number in range(1, count + 1)]


@contextmanager
def running_topology(project, settings=None, **options):
    """A started `Topology` for a folder that `write_project(project, project_files())` wrote."""
    with Topology(project, free_port(), settings, **options) as topology:
        topology.start()
        yield topology
