"""Keep Karpenter off a replica's node while its model loads, and no longer."""

from datetime import datetime

from slackwater.common.times import utcnow
from slackwater.config.models import LOAD_TIME, Karpenter
from slackwater.endpoints.workload import EndpointWorkload
from slackwater.kube import DO_NOT_DISRUPT
from slackwater.kube.disruption import annotate, is_past, own_span, protection
from slackwater.kube.objects import INFERENCE_SERVICE


def protect_loading(
    workload: EndpointWorkload, karpenter: Karpenter | None = None, now: datetime | None = None
) -> None:
    """Annotate the pods that are loading, and clear those that are ready or overdue. Idempotent.

    Only pods are changed, since a change to their template would restart them. A value of the user's own is kept.
    """
    model, now = workload.endpoint.model, now or utcnow()
    span = model.load_time if model else LOAD_TIME
    wanted, from_llmkube = protection(span, karpenter), _llmkube_protects_the_start(workload)
    for replica in workload.pods():
        pod = replica.manifest
        value = pod["metadata"].get("annotations", {}).get(DO_NOT_DISRUPT)
        ours = own_span(pod) is not None
        if replica.leaving or not (value is None or ours or (from_llmkube and value == "true")):
            continue
        if replica.ready or is_past(pod, span, now):
            if value is not None:
                annotate(workload.cluster, pod, None)
        elif not ours:
            annotate(workload.cluster, pod, wanted)


def _llmkube_protects_the_start(workload: EndpointWorkload) -> bool:
    """Whether a "true" on its pods is LLMKube's, meant only for start-up, though LLMKube never removes it."""
    if workload.kind is not INFERENCE_SERVICE:
        return False
    spec = workload.read()["spec"]
    return DO_NOT_DISRUPT not in spec.get("podAnnotations", {}) and not spec.get("disruption", {}).get("protectAlways")
