"""Feed types by name, and the feeds that fleet.yaml sets up."""

from pathlib import Path
from typing import Any

from slackwater.config import Fleet
from slackwater.config.document import Document
from slackwater.errors import InputError, suggest
from slackwater.feeds.base import Feed
from slackwater.feeds.file import FileFeed
from slackwater.feeds.generated import GeneratedFeed

FEED_TYPES: dict[str, type[Feed[Any]]] = {"file": FileFeed, "generated": GeneratedFeed}


def open_feed(fleet_path: Path, name: str) -> Feed[Any]:
    """One feed of the fleet. Its options are checked here, so that a mistake in one feed stops no other."""
    document = Document(fleet_path)
    entries = document.validate(Fleet).feeds
    names = [entry.name for entry in entries]
    if name not in names:
        raise InputError(f"{fleet_path}: no feed is called {name!r}. {suggest(name, names)}")
    index = names.index(name)
    kind = entries[index].type
    if kind not in FEED_TYPES:
        cause = f"{kind!r} is not a type of feed. {suggest(kind, FEED_TYPES)}"
        raise InputError(document.describe(("feeds", index, "type"), cause))
    return FEED_TYPES[kind](document.validate(FEED_TYPES[kind].options_model, ("feeds", index, "options")))
