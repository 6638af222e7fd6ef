"""What a node offers a pod: its region's signal, its pool's figures, and any labels that were set by hand."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from slackwater.clusters.extender.preferences import BOOLEANS, PodPreferences, number
from slackwater.kube import SPOT_LABELS, node_signals
from slackwater.kube.energy_signals import EndpointSignal, EnergySignal, PoolSignal, ScoringPolicy
from slackwater.kube.node_signals import NodeLabels, RegionResolver, pools_of
from slackwater.kube.resources import is_gpu

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

LOW, MEDIUM, HIGH = 0, 1, 2
_STRESS: Mapping[str | None, int] = {"low": LOW, "medium": MEDIUM, "high": HIGH}
_SIGNAL_LABELS = (node_signals.PRICE, node_signals.STRESS, node_signals.WATTS, node_signals.SPOT_AVAILABLE)
_NO_SIGNAL, _NO_POOL, _NOT_SERVED = EnergySignal(), PoolSignal(name=""), EndpointSignal()
_CACHED_GROUPS = 16_384


class NodeLocation(NamedTuple):
    region: str | None = None
    pools: tuple[str, ...] = ()


class LabelOverrides(NamedTuple):
    """Signal values that a node's own labels state."""

    spot: bool = False
    price: float | None = None
    stress: int | None = None
    watts: float | None = None
    spot_available: bool | None = None


class NodeGroup(NamedTuple):
    """Everything about a node that affects its score. Nodes of the same group are scored once."""

    place: NodeLocation = NodeLocation()
    labelled: LabelOverrides = LabelOverrides()


class NodeOffers(NamedTuple):
    """The figures that scoring uses, as arrays with one row per node group. NaN means unknown."""

    usd_per_gpu_hour: Floats
    usd_per_mwh: Floats
    g_per_kwh: Floats
    watts: Floats
    pue: Floats
    speed: Floats
    latency_ms: Floats
    stress: Floats
    preemptions_per_hour: Floats
    spot: Flags
    spot_is_gone: Flags
    metered: Flags
    away: Flags
    """Whether the nodes are outside the region that holds the pod's data."""


