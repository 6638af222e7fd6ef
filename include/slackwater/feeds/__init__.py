"""Sources of signals. Each is one file behind the interface in `base`. A feed of your own needs only these names."""

from slackwater.common.fields import Section
from slackwater.feeds.base import Feed, Fetch, Harvest, Point, SeriesOptions
from slackwater.feeds.http import FeedError, Service, Token
from slackwater.signals.events import GridEvent
from slackwater.signals.kinds import SeriesKey

__all__ = [
    "Feed",
    "FeedError",
    "Fetch",
    "GridEvent",
    "Harvest",
    "Point",
    "Section",
    "SeriesKey",
    "SeriesOptions",
    "Service",
    "Token",
]
