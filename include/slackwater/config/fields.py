"""The base model and the field types that both configuration files share."""

import hashlib
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Annotated, Any
from zoneinfo import ZoneInfo, available_timezones

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    WithJsonSchema,
    model_validator,
)

from slackwater.common.times import format_duration, parse_duration, parse_instant
from slackwater.errors import InputError, suggest

Location = tuple[str | int, ...]


class NestedError(InputError):
    """A validation error about a nested key, with the location that the message should point at."""

    def __init__(self, *findings: tuple[Location, str]) -> None:
        super().__init__(" ".join(text for _, text in findings))
        self.findings = findings


class Section(BaseModel):
    """An immutable block of settings that rejects unknown keys."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, str_strip_whitespace=True, use_attribute_docstrings=True
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys_only(cls, data: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        if isinstance(data, dict) and (unknown := [key for key in data if key not in known]):
            raise NestedError(*(((key,), f"unknown key. {suggest(key, known)}") for key in unknown))
        return data

    def fingerprint(self) -> str:
        """A hash of the settings. Comments, layout and explicitly stated defaults do not change it."""
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:12]


def require_unique(key: str, names: Iterable[str]) -> None:
    seen: set[str] = set()
    for index, name in enumerate(names):
        if name in seen:
            raise NestedError(((key, index, "name"), f"{name!r} is used twice in {key}. Give each its own name."))
        seen.add(name)


def _not_negative(span: timedelta) -> timedelta:
    if span < timedelta(0):
        raise InputError("a duration cannot be negative.")
    return span


def _plain_name(name: str) -> str:
    if not 0 < len(name) <= 63 or not all(char.isalnum() or char in "._-" for char in name):
        raise InputError(f"{name!r} cannot be a name. Use up to 63 letters, digits, '.', '_' and '-'.")
    return name


def _time_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise InputError(f"{name!r} is not a time zone. {suggest(name, available_timezones())}") from None
    return name


def _version_one(version: int) -> int:
    if version != 1:
        raise InputError(f"this release reads version 1, not {version}. Upgrade Slackwater, or write `version: 1`.")
    return version


Duration = Annotated[
    timedelta,
    BeforeValidator(lambda value: parse_duration(value, "value")),
    AfterValidator(_not_negative),
    PlainSerializer(format_duration, when_used="json"),
    WithJsonSchema({"type": ["string", "integer"], "examples": ["90s", "15m", "1h30m", "2d"]}),
]
Instant = Annotated[datetime, BeforeValidator(lambda value: parse_instant(value, "value"))]
Name = Annotated[str, AfterValidator(_plain_name)]
Text = Annotated[str, Field(min_length=1, max_length=253)]
TimeZone = Annotated[str, AfterValidator(_time_zone)]
Amount = Annotated[float, Field(ge=0, le=1e9)]
Version = Annotated[int, AfterValidator(_version_one), WithJsonSchema({"const": 1})]
