"""The GPU types and cloud instance types that Slackwater knows, from the two tables in this folder.

docs/reference/hardware.md describes their columns and sources.
"""

import csv
import re
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

_VARIANTS = frozenset({"ada", "laptop", "mobile", "nvl", "q", "sff", "super", "ti"})
"""Words that make another card of the same model number."""
_JOINED = re.compile(r"(?<=rtx)(?=pro|a?\d)|(?<=pro)(?=\d)|(?<=\d)(?=ada|bse|nvl|pcie|sxm|ti)")


@dataclass(frozen=True)
class GpuType:
    """One whole GPU, as its driver shows it."""

    name: str
    maker: str
    memory_gb: float
    """The size that it is sold as."""
    memory_mib: int
    """The size that can be used."""
    watts: float


@dataclass(frozen=True)
class CloudInstance:
    """An instance type that has GPUs."""

    cloud: str
    name: str
    product: str
    """The cloud's name for its GPU and, after a space, what else tells the variant."""
    gpu: GpuType
    gpus: int
    share: Fraction
    """The part of a whole GPU that each of its GPUs is."""
    vcpus: int
    memory_gb: int
    usd_per_hour: float | None


def words_of(name: str) -> frozenset[str]:
    """The words of a product name, however it is spelled: `RTX6000Ada` and `rtx-6000-ada` have the same."""
    return frozenset(re.findall("[a-z0-9]+", _JOINED.sub(" ", name.lower())))


def find_gpu(product: str) -> GpuType | None:
    """The type whose words are all in the product name. The one with most words wins, and then the first."""
    words = words_of(product)
    matches = [known for known in _GPU_TYPES if words & _VARIANTS <= known <= words]
    return _GPU_TYPES[max(matches, key=len)] if matches else None


def find_instance(name: str) -> CloudInstance | None:
    """Case does not matter, since Azure writes its names both ways."""
    return _BY_NAME.get(name.lower())


def share_name(gpu: str, share: Fraction) -> str:
    """A share is a type of its own, so that a whole GPU's measured speed is not taken for it."""
    return gpu if share == 1 else f"{gpu}-{share.numerator}of{share.denominator}"


def _rows(name: str) -> list[dict[str, str]]:
    return list(csv.DictReader(Path(__file__).with_name(name).read_text("utf-8").splitlines()))


def _gpu_type(row: dict[str, str]) -> GpuType:
    gb = int(row["memory_gb"])
    return GpuType(row["name"], row["maker"], gb, int(row["memory_mib"] or gb * 1024), float(row["watts"]))


def _instance(row: dict[str, str]) -> CloudInstance:
    if (gpu := find_gpu(row["product"])) is None:
        raise LookupError(f"gpu_types.csv lacks the GPU of {row['name']}.")
    gpus = Fraction(row["gpus"])
    return CloudInstance(
        cloud=row["cloud"],
        name=row["name"],
        product=row["product"],
        gpu=gpu,
        gpus=max(int(gpus), 1),
        share=min(gpus, Fraction(1)),
        vcpus=int(row["vcpus"]),
        memory_gb=int(row["memory_gb"]),
        usd_per_hour=float(row["usd_per_hour"]) if row["usd_per_hour"] else None,
    )


_GPU_TYPES = {words_of(row["words"]): _gpu_type(row) for row in _rows("gpu_types.csv")}
CLOUD_INSTANCES = [_instance(row) for row in _rows("instance_types.csv")]
_BY_NAME = {one.name.lower(): one for one in CLOUD_INSTANCES}
