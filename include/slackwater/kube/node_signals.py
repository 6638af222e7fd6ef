"""Which region and pools a node belongs to, and the labels that carry their signals."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Protocol, Self, TypeVar

from slackwater.kube.energy_signals import EnergySignal, PoolSignal
from slackwater.kube.objects import Manifest

PRICE = "power.price.usd_per_mwh"
"""A label, and an annotation with the exact value."""
WHOLE_PRICE = "power.price.whole_usd_per_mwh"
"""Rounded down, since a node affinity's Lt and Gt take only integers."""
STRESS = "power.stress"
SPOT_AVAILABLE = "spot.available"
WATTS = "gpu.power.watts"
REGION = "slackwater.energy/region"
"""The name of the node's EnergySignal. It also marks the other labels as published, and not set by hand."""
ZONE = "slackwater.energy/zone"
CHANGING = (PRICE, WHOLE_PRICE, STRESS, SPOT_AVAILABLE, WATTS)
"""The labels that follow the signals."""
TOPOLOGY_REGION = "topology.kubernetes.io/region"
TOPOLOGY_ZONE = "topology.kubernetes.io/zone"


class _Selecting(Protocol):
    @property
    def resource(self) -> str: ...

    @property
    def node_selector(self) -> Mapping[str, str]: ...


_Pool = TypeVar("_Pool", bound=_Selecting)


class NodeLabels(NamedTuple):
    """The parts of a node that determine its signals."""

    labels: Mapping[str, str]
    resources: frozenset[str] = frozenset()
    """The resources of which it has a nonzero allocatable amount."""
    exact_price: str | None = None

    @classmethod
    def of(cls, node: Manifest) -> Self:
        metadata, allocatable = node["metadata"], node.get("status", {}).get("allocatable", {})
        return cls.from_parts(metadata.get("labels", {}), metadata.get("annotations", {}), allocatable)

    @classmethod
    def from_parts(
        cls, labels: Mapping[str, str], annotations: Mapping[str, str], allocatable: Mapping[str, object]
    ) -> Self:
        resources = frozenset([name for name, amount in allocatable.items() if amount not in ("0", 0)])
        return cls(labels, resources, annotations.get(PRICE))


class RegionResolver:
    """Finds the EnergySignal of a node."""

    def __init__(self, signals: Mapping[str, EnergySignal]) -> None:
        self._signals = signals
        self._local = [name for name, signal in signals.items() if signal.local]
        self._by_label: dict[str, list[str]] = {}
        for name, signal in signals.items():
            for label in {name, signal.site or name, signal.region or name}:
                self._by_label.setdefault(label, []).append(name)

    def find(self, node: NodeLabels) -> str | None:
        """The signal's name, by the node's region label or else the cluster's own. Pool selectors break ties."""
        named = self._by_label.get(node.labels.get(TOPOLOGY_REGION, ""), [])
        candidates = [name for name in named if name in self._local] or named or self._local
        if len(candidates) == 1:
            return candidates[0]
        closeness = {
            name: max(len(pool.node_selector) for pool in pools)
            for name in candidates
            if (pools := pools_of(node, self._signals[name].pools))
        }
        closest = [name for name in closeness if closeness[name] == max(closeness.values())]
        return closest[0] if len(closest) == 1 else None


def pools_of(node: NodeLabels, pools: Iterable[_Pool]) -> list[_Pool]:
    """For each of the node's resources, the pool whose selector describes it most closely. The closest comes first."""
    labels = node.labels.items()
    matching = [one for one in pools if one.resource in node.resources and one.node_selector.items() <= labels]
    matching.sort(key=lambda pool: -len(pool.node_selector))
    return [pool for at, pool in enumerate(matching) if all(pool.resource != one.resource for one in matching[:at])]


def labels_for(node: NodeLabels, name: str | None, signal: EnergySignal) -> dict[str, str | None]:
    """Every label that publishing owns. None stands for a label that the node should not have."""
    pool = next(iter(pools_of(node, signal.pools)), PoolSignal(name=""))
    price = None if signal.price_usd_per_mwh is None else max(0.0, signal.price_usd_per_mwh)
    return {
        REGION: name,
        ZONE: label_value(signal.zone),
        PRICE: None if price is None else _decimal(price),
        WHOLE_PRICE: None if price is None else str(math.floor(price)),
        STRESS: signal.stress_level,
        SPOT_AVAILABLE: None if pool.spot_available is None else str(pool.spot_available).lower(),
        WATTS: None if pool.watts_per_gpu is None else str(round(pool.watts_per_gpu)),
    }


def label_value(text: str | None) -> str | None:
    return re.sub(r"[^A-Za-z0-9._-]+", "-", text or "")[:63].strip("._-") or None


def _decimal(amount: float) -> str:
    return f"{amount:.2f}".rstrip("0").rstrip(".")
