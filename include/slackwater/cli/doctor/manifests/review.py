"""Check a set of objects against each other."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import takewhile
from pathlib import PurePath

from slackwater.cli.doctor.findings import Finding, Level
from slackwater.cli.doctor.manifests import llmkube
from slackwater.cli.doctor.manifests.karpenter import check_node_class, check_node_pool
from slackwater.cli.doctor.manifests.kinds import check_foreign_group, has_foreign_group
from slackwater.cli.doctor.manifests.placement import PodPlacement, place
from slackwater.cli.doctor.manifests.pods import TEMPLATES, pod_workload
from slackwater.cli.doctor.manifests.pools import NodeSource, node_pool, one_node
from slackwater.cli.doctor.manifests.risks import check_lone_model, check_protection, check_risks
from slackwater.cli.doctor.manifests.values import ManifestFieldError, ManifestObject
from slackwater.cli.doctor.manifests.workloads import PodWorkload
from slackwater.kube import NODES
from slackwater.kube.labels import AWS, INSTANCE_TYPE, POOL_LABEL

_NODE_GROUPS = ("eks.amazonaws.com/nodegroup", "alpha.eksctl.io/nodegroup-name")
"""Labels of nodes that no manifest describes."""


class ObjectInventory:
    """Objects indexed by kind. `complete` means that none failed to be read, so a missing one does not exist."""

    def __init__(self, objects: Iterable[ManifestObject], complete: bool = True) -> None:
        self.complete = complete
        self.faults: list[Finding] = []
        self._by_kind: dict[str, list[ManifestObject]] = defaultdict(list)
        for found in objects:
            if not has_foreign_group(found):
                self._by_kind[found.kind].append(found)
        self.classes = [one for kind, found in self._by_kind.items() if kind.endswith("NodeClass") for one in found]
        self.node_pools = self._pools("NodePool", node_pool)
        self.nodes = self._pools("Node", lambda found: one_node(found, self.node_pools))
        self._pools_by_name = defaultdict(list)
        for pool in self.node_pools + self.nodes:
            self._pools_by_name[str(pool)].append(pool)
        self._models = defaultdict(list)
        for model in self.all("Model"):
            self._models[model.name].append(model)

    def all(self, kind: str) -> list[ManifestObject]:
        return self._by_kind.get(kind, [])

    @property
    def absent(self) -> Level:
        return "problem" if self.complete else "note"

    def model_of(self, service: ManifestObject) -> ManifestObject | None:
        """The Model that a service refers to. Of several with that name, the one whose file is nearest."""
        models = [
            model for model in self._models[service.at("spec.modelRef").text()] if model.may_share_namespace(service)
        ]
        return max(models, key=lambda model: _nearness(model, service), default=None)

    def place(self, workload: PodWorkload) -> PodPlacement:
        """With no pool among the objects, only what the workload's own selector says of its nodes is known."""
        pools = [_nearest(same_name, workload.object) for same_name in self._pools_by_name.values()]
        is_external = workload.object.at("metadata.annotations")[NODES].text() == "external" and not self.nodes
        return place(workload, pools if pools and not is_external else [NodeSource()])

    def _pools(self, kind: str, read: Callable[[ManifestObject], NodeSource]) -> list[NodeSource]:
        pools = []
        for found in self.all(kind):
            try:
                pools.append(read(found))
            except ManifestFieldError as error:
                self.faults.append(error.result)
                self.complete = False
        return pools


def review(objects: Iterable[ManifestObject], inventory: ObjectInventory) -> Iterator[Finding]:
    yield from inventory.faults
    for found in objects:
        yield from catching_field_errors(_check(found, inventory))


def catching_field_errors(results: Iterable[Finding]) -> Iterator[Finding]:
    """A field of the wrong type ends the check of its own object, and no other."""
    try:
        yield from results
    except ManifestFieldError as error:
        yield error.result


def _nearest(pools: list[NodeSource], to: ManifestObject) -> NodeSource:
    return pools[0] if len(pools) == 1 else max(pools, key=lambda pool: _nearness(pool.object, to))


