"""A real RabbitMQ on loopback, with an Erlang port mapper of its own. It needs neither root nor the runner."""

import asyncio
import json
import os
import secrets
import signal
import socket
import subprocess
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress

import aio_pika

from testkit.tools import TOOLS, FixtureError, run, wait_for

USER, VHOST = "jobs", "team/gpus"
INSTALLATION = TOOLS / "rabbitmq"


class RabbitMQ:
    def __init__(self, folder):
        if not INSTALLATION.is_dir():
            raise FixtureError(f"{INSTALLATION} is missing. Run scripts/install-rabbitmq.sh.")
        self._folder, self._running = folder, []
        self.password, self.ca_file = f"p@ss/{secrets.token_hex(8)}?%41:x", str(folder / "certificate.pem")
        with ExitStack() as stack:
            spare = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(4)]
            self.port, self.tls_port, self._mapper_port, self._peer_port = (one.getsockname()[1] for one in spare)
        self.user, self.vhost = USER, VHOST  # Whom the methods below log in as.
        names = ("-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1")
        key = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", folder / "key.pem")
        run(INSTALLATION / "bin" / "openssl", "req", "-x509", *key, *names, "-out", self.ca_file)
        settings = {
            "listeners.tcp.1": f"127.0.0.1:{self.port}",
            "listeners.ssl.1": f"127.0.0.1:{self.tls_port}",
            "ssl_options.certfile": self.ca_file,
            "ssl_options.keyfile": folder / "key.pem",
            "distribution.listener.interface": "127.0.0.1",
            "default_user": USER,
            "default_pass": self.password,
            "default_vhost": VHOST,
        }
        (folder / "rabbitmq.conf").write_text("".join(f"{name} = {value}\n" for name, value in settings.items()))
        (folder / "enabled_plugins").write_text("[].\n")

    def configure(self, text):
        """Adds lines to rabbitmq.conf, for the next start."""
        with (self._folder / "rabbitmq.conf").open("a") as settings:
            settings.write(text)

    @property
    def environment(self):
        """That of the server, and of the commands that talk to it."""
        folder = self._folder
        environment = {
            "PATH": f"{INSTALLATION / 'bin'}{os.pathsep}{os.defpath}",
            "HOME": folder,
            "LANG": "C.UTF-8",
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": self._mapper_port,
            "ERL_FLAGS": "+S 1 +sbwt none +sbwtdcpu none +sbwtdio none -kernel inet_dist_use_interface {127,0,0,1}",
            "RABBITMQ_NODENAME": "rabbit@localhost",
            "RABBITMQ_DIST_PORT": self._peer_port,
            "RABBITMQ_CONFIG_FILE": folder / "rabbitmq.conf",
            "RABBITMQ_ENABLED_PLUGINS_FILE": folder / "enabled_plugins",
            "RABBITMQ_MNESIA_BASE": folder / "data",
            "RABBITMQ_LOG_BASE": folder,
            "RABBITMQ_LOGS": "-",
        }
        return {name: str(value) for name, value in environment.items()}

    def start(self):
        """Always on the same ports and data."""
        folder = self._folder
        options = {"env": self.environment, "cwd": folder}
        programs = {"bin/epmd": self._mapper_port, "lib/rabbitmq/sbin/rabbitmq-server": self.port}
        with (folder / "server.log").open("ab") as log:
            options |= {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, "start_new_session": True}
            for program, port in programs.items():
                self._running.append(subprocess.Popen([INSTALLATION / program], **options))
                wait_for(lambda port=port: self._listens(port), "RabbitMQ to start", timeout=300)

    def _listens(self, port):
        if self._running[-1].poll() is not None:
            raise FixtureError(f"RabbitMQ exited:\n{(self._folder / 'server.log').read_text()[-3000:]}")
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    def kill(self):
        while self._running:
            process = self._running.pop()
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def fields(self, queue, **more):
        """Those of an `Address`."""
        login = {"host": "127.0.0.1", "port": self.port, "login": self.user, "password": self.password}
        return login | {"vhost": self.vhost, "queue": queue} | more

    def connection(self, queue):
        """The value for an AIRFLOW_CONN_* variable."""
        fields = self.fields(queue)
        extra = {"queue": fields.pop("queue")}
        return json.dumps({"conn_type": "rabbitmq", "schema": fields.pop("vhost"), "extra": extra, **fields})

    @asynccontextmanager
    async def channel(self):
        login = {"login": self.user, "password": self.password, "virtualhost": self.vhost}
        async with await aio_pika.connect(host="127.0.0.1", port=self.port, **login) as connection:
            yield await connection.channel(on_return_raises=True)

    def _do(self, action):
        async def do():
            async with self.channel() as channel:
                return await action(channel)

        return asyncio.run(do())

    def declare(self, queue, kind="classic"):
        self._do(lambda channel: channel.declare_queue(queue, durable=True, arguments={"x-queue-type": kind}))

    def delete(self, queue):
        self._do(lambda channel: channel.queue_delete(queue))

    def send(self, queue, *messages):
        """Each is a body, as bytes or as what JSON can hold, or else a pair of that and its properties."""

        async def send(channel):
            for body, properties in (one if isinstance(one, tuple) else (one, {}) for one in messages):
                raw = body if isinstance(body, bytes) else json.dumps(body).encode()
                await channel.default_exchange.publish(aio_pika.Message(raw, delivery_mode=2, **properties), queue)

        self._do(send)

    def depth(self, queue):
        return self._do(lambda channel: channel.declare_queue(queue, passive=True)).declaration_result.message_count

    def empty(self, queue):
        """Takes every message out of a queue, and returns them."""

        async def empty(channel):
            found, declared = [], await channel.get_queue(queue)
            while message := await declared.get(fail=False, timeout=60):
                await message.ack()
                found.append(message)
            return found

        return self._do(empty)


@contextmanager
def running_rabbitmq(folder):
    server = RabbitMQ(folder)
    try:
        server.start()
        yield server
    finally:
        server.kill()
