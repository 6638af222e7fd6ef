"""Errors whose message is written for the user, and shown without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class SlackwaterError(Exception):
    """Base of every error that Slackwater raises on purpose."""


class InputError(SlackwaterError, ValueError):
    """A file, argument or setting is wrong. The message says where and why."""


class ConflictError(InputError):
    """What is asked cannot be done as things stand. Nothing was changed."""


class StoreUnavailableError(SlackwaterError):
    """The store cannot be reached or written just now. The same call may work later."""


def suggest(wrong: str, known: Iterable[str]) -> str:
    """A sentence that points from a mistyped name to the right one, or lists the choices."""
    names = {name.casefold(): name for name in known}
    scrambled = [name for name in names if sorted(name) == sorted(wrong.casefold())]
    if close := scrambled or get_close_matches(wrong.casefold(), names, n=1):
        return f"Did you mean {names[close[0]]!r}?"
    if not names:
        return "There are none to choose from."
    listed = sorted(names.values())
    return f"Choose from: {', '.join(listed[:20])}{', ...' if len(listed) > 20 else ''}."
