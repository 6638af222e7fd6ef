"""How signals are published to the clusters, and how the scheduler extender weighs a node."""

from datetime import timedelta

from pydantic import Field, field_validator

from slackwater.common.fields import Amount, Duration, Section, Text
from slackwater.config.profiles import Positive
from slackwater.errors import InputError


class ExtenderPolicy(Section):
    """Settings for published signals and the scheduler extender."""

    valid_for: Duration = timedelta(minutes=15)
    """How long a cluster trusts a published signal. At least 3m."""
    topology_labels: bool = True
    """Adds missing `topology.kubernetes.io` labels to nodes."""
    resilience: Amount = 0.1
    """The score bonus of a node with no spot or grid stress risk."""
    lost_per_preemption: Duration = timedelta(minutes=10)
    """Paid time that each preemption wastes."""
    pod_lifetime: Duration = timedelta(hours=6)
    """The time over which a move's cost is spread. At least 3m."""
    small_data_gb: Amount = 1
    """The size assumed for `llm.data-gravity: small`."""
    large_data_gb: Amount = 500
    """The size assumed for `llm.data-gravity: large`."""
    gpu_speeds: dict[Text, Positive] = Field(default_factory=dict)
    """Relative throughput by GPU type, for pods with no profile."""

    @field_validator("valid_for", "pod_lifetime")
    @classmethod
    def _long_enough(cls, span: timedelta) -> timedelta:
        if span < timedelta(minutes=3):
            raise InputError("must be at least 3m.")
        return span
