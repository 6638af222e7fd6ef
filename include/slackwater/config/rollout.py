"""`rollout` in policy.yaml: how much of the work is shifted, and which part."""

import hashlib
import re
import unicodedata
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

from slackwater.errors import InputError

WHOLE = 10_000
"""A share is counted in hundredths of a percent."""

Unit = Literal["dag_run", "job"]
_PERCENT = re.compile(r"(\d{1,3})(?:[.,](\d{1,2}))?\s*(?:%|per ?cent)", re.ASCII)


@dataclass(frozen=True)
class Rollout:
    share: int = WHOLE
    shadow: bool = False
    """Nothing is shifted, and what the planner would have done is recorded."""

    def __str__(self) -> str:
        return "shadow" if self.shadow else f"{self.share / 100:g}%"

    @property
    def has_two_groups(self) -> bool:
        return 0 < self.share < WHOLE

    def shifts(self, key: str) -> bool:
        """Whether this key is shifted. A larger share includes every smaller one. Never change the hash."""
        digest = hashlib.sha256(key.encode(errors="backslashreplace")).digest()
        return int.from_bytes(digest[:8]) % WHOLE < self.share


def parse_rollout(value: object, what: str = "value") -> Rollout:
    if isinstance(value, Rollout):
        return value
    text = unicodedata.normalize("NFKC", str(value)).strip().casefold()
    if text == "shadow":
        return Rollout(0, shadow=True)
    if text == "0":
        return Rollout(0)
    if not (found := _PERCENT.fullmatch(text)):
        unclear = re.fullmatch(r"[\d.,]+", text)
        cause = "needs a % sign, since it could be a share or a percentage" if unclear else "is not a rollout"
        raise InputError(f"{what}: {str(value)[:40]!r} {cause}. Write shadow, or a percentage such as 10% or 0.25%.")
    if (share := 100 * int(found[1]) + int((found[2] or "").ljust(2, "0"))) > WHOLE:
        raise InputError(f"{what}: {value} is more than 100%.")
    return Rollout(share)


RolloutField = Annotated[
    Rollout,
    PlainValidator(lambda value: parse_rollout(value)),
    PlainSerializer(str, return_type=str),
    WithJsonSchema({"type": ["string", "integer"], "examples": ["shadow", "10%", "100%"]}),
]
