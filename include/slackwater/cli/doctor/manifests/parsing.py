"""From the text of a file to its documents, with the line of every key."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from slackwater.cli.doctor.manifests.values import ManifestValue, YamlList, YamlMapping
from slackwater.errors import InputError

MAX_VALUES = 2_000_000
MAX_DEPTH = 100

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = ("", "~", "null", "Null", "NULL")
_SURROGATES = re.compile(r"\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}", re.IGNORECASE)
"""JSON's escape of a character such as an emoji, which YAML refuses."""
_SPACE = re.compile(r"\s*")
_TEMPLATE = "Is it a template? Check what `helm template` makes of it."


def documents(text: str, name: str) -> list[ManifestValue]:
    """YAML, JSON, or the YAML blocks of a Markdown page. Scalars stay text, as labels and quantities are."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    text = _unfenced(text.replace("\N{NO-BREAK SPACE}", " ").replace("\N{ZERO WIDTH SPACE}", ""))
    builder = _Builder(name)
    for first_line, part in _json_parts(text) or [(1, text)]:
        try:
            builder.read(part, first_line)
        except yaml.YAMLError as error:
            raise InputError(_syntax_error(error, part, name, first_line)) from None
    return builder.documents


def _unfenced(text: str) -> str:
    """Each block of YAML as a document, and all else blank, so that lines keep their numbers."""
    if not re.search(r"^```", text, re.MULTILINE):
        return text
    lines, language = [], None
    for line in text.split("\n"):
        if line.startswith("```"):
            language = line.strip("` ").partition(" ")[0].lower() if language is None else None
            lines.append("---")
        else:
            lines.append(line if language in ("", "yaml", "yml", "json") else "")
    return "\n".join(lines)


def _json_parts(text: str) -> list[tuple[int, str]]:
    """Split concatenated JSON values, as jq writes them, into (first line, text) pairs. Empty for other text."""
    parts, decoder, at, line = [], json.JSONDecoder(), 0, 1
    while (start := _SPACE.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        try:
            end = decoder.raw_decode(text, start)[1]
        except (ValueError, RecursionError):
            return []
        if text[start] not in "{[":
            return []
        part = _SURROGATES.sub(lambda pair: json.loads(f'"{pair[0]}"'), text[start:end])
        parts.append((line + text.count("\n", at, start), part))
        at, line = end, line + text.count("\n", at, end)
    return parts


def _syntax_error(error: yaml.YAMLError, text: str, name: str, first_line: int) -> str:
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        return f"{name}: is not a text file of YAML or JSON."
    index = error.problem_mark.line
    near = text.split("\n")[max(index - 1, 0) : index + 1]
    cause = "it is indented with a tab; use spaces" if near and near[-1].lstrip(" ")[:1] == "\t" else error.problem
    hint = f" {_TEMPLATE}" if "{{" in "".join(near) else ""
    return f"{name}, line {index + first_line}: not valid YAML: {cause}.{hint}"


@dataclass
class _OpenCollection:
    """A mapping or list whose end has not been parsed yet."""

    data: YamlMapping | YamlList
    anchor: str | None
    line: int
    values_before: int
    key: str | None = None


class _Builder:
    """Works from the parser's events, since PyYAML's own tree builder overflows the C stack on deep nesting."""

    def __init__(self, name: str) -> None:
        self.name, self.values = name, 0
        self.documents: list[ManifestValue] = []
        self.open: list[_OpenCollection] = []
        self.anchors: dict[str | None, tuple[Any, int]] = {}

    def read(self, text: str, first_line: int) -> None:
        events: Iterator[Any] = yaml.parse(text, _LOADER)
        for event in events:
            line = event.start_mark.line + first_line
            if isinstance(event, yaml.ScalarEvent):
                self._add(self._scalar(event, line), line, 1)
            elif isinstance(event, yaml.AliasEvent):
                if event.anchor not in self.anchors:
                    raise self._error(line, f"not valid YAML: *{event.anchor} has no complete anchor above it.")
                data, values = self.anchors[event.anchor]
                self._add(data, line, values)
            elif isinstance(event, yaml.CollectionStartEvent):
                if len(self.open) >= MAX_DEPTH:
                    raise self._error(line, f"is nested more than {MAX_DEPTH} levels deep.")
                data = YamlMapping() if isinstance(event, yaml.MappingStartEvent) else YamlList()
                self.open.append(_OpenCollection(data, event.anchor, line, self.values))
            elif isinstance(event, yaml.CollectionEndEvent):
                done = self.open.pop()
                self.anchors[done.anchor] = done.data, self.values - done.values_before + 1
                self._add(done.data, done.line, 1)

    def _scalar(self, event: yaml.ScalarEvent, line: int) -> str | None:
        text = event.value
        if not event.style and len(text) > 1 and all("\u2018" <= end <= "\u201e" for end in (text[0], text[-1])):
            raise self._error(line, "a value is in curly quotation marks. Use straight ones.")
        data = None if not event.style and text in _NULLS else text
        self.anchors[event.anchor] = data, 1
        return data

    def _add(self, data: Any, line: int, values: int) -> None:
        self.values += values
        if self.values > MAX_VALUES:
            raise self._error(line, f"expands to more than {MAX_VALUES:,} values.")
        if not self.open:
            self.documents.append(ManifestValue(data, self.name, line))
        elif isinstance(holder := (parent := self.open[-1]).data, YamlList):
            holder.lines[len(holder)] = line
            holder.append(data)
        elif parent.key is None:
            parent.key = self._key(holder, data, line)
        else:
            self._set(holder, parent.key, data, line)
            parent.key = None

    def _key(self, block: YamlMapping, key: Any, line: int) -> str:
        if not isinstance(key, str | None):
            raise self._error(line, f"a key must be plain text. {_TEMPLATE}")
        if key == "kind" and key in block and len(self.open) == 1:
            raise self._error(line, "`kind` is given twice. Put a line with --- between two objects.")
        block.lines[key or ""] = line
        return key or ""

    def _set(self, block: YamlMapping, key: str, data: Any, line: int) -> None:
        if key != "<<":
            block[key] = data
            return
        for inherited in data if isinstance(data, list) else [data]:
            if not isinstance(inherited, YamlMapping):
                raise self._error(line, "only a block of keys can be merged.")
            block.update(inherited | block)
            block.lines = inherited.lines | block.lines

    def _error(self, line: int, cause: str) -> InputError:
        return InputError(f"{self.name}, line {line}: {cause}")
