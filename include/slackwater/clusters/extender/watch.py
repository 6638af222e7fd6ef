"""A list-and-watch loop over one kind of object."""

import logging
import threading
from collections.abc import Callable

from slackwater.clusters.extender.advisor import Changes
from slackwater.kube.api import ClusterError
from slackwater.kube.objects import Cluster, Kind

log = logging.getLogger(__name__)

WATCHING = "watching"
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 4.0


class Informer:
    """Lists, watches, and lists again after any error. During an outage, the last known state stays in use."""

    def __init__(self, cluster: Cluster, kind: Kind, see: Callable[[Changes], None]) -> None:
        self._cluster, self.kind, self._see = cluster, kind, see
        self._names: set[str] = set()
        self._pause = _FIRST_PAUSE
        self.state = "starting"
        self.tried = threading.Event()
        """Set once the first list has come, or has failed."""

    def run(self, stopping: threading.Event) -> None:
        while not stopping.is_set():
            try:
                self._follow(stopping)
            except ClusterError as error:
                if error.status != 410:
                    self._enter(str(error))
            except Exception as error:  # Such as a stream that is not JSON, or a credential that failed.
                self._enter(f"The watch broke: {type(error).__name__}")
            stopping.wait(self._pause)
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)

    def _follow(self, stopping: threading.Event) -> None:
        objects, version = self._cluster.snapshot(self.kind)
        listed = {one["metadata"]["name"]: one for one in objects}
        self._see(dict.fromkeys(self._names) | listed)
        self._names = set(listed)
        del objects, listed  # Whole nodes are large, and this frame lives as long as the watch.
        self._enter(WATCHING if version else "The cluster lacks the CRD.")
        while version and not stopping.is_set():
            version = self._watch_from(version)
            stopping.wait(_FIRST_PAUSE)

    def _watch_from(self, version: str) -> str:
        for change, one in self._cluster.watch(self.kind, version):
            version, name = one["metadata"]["resourceVersion"], one["metadata"].get("name")
            self._pause = _FIRST_PAUSE
            if change == "DELETED":
                self._names.discard(name)
                self._see({name: None})
            elif change != "BOOKMARK":
                self._names.add(name)
                self._see({name: one})
        return version

    def _enter(self, state: str) -> None:
        if state != self.state:
            log.log(logging.INFO if state == WATCHING else logging.WARNING, "%s: %s", self.kind.plural, state)
        self.state = state
        self.tried.set()
