"""The cluster as the watches have shown it, and the answers to a scheduler's two questions."""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime

import numpy as np

from slackwater.clusters.extender.offers import NodeGroup, SignalIndex
from slackwater.clusters.extender.preferences import wishes_of
from slackwater.clusters.extender.protocol import Call
from slackwater.clusters.extender.score import MAX_SCORE, merits, objections, scores
from slackwater.common.times import utcnow
from slackwater.kube.energy_signals import parse_signals
from slackwater.kube.node_signals import NodeLabels
from slackwater.kube.objects import Manifest

log = logging.getLogger(__name__)

Changes = Mapping[str, Manifest | None]
"""Objects by name. None is one that has gone."""


class Advisor:
    """The watches write under a lock. Answers take none: they read one pair of atlas and seats."""

    def __init__(self, clock: Callable[[], datetime] = utcnow) -> None:
        self._clock, self._writing = clock, threading.Lock()
        self._objects: dict[str, Manifest] = {}
        self._nodes: dict[str, NodeLabels] = {}
        self._view: tuple[SignalIndex, dict[str, NodeGroup]] = SignalIndex({}), {}

    def see_signals(self, changes: Changes) -> None:
        with self._writing:
            self._objects = {name: one for name, one in (self._objects | dict(changes)).items() if one}
            atlas, (before, seats) = SignalIndex(parse_signals(self._objects.values())), self._view
            if atlas.layout != before.layout:
                seats = {name: atlas.seat(node) for name, node in self._nodes.items()}
            self._view = atlas, seats

    def see_nodes(self, changes: Changes) -> None:
        with self._writing:
            atlas, seats = self._view
            for name, manifest in changes.items():
                if manifest is None:
                    self._nodes.pop(name, None)
                    seats.pop(name, None)
                else:
                    self._nodes[name] = NodeLabels.of(manifest)
                    seats[name] = atlas.seat(self._nodes[name])

    def summary(self) -> dict[str, object]:
        (atlas, seats), now = self._view, self._clock()
        freshness = {name: "fresh" if signal.is_fresh(now) else "expired" for name, signal in atlas.signals.items()}
        return {"nodes": len(seats), "signals": freshness}

    def filter(self, call: Call) -> dict[str, str]:
        """The nodes to leave out, and why. Never all of them."""
        if not call.names:
            return {}
        atlas, kinds, kind_of = self._seats(call)
        preferences = wishes_of(call.pod)
        reasons = objections(atlas.offers(kinds, preferences, self._clock()), preferences)
        failed = {name: reasons[kind] for name, kind in zip(call.names, kind_of, strict=True) if kind in reasons}
        if failed:
            log.info("%s is kept off %s nodes, such as %r: %s.", _name(call), len(failed), *next(iter(failed.items())))
        return failed

    def prioritize(self, call: Call) -> list[int]:
        if not call.names:
            return []
        atlas, kinds, kind_of = self._seats(call)
        preferences = wishes_of(call.pod)
        offers = atlas.offers(kinds, preferences, self._clock())
        merit = merits(offers, preferences, atlas.gpus(preferences), atlas.scoring)
        points = scores(merit, list(objections(offers, preferences)))
        if min(points) < MAX_SCORE:
            best, second = np.lexsort((merit, np.array(points)))[:-3:-1].tolist()
            told = [_describe(kinds[kind], call.names[kind_of.index(kind)], merit[kind]) for kind in (best, second)]
            log.info("%s: best is %s, then %s.", _name(call), *told)
        return [points[kind] for kind in kind_of]

    def _seats(self, call: Call) -> tuple[SignalIndex, Sequence[NodeGroup], list[int]]:
        """The distinct seats, and each node's index among them. A node not yet seen has a blank one."""
        (atlas, known), blank = self._view, NodeGroup()
        seats = [known.get(name, blank) for name in call.names] if call.nodes is None else map(atlas.seat, call.nodes)
        kinds: dict[NodeGroup, int] = {}
        kind_of = [kinds.setdefault(seat, len(kinds)) for seat in seats]
        return atlas, list(kinds), kind_of


def _name(call: Call) -> str:
    return "Pod " + repr(f"{call.pod.metadata.namespace}/{call.pod.metadata.name}"[:320])


def _describe(seat: NodeGroup, node: str, merit: float) -> str:
    return f"{'/'.join([seat.place.region or 'no region', *seat.place.pools])} ({node[:253]!r}, merit {merit:.4f})"
