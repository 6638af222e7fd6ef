"""The model that an endpoint serves, and the cloud settings from which a site's manifests are rendered."""

import re
from collections.abc import Iterator
from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from slackwater.common.fields import Duration, Location, NestedError, Section, Text
from slackwater.config.profiles import Positive
from slackwater.errors import InputError

LOAD_TIME = timedelta(minutes=30)
_REPOSITORY = re.compile(
    r"(?:hf://|https?://(?:www\.)?huggingface\.co/)?(?P<name>\w[\w.-]*/[\w.-]+)(?:(?:@|/tree/)(?P<revision>[^/]+))?/?"
)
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
    """A Hugging Face repository, a URL (`https`, `s3`, `pvc`, `file`) or a path."""
    files: tuple[Text, ...] = ()
    """The files to fetch from a repository or an `s3` folder, the main one first."""
    sha256: Annotated[str, _shaped("[0-9a-fA-F]{64}", "should be 64 hexadecimal digits.")] | None = None
    """The file's checksum. LLMKube checks it only for a path, so any other source refuses it."""
    source_secret: Text | None = None
    """A Secret in the endpoint's namespace with the keys to an `s3` source."""
    token_secret: Text | None = None
    """A Secret in the endpoint's namespace, whose `token` opens a gated repository."""
    cache_claim: Text | None = None
    """A ReadWriteMany claim that keeps downloads. Default: each replica downloads its own copy."""
    allow_host_path: bool = False
    """States that LLMKube's `allowedHostPathRoots` covers a source that is a path."""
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
        return self

    @property
    def repository(self) -> str | None:
        """The source as `hf://org/name[@revision]`, if it is a Hugging Face repository."""
        if not (found := _REPOSITORY.fullmatch(self.source)):
            return None
        return f"hf://{found['name']}" + (f"@{found['revision']}" if found["revision"] else "")

    @property
    def is_whole_repository(self) -> bool:
        """Whether the source is a whole Hugging Face repository, which the runtime fetches instead of LLMKube."""
        return bool(self.repository) and not self.files

    @property
    def is_on_host(self) -> bool:
        return self.source.startswith(("/", "file://"))

    @property
    def is_downloaded(self) -> bool:
        """Whether an init container of LLMKube's downloads it into each pod."""
        return not (self.is_whole_repository or self.is_on_host or self.source.startswith("pvc://"))

    def faults(self) -> Iterator[tuple[Location, str]]:
        """Why LLMKube could not serve it as written. Not part of validation, since stored copies must stay readable."""
        if cause := self._source_fault() or self._runtime_fault():
            yield ("source",), cause
        is_s3 = self.source.startswith("s3://")
        if self.files and not (self.repository or is_s3):
            yield ("files",), "LLMKube takes these only from a repository or s3. Name the file itself in source."
        for index, name in enumerate(self.files):
            if re.search(r"^/|\.\.|[*?\[]", name):
                yield ("files", index), "must be one file below the source, with no wildcard and no '..'."
        if self.sha256 and not self.is_on_host:
            yield ("sha256",), "would not be checked: LLMKube checks only a path. Remove it, and pin a revision."
        if self.source_secret and not is_s3:
            yield ("source_secret",), "is only for an s3 source. A gated repository takes token_secret."
        if self.token_secret and not self.is_whole_repository:
            cause = "LLMKube's download sends no token, so only vllm, sglang or tgi can use one, on a whole repository."
            yield ("token_secret",), f"{cause} Otherwise copy the model to s3 or a claim."
        if self.cache_claim and not (self.is_downloaded or self.is_on_host):
            yield ("cache_claim",), "would not be used, since LLMKube does not download this source."

    def _source_fault(self) -> str | None:
        scheme, _, rest = self.source.partition("://")
        if self.is_on_host:
            needs = "is a path, which LLMKube refuses unless its modelSource.allowedHostPathRoots covers it."
            return None if self.allow_host_path else f"{needs} If it does, set allow_host_path: true."
        if not self.repository and (scheme == "hf" or not rest):
            return "is not a repository such as org/name. Name a repository's files in `files`."
        if scheme in ("s3", "pvc") and not re.fullmatch(r"[^/]+/.+", rest):
            return f"needs a path after the {'bucket' if scheme == 's3' else 'claim'}."
        if scheme == "s3" and not self.source_secret:
            return "needs a source_secret, since LLMKube takes the keys, region and address of s3 only from a Secret."
        return None

    def _runtime_fault(self) -> str | None:
        if self.is_whole_repository:
            if self.runtime == "llamacpp":
                return "is a repository, and llama.cpp needs a file. Name it in `files`."
            pinned = "@" in (self.repository or "")
            return f"has a revision, which {self.runtime} takes as --revision in extra_args." if pinned else None
        if self.runtime == "tgi":
            return "must be a whole repository for tgi, since LLMKube mounts no files for it."
        is_gguf = self.format == "gguf" or ".gguf" in self.source.lower()
        if self.runtime != "llamacpp" and self.is_downloaded and not (self.files or is_gguf):
            return f"is one file, and {self.runtime} needs a folder. Give a repository, a claim, or s3 with `files`."
        return None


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