def _nearness(one: ManifestObject | None, other: ManifestObject) -> int:
    """Ranks by how long a path prefix two objects' files share, since sites' folders may repeat a name."""
    if one is None or one.is_live != other.is_live:
        return 0
    steps = zip(PurePath(one.root.source).parts, PurePath(other.root.source).parts, strict=False)
    return 1 + len(list(takewhile(lambda pair: pair[0] == pair[1], steps)))


def _check(found: ManifestObject, inventory: ObjectInventory) -> Iterator[Finding]:
    if has_foreign_group(found):
        yield from check_foreign_group(found)
    elif (found.group, found.kind) == ("karpenter.sh", "NodePool"):
        yield from check_node_pool(found, inventory.classes, inventory.absent)
    elif found.kind == "EC2NodeClass" and not found.is_live:
        yield from check_node_class(found)
    elif (found.group, found.kind) == (llmkube.GROUP, "InferenceService"):
        model = inventory.model_of(found)
        yield from llmkube.check_service(found, model)
        if model is None:
            yield _no_model(found, inventory)
        yield from _check_workload(llmkube.service_workload(found, model), inventory)
    elif (found.group, found.kind) == (llmkube.GROUP, "Model") and not inventory.all("InferenceService"):
        workload = llmkube.model_workload(found)
        yield from check_lone_model(workload, inventory.place(workload).candidates)
    elif (found.group, found.kind) in TEMPLATES:
        yield from _check_workload(pod_workload(found), inventory)


def _no_model(service: ManifestObject, inventory: ObjectInventory) -> Finding:
    at = service.at("spec.modelRef")
    if service.is_live:
        cause = f"Its modelRef names Model {at.text()}, which is not in its namespace, so it gets no pods."
        return at.finding("missing-model", cause, "Apply the Model, or correct modelRef.", inventory.absent)
    cause = f"Model {at.text()} is not among these manifests, so the model's size was not checked."
    return at.finding("not-checked", cause, "Give its file too.", "note")


def _check_workload(workload: PodWorkload, inventory: ObjectInventory) -> Iterator[Finding]:
    found, is_gpu_or_model = workload.object, bool(workload.gpus or workload.weights)
    if is_gpu_or_model or not found.is_live:
        yield from check_protection(workload)
    if not (is_gpu_or_model or (workload.asks_for(POOL_LABEL, INSTANCE_TYPE, AWS) and not found.is_live)):
        return
    placement = inventory.place(workload)
    sure = bool(placement.obstacles) and _knows_enough(workload, inventory)
    if not (found.is_live and found.kind == "Pod"):  # Then it is either placed, or explained as Pending.
        shown = placement.obstacles if sure or workload.gpus or any(workload.terms) else []
        yield from (one if sure else _unsure(one) for one in shown)
        yield from placement.notes
    if workload.gpus or sure or not placement.obstacles:
        yield from check_risks(workload, placement.candidates, inventory.all("PodDisruptionBudget"))
    if workload.gpus and not inventory.node_pools and not inventory.nodes:
        cause = "With no NodePool or Node to hold it against, where it can run was not checked in full."
        yield found.root.finding("not-checked", cause, "Give their files too, or a cluster with --kubeconfig.", "note")


def _knows_enough(workload: PodWorkload, inventory: ObjectInventory) -> bool:
    """Whether the pools that were read are likely to be all that the workload could use."""
    pools, in_group = inventory.node_pools + inventory.nodes, workload.asks_for(*_NODE_GROUPS)
    if workload.object.is_live:
        idle = workload.object.at("spec.replicas").count(1) == 0 or workload.object.kind == "CronJob"
        return inventory.complete and (not idle or (bool(inventory.node_pools) and not in_group))
    if not inventory.complete or not pools:
        return inventory.complete
    if workload.gpus and not in_group and any(one.gpus != {} for pool in pools for one in pool.machines({})):
        return True
    return any(_picks(workload, pool) for pool in pools)


def _picks(workload: PodWorkload, pool: NodeSource) -> bool:
    """Whether it selects that pool by a label that a pool which was not read is unlikely to have."""
    general = ("kubernetes.io/", "topology.", "karpenter.sh/capacity-type")
    return any(
        pool.conflicting_label(term) is None and any(key in pool.labels and not key.startswith(general) for key in term)
        for term in workload.terms
    )


def _unsure(result: Finding) -> Finding:
    return replace(result, level="note", text=f"{result.text} There may be other pools than those that were read.")
