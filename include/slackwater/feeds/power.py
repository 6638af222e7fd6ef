"""What the feeds of power readings share."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from itertools import islice
from typing import Annotated, ClassVar, TypeVar

from pydantic import AfterValidator

from slackwater.common.fields import Duration, Name, Section
from slackwater.common.times import format_duration
from slackwater.config import Pool
from slackwater.errors import InputError, suggest
from slackwater.feeds.base import Feed, Fetch, Harvest
from slackwater.feeds.http import FeedError
from slackwater.feeds.parsing import refuse_other_time
from slackwater.signals.power.readings import LATE, LONGEST_HISTORY, PoolReadings, PowerReading, is_watts

MAX_READINGS = 1_000_000
"""The most readings in one fetch."""
MINUTE = timedelta(minutes=1)


def _within_reach(history: timedelta) -> timedelta:
    if not LATE <= history <= LONGEST_HISTORY:
        raise InputError(f"must be from {format_duration(LATE)} to {format_duration(LONGEST_HISTORY)}.")
    return history


class PowerOptions(Section):
    site: Name
    pool: Name | None = None
    """Default: the site's only pool."""
    history: Annotated[Duration, AfterValidator(_within_reach)] = timedelta(hours=2)
    """How far back the first fetch goes, and one after an outage."""


Options = TypeVar("Options", bound=PowerOptions)


class PowerFeed(Feed[Options]):
    """A feed of the power readings of one pool's GPUs."""

    nothing_found: ClassVar[str]
    """What to check when there is no reading."""

    @abstractmethod
    def read(self, request: Fetch, start: datetime, end: datetime, notes: list[str]) -> Iterator[PowerReading]:
        """The readings between two whole minutes."""

    def fetch(self, request: Fetch) -> Harvest:
        pool, notes = self._pool(request), list[str]()
        oldest = request.now - self.options.history
        start = max(oldest, request.reached - LATE) if request.reached else oldest
        start, end = (moment.replace(second=0, microsecond=0) for moment in (start, request.now))
        given = list(islice(self.read(request, start, end, notes), MAX_READINGS + 1))
        if len(given) > MAX_READINGS:
            raise FeedError(f"{self.service.name} has over {MAX_READINGS:,} readings. Shorten options.history.")
        refuse_other_time(given, start, end)
        readings = [one for one in given if is_watts(one.watts) and start <= one.start and one.end <= end]
        if not readings:
            notes.append(f"No GPU has a reading, which is normal while the pool has no node. {self.nothing_found}")
        elif all(one.utilization is None and not one.instance for one in readings):
            notes.append("No GPU reports its utilization, so none counts as under load and plans keep watts_per_gpu.")
        return Harvest(power=PoolReadings(self.options.site, pool.name, pool.gpu, readings, end), notes=notes)

    def _pool(self, request: Fetch) -> Pool:
        try:
            pools = {pool.name: pool for pool in request.fleet.site(self.options.site).pools}
        except InputError as error:
            raise InputError(f"options.site: {error}") from None
        if (name := self.options.pool) is None and len(pools) > 1:
            raise InputError(f"options.pool is required, since {self.options.site} has several: {', '.join(pools)}.")
        if name is not None and name not in pools:
            raise InputError(f"options.pool: {name!r} is not a pool of {self.options.site}. {suggest(name, pools)}")
        return pools[name or next(iter(pools))]


def require_one_model(models: Iterable[str], option: str) -> None:
    """Reject readings of several GPU types: a pool has one, and their mean would describe neither."""
    if len(found := sorted(set(models) - {""})) > 1:
        raise InputError(
            f"The readings are of several GPU types: {', '.join(found[:8])}. Pick one in options.{option}."
        )


def ratio(value: float | None, full: float) -> float | None:
    return value / full if value is not None and 0 <= value <= full else None
