"""Read a container's log: its end, or what is new in it."""

import math
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import datetime
from typing import Any

from kubernetes.client import CoreV1Api

from slackwater.batch.workloads.pod_group import main_container
from slackwater.batch.workloads.status import LogCursor
from slackwater.common.times import utcnow
from slackwater.kube.api import TIMEOUT, ClusterError, cluster_errors

_OVERLAP_SECONDS = 10


def _request(core: CoreV1Api, pod: Any, container: str, **options: Any) -> Any:
    """The open reply, or None if the log cannot be read."""
    meta, options["container"] = pod.metadata, main_container(pod, container)
    with suppress(ClusterError), cluster_errors():
        reply: Any = core.read_namespaced_pod_log(
            meta.name, meta.namespace, _request_timeout=TIMEOUT, _preload_content=False, **options
        )
        return reply if reply.status == 200 else None
    return None


def log_tail(core: CoreV1Api, pod: Any, container: str, lines: int = 200) -> str:
    """The last lines, or nothing if they cannot be read."""
    with suppress(ClusterError), cluster_errors():
        if reply := _request(core, pod, container, tail_lines=lines, limit_bytes=1_000_000):
            return str(reply.data.decode(errors="replace"))
    return ""


def new_lines(core: CoreV1Api, pod: Any, container: str, cursor: LogCursor, follow: bool = False) -> Iterator[str]:
    """The lines after `cursor`, which moves on as they are read.

    The request is made at once, so with `follow` the container's last lines arrive even if its pod is then deleted.
    """
    if cursor.pod != pod.metadata.name:
        cursor.pod, cursor.stamp, cursor.read_at = pod.metadata.name, "", None
    now = utcnow()
    since = cursor.read_at and math.ceil((now - cursor.read_at).total_seconds()) + _OVERLAP_SECONDS
    reply = _request(core, pod, container, timestamps=True, follow=follow, since_seconds=since)
    return _lines_after(cursor, reply, now) if reply else iter(())


def _lines_after(cursor: LogCursor, reply: Any, asked_at: datetime) -> Iterator[str]:
    copied = cursor.stamp
    with suppress(ClusterError), cluster_errors(), closing(reply):
        for line in reply:
            stamp, _, text = line.decode(errors="replace").rstrip("\n").partition(" ")
            if stamp[:1].isdigit() and stamp > copied:
                cursor.stamp = max(cursor.stamp, stamp)
                yield text
        cursor.read_at = asked_at
