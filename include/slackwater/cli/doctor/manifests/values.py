"""Typed access to a manifest's fields. Each value keeps its file and line, for findings and type errors."""

import re
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, Self

from slackwater.cli.doctor.findings import Finding, Level
from slackwater.common.times import parse_instant
from slackwater.errors import InputError
from slackwater.kube.resources import quantity

IGNORE = "slackwater/doctor-ignore"
"""An annotation that lists the findings to downgrade to notes."""

_DURATION_PART = re.compile(r"(\d{1,9}(?:\.\d{1,9})?)([hms])")
_SECONDS = {"h": 3600, "m": 60, "s": 1}
_TRUE, _FALSE = ("true", "yes", "on"), ("false", "no", "off", "")


class YamlMapping(dict[str, Any]):
    """A mapping from a file, with the line of each key."""

    def __init__(self) -> None:
        self.lines: dict[Any, int] = {}


class YamlList(list[Any]):
    """A list from a file, with the line of each item."""

    def __init__(self) -> None:
        self.lines: dict[Any, int] = {}


class ManifestFieldError(InputError):
    """A field has the wrong type or an invalid value. `result` is the finding to report."""

    def __init__(self, value: "ManifestValue", cause: str) -> None:
        super().__init__(f"{value.place}: {value.path} {cause}")
        self.result = Finding("problem", value.place, f"{value.path or 'It'} {cause}", "invalid-manifest")


@dataclass(frozen=True, eq=False, slots=True)
class ManifestValue:
    """A field and its location. A missing field is falsy, reads as empty, and has its parent's line."""

    data: Any
    source: str
    """A file, or a cluster."""
    line: int | None = None
    """None in a cluster."""
    title: str = ""
    """The object that it is part of."""
    path: str = ""
    ignored: frozenset[str] = frozenset()

    def __bool__(self) -> bool:
        return self.data is not None

    def __getitem__(self, key: str) -> Self:
        return self._child(key, self._block().get(key), f"{self.path}.{key}".lstrip("."))

    def at(self, path: str) -> Self:
        for key in path.split("."):
            self = self[key]
        return self

    @property
    def place(self) -> str:
        where = self.source if self.line is None else f"{self.source}, line {self.line}"
        return f"{where}: {self.title}" if self.title else where

    def finding(self, name: str, cause: str, fix: str = "", level: Level = "problem") -> Finding:
        return Finding("note" if name in self.ignored else level, self.place, cause, name, fix)

    def entries(self) -> dict[str, Self]:
        return {key: self[key] for key in self._block()}

    def each(self) -> list[Self]:
        if not isinstance(self.data, list | None):
            raise ManifestFieldError(self, "should be a list, with a dash before each item.")
        return [self._child(index, item, f"{self.path}[{index}]") for index, item in enumerate(self.data or ())]

    def text(self, default: str = "") -> str:
        if isinstance(self.data, dict | list):
            raise ManifestFieldError(self, f"should be a single value, not a {self._shape}.")
        if self.data is None:
            return default
        return self.data if isinstance(self.data, str) else str(self.data).lower()

    def texts(self) -> dict[str, str]:
        return {key: value.text() for key, value in self.entries().items()}

    def flag(self, default: bool = False) -> bool:
        if (text := self.text(str(default)).lower()) not in _TRUE + _FALSE:
            raise self._not("true or false")
        return text in _TRUE

    def count(self, default: int = 0) -> int:
        if not re.fullmatch(r"-?\d{1,12}(\.0)?", text := self.text(str(default))):
            raise self._not("a whole number")
        return int(float(text))

    def quantity(self) -> float:
        text = self.text("0")
        try:
            return quantity(text)
        except InputError:
            raise self._not("a quantity such as 2, 500m or 16Gi") from None

    def duration(self) -> timedelta | None:
        """None unless it is a duration that Karpenter reads, which has no days."""
        parts = _DURATION_PART.findall(text := self.text())
        if not 0 < len(parts) <= len(_SECONDS) or _DURATION_PART.sub("", text):
            return None
        return timedelta(seconds=min(sum(float(number) * _SECONDS[unit] for number, unit in parts), 1e10))

    def instant(self) -> datetime | None:
        try:
            return parse_instant(self.text()) if self else None
        except InputError:
            raise self._not("a time such as 2026-03-01T18:00:00Z") from None

    @property
    def _shape(self) -> str:
        return "list" if isinstance(self.data, list) else "block" if isinstance(self.data, dict) else "single value"

    def _not(self, wanted: str) -> ManifestFieldError:
        return ManifestFieldError(self, f"should be {wanted}, not {self.text()[:40]!r}.")

    def _block(self) -> dict[str, Any]:
        if not isinstance(self.data, dict | None):
            raise ManifestFieldError(self, f"should be a block of `key: value` lines, not a {self._shape}.")
        return self.data or {}

    def _child(self, key: str | int, data: Any, path: str) -> Self:
        line = self.data.lines.get(key, self.line) if isinstance(self.data, YamlMapping | YamlList) else self.line
        return type(self)(data, self.source, line, self.title, path, self.ignored)


@dataclass(frozen=True, eq=False, slots=True)
class ManifestObject:
    root: ManifestValue
    group: str
    kind: str
    name: str
    namespace: str
    """Empty if the manifest names none."""

    @classmethod
    def of(cls, root: ManifestValue) -> Self:
        root = replace(root, path="")
        metadata, kind = root["metadata"], root["kind"].text()
        name, namespace = metadata["name"].text(metadata["generateName"].text()), metadata["namespace"].text()
        root = replace(root, title=f"{kind} {namespace}/{name}" if namespace else f"{kind} {name}".strip())
        ignored = frozenset(root.at("metadata.annotations")[IGNORE].text().replace(",", " ").split())
        return cls(replace(root, ignored=ignored), root["apiVersion"].text().rpartition("/")[0], kind, name, namespace)

    def __str__(self) -> str:
        return self.root.title

    def at(self, path: str) -> ManifestValue:
        return self.root.at(path)

    @property
    def is_live(self) -> bool:
        return self.root.line is None

    @property
    def owner(self) -> str | None:
        """The object that controls it, as kind and name."""
        references = self.at("metadata.ownerReferences").each()
        return next((f"{r['kind'].text()} {r['name'].text()}" for r in references if r["controller"].flag()), None)

    def condition(self, name: str) -> ManifestValue:
        conditions = self.at("status.conditions")
        return next((one for one in conditions.each() if one["type"].text() == name), replace(conditions, data=None))

    def may_share_namespace(self, other: "ManifestObject") -> bool:
        """Whether the two may be in one namespace."""
        return self.namespace == other.namespace or not self.namespace or not other.namespace
