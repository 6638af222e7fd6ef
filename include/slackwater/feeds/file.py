"""A signals file that something else keeps up to date."""

import pandas as pd

from slackwater.common.fields import Section
from slackwater.feeds.base import Feed, Fetch
from slackwater.signals.file import read_signals


class FileOptions(Section):
    path: str
    """A signals file, relative to fleet.yaml."""


class FileFeed(Feed[FileOptions]):
    options_model = FileOptions

    def fetch(self, request: Fetch) -> pd.DataFrame:
        path = request.folder / self.options.path
        table = read_signals(path)
        if request.last_success and path.stat().st_ctime < request.last_success.timestamp():
            table = table[table["known_at"] >= request.last_success]
        return table[table["known_at"] <= request.now]
