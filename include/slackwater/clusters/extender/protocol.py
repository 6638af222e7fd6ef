"""What a kube-scheduler sends to an extender, and the replies. Only the fields in use are decoded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import msgspec
from msgspec import Raw, Struct, field

from slackwater.errors import InputError
from slackwater.kube.node_signals import NodeLabels

MAX_NODES = 50_000


class _Owner(Struct):
    kind: str = ""
    name: str = ""


class _Metadata(Struct, rename="camel", gc=False):
    name: str = ""
    namespace: str = "default"
    labels: dict[str, str] | None = None
    annotations: dict[str, Any] | None = None
    owner_references: list[_Owner] | None = None


class _Resources(TypedDict, total=False):
    limits: dict[str, str | float] | None
    requests: dict[str, str | float] | None


class _Container(TypedDict, total=False):
    resources: _Resources
    restartPolicy: str | None


class _PodSpec(TypedDict, total=False):
    containers: list[_Container] | None
    initContainers: list[_Container] | None


class SchedulerPod(Struct):
    metadata: _Metadata = field(default_factory=_Metadata)
    spec: _PodSpec = field(default_factory=_PodSpec)


class _NodeStatus(Struct, gc=False):
    allocatable: dict[str, str | float] | None = None


class _Node(Struct, gc=False):
    metadata: _Metadata
    status: _NodeStatus = field(default_factory=_NodeStatus)


class _NodeList(Struct):
    items: list[Raw] | None = None


class _Arguments(Struct, rename={"pod": "Pod", "nodes": "Nodes", "names": "NodeNames"}):
    pod: SchedulerPod | None = None
    nodes: _NodeList | None = None
    names: list[str] | None = None


class _LowerCaseArguments(Struct, rename={"names": "nodenames"}):
    """The same, with the lower-case keys of older schedulers and of the examples written for them."""

    pod: SchedulerPod | None = None
    nodes: _NodeList | None = None
    names: list[str] | None = None


class _Priority(Struct, rename="pascal", gc=False):
    host: str
    score: int


_read_node = msgspec.json.Decoder(_Node).decode


@dataclass(frozen=True)
class ExtenderRequest:
    """A filter or prioritize request: one pod, and its candidate nodes."""

    pod: SchedulerPod
    names: Sequence[str]
    nodes: Sequence[NodeLabels] | None = None
    """In the order of `names`, from a scheduler that sends whole nodes."""
    raw_nodes: Sequence[Raw] = ()


def read_call(body: bytes) -> ExtenderRequest:
    try:
        sent: _Arguments | _LowerCaseArguments = msgspec.json.decode(body, type=_Arguments)
        if sent.pod is None:
            sent = msgspec.json.decode(body, type=_LowerCaseArguments)
        if sent.pod is None or (sent.names is None and sent.nodes is None):
            raise InputError("The request needs a Pod, and either NodeNames or Nodes.")
        items = (sent.nodes and sent.nodes.items) or []
        if max(len(sent.names or ()), len(items)) > MAX_NODES:
            raise InputError(f"The request has more than {MAX_NODES:,} nodes.")
        if sent.names is not None and not items:
            return ExtenderRequest(sent.pod, sent.names)
        nodes = [_read_node(item) for item in items]
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"The request cannot be read: {error}") from None
    return ExtenderRequest(
        sent.pod, [node.metadata.name for node in nodes], [_essentials(node) for node in nodes], items
    )


def _essentials(node: _Node) -> NodeLabels:
    return NodeLabels.from_parts(
        node.metadata.labels or {}, node.metadata.annotations or {}, node.status.allocatable or {}
    )


def filter_reply(call: ExtenderRequest, failed: Mapping[str, str]) -> bytes:
    """The nodes that pass come back in the form in which they were sent."""
    reply: dict[str, Any] = {"FailedNodes": failed, "FailedAndUnresolvableNodes": {}, "Error": ""}
    if call.nodes is None:
        reply["NodeNames"] = [name for name in call.names if name not in failed]
    else:
        passing = [raw for name, raw in zip(call.names, call.raw_nodes, strict=True) if name not in failed]
        reply["Nodes"] = {"items": passing}
    return msgspec.json.encode(reply)


def prioritize_reply(call: ExtenderRequest, scores: Sequence[int]) -> bytes:
    return msgspec.json.encode(list(map(_Priority, call.names, scores)))
