"""Which nodes a workload's pods can be scheduled on, and what rules out the others."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from slackwater.cli.doctor.findings import Finding, listed
from slackwater.cli.doctor.manifests.llmkube import BUILT_IN_VALUE
from slackwater.cli.doctor.manifests.pools import NodeSource
from slackwater.cli.doctor.manifests.selectors import PodToleration, Taint, untolerated
from slackwater.cli.doctor.manifests.workloads import PodWorkload
from slackwater.kube.labels import NODE_NAME, Requirements
from slackwater.kube.machines import GIB, GPU_RESOURCES, Machine


@dataclass(frozen=True)
class NodeCandidate:
    """A machine, of a NodePool or an existing node, that matches one of a workload's node selector terms."""

    pool: NodeSource
    term: Requirements
    machine: Machine


@dataclass(frozen=True)
class PodPlacement:
    candidates: list[NodeCandidate]
    """The nodes that would suit it once the obstacles are fixed, so that one run finds every fault."""
    obstacles: list[Finding]
    notes: list[Finding] = field(default_factory=list)


def place(workload: PodWorkload, pools: list[NodeSource]) -> PodPlacement:
    candidates = [
        NodeCandidate(pool, term, machine)
        for pool in pools
        for term in workload.terms
        if pool.conflicting_label(term) is None
        for machine in pool.machines(term)
    ]
    if not candidates:
        return PodPlacement([], list(_no_match(workload, pools)))
    obstacles = []
    for passes, explain in _FILTERS:
        if left := [candidate for candidate in candidates if passes(workload, candidate)]:
            candidates = left
        else:
            obstacles.append(explain(workload, candidates))
            if passes is _has_gpus:
                return PodPlacement([], obstacles)
    return PodPlacement(candidates, obstacles, list(_relies_on_admission(workload, candidates)))


def _no_match(workload: PodWorkload, pools: list[NodeSource]) -> Iterator[Finding]:
    """Report that no pool matches the selector, with the mismatches of the pools that it was probably meant for."""
    term = workload.terms[0]
    near = [pool for pool in pools if any(_has_gpus(workload, NodeCandidate(pool, {}, m)) for m in pool.machines({}))]
    near = near or pools
    causes = [_mismatch(pool, term) for pool in near]
    key = next(filter(None, (pool.conflicting_label(term) for pool in near)), next(iter(term), ""))
    fix = "Select labels that the pool's nodes have, or widen the pool's requirements."
    if any(key not in pool.labels and not pool.node and pool.conflicting_label(term) == key for pool in near):
        fix = (
            f"Karpenter starts no node for a label that the NodePool does not declare. Add {key} to its "
            "spec.template.metadata.labels, or select on node.kubernetes.io/instance-type."
        )
    wanted = ", ".join(f"{name}={allowed}" for name, allowed in term.items())
    cause = f"No pool can satisfy its node selector ({wanted}): " if term else "No pool can start a node: "
    yield workload.selector_for(key).finding("selector-matches-no-pool", f"{cause}{listed(causes, 3)}.", fix)
    anywhere = [NodeCandidate(pool, {}, Machine("")) for pool in near]
    if not any(_tolerates(workload, candidate) for candidate in anywhere):
        yield _not_tolerated(workload, anywhere)


def _mismatch(pool: NodeSource, term: Requirements) -> str:
    if (key := pool.conflicting_label(term)) is None:
        return f"no instance type of {pool} has such labels" if term else f"no instance type meets all of {pool}"
    return f"{pool} has {key}={pool.labels[key]}" if key in pool.labels else f"{pool} has no label {key}"


def _gpus_of(workload: PodWorkload, candidate: NodeCandidate) -> float | None:
    """The node's count of the requested GPU resource. None if unknown, as for MIG slices of a node not yet started."""
    gpus = candidate.machine.gpus
    if gpus is None or (gpus and not candidate.pool.node and workload.gpu_resource not in GPU_RESOURCES.values()):
        return None
    return gpus.get(workload.gpu_resource, 0)


def _has_gpus(workload: PodWorkload, candidate: NodeCandidate) -> bool:
    return (gpus := _gpus_of(workload, candidate)) is None or gpus >= workload.gpus


def _too_few_gpus(workload: PodWorkload, candidates: list[NodeCandidate]) -> Finding:
    best = max(candidates, key=lambda candidate: _gpus_of(workload, candidate) or 0)
    return workload.resources.finding(
        "too-few-gpus",
        f"One pod asks for {workload.gpus:g} {workload.gpu_resource}, and the most on a node that it can select is "
        f"{_gpus_of(workload, best):g} ({describe_node(best)}).",
        "Allow an instance type with that many GPUs, or ask for fewer. A Model's hardware.gpu.count overrides its "
        "service's resources.gpu, and a node shows its GPUs only once the device plugin runs on it.",
    )


