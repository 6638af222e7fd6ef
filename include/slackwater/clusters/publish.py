"""Keeps each cluster's EnergySignals and node labels current."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from slackwater.batch.ledger import Ledger
from slackwater.clusters.energy_signals import signals_now
from slackwater.config import Site
from slackwater.errors import SlackwaterError
from slackwater.kube import node_signals
from slackwater.kube.api import ClusterError
from slackwater.kube.energy_signals import EnergySignal, object_name, parse_signals
from slackwater.kube.node_signals import NodeLabels, RegionResolver, label_value, labels_for
from slackwater.kube.objects import ENERGY_SIGNAL, NODE, Cluster, Manifest

_PUBLISHED = {"app.kubernetes.io/managed-by": "slackwater-publish"}
_UNINITIALIZED = "node.cloudprovider.kubernetes.io/uninitialized"
_PATCHES_AT_ONCE = 8
_MAX_FAILED_PATCHES = 8

Signals = Mapping[str, EnergySignal]


@dataclass
class PublishResult:
    """What changed in one cluster."""

    signals_written: int = 0
    signals_deleted: int = 0
    nodes_labelled: int = 0
    problems: list[str] = field(default_factory=list)


def publish(ledger: Ledger, connect: Callable[[Site], Cluster]) -> dict[str, PublishResult]:
    """Publish to all clusters in parallel, so none blocks another. Results are keyed by each cluster's site names."""
    with ledger.reading() as tx:
        signals = signals_now(tx)
    clusters: dict[tuple[str, str | None], list[Site]] = {}
    for site in ledger.config.fleet.sites:
        if site.kubernetes_conn_id:
            clusters.setdefault((site.kubernetes_conn_id, site.cluster_context), []).append(site)
    results, topology = {}, ledger.config.policy.extender.topology_labels
    with ThreadPoolExecutor(max(len(clusters), 1)) as threads:
        for sites in clusters.values():
            done = results[", ".join(site.name for site in sites)] = PublishResult()
            own = {object_name(site.name) for site in sites}
            marked = {name: signal.model_copy(update={"local": name in own}) for name, signal in signals.items()}
            with _recording_errors(done, "Connecting"):
                threads.submit(_publish_to, connect(sites[0]), marked, topology, done)
    return results


@contextmanager
def _recording_errors(done: PublishResult, what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        done.problems.append(f"{what}: {error}")


def _publish_to(cluster: Cluster, signals: Signals, topology: bool, done: PublishResult) -> None:
    with _recording_errors(done, "EnergySignals"):
        _write_signals(cluster, signals, done)
    with _recording_errors(done, "Nodes"):
        _patch_nodes(cluster, node_patches(cluster.list(NODE), signals, topology), done)


def _write_signals(cluster: Cluster, signals: Signals, done: PublishResult) -> None:
    objects, version = cluster.snapshot(ENERGY_SIGNAL)
    if version is None:
        raise SlackwaterError("the cluster lacks the CRD. Apply what `slackwater render` writes.")
    present = {one["metadata"]["name"]: one for one in objects}
    ours = {name for name, one in present.items() if _PUBLISHED.items() <= one["metadata"].get("labels", {}).items()}
    readable = parse_signals(present[name] for name in ours)
    for name, signal in signals.items():
        if name in readable and _is_current(readable[name], signal):
            continue
        try:
            _write_signal(cluster, name, signal, present.get(name))
            done.signals_written += 1
        except ClusterError as error:
            if error.status != 422:  # Only an invalid object says nothing of how the next will fare.
                raise
            done.problems.append(f"EnergySignal {name}: {error}")
    for name in sorted(ours - signals.keys()):
        cluster.delete(ENERGY_SIGNAL, name)
        done.signals_deleted += 1


def _write_signal(cluster: Cluster, name: str, signal: EnergySignal, present: Manifest | None) -> None:
    body = {"metadata": {"name": name, "labels": _PUBLISHED}, "spec": signal.spec()}
    if present is None:
        cluster.create(ENERGY_SIGNAL, body)
    else:
        cluster.patch(ENERGY_SIGNAL, name, body | {"spec": _changes(present.get("spec", {}), signal.spec())})


def _is_current(old: EnergySignal, new: EnergySignal) -> bool:
    """Whether the published signal has the same values, and is less than a third of the way to its expiry."""
    if not (old.timestamp and old.expires_at and new.timestamp and new.expires_at):
        return False
    life = new.expires_at - new.timestamp
    is_young = old.expires_at - old.timestamp == life and old.timestamp <= new.timestamp < old.timestamp + life / 3
    return is_young and old == new.model_copy(update={"timestamp": old.timestamp, "expires_at": old.expires_at})


def _changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> Manifest:
    """The merge patch that turns one into the other."""
    return dict.fromkeys(old.keys() - new.keys()) | {
        key: _changes(old[key], value) if isinstance(value, dict) and isinstance(old.get(key), dict) else value
        for key, value in new.items()
        if old.get(key) != value
    }


def node_patches(manifests: Sequence[Manifest], signals: Signals, topology: bool = True) -> dict[str, Manifest]:
    """A merge patch for each node whose labels are not as they should be."""
    regions, patches = RegionResolver(signals), {}
    by_region: dict[str | None, list[tuple[Manifest, NodeLabels]]] = {}
    for manifest in manifests:
        node = NodeLabels.of(manifest)
        if (name := regions.find(node)) or node_signals.REGION in node.labels:
            by_region.setdefault(name, []).append((manifest, node))
    for name, members in by_region.items():
        signal = signals[name] if name else EnergySignal()
        exact = None if signal.price_usd_per_mwh is None else repr(signal.price_usd_per_mwh)
        spare = _free_topology(signal, [node for _, node in members]) if topology else {}
        for manifest, node in members:
            is_new = any(taint["key"] == _UNINITIALIZED for taint in manifest.get("spec", {}).get("taints", []))
            wanted = labels_for(node, name, signal) | ({} if is_new else spare)
            labels = {key: value for key, value in wanted.items() if node.labels.get(key) != value}
            if labels or node.exact_price != exact:
                metadata = {"labels": labels, "annotations": {node_signals.PRICE: exact}}
                patches[manifest["metadata"]["name"]] = {"metadata": metadata}
    return patches


def _free_topology(signal: EnergySignal, nodes: Sequence[NodeLabels]) -> dict[str, str]:
    """The topology labels that nobody else sets in this region. A value beside a cloud's would make a false zone."""
    ours = {node_signals.TOPOLOGY_REGION: signal.region, node_signals.TOPOLOGY_ZONE: signal.zone}
    return {
        key: value
        for key, text in ours.items()
        if (value := label_value(text)) and all(node.labels.get(key, value) == value for node in nodes)
    }


def _patch_nodes(cluster: Cluster, patches: Mapping[str, Manifest], done: PublishResult) -> None:
    failures: list[str] = []

    def patch(name: str) -> bool:
        if len(failures) >= _MAX_FAILED_PATCHES:
            return False
        try:
            cluster.patch(NODE, name, patches[name])
        except ClusterError as error:
            if error.status != 404:
                failures.append(f"{name}: {error}")
            return False
        return True

    with ThreadPoolExecutor(_PATCHES_AT_ONCE) as threads:
        done.nodes_labelled = sum(threads.map(patch, patches))
    if failures:
        raise SlackwaterError(f"only {done.nodes_labelled} of {len(patches)} were labelled. {failures[0]}")
