"""Which nodes a workload's pods can be scheduled on, and what rules out the others."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from slackwater.cli.doctor.findings import Finding, listed
from slackwater.cli.doctor.manifests.llmkube import BUILT_IN_VALUE
from slackwater.cli.doctor.manifests.pools import NodeSource
from slackwater.cli.doctor.manifests.selectors import untolerated
from slackwater.cli.doctor.manifests.workloads import PodWorkload
from slackwater.kube.labels import NODE_NAME, Requirements
from slackwater.kube.machines import GIB, GPU_RESOURCES, Machine


@dataclass(frozen=True)
class Landing:
    """A machine, of a NodePool or an existing node, that matches one of a workload's node selector terms."""

    pool: NodeSource
    term: Requirements
    machine: Machine


@dataclass(frozen=True)
class PodPlacement:
    landings: list[Landing]
    """The nodes that would suit it once the obstacles are fixed, so that one run finds every fault."""
    obstacles: list[Finding]


def place(workload: PodWorkload, pools: list[NodeSource]) -> PodPlacement:
    landings = [
        Landing(pool, term, machine)
        for pool in pools
        for term in workload.terms
        if pool.clash(term) is None
        for machine in pool.machines(term)
    ]
    if not landings:
        return PodPlacement([], list(_no_match(workload, pools)))
    obstacles = []
    for passes, explain in _HURDLES:
        if left := [landing for landing in landings if passes(workload, landing)]:
            landings = left
        else:
            obstacles.append(explain(workload, landings))
            if passes is _has_gpus:
                return PodPlacement([], obstacles)
    return PodPlacement(landings, obstacles)


def _no_match(workload: PodWorkload, pools: list[NodeSource]) -> Iterator[Finding]:
    """Report that no pool matches the selector, with the mismatches of the pools that it was probably meant for."""
    term = workload.terms[0]
    near = [pool for pool in pools if any(_has_gpus(workload, Landing(pool, {}, m)) for m in pool.machines({}))]
    near = near or pools
    causes = [_mismatch(pool, term) for pool in near]
    key = next(filter(None, (pool.clash(term) for pool in near)), next(iter(term), ""))
    fix = "Select labels that the pool's nodes have, or widen the pool's requirements."
    if any(key not in pool.labels and not pool.node and pool.clash(term) == key for pool in near):
        fix = (
            f"Karpenter starts no node for a label that the NodePool does not declare. Add {key} to its "
            "spec.template.metadata.labels, or select on node.kubernetes.io/instance-type."
        )
    wanted = ", ".join(f"{name}={allowed}" for name, allowed in term.items())
    cause = f"No pool can satisfy its node selector ({wanted}): " if term else "No pool can start a node: "
    yield workload.selector_for(key).finding("selector-matches-no-pool", f"{cause}{listed(causes, 3)}.", fix)
    anywhere = [Landing(pool, {}, Machine("")) for pool in near]
    if not any(_tolerates(workload, landing) for landing in anywhere):
        yield _not_tolerated(workload, anywhere)


def _mismatch(pool: NodeSource, term: Requirements) -> str:
    if (key := pool.clash(term)) is None:
        return f"no instance type of {pool} has such labels" if term else f"no instance type meets all of {pool}"
    return f"{pool} has {key}={pool.labels[key]}" if key in pool.labels else f"{pool} has no label {key}"


def _gpus_of(workload: PodWorkload, landing: Landing) -> float | None:
    """The node's count of the requested GPU resource. None if unknown, as for MIG slices of a node not yet started."""
    gpus = landing.machine.gpus
    if gpus is None or (gpus and not landing.pool.node and workload.gpu_resource not in GPU_RESOURCES.values()):
        return None
    return gpus.get(workload.gpu_resource, 0)


def _has_gpus(workload: PodWorkload, landing: Landing) -> bool:
    return (gpus := _gpus_of(workload, landing)) is None or gpus >= workload.gpus


def _too_few_gpus(workload: PodWorkload, landings: list[Landing]) -> Finding:
    best = max(landings, key=lambda landing: _gpus_of(workload, landing) or 0)
    return workload.resources.finding(
        "too-few-gpus",
        f"One pod asks for {workload.gpus:g} {workload.gpu_resource}, and the most on a node that it can select is "
        f"{_gpus_of(workload, best):g} ({named(best)}).",
        "Allow an instance type with that many GPUs, or ask for fewer. A Model's hardware.gpu.count overrides its "
        "service's resources.gpu, and a node shows its GPUs only once the device plugin runs on it.",
    )


def _tolerates(workload: PodWorkload, landing: Landing) -> bool:
    bound = NODE_NAME in landing.term and bool(workload.spec["nodeName"])
    return bound or not untolerated(landing.pool.taints, workload.tolerations)


def _not_tolerated(workload: PodWorkload, landings: list[Landing]) -> Finding:
    pool = min((one.pool for one in landings), key=lambda pool: len(untolerated(pool.taints, workload.tolerations)))
    taints = untolerated(pool.taints, workload.tolerations)
    cause = f"It has no toleration for the taint {listed([str(taint) for taint in taints])} of {pool}, so its pods stay"
    cause += " Pending."
    if workload.object.kind == "InferenceService" and any(taint.key == workload.gpu_resource for taint in taints):
        cause += f" LLMKube's built-in toleration matches only the value {BUILT_IN_VALUE!r}."
    entries = ", ".join(f"{{key: {taint.key}, operator: Exists, effect: {taint.effect}}}" for taint in taints)
    at = workload.spec["tolerations"]
    return at.finding("missing-toleration", cause, f"Add to {at.path}: {entries}")


def _has_memory(workload: PodWorkload, landing: Landing) -> bool:
    room = landing.machine.memory_for_pods
    return room is None or workload.requests.get("memory", 0) <= room


def _too_little_memory(workload: PodWorkload, landings: list[Landing]) -> Finding:
    best = max(landings, key=lambda landing: landing.machine.memory_for_pods or 0)
    total, room = (best.machine.memory or 0) / GIB, (best.machine.memory_for_pods or 0) / GIB
    return (workload.resources["hostMemory"] or workload.resources["memory"] or workload.resources).finding(
        "host-memory",
        f"One pod asks for {workload.requests['memory'] / GIB:.4g} GiB of host memory. The largest node that it can "
        f"use ({named(best)}) has {total:.4g} GiB, of which at most {room:.1f} are left for pods.",
        "Ask for less memory, with room for the node's DaemonSets, or allow a larger instance type.",
    )


def _has_cpus(workload: PodWorkload, landing: Landing) -> bool:
    return landing.machine.cpus is None or workload.requests.get("cpu", 0) <= landing.machine.cpus


def _too_few_cpus(workload: PodWorkload, landings: list[Landing]) -> Finding:
    best = max(landings, key=lambda landing: landing.machine.cpus or 0)
    return workload.resources.finding(
        "too-few-cpus",
        f"One pod asks for {workload.requests['cpu']:g} CPUs, and the largest node that it can use ({named(best)}) "
        f"has {best.machine.cpus:g}.",
        "Ask for fewer, or allow a larger instance type.",
    )


def named(landing: Landing) -> str:
    pool = landing.pool
    return str(pool) if pool.node else f"{landing.machine.name} in {pool}" if pool.object else landing.machine.name


_HURDLES: list[tuple[Callable[[PodWorkload, Landing], bool], Callable[[PodWorkload, list[Landing]], Finding]]] = [
    (_has_gpus, _too_few_gpus),
    (_tolerates, _not_tolerated),
    (_has_memory, _too_little_memory),
    (_has_cpus, _too_few_cpus),
]
