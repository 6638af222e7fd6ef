"""Answers the scheduler's filter and prioritize calls from a cache of nodes and EnergySignals."""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime

import numpy as np

from slackwater.clusters.extender.offers import NodeGroup, SignalIndex
from slackwater.clusters.extender.preferences import preferences_of
from slackwater.clusters.extender.protocol import ExtenderRequest
from slackwater.clusters.extender.score import MAX_SCORE, filter_reasons, merits, scores
from slackwater.common.times import utcnow
from slackwater.kube.energy_signals import parse_signals
from slackwater.kube.node_signals import NodeLabels
from slackwater.kube.objects import Manifest

log = logging.getLogger(__name__)

Changes = Mapping[str, Manifest | None]
"""Changed objects by name. None marks a deleted one."""


class SchedulingAdvisor:
    """Informers write under a lock. Requests take none: they read one (signal index, node groups) pair."""

    def __init__(self, clock: Callable[[], datetime] = utcnow) -> None:
        self._clock, self._writing = clock, threading.Lock()
        self._objects: dict[str, Manifest] = {}
        self._nodes: dict[str, NodeLabels] = {}
        self._view: tuple[SignalIndex, dict[str, NodeGroup]] = SignalIndex({}), {}

    def see_signals(self, changes: Changes) -> None:
        with self._writing:
            self._objects = {name: one for name, one in (self._objects | dict(changes)).items() if one}
            index, (before, groups) = SignalIndex(parse_signals(self._objects.values())), self._view
            if index.layout != before.layout:
                groups = {name: index.group(node) for name, node in self._nodes.items()}
            self._view = index, groups

    def see_nodes(self, changes: Changes) -> None:
        with self._writing:
            index, groups = self._view
            for name, manifest in changes.items():
                if manifest is None:
                    self._nodes.pop(name, None)
                    groups.pop(name, None)
                else:
                    self._nodes[name] = NodeLabels.of(manifest)
                    groups[name] = index.group(self._nodes[name])

    def summary(self) -> dict[str, object]:
        (index, groups), now = self._view, self._clock()
        freshness = {name: "fresh" if signal.is_fresh(now) else "expired" for name, signal in index.signals.items()}
        return {"nodes": len(groups), "signals": freshness}

    def filter(self, call: ExtenderRequest) -> dict[str, str]:
        """The nodes to leave out, and why. Never all of them."""
        if not call.names:
            return {}
        index, distinct, row_of = self._groups(call)
        preferences = preferences_of(call.pod)
        reasons = filter_reasons(index.offers(distinct, preferences, self._clock()), preferences)
        failed = {name: reasons[row] for name, row in zip(call.names, row_of, strict=True) if row in reasons}
        if failed:
            log.info("%s is kept off %s nodes, such as %r: %s.", _name(call), len(failed), *next(iter(failed.items())))
        return failed

    def prioritize(self, call: ExtenderRequest) -> list[int]:
        if not call.names:
            return []
        index, distinct, row_of = self._groups(call)
        preferences = preferences_of(call.pod)
        offers = index.offers(distinct, preferences, self._clock())
        merit = merits(offers, preferences, index.gpus(preferences), index.scoring)
        points = scores(merit, list(filter_reasons(offers, preferences)))
        if min(points) < MAX_SCORE:
            best, second = np.lexsort((merit, np.array(points)))[:-3:-1].tolist()
            described = [_describe(distinct[row], call.names[row_of.index(row)], merit[row]) for row in (best, second)]
            log.info("%s: best is %s, then %s.", _name(call), *described)
        return [points[row] for row in row_of]

    def _groups(self, call: ExtenderRequest) -> tuple[SignalIndex, Sequence[NodeGroup], list[int]]:
        """The signal index, the distinct node groups, and each node's group number. Unknown nodes get a blank group."""
        (index, known), blank = self._view, NodeGroup()
        groups = [known.get(name, blank) for name in call.names] if call.nodes is None else map(index.group, call.nodes)
        distinct: dict[NodeGroup, int] = {}
        row_of = [distinct.setdefault(group, len(distinct)) for group in groups]
        return index, list(distinct), row_of


def _name(call: ExtenderRequest) -> str:
    return "Pod " + repr(f"{call.pod.metadata.namespace}/{call.pod.metadata.name}"[:320])


def _describe(group: NodeGroup, node: str, merit: float) -> str:
    return f"{'/'.join([group.place.region or 'no region', *group.place.pools])} ({node[:253]!r}, merit {merit:.4f})"
