"""What a feed is given, and what it returns."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import ClassVar, Generic, TypeVar

import pandas as pd

from slackwater.config import Fleet
from slackwater.config.fields import Section

Options = TypeVar("Options", bound=Section)


@dataclass(frozen=True)
class Fetch:
    """One request to a feed."""

    now: datetime
    last_success: datetime | None
    """None on the first fetch with these options, which should bring history too."""
    fleet: Fleet
    folder: Path
    """Where fleet.yaml lies. Relative paths start here."""


class Feed(ABC, Generic[Options]):
    options_model: ClassVar[type[Section]]

    def __init__(self, options: Options) -> None:
        self.options = options

    @abstractmethod
    def fetch(self, request: Fetch) -> pd.DataFrame:
        """A signals table of what has become known. Rows that were returned before do no harm."""
