"""Bin-packing of pods by affinity. Only preferences are added, so a pod whose node has gone takes another."""

from typing import Any

from kubernetes.client import ApiClient

from slackwater.config import Pool
from slackwater.kube import JOB_LABEL
from slackwater.planner.hardware import node_size
from slackwater_airflow.execution import kpo

_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_MAX_WEIGHT = 100
_HOSTNAME = "kubernetes.io/hostname"


def pack(spec: Any, gpus: int, pool: Pool, node: str | None) -> None:
    """Prefer `node` or, without one, the nodes that have our pods. Either outweighs the scheduler's spreading."""
    if node:
        name = {"key": "metadata.name", "operator": "In", "values": [node]}
        _prefer(spec, "nodeAffinity", {"preference": {"matchFields": [name]}})
    elif gpus < node_size(pool):
        ours = {"matchExpressions": [{"key": JOB_LABEL, "operator": "Exists"}]}
        _prefer(spec, "podAffinity", {"podAffinityTerm": {"labelSelector": ours, "topologyKey": _HOSTNAME}})


def _prefer(spec: Any, kind: str, term: dict[str, Any]) -> None:
    """Add the term to a copy of the task's own affinity, which the operator shares."""
    affinity: Any = ApiClient().sanitize_for_serialization(spec.affinity) or {}
    own = affinity.get(kind) or {}
    affinity[kind] = own | {_PREFERRED: [*(own.get(_PREFERRED) or []), {"weight": _MAX_WEIGHT, **term}]}
    spec.affinity = kpo.parse_affinity(affinity)
