"""`make guides`: do as the guides say, from a new project to a moved endpoint, on a live Airflow and two clusters.

Their files are saved and their commands run as written, but for the names of images and of the endpoint's namespace.
"""

import json
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import yaml

from slackwater.cli.demo.airflow import LocalAirflow, free_port
from tests.cluster.harness.clusters import open_clusters
from tests.cluster.live.rig import MIGRATE, PATIENCE
from tests.cluster.moves import whole_at
from tests.cluster.serving.fixtures import serving
from tests.cluster.serving.gateway import traefik
from tests.docs.pages import DOCS, examples, merged, save

JOBS = "nightly_embeddings"


class Reader:
    """Has a home folder of its own, and a kubeconfig there with an administrator's context for each cluster."""

    def __init__(self, home, clusters):
        self.home, self.project, texas = home, home / "my-project", clusters["texas"]
        self.airflow = LocalAirflow(self.project, free_port(), {"HOME": str(home)})
        self.kubeconfig = home / ".kube/config"
        self.kubeconfig.parent.mkdir()
        self.kubeconfig.write_text(json.dumps(joined(clusters)))
        self.names = {
            "registry.example/embed:3": texas.shell_image,
            "registry.example/slackwater:0.1.0": texas.slackwater_image(),
            "namespace: llm": f"namespace: {texas.namespace}",
            "url: http://gateway.llm": "# Traefik listens on loopback, which pods cannot reach.",
            "chat.example.com": "chat.test",
        }

    def run(self, script, folder=None):
        print(f"$ {script.strip()}", flush=True)
        environment = self.airflow.environment | {"KUBECONFIG": str(self.kubeconfig), "PYTHONWARNINGS": "ignore"}
        subprocess.run(["bash", "-e"], input=script, text=True, cwd=folder or self.project, env=environment, check=True)

    def follow(self, page):
        for example in examples(pages=[DOCS / page]):
            text = example.text
            for old, new in self.names.items():
                text = text.replace(old, new)
            if example.file:
                save(replace(example, text=text), self.project)
                if example.language == "python":
                    self.run("airflow dags reserialize > /dev/null")
            elif example.language == "sh":
                self.run_block(text)

    def run_block(self, text):
        """With the pauses that a reader makes for Airflow."""
        for part in text.splitlines() if "airflow dags" in text else [text]:
            self.run(part)
            if part.startswith("airflow dags trigger"):
                self.finish(part.split()[3])
            elif "unpause" in part and "ingest" in part:
                self.finish("slackwater_forecast")

    def finish(self, dag_id):
        def states():
            found = {run["state"] for run in self.airflow.api("GET", f"dags/{dag_id}/dagRuns")["dag_runs"]}
            return not found & {"queued", "running"} and found

        assert self.airflow.wait_for(states, f"the runs of {dag_id}", PATIENCE) == {"success"}, dag_id

    def add(self, file, part):
        path = self.project / "include/config" / file
        path.write_text(yaml.safe_dump(merged(yaml.safe_load(path.read_text()), part), sort_keys=False))


def joined(clusters):
    config = {"apiVersion": "v1", "kind": "Config", "current-context": "texas"}
    for name, region in clusters.items():
        own = json.loads(region.kubectl("config", "view", "--minify", "--flatten", "--output=json"))
        own["contexts"][0]["context"] = {"cluster": name, "user": name}
        for part in ("clusters", "users", "contexts"):
            config.setdefault(part, []).append(own[part][0] | {"name": name})
    return config


def walk(reader, clusters, gateway):
    reader.run("slackwater init my-project --with endpoints", reader.home)
    reader.airflow.start()
    reader.airflow.wait_for_dags({MIGRATE, "slackwater_ingest", "slackwater_forecast", "slackwater_plan"})

    extra = json.dumps({"kube_config_path": str(clusters["texas"].kubeconfig)})
    reader.run(f"airflow connections add k8s_texas --conn-type kubernetes --conn-extra '{extra}'")
    reader.run("kubectl create namespace batch")
    reader.follow("guides/existing-dag.md")

    reader.run("kubectl config use-context virginia")
    reader.follow("guides/add-cluster.md")
    reader.run_block(f"airflow dags trigger {JOBS}\nslackwater explain {JOBS}.embed")

    reader.run("kubectl config use-context texas\nairflow connections delete k8s_texas")
    connect = next(one.text for one in examples("sh", pages=[DOCS / "guides/add-cluster.md"]) if "TOKEN=" in one.text)
    reader.run("kubectl apply -f deploy/texas/namespace.yaml -f deploy/texas/rights.yaml")
    reader.run(connect.replace("virginia", "texas"))

    reader.add("policy.yaml", {"endpoints": {"migration": {"bake": "10s"}}})
    with serving(clusters, gateway, name="chat", gpus=1) as chat, chat.load(rate=15) as load:
        reader.follow("guides/move-endpoint.md")
        at = whole_at(chat)
    away = load.served_by()["virginia"]
    print(f"guides: requests={load.requests} failed={len(load.failures)} served_away={away} ends_at={at}")
    return int(bool(load.failures) or not away or at != "texas")


def main():
    home = Path(tempfile.mkdtemp(prefix="slackwater-guides-"))
    print(f"The project and Airflow's logs are kept in {home}.", file=sys.stderr)
    with open_clusters() as clusters, traefik(clusters, home) as gateway:
        reader = Reader(home, clusters)
        with reader.airflow:
            return walk(reader, clusters, gateway)


if __name__ == "__main__":
    sys.exit(main())
