"""A pod's placement preferences, read from its annotations. An invalid annotation counts as absent."""

from typing import NamedTuple

from slackwater.clusters.extender.protocol import SchedulerPod
from slackwater.errors import InputError
from slackwater.kube import SERVICE_LABEL
from slackwater.kube.resources import pod_requests

SLO = "llm.slo.latency_p95_ms"
TOLERANT = "llm.migration.tolerant"
DATA_GRAVITY = "llm.data-gravity"
DATA_REGION = "llm.data-region"

BOOLEANS = {"true": True, "false": False}


class PodPreferences(NamedTuple):
    slo_ms: float | None = None
    tolerant: bool | None = None
    data_gravity: str | None = None
    data_region: str | None = None
    endpoint: str | None = None
    """The namespace/name of its InferenceService or Deployment."""
    resources: tuple[tuple[str, float], ...] = ()
    """The extended resources that it asks for, GPUs among them, and how many of each."""


def preferences_of(pod: SchedulerPod) -> PodPreferences:
    annotations = {key: str(value).strip() for key, value in (pod.metadata.annotations or {}).items()}
    gravity = annotations.get(DATA_GRAVITY, "").lower()
    return PodPreferences(
        slo_ms=number(annotations.get(SLO, "").removesuffix("ms"), least=1e-3),
        tolerant=BOOLEANS.get(annotations.get(TOLERANT, "").lower()),
        data_gravity=gravity if gravity in ("small", "large") else None,
        data_region=annotations.get(DATA_REGION) or None,
        endpoint=_endpoint(pod),
        resources=_resources(pod),
    )


def number(text: object, least: float = -1e12) -> float | None:
    """None for anything that is not a number in a sane range, NaN included."""
    try:
        value = float(text) if isinstance(text, str | float) else None
    except ValueError:
        return None
    return value if value is not None and least <= value <= 1e12 else None


def _endpoint(pod: SchedulerPod) -> str | None:
    meta = pod.metadata
    deployments = (owner.name.rpartition("-")[0] for owner in meta.owner_references or () if owner.kind == "ReplicaSet")
    name = (meta.labels or {}).get(SERVICE_LABEL) or next(deployments, None)
    return f"{meta.namespace}/{name}" if name else None


def _resources(pod: SchedulerPod) -> tuple[tuple[str, float], ...]:
    try:
        requests = pod_requests(pod.spec)
    except InputError:
        return ()
    return tuple((name, count) for name, count in requests.items() if "/" in name and number(count, least=1))
