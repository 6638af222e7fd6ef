"""What goes wrong for a pod that does get a node.

A risk is a problem if it holds in every pool that the pod would be given, and a note if only in some.
"""

import re
from collections.abc import Iterator
from datetime import timedelta

from slackwater.cli.doctor.findings import Finding, Level, listed
from slackwater.cli.doctor.manifests.placement import NodeCandidate, describe_node
from slackwater.cli.doctor.manifests.selectors import selects
from slackwater.cli.doctor.manifests.sizes import GB, LARGE_GB, UNKNOWN_LOAD_TIME
from slackwater.cli.doctor.manifests.values import ManifestObject, ManifestValue
from slackwater.cli.doctor.manifests.workloads import ModelWeights, PodWorkload
from slackwater.common.times import format_duration
from slackwater.kube import DO_NOT_DISRUPT, MODEL_SIZE
from slackwater.kube.labels import ANY, CAPACITY_TYPE
from slackwater.kube.machines import GIB

_LONGEST_PROTECTION = timedelta(hours=24)
_SHARE = re.compile(r"nvidia\.com/mig-.*\.(\d{1,4})gb.*")
_NOMINAL = 1.1
"""A card that is sold as 24 GB has 22.4 GiB, and people write 24Gi for it."""


def check_risks(
    workload: PodWorkload, candidates: list[NodeCandidate], budgets: list[ManifestObject]
) -> Iterator[Finding]:
    if not (weights := workload.weights) or not candidates:
        return
    top = max(candidate.pool.weight for candidate in candidates)
    candidates = [candidate for candidate in candidates if candidate.pool.weight == top]
    if workload.gpus:
        yield from _gpu_memory(workload, weights, candidates)
    yield from _stated_memory(weights, candidates)
    yield from _spot(workload, weights, candidates)
    if workload.gpus and not any(_guards(budget, workload) for budget in budgets):
        yield from _consolidation(workload, weights, candidates)


def check_lone_model(workload: PodWorkload, candidates: list[NodeCandidate]) -> Iterator[Finding]:
    """Check a Model that has no service. A service could select any node, so it is too big only if it fits none."""
    if workload.weights and workload.gpus and candidates and all(_gpu_bytes(workload, one) for one in candidates):
        largest = max(candidates, key=lambda candidate: _gpu_bytes(workload, candidate))
        yield from _gpu_memory(workload, workload.weights, [largest])


def _level(hit: list[NodeCandidate], candidates: list[NodeCandidate], sure: bool = True) -> Level:
    return "problem" if sure and {one.pool for one in hit} == {one.pool for one in candidates} else "note"


def _gpu_bytes(workload: PodWorkload, candidate: NodeCandidate) -> float:
    """The memory of one GPU or MIG slice, or 0 if it is unknown."""
    if share := _SHARE.fullmatch(workload.gpu_resource):
        return int(share[1]) * GIB
    return candidate.machine.gpu_memory or 0


def _gpu_memory(workload: PodWorkload, weights: ModelWeights, candidates: list[NodeCandidate]) -> Iterator[Finding]:
    known = [candidate for candidate in candidates if _gpu_bytes(workload, candidate)]
    if size := weights.size:
        need = size.gpu_gb * size.share_of(weights.gpu_layers) * GB
        needs = f"The model ({size.basis}) weighs about {size.weights_gb:.0f} GB, and needs {need / GIB:.0f} GiB"
    else:
        need = weights.stated_gpu_memory / _NOMINAL * workload.gpus
        needs = f"Its Model states that it needs {need * _NOMINAL / GIB:.0f} GiB"
    if not need or (not known and candidates[0].pool.object):
        unknown = (
            f"the GPU memory of {describe_node(candidates[0])} is not known"
            if need
            else "the model's size is not known"
        )
        fix = "Label the nodes nvidia.com/gpu.memory, in MiB." if need else f"Annotate it with {MODEL_SIZE}."
        yield weights.at.finding("not-checked", f"Whether the model fits was not checked: {unknown}.", fix, "note")
    if not (small := [one for one in known if _gpu_bytes(workload, one) * workload.gpus < need]):
        return
    best = max(small, key=lambda candidate: _gpu_bytes(workload, candidate))
    has = f"{workload.gpus:g} x {_gpu_bytes(workload, best) / GIB:.0f} GiB ({describe_node(best)})"
    cause = f"{needs} of GPU memory. It is too big for the {has} that one pod gets."
    fix = "Use GPUs with more memory, give each pod more GPUs, or take a smaller quantization."
    if enough := [describe_node(one) if one.pool.node else one.machine.name for one in known if one not in small]:
        cause = f"{needs} of GPU memory. Nothing keeps it off nodes that it is too big for, such as {has}."
        fix = f"Select only nodes that it fits, such as {listed(enough, 3)}. Placement does not look at GPU memory."
    if weights.spread:
        cause += " Part of it is offloaded, which may be enough."
    yield weights.at.finding("model-too-big", cause, fix, _level(small, candidates, not weights.spread))


