"""instances.yaml: a project's changes and additions to the catalogue's instance types."""

from pathlib import Path

from slackwater.common.fields import Amount, Section, Text, Version
from slackwater.config.catalogue import CLOUD_INSTANCES, CloudInstance, share_name
from slackwater.config.document import Document
from slackwater.config.profiles import Count, Positive, Watts


class InstanceType(Section):
    """A machine type that is rented and billed as a whole. A type in the catalogue needs only the keys that differ."""

    gpu: Text
    """The GPU type, such as H100."""
    gpus: Count
    """The number of GPUs."""
    gpu_memory_gb: Positive
    """Memory per GPU."""
    watts_per_gpu: Watts
    """Power per GPU under load."""
    vcpus: Count
    """The host's virtual CPUs."""
    memory_gb: Positive
    """The host's memory as the vendor lists it, which for AWS is GiB."""
    usd_per_hour: Amount | None = None
    """The on-demand price of the whole instance."""


class Instances(Section):
    """The instance types that pools may name, beside those of the catalogue."""

    version: Version
    """Always 1."""
    instances: dict[Text, InstanceType]


def load_instances(path: Path) -> dict[str, InstanceType]:
    """The catalogue's types by name, changed by that file if it exists. Raises `InputError` with line and cause."""
    types = {one.name: _listed(one) for one in CLOUD_INSTANCES}
    if not path.exists():
        return types
    document = Document(path)
    own = document.data.get("instances") if isinstance(document.data, dict) else None
    for name, keys in own.items() if isinstance(own, dict) else ():
        if name in types and isinstance(keys, dict):
            keys.update(types[name].model_dump() | keys)
    return types | document.validate(Instances).instances


def _listed(instance: CloudInstance) -> InstanceType:
    return InstanceType(
        gpu=share_name(instance.gpu.name, instance.share),
        gpus=instance.gpus,
        gpu_memory_gb=float(instance.gpu.memory_gb * instance.share),
        watts_per_gpu=instance.gpu.watts * instance.share,
        vcpus=instance.vcpus,
        memory_gb=instance.memory_gb,
        usd_per_hour=instance.usd_per_hour,
    )
