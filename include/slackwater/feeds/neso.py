"""Great Britain's average carbon intensity and its forecast from NESO, which needs no key."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

from pydantic import Field

from slackwater.feeds.base import Feed, Fetch, Harvest, Point, SeriesOptions, Url
from slackwater.feeds.http import FeedError, Service
from slackwater.feeds.parsing import DAY, instant, number, refuse_other_time, spans, within
from slackwater.signals.kinds import CARBON, SeriesKey


class NesoOptions(SeriesOptions):
    region: Annotated[int, Field(ge=1, le=18)] | None = None
    """NESO's region id, such as 13 for London. Default: the whole grid."""
    base_url: Url = "https://api.carbonintensity.org.uk"


class NesoFeed(Feed[NesoOptions]):
    options_model = NesoOptions
    service = Service("NESO")

    @property
    def every(self) -> timedelta:
        return timedelta(minutes=5)

    def fetch(self, request: Fetch) -> Harvest:
        key, now = SeriesKey(self.options.zone, CARBON), request.now
        # No region has measured values. Its last estimate of each half hour stands for one.
        field, since = "forecast" if self.options.region else "actual", request.since(self.options.history)
        past: list[Point] = []
        for year in _by_year(since, now):
            for start, end in spans(*year, 13 * DAY):
                points = self._points(request, f"{start:%Y-%m-%dT%H:%MZ}/{end:%Y-%m-%dT%H:%MZ}", field)
                refuse_other_time(points, start, end)
                past += points
        harvest = Harvest({key: within(_distinct(past), since, now)})
        try:
            ahead: list[Point] = []
            for start, _ in _by_year(now, now + 2 * DAY):
                ahead += self._points(request, f"{start:%Y-%m-%dT%H:%MZ}/fw48h", "forecast")
            harvest.forecasts[key] = within(_distinct(ahead), now, now + 3 * DAY)
        except FeedError as error:
            harvest.notes.append(f"Slackwater's own forecast stands in for the vendor's. {error}")
        return harvest

    def _points(self, request: Fetch, when: str, field: str) -> list[Point]:
        region = self.options.region
        path = f"regional/intensity/{when}/regionid/{region}" if region else f"intensity/{when}"
        rows: Any = request.http.get(f"{self.options.base_url}/{path}").json("data")["data"] or []
        if region and rows:
            area = rows if isinstance(rows, dict) else rows[0]
            if area["regionid"] != region:
                raise FeedError(f"NESO answered for the region {area['regionid']!r:.40}, not {region}.")
            rows = area["data"]
        return [Point(instant(row["from"]), instant(row["to"]), number(row["intensity"].get(field))) for row in rows]


def _by_year(start: datetime, end: datetime) -> list[tuple[datetime, datetime]]:
    """The service stops at the end of the year in which a range starts. The last half hour comes with the next year."""
    new_year = datetime(start.year + 1, 1, 1, tzinfo=UTC)
    return [(start, new_year), (new_year, end)] if new_year < end else [(start, end)]


def _distinct(points: list[Point]) -> list[Point]:
    """A reply begins with the half hour that ends at its start, which the reply before may hold too."""
    return list({point.start: point for point in points}.values())
