"""What a pod asks of a node, counted as the Kubernetes scheduler counts it."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from slackwater.config.catalogue import find_gpu
from slackwater.errors import InputError

_QUANTITY = re.compile(r"\+?(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})([eE][-+]?\d{1,2})?([KMGTPE]i|[numkMGTPE])?")
_SCALES = {"n": 1e-9, "u": 1e-6, "m": 1e-3, "k": 1e3, None: 1.0}
_SCALES |= {letter: 1000.0**power for power, letter in enumerate("MGTPE", 2)}
_SCALES |= {f"{letter}i": 1024.0**power for power, letter in enumerate("KMGTPE", 1)}
_GPU = re.compile(
    r".+/[pv]?gpu(\.shared)?|nvidia\.com/mig-.+|amd\.com/[sdtqc]px_nps\d|gpu\.intel\.com/(i915|xe)|habana\.ai/gaudi"
)


def is_gpu(resource: str) -> bool:
    """Whether a resource name stands for a GPU or a share of one. NVIDIA's plugins may name it after the model."""
    return bool(_GPU.fullmatch(resource) or (resource.startswith("nvidia.com/") and find_gpu(resource)))


def quantity(amount: object) -> float:
    """The value of a Kubernetes quantity."""
    if isinstance(amount, float):
        return amount
    if not (match := _QUANTITY.fullmatch(str(amount).strip())):
        raise InputError(f"{amount!r} is not a quantity such as 2, 500m or 16Gi.")
    return float(match[1] + (match[2] or "")) * _SCALES[match[3]]


def container_requests(container: Mapping[str, Any]) -> dict[str, float]:
    """A limit without a request is the request."""
    resources = container.get("resources") or {}
    return _amounts({**(resources.get("limits") or {}), **(resources.get("requests") or {})})


def pod_requests(spec: Mapping[str, Any]) -> dict[str, float]:
    """The containers and sidecars together or, if that is more, an init container and the sidecars before it.

    A request of the pod itself replaces that of its containers, and its overhead is added.
    """
    running: Counter[str] = Counter()
    starting: Counter[str] = Counter()
    for container in spec.get("initContainers") or ():
        if container.get("restartPolicy") == "Always":
            running.update(container_requests(container))
        else:
            starting |= running + Counter(container_requests(container))
    for container in spec.get("containers") or ():
        running.update(container_requests(container))
    own = _amounts((spec.get("resources") or {}).get("requests") or {})
    total = Counter({**container_requests(spec), **(running | starting), **own})
    return dict(total + Counter(_amounts(spec.get("overhead") or {})))


def _amounts(quantities: Mapping[str, object]) -> dict[str, float]:
    return {name: quantity(amount) for name, amount in quantities.items()}
