"""Endpoints under load behind Traefik, moved by the shipped DAGs of a live Airflow."""

import threading
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from slackwater.common.times import utcnow
from slackwater.kube.api import ClusterError
from slackwater.kube.objects import POD
from testkit.projects import HOUR, MINUTE
from tests.cluster.live.airflow import Live
from tests.cluster.moves import migrations_of, movable, step_pods
from tests.cluster.serving.fixtures import serving

MIGRATE, WATCH, SWEEP = (f"slackwater_{name}" for name in ("migrate_endpoint", "watch_grid", "sweep"))
PATIENCE = 900


def counts(load):
    causes = {"causes": Counter(one.error for one in load.failures).most_common(2)} if load.failures else {}
    return {"requests": load.requests, "streams": load.streams, "failed": len(load.failures)} | causes


def no_failures(load):
    return {"no request failed": not load.failures}


@dataclass
class Rig:
    live: Live
    clusters: dict
    gateway: object

    @contextmanager
    def endpoint(self, entry=None, migration=None, **server):
        with ExitStack() as undo:
            served = undo.enter_context(serving(self.clusters, self.gateway, gpus=1, **server))
            entries = [served.entry(**entry or {})]
            undo.enter_context(movable(self.live.project, self.clusters, entries, **migration or {}))
            self.live.airflow.unpause(MIGRATE)
            yield served

    def wait_for(self, condition, what):
        return self.live.airflow.wait_for(condition, what, PATIENCE)

    def start(self, served, target, **form):
        return self.live.airflow.trigger(MIGRATE, {"endpoint": served.name, "target": target} | form)

    def migration(self, served, number):
        """The endpoint's migration of that number, counted from 0, once it exists."""
        return self.wait_for(lambda: migrations_of(self.live.project, served)[number:], f"migration {number}")[0]

    def reached(self, served, number, step):
        def begun():
            migration = self.migration(served, number)
            return not migration.state.is_open or any(line.step == step for line in migration.journal)

        self.wait_for(begun, f"the step {step}")

    def ended(self, served, number):
        self.wait_for(lambda: not self.migration(served, number).state.is_open, "the migration to end")
        return self.migration(served, number)

    def spike_and_calm(self, served):
        """Texas's price spikes and falls again, and the watch DAG does the rest. Gives the two migrations."""
        project, start, ended = self.live.project, utcnow().replace(second=0) - HOUR, []
        project.prices("VIRGINIA", [30] * 300, start=start, step=MINUTE)
        for number, price in enumerate((3000, 10)):
            project.prices("TEXAS", [price] * 300, start=start, step=MINUTE)
            self.live.airflow.unpause(WATCH)
            self.live.airflow.trigger(WATCH)
            self.migration(served, number)
            self.live.pause(WATCH)
            ended.append(self.ended(served, number))
        return ended

    @contextmanager
    def killing(self, steps, early=False):
        """Deletes the first pod of each step as soon as its container runs. Gives the names of those it hit.

        A short step can end before the kubelet reports it as running. `early` deletes a pod that is still starting.
        """
        phases = ("Pending", "Running") if early else ("Running",)
        killed, stopped = [], threading.Event()

        def watch():
            while not stopped.wait(0.2):
                with suppress(ClusterError):
                    for site, pod in step_pods(self.clusters):
                        name, step = pod["metadata"]["name"], pod["spec"]["containers"][0]["command"][2]
                        if step in steps and step not in killed and pod["status"]["phase"] in phases:
                            namespace = pod["metadata"]["namespace"]
                            self.clusters[site].cluster().delete(POD, name, namespace, grace_period_seconds=0)
                            killed.append(step)

        thread = threading.Thread(target=watch, daemon=True)
        thread.start()
        try:
            yield killed
        finally:
            stopped.set()
            thread.join()
