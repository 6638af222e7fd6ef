"""Set one value in the text of a YAML file, and keep its comments and layout."""

import re
from textwrap import indent

import yaml


def with_value(text: str, path: tuple[str, ...], value: object, *, inline: bool = False) -> str:
    """The caller must check the result, since anchors and merges can carry an edit further than was meant.

    `inline` writes a mapping as `{key: value}` also where it could be a block. Raises `yaml.YAMLError`.
    """
    node, missing = _descend(text, path[:-1])
    path = (*missing, path[-1])
    entry = _entry(node, path[0])
    ending = found[0] if (found := re.search(r"\r\n|\r|\n", text)) else "\n"
    margin = " " * node.value[0][0].start_mark.column if node.value else ""
    for key in reversed(path[1:]):
        value = {key: value}

    def lines(block: object) -> str:
        return ending + indent(_dump(block, None if inline else False), margin).replace("\n", ending)

    if entry is None and not node.flow_style:
        at = _line_end(text, _end(text, *node.value[-1]))
        return _splice(text, at, at, lines({path[0]: value}))
    if entry is None:
        at = _end(text, *node.value[-1]) if node.value else node.end_mark.index - 1
        return _splice(text, at, at, ", " * bool(node.value) + _dump({path[0]: value}, True)[1:-1])
    start, end = entry[1].start_mark.index, _end(text, *entry)
    if isinstance(value, dict) and not (inline or node.flow_style):
        colon = text.index(":", entry[0].end_mark.index) + 1
        margin += "  "
        above = text[colon : _line_end(text, colon)] if _line_end(text, colon) < start else ""
        return _splice(text, colon, _line_end(text, end), above + lines(value))
    return _splice(text, start, end, " " * (start == end) + _dump([value], True)[1:-1])


def has_block(text: str, path: tuple[str, ...]) -> bool:
    return not _descend(text, path)[1]


def _descend(text: str, path: tuple[str, ...]) -> tuple[yaml.MappingNode, tuple[str, ...]]:
    """The deepest mapping on the path, and the keys below it that the file lacks or leaves empty."""
    node = next(root for root in yaml.compose_all(_masked(text), yaml.SafeLoader) if isinstance(root, yaml.MappingNode))
    while path and (entry := _entry(node, path[0])) and isinstance(entry[1], yaml.MappingNode):
        node, path = entry[1], path[1:]
    return node, path


def _masked(text: str) -> str:
    """The text at the same length, with characters replaced that `Document` accepts and the YAML parser does not."""
    text = re.sub(r"(?m)^`(?=``)", "#", text.replace("\N{NO-BREAK SPACE}", " "))
    return re.sub(r"[^\t\r\n -~]", "x", re.sub(r"[\x00\x1a\u200b]", " ", text))


def _entry(node: yaml.MappingNode, key: str) -> tuple[yaml.Node, yaml.Node] | None:
    return next((pair for pair in node.value if str(pair[0].value).strip() == _masked(key)), None)


def _end(text: str, key: yaml.Node, value: yaml.Node) -> int:
    """Where an entry's last value ends. A block's own end mark lies past the comments that follow it."""
    while isinstance(value, yaml.CollectionNode) and not value.flow_style and _is_below(value, key):
        key, value = value.value[-1] if isinstance(value, yaml.MappingNode) else (key, value.value[-1])
    return len(text[: value.end_mark.index].rstrip()) if _is_below(value, key) else _line_end(text, key.end_mark.index)


def _is_below(value: yaml.Node, key: yaml.Node) -> bool:
    """Whether the value follows its key in the text. An alias does not, because it has its anchor's position."""
    return value.start_mark.index > key.start_mark.index


def _line_end(text: str, at: int) -> int:
    return at + len(re.split(r"[\r\n]", text[at:], maxsplit=1)[0])


def _splice(text: str, start: int, end: int, new: str) -> str:
    return text[:start] + new + text[end:]


def _dump(value: object, flow: bool | None) -> str:
    return yaml.safe_dump(value, default_flow_style=flow, sort_keys=False, width=10_000).rstrip("\n")
