"""What the tests and drills of migrations share: a project whose endpoints may move, and the checks at the end."""

from contextlib import ExitStack, contextmanager

from slackwater.endpoints.migration import store as moves
from slackwater.kube import MIGRATION_LABEL
from slackwater.kube.objects import POD
from tests.cluster.harness.access import shipped_accounts
from tests.cluster.pod_jobs import fleet_sites

CANARY = {"min_requests": 20, "confidence": 0.8, "rare_margin": 0.1}
CANARY |= {"probes_per_second": 50, "probes_per_replica": 4, "interval": "1s"}
MIGRATION = {"steps": [20], "bake": "2s", "warm_timeout": "3m", "drain_timeout": "2m", "canary": CANARY}
WATCH = {"cool_down": "0s", "home_after": "0s", "max_moves_per_day": 100, "max_concurrent": 10, "calm_ahead": "0s"}
RISKY = {"moving": {"stateful": True}}


@contextmanager
def movable(project, clusters, entries, **migration):
    """Lists the endpoints, and makes the shipped accounts. Gives a function by site: account -> kubeconfig."""
    texas, virginia = fleet_sites(clusters)
    own = {"image": clusters["texas"].slackwater_image(), "image_pull_policy": "Never"}
    own["namespace"] = clusters["texas"].namespace
    project.write_fleet(texas | {"rtt_ms": {"virginia": 30}}, virginia, endpoints=entries, own_pods=own)
    project.write_policy(endpoints={"mode": "act", "migration": MIGRATION | migration, "watch": WATCH})
    config = project.ledger.config
    with ExitStack() as undo:
        yield {
            name: undo.enter_context(shipped_accounts(region, config.fleet, config.policy))
            for name, region in clusters.items()
        }


def migrations_of(project, served):
    """The earliest first."""
    with project.store.read() as tx:
        return moves.recent_migrations(tx, served.name)[::-1]


def step_pods(clusters, migration_id=None):
    label = f"{MIGRATION_LABEL}={migration_id}" if migration_id else MIGRATION_LABEL
    return [
        (name, pod)
        for name, region in clusters.items()
        for pod in region.cluster().list(POD, region.namespace, labels=label)
    ]


def whole_at(served):
    """The site that has all the traffic and all the replicas, or None if the endpoint is in between."""
    weights = served.route_weights()
    with_replicas = [site for site in weights if served.workload(site).size().replicas]
    return (
        with_replicas[0]
        if with_replicas == [site for site, weight in weights.items() if weight] and len(with_replicas) == 1
        else None
    )
