"""The part of a batch that one of several tasks runs."""

import re
from dataclasses import dataclass
from typing import Self

from slackwater.errors import InputError


@dataclass(frozen=True)
class Shard:
    """Every `count`th request, so that a file sorted by length is still shared evenly."""

    number: int
    count: int

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"([0-9]{1,6}) ?/ ?([0-9]{1,6})", text.strip())
        if not match or int(match[1]) >= int(match[2]):
            raise InputError(f"--shard: {text!r} is not a shard. They count from 0, so four are 0/4, 1/4, 2/4 and 3/4.")
        return cls(int(match[1]), int(match[2]))

    @property
    def folder(self) -> str:
        """Its place within a checkpoint."""
        return f"shard-{self.number}-of-{self.count}"

    def indexes(self, requests: int) -> range:
        return range(self.number, requests, self.count)


WHOLE = Shard(0, 1)