class SignalIndex:
    """Maps nodes to their groups and offers, for one set of EnergySignals."""

    def __init__(self, signals: Mapping[str, EnergySignal]) -> None:
        self.signals, self._regions = signals, RegionResolver(signals)
        local_first = sorted(signals.values(), key=lambda signal: not signal.local)
        self.scoring = next((signal.scoring for signal in local_first if signal.scoring), ScoringPolicy())
        self.layout = [
            (name, one.site, one.region, one.local, [(p.name, p.resource, p.node_selector) for p in one.pools])
            for name, one in signals.items()
        ]
        """While this is unchanged, every node stays in its group."""
        pools = [pool for signal in signals.values() for pool in signal.pools]
        self._resources = {pool.resource for pool in pools}
        selected = {key for pool in pools for key in pool.node_selector}
        self._keys = (node_signals.TOPOLOGY_REGION, node_signals.REGION, *_SIGNAL_LABELS, *SPOT_LABELS, *selected)
        self._cached_group = lru_cache(_CACHED_GROUPS)(self._find_group)

    def group(self, node: NodeLabels) -> NodeGroup:
        return self._cached_group(tuple(map(node.labels.get, self._keys)), node.resources, node.exact_price)

    def _find_group(
        self, values: tuple[str | None, ...], resources: frozenset[str], exact_price: str | None
    ) -> NodeGroup:
        labels = {key: value for key, value in zip(self._keys, values, strict=True) if value is not None}
        node, spot = NodeLabels(labels, resources), not SPOT_LABELS.items().isdisjoint(labels.items())
        region = self._regions.find(node)
        place = NodeLocation(
            region, tuple(pool.name for pool in pools_of(node, self.signals[region].pools)) if region else ()
        )
        if region and node_signals.REGION in labels:  # Its labels only repeat the signal, and outlive it.
            return NodeGroup(place, LabelOverrides(spot))
        price, exact = number(labels.get(node_signals.PRICE)), number(exact_price)
        labelled = LabelOverrides(
            spot,
            price=exact if exact is not None and not price else price,
            stress=_STRESS.get(labels.get(node_signals.STRESS)),
            watts=number(labels.get(node_signals.WATTS), least=1),
            spot_available=BOOLEANS.get(labels.get(node_signals.SPOT_AVAILABLE, "")),
        )
        return NodeGroup(place, labelled)

    def gpus(self, preferences: PodPreferences) -> float:
        """How many GPUs the pod requests, under any resource name that a pool uses for them."""
        return sum(count for name, count in preferences.resources if name in self._resources or is_gpu(name))

    def offers(self, groups: Sequence[NodeGroup], preferences: PodPreferences, now: datetime) -> NodeOffers:
        """Merge signals with node labels. The signal's price wins, and so does the higher stress level."""
        places: dict[NodeLocation, int] = {}
        rows = [places.setdefault(group.place, len(places)) for group in groups]
        given = NodeOffers._make(column[rows] for column in self._published(list(places), preferences, now))
        spot, price, stress, watts, available = np.array(list(zip(*(s.labelled for s in groups), strict=True)), float)
        return given._replace(
            usd_per_mwh=filled(given.usd_per_mwh, price),
            stress=np.fmax(given.stress, stress),
            watts=filled(watts, given.watts),
            spot=given.spot | (spot == 1),
            spot_is_gone=given.spot_is_gone | (available == 0),
        )

    def _published(self, places: Sequence[NodeLocation], preferences: PodPreferences, now: datetime) -> NodeOffers:
        """The offers from the signals alone. From an expired signal, only the static figures are used."""
        signals = [self.signals.get(place.region or "", _NO_SIGNAL) for place in places]
        pools = [_pool(signal, place, preferences) for signal, place in zip(signals, places, strict=True)]
        served = [pool.endpoints.get(preferences.endpoint or "", _NOT_SERVED) for pool in pools]
        fresh = np.array([signal.is_fresh(now) for signal in signals])
        spot, home = np.array([pool.purchase == "spot" for pool in pools]), self._home(preferences)
        trips = np.array([self._round_trip(home, place.region) for place in places], float)
        return NodeOffers(
            usd_per_gpu_hour=np.where(fresh | ~spot, _column(pools, "usd_per_gpu_hour"), np.nan),
            usd_per_mwh=np.where(fresh, _column(signals, "price_usd_per_mwh"), np.nan),
            g_per_kwh=np.where(fresh, _column(signals, "carbon_g_per_kwh"), np.nan),
            watts=filled(_column(served, "watts_per_gpu"), _column(pools, "watts_per_gpu")),
            pue=_column(signals, "pue"),
            speed=_unless_blank(_column(served, "speed"), _column(pools, "speed")),
            latency_ms=_unless_blank(_column(served, "latency_ms"), trips),
            stress=np.where(fresh, np.array([_STRESS.get(signal.stress_level) for signal in signals], float), np.nan),
            preemptions_per_hour=_column(pools, "preemptions_per_hour"),
            spot=spot,
            spot_is_gone=fresh & (_column(pools, "spot_available") == 0),
            metered=np.array([signal.energy == "metered" for signal in signals]),
            away=np.array([home is not None and place.region != home for place in places]),
        )

    def _home(self, preferences: PodPreferences) -> str | None:
        """The region that the pod names, or else the cluster's own if it has just one."""
        return self._regions.find(NodeLabels({node_signals.TOPOLOGY_REGION: preferences.data_region or ""}))

    def _round_trip(self, home: str | None, region: str | None) -> float | None:
        if home is None or region is None:
            return None
        return 0 if home == region else self.signals[home].rtt_ms.get(region, self.signals[region].rtt_ms.get(home))


def filled(values: Floats, otherwise: Floats | float) -> Floats:
    return np.where(np.isnan(values), otherwise, values)


def _unless_blank(own: Floats, general: Floats) -> Floats:
    """The endpoint's own figures if it has any, else the general ones. They are not comparable, so never mixed."""
    return general if np.isnan(own).all() else own


def _column(rows: Sequence[object], field: str) -> Floats:
    return np.array([getattr(row, field) for row in rows], float)


def _pool(signal: EnergySignal, place: NodeLocation, preferences: PodPreferences) -> PoolSignal:
    """Of a node's pools, the one whose resource the pod asks for."""
    pools = [pool for pool in signal.pools if pool.name in place.pools]
    return next((pool for pool in pools if pool.resource in dict(preferences.resources)), (pools or [_NO_POOL])[0])
