"""The result of a check."""

from dataclasses import dataclass
from typing import Literal

Level = Literal["ok", "note", "problem"]


@dataclass(frozen=True)
class Finding:
    level: Level
    """Only a problem makes the command fail."""
    subject: str
    text: str
    name: str = ""
    """The finding's stable name, as in docs/reference/cli.md."""
    fix: str = ""


def listed(names: list[str], limit: int = 4) -> str:
    names = list(dict.fromkeys(names))
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")
