"""Reads a YAML file into a model, and reports each error with its file, line and cause."""

import json
import os
import re
import unicodedata
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from slackwater.common.fields import Location, findings
from slackwater.common.text import to_text
from slackwater.errors import InputError

MAX_BYTES = 1_000_000
MAX_NODES = 200_000
MAX_DEPTH = 30
MAX_FINDINGS = 10

_Model = TypeVar("_Model", bound=BaseModel)
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_CODE_FENCE = re.compile(r"^```\w*(?=\s*$)", re.MULTILINE)
_CURLY_QUOTED = re.compile("[\u2018-\u201e].*[\u2018-\u201e]")
_NO_PROJECT = " Name your project with --home or $SLACKWATER_HOME, or make one with `slackwater init DIR`."
_NO_COLON = (
    "is a key with no value. Inside { }, a comma starts a new key and a colon needs a space after it: "
    "write 2000, 0.5, [a, b] and `key: value`."
)
_LITERAL = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d+)?(e[-+]?\d\d?)?|true|false", re.ASCII | re.IGNORECASE)
_NULL = "tag:yaml.org,2002:null"


def read_yaml_text(path: Path) -> str:
    """The file's text, without what pasting from a page or a chat adds."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        outside = path.parent.match("include/config") and not os.path.isdir(path.parent)  # noqa: PTH112
        raise InputError(f"{path}: cannot be read: {error.strerror}.{_NO_PROJECT * outside}") from None
    if len(raw) > MAX_BYTES:
        raise InputError(f"{path}: is larger than the limit of {MAX_BYTES:,} bytes.")
    text = unicodedata.normalize("NFC", to_text(raw, str(path)))
    return _CODE_FENCE.sub("", text.replace("\N{NO-BREAK SPACE}", " ").replace("\N{ZERO WIDTH SPACE}", ""))


class Document:
    """One YAML file, with the line of every key.

    Scalars stay text until a model gives them a type, so the zone `NO` is Norway and not `false`. A key with no
    value counts as left out.
    """

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self._lines: dict[Location, int] = {}
        self._nodes = 0
        text = read_yaml_text(self.path)
        self._text = text.splitlines()
        try:
            roots = [node for node in yaml.compose_all(text, _LOADER) if node.tag != _NULL]
        except yaml.YAMLError as error:
            raise InputError(self._syntax_error(error)) from None
        if len(roots) != 1:
            raise InputError(f"{self.path}: {'holds several YAML documents; keep one' if roots else 'is empty'}.")
        self.data = self._convert(roots[0], ())

    def validate(self, model: type[_Model], at: Location = ()) -> _Model:
        """Validate the part of the file at `at` against `model`."""
        data = self.data
        for key in at:
            data = data.get(key, {}) if isinstance(data, dict) else data[key]
        try:
            return model.model_validate(data)
        except ValidationError as error:
            found = [self.describe((*at, *loc), text) for detail in error.errors() for loc, text in findings(detail)]
        more = [f"... and {len(found) - MAX_FINDINGS} more."] if len(found) > MAX_FINDINGS else []
        raise InputError("\n".join(found[:MAX_FINDINGS] + more))

    def describe(self, at: Location, cause: str) -> str:
        line = next((self._lines[at[:n]] for n in range(len(at), -1, -1) if at[:n] in self._lines), 1)
        place = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in at).lstrip(".")
        return f"{self.path}, line {line}: {f'{place}: ' if place else ''}{cause}"

    def _syntax_error(self, error: yaml.YAMLError) -> str:
        if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
            return f"{self.path}: is not a text file of YAML: {str(error).splitlines()[0]}."
        line = error.problem_mark.line
        tabs = "".join(self._text[line : line + 1]).lstrip(" ").startswith("\t")
        cause = "it is indented with a tab; use spaces" if tabs else error.problem
        return f"{self.path}, line {line + 1}: not valid YAML: {cause}."

    def _convert(self, node: yaml.Node, at: Location) -> Any:
        self._nodes += 1
        self._lines.setdefault(at, node.start_mark.line + 1)
        if self._nodes > MAX_NODES or len(at) > MAX_DEPTH:
            raise InputError(f"{self.path}: expands to more than {MAX_NODES:,} values or {MAX_DEPTH} levels.")
        if isinstance(node, yaml.SequenceNode):
            return [self._convert(item, (*at, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, at)
        if isinstance(node, yaml.ScalarNode) and not node.style and _CURLY_QUOTED.fullmatch(node.value):
            raise InputError(
                self.describe(at, f"{node.value} is in curly quotation marks. Use straight ones, or none.")
            )
        if isinstance(node, yaml.ScalarNode) and not node.style and _is_json(at) and _LITERAL.fullmatch(node.value):
            return json.loads(node.value.lower())
        return None if node.tag == _NULL else node.value

    def _mapping(self, node: yaml.MappingNode, at: Location) -> dict[str, Any]:
        own: dict[str, Any] = {}
        for key_node, value_node in node.value:
            if not isinstance(key_node, yaml.ScalarNode):
                raise InputError(self.describe(at, "a key must be plain text."))
            key = key_node.value
            self._lines[(*at, key)] = key_node.start_mark.line + 1
            if key in own:
                raise InputError(self.describe((*at, key), "this key is given twice. Remove one."))
            if node.flow_style and value_node.tag == _NULL and not self._has_colon(key_node):
                raise InputError(self.describe((*at, key), _NO_COLON))
            own[key] = self._convert(value_node, (*at, key))
        merged = own.pop("<<", [])
        for inherited in merged if isinstance(merged, list) else [merged]:
            if not isinstance(inherited, dict):
                raise InputError(self.describe((*at, "<<"), "only a block of keys can be merged."))
            own = inherited | own
        return {key: value for key, value in own.items() if value is not None}

    def _has_colon(self, key: yaml.Node) -> bool:
        """Whether a colon follows the key. `{p95_ms: 2,000}` is valid YAML for 2 and a key `000` with no value."""
        line, column = key.end_mark.line, key.end_mark.column
        return "".join(self._text[line : line + 1])[column:].lstrip().startswith(":")


def _is_json(at: Location) -> bool:
    """Whether this is inside a probe's body, which is sent as JSON and has no model to give its scalars a type."""
    return "probe" in at and "body" in at[at.index("probe") :]
