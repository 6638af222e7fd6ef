"""The base model, field types and error wording that the configuration files and `JobSpec` share."""

import hashlib
from collections.abc import Iterable, Iterator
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
from pydantic_core import ErrorDetails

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


def check_time_zone(name: str) -> str:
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
TimeZone = Annotated[str, AfterValidator(check_time_zone)]
Amount = Annotated[float, Field(ge=0, le=1e9)]
Version = Annotated[int, AfterValidator(_version_one), WithJsonSchema({"const": 1})]


def findings(detail: ErrorDetails) -> Iterator[tuple[Location, str]]:
    """Reword a pydantic error for the person who edits the file."""
    at, kind, given = detail["loc"], detail["type"], detail["input"]
    cause = detail.get("ctx", {}).get("error")
    if isinstance(cause, NestedError):
        yield from (((*at, *below), text) for below, text in cause.findings)
    elif cause is not None and kind == "value_error":
        yield at, str(cause).removeprefix("value: ")
    elif kind == "too_short":
        if not given:  # Otherwise its items were refused, each with a finding of its own.
            yield at, "cannot be empty."
    elif kind == "missing":
        yield at, "is required. Add it."
    elif kind == "literal_error":
        choices = detail["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        yield at, f"{given!r} is not a choice. {suggest(str(given), choices)}"
    elif kind in ("model_type", "dict_type"):
        yield at, "should be a block of `key: value` lines."
    elif kind in ("tuple_type", "list_type"):
        yield at, "should be a list, such as [a, b]."
    else:
        wanted = detail["msg"].removeprefix("Input ").split(", unable to")[0]
        yield at, f"{wanted}, not {given!r}." if isinstance(given, str | int | float) else f"{wanted}."
