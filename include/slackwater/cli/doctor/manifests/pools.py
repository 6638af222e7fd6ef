"""Where pods can run: Karpenter's NodePools, and nodes that exist."""

from dataclasses import dataclass, field, replace
from datetime import timedelta

from slackwater.cli.doctor.manifests.selectors import Taint, exactly, expressions, taints_in
from slackwater.cli.doctor.manifests.values import ManifestFieldError, ManifestObject, ManifestValue
from slackwater.kube import DO_NOT_DISRUPT
from slackwater.kube.labels import (
    ANY,
    CAPACITY_TYPE,
    INSTANCE_TYPE,
    NODE_NAME,
    POOL_LABEL,
    AllowedValues,
    Requirements,
    combined,
)
from slackwater.kube.machines import (
    Machine,
    aws_machines,
    described_machine,
    listed_machines,
    names_aws_hardware,
    selects_shares,
)
from slackwater.kube.resources import is_gpu
from slackwater.kube.taints import is_transient

_SET_BY_KARPENTER = (
    CAPACITY_TYPE,
    INSTANCE_TYPE,
    "kubernetes.io/arch",
    "kubernetes.io/os",
    "nvidia.com/gpu.present",
    "topology.kubernetes.io/",
    "topology.k8s.aws/",
    "karpenter.k8s.",
    "karpenter.azure.com/",
    "kubernetes.azure.com/",
    "eks.amazonaws.com/compute-type",
)
_AWS_CLASSES = ("EC2NodeClass", "NodeClass")
_MANAGED_CLASSES = (*_AWS_CLASSES, "AKSNodeClass", "GCENodeClass")
_MANAGED_LABELS = (
    "eks.amazonaws.com/",
    "alpha.eksctl.io/",
    "karpenter.k8s.aws/",
    "cloud.google.com/gke-",
    "kubernetes.azure.com/",
)


@dataclass(frozen=True)
class DisruptionRules:
    """A NodePool's rules for removing nodes, with Karpenter's defaults."""

    only_empty: bool
    after: timedelta | None
    """None for never."""
    budgets: list[ManifestValue]

    @classmethod
    def of(cls, pool: ManifestObject) -> "DisruptionRules":
        block = pool.at("spec.disruption")
        after = block["consolidateAfter"]
        if after and after.text() != "Never" and after.duration() is None:
            raise ManifestFieldError(
                after, "should be Never, or a duration in s, m or h such as 10m. Karpenter has no days."
            )
        only_empty = block["consolidationPolicy"].text() == "WhenEmpty"
        return cls(only_empty, after.duration() if after else timedelta(0), block["budgets"].each())

    def closed_budgets(self, reason: str) -> list[ManifestValue]:
        """The disruption budgets of 0 nodes for this reason, including those that apply only on a schedule."""
        return [
            budget
            for budget in self.budgets
            if budget["nodes"].text() in ("0", "0%")
            and reason in ([one.text() for one in budget["reasons"].each()] or [reason])
        ]


@dataclass(frozen=True, eq=False)
class NodeSource:
    """A NodePool or an existing node. With no `object`, it stands for any node that a selector asks for."""

    object: ManifestObject | None = None
    labels: Requirements = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    weight: int = 0
    on_aws: bool = False
    node: Machine | None = None
    disruption: DisruptionRules | None = None
    is_managed: bool = False
    """It is on EKS, GKE or AKS, which all run the ExtendedResourceToleration admission plugin."""
    _machines: dict[frozenset[tuple[str, AllowedValues]], list[Machine]] = field(default_factory=dict, init=False)

    def __str__(self) -> str:
        return str(self.object or "the nodes that it selects")

    @property
    def name(self) -> str:
        return self.object.name if self.object else ""

    def conflicting_label(self, wanted: Requirements) -> str | None:
        """The first label in `wanted` that its nodes cannot satisfy, if any."""
        for key, allowed in wanted.items():
            if key in self.labels or not self.object or (not self.node and key.startswith(_SET_BY_KARPENTER)):
                if not (self.labels.get(key, ANY) & allowed).possible:
                    return key
            elif not allowed.absent:
                return key
        return None

    def machines(self, wanted: Requirements) -> list[Machine]:
        if self.node:
            return [self.node]
        if (key := frozenset(wanted.items())) not in self._machines:
            self._machines[key] = self._meeting(combined(self.labels, wanted))
        return self._machines[key]

    def _meeting(self, both: Requirements) -> list[Machine]:
        if not (self.on_aws or names_aws_hardware(both)):
            return ([] if selects_shares(both) else listed_machines(both)) or [described_machine(both)]
        machines = aws_machines(both)
        card = described_machine(both).gpu_memory
        return [one if one.gpu_memory or one.gpus == {} else replace(one, gpu_memory=card) for one in machines]


def node_pool(found: ManifestObject) -> NodeSource:
    template = found.at("spec.template")
    own = {POOL_LABEL: AllowedValues.of(found.name)}
    labels = combined(expressions(template.at("spec.requirements")), exactly(template.at("metadata.labels")), own)
    disruption = DisruptionRules.of(found)
    if found.at("spec.replicas") or template.at("metadata.annotations")[DO_NOT_DISRUPT].text() == "true":
        disruption = replace(disruption, after=None)
    kind, weight = template.at("spec.nodeClassRef.kind").text(), found.at("spec.weight").count()
    taints = taints_in(template.at("spec.taints"))
    return NodeSource(
        found, labels, taints, weight, kind in _AWS_CLASSES, disruption=disruption, is_managed=kind in _MANAGED_CLASSES
    )


def one_node(found: ManifestObject, node_pools: list[NodeSource]) -> NodeSource:
    labels = exactly(found.at("metadata.labels")) | {NODE_NAME: AllowedValues.of(found.name)}
    room = found.at("status.allocatable") or found.at("status.capacity")
    machine = next(iter(listed_machines(labels)), described_machine(labels))
    if room:
        memory = room["memory"].quantity() or None
        gpus = {name: amount.quantity() for name, amount in room.entries().items() if "/" in name or is_gpu(name)}
        gpu_memory = described_machine(labels).gpu_memory or machine.gpu_memory
        total = found.at("status.capacity.memory").quantity() or memory
        machine = Machine(found.name, {}, gpus, gpu_memory, total, memory, room["cpu"].quantity() or None)
    taints = tuple(one for one in taints_in(found.at("spec.taints")) if not is_transient(one.key))
    owner = next((pool for pool in node_pools if pool.name == str(labels.get(POOL_LABEL))), NodeSource())
    is_managed = owner.is_managed or any(key.startswith(_MANAGED_LABELS) for key in labels)
    return NodeSource(
        found, labels, taints, owner.weight, node=machine, disruption=owner.disruption, is_managed=is_managed
    )
