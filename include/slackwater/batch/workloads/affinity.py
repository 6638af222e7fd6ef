"""Bin-packing of pods by affinity. Only preferences are added, so a pod whose node has gone takes another."""

from slackwater.config import Pool
from slackwater.kube import JOB_LABEL
from slackwater.kube.objects import Manifest
from slackwater.planner.hardware import node_size

_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_MAX_WEIGHT = 100
_HOSTNAME = "kubernetes.io/hostname"


def pack(spec: Manifest, gpus: int, pool: Pool, node: str | None) -> None:
    """Prefer `node` or, without one, the nodes that have our pods. Either outweighs the scheduler's spreading."""
    if node:
        name = {"key": "metadata.name", "operator": "In", "values": [node]}
        _prefer(spec, "nodeAffinity", {"preference": {"matchFields": [name]}})
    elif gpus < node_size(pool):
        ours = {"matchExpressions": [{"key": JOB_LABEL, "operator": "Exists"}]}
        _prefer(spec, "podAffinity", {"podAffinityTerm": {"labelSelector": ours, "topologyKey": _HOSTNAME}})


def _prefer(spec: Manifest, kind: str, term: Manifest) -> None:
    affinity = spec.get("affinity") or {}
    own = affinity.get(kind) or {}
    preferred = [*(own.get(_PREFERRED) or []), {"weight": _MAX_WEIGHT, **term}]
    spec["affinity"] = affinity | {kind: own | {_PREFERRED: preferred}}
