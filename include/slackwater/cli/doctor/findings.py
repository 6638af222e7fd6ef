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


def listed(names: list[str], most: int = 4) -> str:
    names = list(dict.fromkeys(names))
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