def _untolerated(workload: PodWorkload, pool: NodeSource) -> list[Taint]:
    """A managed cluster gives a new pod a toleration for each extended resource that it asks for."""
    is_admitted = workload.object.is_live and workload.object.kind == "Pod"
    extended = [name for name, count in workload.requests.items() if count and "/" in name]
    added = [PodToleration(name, None, "NoSchedule") for name in extended if pool.is_managed and not is_admitted]
    return untolerated(pool.taints, workload.tolerations + added)


def _tolerates(workload: PodWorkload, candidate: NodeCandidate) -> bool:
    bound = NODE_NAME in candidate.term and bool(workload.spec["nodeName"])
    return bound or not _untolerated(workload, candidate.pool)


def _relies_on_admission(workload: PodWorkload, candidates: list[NodeCandidate]) -> Iterator[Finding]:
    """Karpenter also runs on clusters that people build themselves, which the manifests do not show."""
    pools = [one.pool for one in candidates if not _untolerated(workload, one.pool)]
    if pools and all(not pool.node and untolerated(pool.taints, workload.tolerations) for pool in pools):
        taints = listed([str(taint) for taint in untolerated(pools[0].taints, workload.tolerations)])
        cause = f"It states no toleration for the taint {taints} of {pools[0]}. EKS, GKE and AKS add one to its pods."
        fix = "On a cluster of your own, state it, or enable the ExtendedResourceToleration admission plugin."
        yield workload.spec["tolerations"].finding("missing-toleration", cause, fix, "note")


def _not_tolerated(workload: PodWorkload, candidates: list[NodeCandidate]) -> Finding:
    pool = min((one.pool for one in candidates), key=lambda pool: len(_untolerated(workload, pool)))
    taints = _untolerated(workload, pool)
    cause = f"It has no toleration for the taint {listed([str(taint) for taint in taints])} of {pool}, so its pods stay"
    cause += " Pending."
    if workload.object.kind == "InferenceService" and any(taint.key == workload.gpu_resource for taint in taints):
        cause += f" LLMKube's built-in toleration matches only the value {BUILT_IN_VALUE!r}."
    entries = ", ".join(f"{{key: {taint.key}, operator: Exists, effect: {taint.effect}}}" for taint in taints)
    at = workload.spec["tolerations"]
    return at.finding("missing-toleration", cause, f"Add to {at.path}: {entries}")


def _has_memory(workload: PodWorkload, candidate: NodeCandidate) -> bool:
    room = candidate.machine.memory_for_pods
    return room is None or workload.requests.get("memory", 0) <= room


def _too_little_memory(workload: PodWorkload, candidates: list[NodeCandidate]) -> Finding:
    best = max(candidates, key=lambda candidate: candidate.machine.memory_for_pods or 0)
    total, room = (best.machine.memory or 0) / GIB, (best.machine.memory_for_pods or 0) / GIB
    return (workload.resources["hostMemory"] or workload.resources["memory"] or workload.resources).finding(
        "host-memory",
        f"One pod asks for {workload.requests['memory'] / GIB:.4g} GiB of host memory. The largest node that it can "
        f"use ({describe_node(best)}) has {total:.4g} GiB, of which at most {room:.1f} are left for pods.",
        "Ask for less memory, with room for the node's DaemonSets, or allow a larger instance type.",
    )


def _has_cpus(workload: PodWorkload, candidate: NodeCandidate) -> bool:
    return candidate.machine.cpus is None or workload.requests.get("cpu", 0) <= candidate.machine.cpus


def _too_few_cpus(workload: PodWorkload, candidates: list[NodeCandidate]) -> Finding:
    best = max(candidates, key=lambda candidate: candidate.machine.cpus or 0)
    return workload.resources.finding(
        "too-few-cpus",
        f"One pod asks for {workload.requests['cpu']:g} CPUs, and the largest node that it can use "
        f"({describe_node(best)}) has {best.machine.cpus:g}.",
        "Ask for fewer, or allow a larger instance type.",
    )


def describe_node(candidate: NodeCandidate) -> str:
    pool = candidate.pool
    return str(pool) if pool.node else f"{candidate.machine.name} in {pool}" if pool.object else candidate.machine.name


_FILTERS: list[
    tuple[Callable[[PodWorkload, NodeCandidate], bool], Callable[[PodWorkload, list[NodeCandidate]], Finding]]
] = [
    (_has_gpus, _too_few_gpus),
    (_tolerates, _not_tolerated),
    (_has_memory, _too_little_memory),
    (_has_cpus, _too_few_cpus),
]
