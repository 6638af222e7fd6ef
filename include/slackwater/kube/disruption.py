"""Karpenter's do-not-disrupt annotation, in a form that always ends."""

import math
from collections.abc import Iterable
from datetime import datetime, timedelta

from slackwater.common.times import parse_duration, parse_instant
from slackwater.config.models import Karpenter
from slackwater.errors import InputError
from slackwater.kube import DO_NOT_DISRUPT
from slackwater.kube.api import ClusterError
from slackwater.kube.objects import POD, Cluster, Manifest

PROTECTED_FOR = "slackwater/protected-for"
"""Marks the protection as Slackwater's, and says how long after the pod's start it ends."""


def go_duration(span: timedelta) -> str:
    """Rounded up to a second. Karpenter knows no unit above the hour, and ignores a value that it cannot read."""
    minutes, seconds = divmod(math.ceil(span.total_seconds()), 60)
    parts = zip((*divmod(minutes, 60), seconds), "hms", strict=True)
    return "".join(f"{count}{unit}" for count, unit in parts if count) or "0s"


def ends_by_itself(karpenter: Karpenter | None) -> bool:
    """Whether Karpenter accepts a duration in the annotation. A site that does not say is assumed to."""
    return karpenter is None or karpenter.takes_durations


def protection(span: timedelta, karpenter: Karpenter | None) -> dict[str, str]:
    """The annotations that keep a pod's node for `span` after the pod starts."""
    text = go_duration(span)
    return {DO_NOT_DISRUPT: text if ends_by_itself(karpenter) else "true", PROTECTED_FOR: text}


def own_span(pod: Manifest) -> timedelta | None:
    """How long Slackwater protects this pod. None if it does not, or if someone has changed the value since."""
    notes = pod["metadata"].get("annotations", {})
    if PROTECTED_FOR not in notes or notes.get(DO_NOT_DISRUPT) not in ("true", notes[PROTECTED_FOR]):
        return None
    try:
        return parse_duration(notes[PROTECTED_FOR])
    except InputError:
        return None


def is_past(pod: Manifest, span: timedelta, now: datetime) -> bool:
    """Whether `span` has passed since the pod started on its node, which is how Karpenter counts."""
    started = pod.get("status", {}).get("startTime")
    return started is not None and now - parse_instant(started) >= span


def annotate(cluster: Cluster, pod: Manifest, notes: dict[str, str] | None) -> None:
    """Set the protection, or remove it with None. A pod that is gone or was recreated is skipped."""
    meta = pod["metadata"]
    changes = {"uid": meta["uid"], "annotations": notes or dict.fromkeys((DO_NOT_DISRUPT, PROTECTED_FOR))}
    try:
        cluster.patch(POD, meta["name"], {"metadata": changes}, meta["namespace"])
    except ClusterError as error:
        if error.status not in (404, 409) and "metadata.uid" not in str(error):
            raise


def end_overdue_protection(cluster: Cluster, pods: Iterable[Manifest], now: datetime) -> None:
    """Remove expired protection, as a newer Karpenter does itself. A pod that cannot be patched blocks no other."""
    refused = []
    for pod in pods:
        span = own_span(pod)
        if span is not None and pod["metadata"]["annotations"][DO_NOT_DISRUPT] == "true" and is_past(pod, span, now):
            try:
                annotate(cluster, pod, None)
            except ClusterError as error:
                if not error.is_refusal:
                    raise
                refused.append(error)
    if refused:
        raise refused[0]
