"""Sets up what a run needs: the clusters behind their relays, the stand-ins, the project, and Airflow."""

import json
import shutil
from collections import defaultdict
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

import yaml

from slackwater.cli.demo.airflow import free_port
from slackwater.cli.project import project_files, write_project
from slackwater.common.settings import Settings
from testkit.http import serve
from testkit.projects import site
from tests.cluster.chaos.prices import Prices
from tests.cluster.chaos.relay import Relay
from tests.cluster.chaos.scenario import RESOURCES, SITES, STEP_SECONDS, WATTS
from tests.cluster.chaos.witness import NAME_LABEL, Witness
from tests.cluster.harness.clusters import start_clusters
from tests.cluster.harness.region import GPUS_PER_NODE, REGION_LABEL
from tests.cluster.pod_jobs import connections
from tests.cluster.production.topology import Topology

SHIPPED = [f"slackwater_{name}" for name in ("ingest", "forecast", "plan", "sweep")]


class PatientTopology(Topology):
    """Its seven processes start at once, which takes a busy machine long."""

    def wait_for(self, condition, what, seconds=900):
        return super().wait_for(condition, what, seconds)


@dataclass
class Stage:
    airflow: Topology
    clusters: dict
    relays: dict[str, Relay]
    prices: Prices
    witness: Witness


def dag_of(wave):
    return f"wave_{wave:02}"


@contextmanager
def set_up(scenario, home, state):
    with ExitStack() as undo:
        clusters = undo.enter_context(start_clusters(state))
        relays, relayed = {}, {}
        for name, region in clusters.items():
            _advertise(region, scenario.pools)
            relays[name], relayed[name] = _behind_relay(region, undo)
        prices, witness = Prices(), Witness(scenario.jobs, clusters)
        witness.watch()
        write_project(home, project_files())
        _write_config(home, scenario.pools, prices.feeds(undo.enter_context(serve(prices)).url))
        reports = undo.enter_context(serve(witness, clusters[SITES[0]].host_address))
        dags = _write_dags(home / "dags", scenario.jobs, reports.url, clusters[SITES[0]].shell_image)
        settings = connections(relayed) | {f"AIRFLOW_CONN_PRICES_{name.upper()}": "generic://" for name in SITES}
        airflow = undo.enter_context(PatientTopology(home, free_port(), settings, workers=2, triggerers=2, revive=True))
        airflow.start()
        airflow.wait_for_dags({*dags, *SHIPPED})
        for dag_id in dags:
            airflow.unpause(dag_id)
        yield Stage(airflow, clusters, relays, prices, witness)


def _advertise(region, pools):
    """More than the pools have, so that Kubernetes does not hide an overbooking."""
    gpus = {RESOURCES[pool]: str(count + GPUS_PER_NODE) for pool, count in pools.items()}
    region.core.patch_node_status(region.node, {"status": {"capacity": gpus, "allocatable": gpus}})


def _behind_relay(region, undo):
    config = json.loads(region.airflow_kubeconfig.read_text())
    cluster = config["clusters"][0]["cluster"]
    server = urlsplit(cluster["server"])
    relay = undo.enter_context(closing(Relay((server.hostname, server.port))))
    cluster |= {"server": f"https://127.0.0.1:{relay.port}", "tls-server-name": server.hostname}
    path = region.airflow_kubeconfig.with_suffix(".relayed")
    path.touch(mode=0o600)
    path.write_text(json.dumps(config))
    return relay, replace(region, airflow_kubeconfig=path)


def _write_config(home, pools, feeds):
    """The policy is the default one, margins included, but for a slot that suits short jobs."""

    def pool(site, name):
        stated = {"name": name, "gpu": name, "gpus": pools[name], "watts_per_gpu": WATTS[name], "purchase": "owned"}
        return stated | {"resource": RESOURCES[name], "node_selector": {REGION_LABEL: site}}

    sites = [site(one, kubernetes_conn_id=f"k8s_{one}", pools=[pool(one, name) for name in pools]) for one in SITES]
    settings = Settings.load(home)
    settings.fleet_path.write_text(yaml.safe_dump({"version": 1, "sites": sites, "feeds": feeds}))
    settings.policy_path.write_text(yaml.safe_dump({"version": 1, "slot": "30s"}))


def _write_dags(folder, jobs, witness, image):
    """Leaves out the shipped DAGs that have nothing to do with jobs, which would only take time to parse."""
    for path in folder.rglob("*.py"):
        if path.stem not in SHIPPED:
            path.unlink()
    waves = defaultdict(list)
    for job in jobs:
        waves[dag_of(job.wave)].append(asdict(job))
    plan = {"witness": witness, "image": image, "label": NAME_LABEL, "step_seconds": STEP_SECONDS, "waves": waves}
    (folder / "chaos_jobs.json").write_text(json.dumps(plan))
    shutil.copy(Path(__file__).parent / "dags" / "chaos_jobs.py", folder)
    return list(waves)
