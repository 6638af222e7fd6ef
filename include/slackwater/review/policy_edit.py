"""Put new weights into the text of policy.yaml, and change no other byte."""

import re

import numpy as np
import yaml

from slackwater.config.policy import Weights

_PATH = ("batch", "weights")
_NAMES = ("latency", "cost", "carbon")


def with_weights(text: str, old: Weights, new: Weights) -> str:
    """The caller must check the result, since anchors and merges can carry an edit further than was meant."""
    numbers = {name: np.format_float_positional(getattr(new, name), trim="-") for name in _NAMES}
    node, missing = _descend(text, _PATH)
    if missing:  # The defaults were in force. Once one weight is written the others are 0, so all three are.
        weights = "{" + ", ".join(f"{name}: {number}" for name, number in numbers.items()) + "}"
        return _set(text, node, missing, weights)
    for name, number in numbers.items():
        if getattr(old, name) != getattr(new, name):
            text = _set(text, _descend(text, _PATH)[0], (name,), number)
    return text


def _descend(text: str, path: tuple[str, ...]) -> tuple[yaml.MappingNode, tuple[str, ...]]:
    """The deepest block on the path, and the keys below it that the file lacks or leaves empty."""
    roots = yaml.compose_all(_masked(text), yaml.SafeLoader)
    node = next(root for root in roots if isinstance(root, yaml.MappingNode))
    while path and isinstance(below := _value(node, path[0]), yaml.MappingNode):
        node, path = below, path[1:]
    return node, path


def _masked(text: str) -> str:
    """Of the same length, and without what the policy's reader forgives and YAML's does not."""
    text = re.sub(r"(?m)^`(?=``)", "#", text.replace("\N{NO-BREAK SPACE}", " "))
    return re.sub(r"[^\t\r\n -~]", "x", re.sub(r"[\x00\x1a\u200b]", " ", text))


def _value(node: yaml.MappingNode, key: str) -> yaml.Node | None:
    return next((value for name, value in node.value if name.value == key), None)


def _set(text: str, node: yaml.MappingNode, path: tuple[str, ...], value: str) -> str:
    key, *below = path
    ending = found[0] if (found := re.search(r"\r\n|\r|\n", text)) else "\n"
    inline = "".join(f"{{{name}: " for name in below) + value + "}" * len(below)
    if (present := _value(node, key)) is not None:
        start, end = present.start_mark.index, present.end_mark.index
        return text[:start] + " " * (start == end) + inline + text[end:]
    if not node.value:
        at = node.end_mark.index - 1
        return f"{text[:at]}{key}: {inline}{text[at:]}"
    last_key, last = node.value[-1]
    if node.flow_style:
        at = last.end_mark.index
        return f"{text[:at]}, {key}: {inline}{text[at:]}"
    # After the block's last line that holds a plain value; failing that, before its first key.
    plain = [one for _, one in node.value if isinstance(one, yaml.ScalarNode)]
    indent = " " * last_key.start_mark.column
    line = f"{key}:{ending}{indent}  {below[0]}: {value}" if below else f"{key}: {value}"
    if not plain:
        at = node.value[0][0].start_mark.index
        return f"{text[:at]}{line}{ending}{indent}{text[at:]}"
    at = plain[-1].end_mark.index
    at += len(re.split(r"[\r\n]", text[at:], maxsplit=1)[0])
    return f"{text[:at]}{ending}{indent}{line}{text[at:]}"
