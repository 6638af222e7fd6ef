"""The European Central Bank's reference rate for the dollar."""

from datetime import UTC, date, datetime, timedelta

from slackwater.common.fields import Section
from slackwater.feeds.base import Feed, Fetch, Harvest, History, Point, Url
from slackwater.feeds.http import FeedHttpClient, Service
from slackwater.feeds.parsing import DAY, HOUR, midnight, number
from slackwater.signals.kinds import USD_PER_EUR, SeriesKey

RATE = SeriesKey("ECB", USD_PER_EUR)
SERVICE = Service("The ECB")
URL = "https://www.ecb.europa.eu/stats/eurofxref"


class EcbOptions(Section):
    history: History = timedelta(days=60)
    base_url: Url = URL


class EcbFeed(Feed[EcbOptions]):
    options_model = EcbOptions
    service = SERVICE

    @property
    def every(self) -> timedelta:
        return 6 * HOUR

    def fetch(self, request: Fetch) -> Harvest:
        first = request.since(self.options.history, revised_within=7 * DAY).date()
        return Harvest({RATE: rate_points(published_rates(request.http, self.options.base_url, first, request.now))})


def published_rates(http: FeedHttpClient, base_url: str, first: date, now: datetime) -> dict[date, float]:
    name = "eurofxref-hist-90d.xml" if now.date() - first < 88 * DAY else "eurofxref-hist.xml"
    reply = http.get(f"{base_url}/{name}")
    root = reply.xml()
    try:
        rates = {
            date.fromisoformat(day.attrib["time"]): rate
            for day in root.iterfind("Cube/Cube[@time]")
            for dollar in day.iterfind("Cube[@currency='USD']")
            if (rate := number(dollar.get("rate"))) and rate > 0
        }
    except ValueError:
        raise reply.unexpected("rates") from None
    if root.tag != "Envelope":
        raise reply.unexpected("rates")
    return {day: rate for day, rate in rates.items() if first <= day <= now.date()}


def rate_points(rates: dict[date, float]) -> list[Point]:
    return [Point(midnight(day, UTC), midnight(day + DAY, UTC), rate) for day, rate in rates.items()]
