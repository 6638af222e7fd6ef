"""Requirements on node labels, as the scheduler and Karpenter read them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from slackwater.errors import InputError, suggest

INSTANCE_TYPE = "node.kubernetes.io/instance-type"
AWS = "karpenter.k8s.aws/instance-"
CAPACITY_TYPE = "karpenter.sh/capacity-type"
POOL_LABEL = "karpenter.sh/nodepool"
NODE_NAME = "metadata.name"
"""Stands for `matchFields` and `nodeName` among a node's labels."""
PRODUCT_LABELS = (
    "nvidia.com/gpu.product",
    "amd.com/gpu.product-name",
    "beta.amd.com/gpu.product-name",
    "gpu.intel.com/product",
    "habana.ai/product.name",
)
"""The name that the driver gives, which tells the variants of a model apart."""
GKE_ACCELERATOR = "cloud.google.com/gke-accelerator"
GKE_PARTITION = "cloud.google.com/gke-gpu-partition-size"
GKE_CLIENTS = "cloud.google.com/gke-max-shared-clients-per-gpu"
AMD_PARTITION = "amd.com/gpu.compute-memory-partition"

OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", "Gte", "Lte")
_SYNONYMS = {
    "beta.kubernetes.io/instance-type": INSTANCE_TYPE,
    "beta.kubernetes.io/": "kubernetes.io/",
    "failure-domain.beta.kubernetes.io/": "topology.kubernetes.io/",
    "topology.ebs.csi.aws.com/zone": "topology.kubernetes.io/zone",
    "eks.amazonaws.com/instance-": AWS,
}


@dataclass(frozen=True, slots=True)
class AllowedValues:
    """The values that a label may have."""

    only: frozenset[str] | None = None
    never: frozenset[str] = frozenset()
    least: float = -math.inf
    most: float = math.inf
    absent: bool = True
    """Whether a node may lack the label."""

    @classmethod
    def of(cls, *values: str) -> "AllowedValues":
        return cls(frozenset(values), absent=False)

    @classmethod
    def by(cls, operator: str, values: Sequence[str]) -> "AllowedValues":
        """What one match expression allows."""
        if operator not in OPERATORS:
            raise InputError(f"{operator!r} is not an operator of a node affinity. {suggest(operator, OPERATORS)}")
        if operator in ("In", "NotIn"):
            return cls.of(*values) if operator == "In" else cls(never=frozenset(values))
        if operator in ("Exists", "DoesNotExist"):
            return cls(absent=False) if operator == "Exists" else cls(frozenset())
        if len(values) != 1 or not values[0].removeprefix("-").isdecimal():
            raise InputError(f"The operator {operator} of a node affinity takes one whole number, not {values}.")
        bound, strict = int(values[0]), not operator.endswith("e")
        if operator.startswith("G"):
            return cls(least=bound + strict, absent=False)
        return cls(most=bound - strict, absent=False)

    def __and__(self, other: "AllowedValues") -> "AllowedValues":
        only = other.only if self.only is None else self.only if other.only is None else self.only & other.only
        bounds = max(self.least, other.least), min(self.most, other.most)
        return AllowedValues(only, self.never | other.never, *bounds, self.absent and other.absent)

    def __contains__(self, value: str | None) -> bool:
        if value is None:
            return self.absent
        if value in self.never or (self.only is not None and value not in self.only):
            return False
        unbounded = math.isinf(self.least) and math.isinf(self.most)
        return unbounded or (value.isdecimal() and self.least <= float(value) <= self.most)

    def __str__(self) -> str:
        if self.only is not None:
            return " or ".join(self.values) or "absent"
        parts = [f"not {' or '.join(sorted(self.never))}"] if self.never else []
        parts += [f"at least {self.least:.0f}"] if math.isfinite(self.least) else []
        parts += [f"at most {self.most:.0f}"] if math.isfinite(self.most) else []
        return " and ".join(parts) or "any value"

    @property
    def values(self) -> list[str]:
        """The allowed values, if they are listed. Empty if the set is open-ended."""
        return sorted(value for value in self.only or () if value in self)

    @property
    def possible(self) -> bool:
        return self.absent or (self.least <= self.most if self.only is None else bool(self.values))


ANY = AllowedValues()
Requirements = Mapping[str, AllowedValues]


def usual_key(key: str) -> str:
    return next((usual + key.removeprefix(old) for old, usual in _SYNONYMS.items() if key.startswith(old)), key)


def combined(*sets: Requirements) -> dict[str, AllowedValues]:
    together: dict[str, AllowedValues] = {}
    for requirements in sets:
        for key, allowed in requirements.items():
            together[key] = together[key] & allowed if key in together else allowed
    return together