def _stated_memory(weights: ModelWeights, candidates: list[NodeCandidate]) -> Iterator[Finding]:
    if all(one.machine.memory and one.machine.memory * _NOMINAL < weights.stated_memory for one in candidates):
        best = max(candidates, key=lambda candidate: candidate.machine.memory or 0)
        yield weights.at.finding(
            "host-memory",
            f"Its Model states that it needs {weights.stated_memory / GIB:.4g} GiB of host memory, and the largest "
            f"node that it can use ({describe_node(best)}) has {(best.machine.memory or 0) / GIB:.4g} GiB.",
            "Allow a larger instance type, or correct the Model's resources.memory.",
        )


def _spot(workload: PodWorkload, weights: ModelWeights, candidates: list[NodeCandidate]) -> Iterator[Finding]:
    if not (weights.downloaded and weights.size and weights.size.weights_gb >= LARGE_GB):
        return
    allowed = [(one, one.pool.labels.get(CAPACITY_TYPE, ANY) & one.term.get(CAPACITY_TYPE, ANY)) for one in candidates]
    stated = [one for one, capacity in allowed if "spot" in capacity and capacity != ANY]
    unstated = [one for one, capacity in allowed if capacity == ANY and one.pool.object and not one.pool.node]
    if not (spot := stated or unstated):
        return
    cause = (
        f"It downloads about {weights.size.weights_gb:.0f} GB ({weights.size.basis}) on spot capacity, which "
        f"{listed([str(one.pool) for one in spot])} {'may be' if not spot[0].pool.object else 'does not rule out'}. "
        "An interruption starts the download again, and do-not-disrupt does not prevent one."
    )
    if weights.cached:
        cause += " That holds only until the model is on its volume."
    fix = f"Add {CAPACITY_TYPE}: on-demand to its nodeSelector, and allow that in the pool, or load from a volume."
    yield weights.at.finding("large-download-on-spot", cause, fix, _level(stated, candidates, not weights.cached))


def _guards(budget: ManifestObject, workload: PodWorkload) -> bool:
    """Whether a PodDisruptionBudget protects a loading pod: unready pods count against it, and Karpenter obeys it."""
    lenient = budget.at("spec.unhealthyPodEvictionPolicy").text() == "AlwaysAllow"
    return (
        not lenient
        and budget.may_share_namespace(workload.object)
        and selects(budget.at("spec.selector"), workload.labels)
    )


def _consolidation(workload: PodWorkload, weights: ModelWeights, candidates: list[NodeCandidate]) -> Iterator[Finding]:
    load_time = weights.size.load_time if weights.size else UNKNOWN_LOAD_TIME
    annotation = workload.annotations[DO_NOT_DISRUPT]
    if (
        annotation.text() == "true"
        or (annotation.duration() or timedelta(0)) >= load_time
        or (workload.protects_startup and not annotation)
    ):
        return
    eager = [
        (candidate, rules.after)
        for candidate in candidates
        if (rules := candidate.pool.disruption)
        and not rules.only_empty
        and rules.after is not None
        and rules.after < load_time
        and all(budget["schedule"] for budget in rules.closed_budgets("Underutilized"))
    ]
    if not eager:
        return
    at, bare = annotation or workload.spec.at("disruption.protectStartup") or weights.at, "nothing protects its pods"
    if annotation:
        fault = "is too short" if annotation.duration() else "protects nothing"
        bare = f"its do-not-disrupt of {annotation.text()!r} {fault}"
    yield at.finding(
        "consolidation-during-load",
        f"Consolidation can remove its node while the model loads, which may take {format_duration(load_time)}: "
        f"{eager[0][0].pool} consolidates nodes in use after {format_duration(eager[0][1])}, and {bare}.",
        f'Annotate its pods {DO_NOT_DISRUPT}: "{format_duration(min(3 * load_time, timedelta(hours=23)))}" (Karpenter '
        "1.12 or later), or give the NodePool consolidationPolicy: WhenEmpty or a longer consolidateAfter.",
        _level([candidate for candidate, _ in eager], candidates),
    )


def check_protection(workload: PodWorkload) -> Iterator[Finding]:
    """Report a lasting do-not-disrupt. It is harmless on a pod that runs to completion."""
    annotation, always = workload.annotations[DO_NOT_DISRUPT], workload.spec.at("disruption.protectAlways")
    timed = f'a duration that covers the start, such as {DO_NOT_DISRUPT}: "30m" (Karpenter 1.12 or later)'
    if not workload.ends and (
        annotation.text() == "true" or (annotation.duration() or timedelta(0)) > _LONGEST_PROTECTION
    ):
        fix = f"Remove it, or give {timed}. Changing a pod template restarts its pods, so choose a quiet time."
        yield protection_left_on(
            annotation, f"Its pods have {DO_NOT_DISRUPT}: {annotation.text()!r}, long after the model has loaded", fix
        )
    elif always.flag():
        yield protection_left_on(
            always, f"protectAlways keeps {DO_NOT_DISRUPT} on its pods", f"Remove it, and give {timed}."
        )


def protection_left_on(at: ManifestValue, cause: str, fix: str) -> Finding:
    return at.finding("do-not-disrupt-left-on", f"{cause}, so Karpenter cannot consolidate or update their nodes.", fix)
