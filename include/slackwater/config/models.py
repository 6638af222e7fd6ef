"""The model that an endpoint serves, and the cloud settings from which a site's manifests are rendered."""

import re
from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from slackwater.config.fields import Duration, NestedError, Section, Text
from slackwater.config.profiles import Positive
from slackwater.errors import InputError

LOAD_TIME = timedelta(minutes=30)
POOL_LABEL = "slackwater/pool"
"""Picks out the nodes of a rendered NodePool, where its pool states no node_selector."""


def _shaped(pattern: str, cause: str) -> AfterValidator:
    """The value is not repeated in the message, since a URL may hold a key."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise InputError(cause)
        return text

    return AfterValidator(check)


Source = Annotated[
    str,
    Field(max_length=2048),
    _shaped(
        r"(https?|file|pvc|hf|s3)://\S+|/\S+|[a-zA-Z0-9][\w./-]+",
        "should be a URL (https, s3, hf, pvc or file), an absolute path, or a repository such as org/name.",
    ),
    _shaped(r"(?!https?://[^/]*@).*", "holds a password, which would be written to the manifests. Take it out."),
]
AwsName = Annotated[Text, _shaped(r"[\w+=,.@-]+", "should be a plain name, not an ARN.")]


class ServedModel(Section):
    """What LLMKube downloads and runs."""

    source: Source
    files: tuple[Text, ...] = ()
    """What to fetch, where the source is a repository or a folder. The first is given to the runtime."""
    sha256: Annotated[str, _shaped("[0-9a-fA-F]{64}", "should be 64 hexadecimal digits.")] | None = None
    source_secret: Text | None = None
    """A Secret in the endpoint's namespace with the keys to an s3:// source."""
    size_gb: Positive | None = None
    """Of its weights."""
    format: Literal["gguf", "safetensors", "pytorch", "custom"] | None = None
    """Default: gguf for llama.cpp, and otherwise safetensors."""
    quantization: Text | None = None
    """Such as Q4_K_M."""
    runtime: Literal["llamacpp", "vllm", "tgi", "sglang"] = "llamacpp"
    image: Text | None = None
    """Default: LLMKube's for the runtime."""
    context_size: Annotated[int, Field(ge=128, le=2_097_152)] | None = None
    """For llama.cpp, in tokens."""
    extra_args: tuple[str, ...] = ()
    """Added to the server's command line."""
    cpus: Positive | None = None
    """What one replica requests."""
    memory_gb: Positive | None = None
    """The host memory that one replica requests. Default: the profile's."""
    load_time: Duration = LOAD_TIME
    """The longest that a replica's node is kept from Karpenter while it downloads and loads the model."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.load_time < timedelta(minutes=1):
            raise NestedError((("load_time",), "must be at least 1m."))
        if self.context_size and self.runtime != "llamacpp":
            raise NestedError((("context_size",), f"is for llama.cpp. Give {self.runtime} its flag in extra_args."))
        if self.is_whole_repository and self.runtime == "llamacpp":
            raise NestedError((("source",), "is a repository, and llama.cpp needs a file. Name it in `files`."))
        return self

    @property
    def is_whole_repository(self) -> bool:
        """Then the runtime fetches it from Hugging Face, and LLMKube must not try to."""
        return not self.files and bool(re.fullmatch(r"hf://[^/]+/[^/]+|[^/:]+/[^/:]+", self.source))


class Karpenter(Section):
    """A site's Karpenter, and what its NodePools and EC2NodeClass need."""

    version: Annotated[str, _shaped(r"v?1\.\d{1,3}(\.\d+)?", "should be 1.0 or later, written as 1.14.")] = "1.14"
    """From 1.12, do-not-disrupt takes a duration and ends by itself."""
    cluster_name: AwsName | None = None
    """With it, each autoscaled pool is rendered as a NodePool. Leave it out if you write your own."""
    role: AwsName | None = None
    """The nodes' IAM role. Default: KarpenterNodeRole-CLUSTER_NAME."""
    instance_profile: AwsName | None = None
    """In place of a role."""
    ami: Annotated[
        str, _shaped(r"(al2|al2023|bottlerocket)@(latest|v[\d.]+)", "should be an alias, such as al2023@v20260801.")
    ] = "al2023@latest"
    """With `latest`, each new image replaces the nodes."""
    subnet_tags: dict[Text, Text] = Field(default_factory=dict)
    """Default: karpenter.sh/discovery is the cluster's name."""
    security_group_tags: dict[Text, Text] = Field(default_factory=dict)
    """Default: karpenter.sh/discovery is the cluster's name."""
    disk_gb: Annotated[int, Field(ge=20, le=16_384)] = 200
    """Each node's disk, for images and models."""
    consolidate_after: Duration = timedelta(minutes=5)
    """How long an empty node is kept."""

    @model_validator(mode="after")
    def _one_identity(self) -> Self:
        if self.role and self.instance_profile:
            raise NestedError((("instance_profile",), "cannot stand beside role. Remove one."))
        return self

    @property
    def takes_durations(self) -> bool:
        return int(self.version.split(".")[1]) >= 12
