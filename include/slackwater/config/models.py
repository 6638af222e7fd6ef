"""The model that an endpoint serves, and the cloud settings from which a site's manifests are rendered."""

import re
from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from slackwater.common.fields import Duration, NestedError, Section, Text
from slackwater.config.profiles import Positive
from slackwater.errors import InputError

LOAD_TIME = timedelta(minutes=30)
POOL_LABEL = "slackwater/pool"
"""Picks out the nodes of a rendered NodePool, where its pool states no node_selector."""


def _shaped(pattern: str, cause: str) -> AfterValidator:
    """A validator for a pattern. Its message omits the value, since a URL may hold a secret."""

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
    """The model that LLMKube downloads and runs, for rendered manifests."""

    source: Source
    """A URL (`https`, `s3`, `hf`, `pvc`, `file`), a path, or a Hugging Face repository."""
    files: tuple[Text, ...] = ()
    """The files to fetch from a repository or folder, the main one first."""
    sha256: Annotated[str, _shaped("[0-9a-fA-F]{64}", "should be 64 hexadecimal digits.")] | None = None
    """The file's checksum."""
    source_secret: Text | None = None
    """A Secret in the endpoint's namespace with the keys to an `s3` source."""
    size_gb: Positive | None = None
    """The size of the weights. Pools that are too small are skipped."""
    format: Literal["gguf", "safetensors", "pytorch", "custom"] | None = None
    """Default: `gguf` for llama.cpp, otherwise `safetensors`."""
    quantization: Text | None = None
    """Such as Q4_K_M."""
    runtime: Literal["llamacpp", "vllm", "tgi", "sglang"] = "llamacpp"
    """The inference server."""
    image: Text | None = None
    """The server's image. Default: LLMKube's."""
    context_size: Annotated[int, Field(ge=128, le=2_097_152)] | None = None
    """In tokens. Only for llama.cpp."""
    extra_args: tuple[str, ...] = ()
    """Added to the server's command line."""
    cpus: Positive | None = None
    """The CPUs that one replica requests."""
    memory_gb: Positive | None = None
    """The host memory that one replica requests. Default: the profile's."""
    load_time: Duration = LOAD_TIME
    """The longest that a loading replica is protected from Karpenter."""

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
        """Whether the source is a whole Hugging Face repository, which the runtime fetches instead of LLMKube."""
        return not self.files and bool(re.fullmatch(r"hf://[^/]+/[^/]+|[^/:]+/[^/:]+", self.source))


class Karpenter(Section):
    """Settings for the site's rendered NodePools and EC2NodeClass."""

    version: Annotated[str, _shaped(r"v?1\.\d{1,3}(\.\d+)?", "should be 1.0 or later, written as 1.14.")] = "1.14"
    """Karpenter's version, which decides the form of do-not-disrupt."""
    cluster_name: AwsName | None = None
    """Turns on rendering of NodePools. Leave it out if you write your own."""
    role: AwsName | None = None
    """The name of the nodes' IAM role. Default: `KarpenterNodeRole-CLUSTER_NAME`."""
    instance_profile: AwsName | None = None
    """The name of an instance profile, in place of `role`."""
    ami: Annotated[
        str, _shaped(r"(al2|al2023|bottlerocket)@(latest|v[\d.]+)", "should be an alias, such as al2023@v20260801.")
    ] = "al2023@latest"
    """An alias. Pin a version, or each new image replaces the nodes."""
    subnet_tags: dict[Text, Text] = Field(default_factory=dict)
    """Default: `karpenter.sh/discovery: CLUSTER_NAME`."""
    security_group_tags: dict[Text, Text] = Field(default_factory=dict)
    """The same default as `subnet_tags`."""
    disk_gb: Annotated[int, Field(ge=20, le=16_384)] = 200
    """Each node's encrypted disk."""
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
