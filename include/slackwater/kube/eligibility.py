"""Which pools a pod's own node selector and required affinity rule out."""

from collections.abc import Mapping
from typing import Any

from slackwater.config import Pool, Site
from slackwater.kube import SPOT_LABELS
from slackwater.kube.labels import ANY, CAPACITY_TYPE, INSTANCE_TYPE, AllowedValues, Requirements, combined, usual_key
from slackwater.kube.machines import INSTANCE_TYPES, gpus_named, is_named_by
from slackwater.kube.node_signals import TOPOLOGY_REGION

_ABSENT = AllowedValues(frozenset())


def selector_conflict(spec: Mapping[str, Any], site: Site, pool: Pool) -> str | None:
    """Why no node of the pool could take the pod, as words that follow the pool's name.

    A label of which the fleet says nothing is no conflict.
    """
    causes = [_conflict(term, site, pool) for term in _terms(spec)]
    return causes[0] if all(causes) else None


def _terms(spec: Mapping[str, Any]) -> list[Requirements]:
    """The pod's node selector terms, of which a node must meet one."""
    selector = _exactly(spec.get("nodeSelector") or {})
    affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
    terms = (affinity.get("requiredDuringSchedulingIgnoredDuringExecution") or {}).get("nodeSelectorTerms") or [{}]
    return [combined(selector, *map(_expression, term.get("matchExpressions") or ())) for term in terms]


def _expression(item: Mapping[str, Any]) -> Requirements:
    return {
        usual_key(item["key"]): AllowedValues.by(item["operator"], [str(value) for value in item.get("values") or ()])
    }


def _exactly(labels: Mapping[str, object]) -> dict[str, AllowedValues]:
    return {usual_key(key): AllowedValues.of(str(value)) for key, value in labels.items()}


def _conflict(term: Requirements, site: Site, pool: Pool) -> str | None:
    labels = _node_labels(site, pool)
    for key, wanted in term.items():
        if not (wanted & labels.get(key, ANY)).possible:
            return f"has nodes whose {key} is {labels.get(key, ANY)}, and the pod requires {wanted}"
    named = gpus_named({key: wanted for key, wanted in term.items() if key not in labels})
    if named and not any(is_named_by(gpu, pool.gpu) for gpu in named):
        return f"has {pool.gpu} GPUs, and the pod requires nodes with {' or '.join(sorted(named)).upper()}"
    return None


def _node_labels(site: Site, pool: Pool) -> dict[str, AllowedValues]:
    """What the fleet tells of the labels on a pool's nodes. Its `node_selector` has the last word."""
    selector = _exactly(pool.node_selector)
    implied: dict[str, object] = {TOPOLOGY_REGION: site.cloud_region} if site.cloud_region else {}
    if instance := next(iter(selector.get(INSTANCE_TYPE, ANY).values), pool.instance):
        implied |= INSTANCE_TYPES[instance].labels if instance in INSTANCE_TYPES else {INSTANCE_TYPE: instance}
    return _capacity_labels(pool) | _exactly(implied) | selector


def _capacity_labels(pool: Pool) -> dict[str, AllowedValues]:
    if pool.purchase == "spot":
        return _exactly(SPOT_LABELS)
    # Karpenter starts no node of a fixed pool that is owned, and calls any prepaid node on-demand or by its own name.
    karpenter = _ABSENT if pool.purchase == "owned" and not pool.grows else AllowedValues.of(pool.purchase, "on-demand")
    return {key: AllowedValues(never=frozenset([spot])) for key, spot in SPOT_LABELS.items()} | {
        CAPACITY_TYPE: karpenter
    }
