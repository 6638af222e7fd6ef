"""What a workload's pods ask of a node, whichever kind of object describes them."""

from dataclasses import dataclass, field
from functools import cached_property

from slackwater.cli.doctor.manifests.selectors import PodToleration, exactly, expressions
from slackwater.cli.doctor.manifests.sizes import ModelSize
from slackwater.cli.doctor.manifests.values import ManifestFieldError, ManifestObject, ManifestValue
from slackwater.kube import MODEL_SIZE
from slackwater.kube.labels import NODE_NAME, AllowedValues, Requirements, combined
from slackwater.kube.resources import is_gpu, pod_requests

_MAX_TERMS = 100


@dataclass(frozen=True)
class ModelWeights:
    """The model that a workload loads."""

    at: ManifestValue
    size: ModelSize | None
    downloaded: bool
    cached: bool = False
    """It has a volume on which a download may outlive the pod."""
    gpu_layers: int = 0
    """The number of layers on the GPU, or 0 for all."""
    spread: bool = False
    """Some part, of unknown size, is in host memory or in other pods."""
    stated_gpu_memory: float = 0
    stated_memory: float = 0


@dataclass
class PodWorkload:
    object: ManifestObject
    spec: ManifestValue
    """The block that has its nodeSelector and tolerations."""
    resources: ManifestValue
    annotations: ManifestValue
    labels: dict[str, str]
    requests: dict[str, float]
    tolerations: list[PodToleration]
    weights: ModelWeights | None = None
    ends: bool = False
    """Its pods run to completion."""
    protects_startup: bool = False
    """LLMKube sets do-not-disrupt on its pods until they are ready."""
    terms: list[Requirements] = field(init=False)
    """The node selector terms, of which a node must match one."""

    def __post_init__(self) -> None:
        pinned = {NODE_NAME: AllowedValues.of(node)} if (node := self.spec["nodeName"].text()) else {}
        always = combined(exactly(self.spec["nodeSelector"]), pinned)
        terms = self._affinity["nodeSelectorTerms"]
        if len(terms.each()) > _MAX_TERMS:
            raise ManifestFieldError(terms, f"has more than {_MAX_TERMS} terms, which is too many to check.")
        self.terms = [
            combined(always, expressions(term["matchExpressions"]), expressions(term["matchFields"]))
            for term in terms.each()
        ] or [always]

    @cached_property
    def gpu_resource(self) -> str:
        return next((name for name, count in self.requests.items() if count and is_gpu(name)), "")

    @cached_property
    def gpus(self) -> float:
        return self.requests.get(self.gpu_resource, 0)

    def asks_for(self, *prefixes: str) -> bool:
        """Whether it needs a node that has such a label."""
        return any(key.startswith(prefixes) and not one.absent for term in self.terms for key, one in term.items())

    def selector_for(self, key: str) -> ManifestValue:
        """The place where it asks for a label."""
        return self.spec["nodeSelector"][key] or self._affinity or self.spec["nodeSelector"]

    @property
    def _affinity(self) -> ManifestValue:
        return self.spec.at("affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution")


def requests_in(resources: ManifestValue) -> dict[str, float]:
    """A container's requests. As in Kubernetes, a request defaults to the limit."""
    amounts = resources["limits"].entries() | resources["requests"].entries()
    return {name: amount.quantity() for name, amount in amounts.items()}


def requests_of(spec: ManifestValue) -> dict[str, float]:
    """What a pod asks for in all. Each quantity is read here first, so that a wrong one is reported with its place."""

    def amounts(block: ManifestValue) -> dict[str, float]:
        return {name: amount.quantity() for name, amount in block.entries().items()}

    def part(one: ManifestValue) -> dict[str, object]:
        resources = {side: amounts(one["resources"][side]) for side in ("requests", "limits")}
        return {"resources": resources, "restartPolicy": one["restartPolicy"].text()}

    containers = {key: [part(one) for one in spec[key].each()] for key in ("initContainers", "containers")}
    return pod_requests({**part(spec), **containers, "overhead": amounts(spec["overhead"])})


def stated_size(*objects: ManifestObject | None) -> ModelSize | None:
    stated = next(filter(None, (one.at("metadata.annotations")[MODEL_SIZE] for one in objects if one)), None)
    return ModelSize(stated.quantity(), "as annotated") if stated else None
