"""Range queries to Prometheus, or to anything that has its HTTP API."""

import json
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, Field

from slackwater.common.times import from_epoch, to_epoch
from slackwater.errors import InputError
from slackwater.feeds.base import Fetch, safe_url
from slackwater.feeds.http import FeedError, Service
from slackwater.feeds.parsing import HOUR, number, spans
from slackwater.feeds.power import PowerOptions

SERVICE = Service("Prometheus", gap_seconds=0.05, hints={404: "base_url is the address without /api/v1."})
STEP = timedelta(seconds=30)
"""dcgm-exporter's refresh interval. A sample covers the step that ends at its timestamp."""
_FRESH_SECONDS = 90
"""The oldest sample that counts. Prometheus itself would repeat a stale one for 5 minutes."""


def _any_http(text: str) -> str:
    safe_url(text.replace("http://", "https://", 1))
    return text.rstrip("/")


class PrometheusOptions(PowerOptions):
    base_url: Annotated[str, AfterValidator(_any_http)]
    labels: dict[Annotated[str, Field(pattern=r"^[a-zA-Z_][a-zA-Z0-9_]*$")], str] = Field(default_factory=dict)
    """Regular expressions that pick out the pool's series."""


class RangeSeries(NamedTuple):
    labels: dict[str, str]
    values: dict[datetime, float]


class PrometheusClient:
    def __init__(self, request: Fetch, options: PrometheusOptions) -> None:
        self._options, self._headers = options, dict[str, str]()
        # Each site may have a server of its own, and one's rate limit is not another's.
        self._http = replace(request.http, account=options.base_url)
        if (given := request.credentials).password:
            try:
                safe_url(options.base_url)
            except InputError:
                raise InputError("options.base_url must start with https:// for a password to be sent.") from None
            self._headers["Authorization"] = f"Basic {given.basic_auth}" if given.login else f"Bearer {given.key}"

    def gauge(self, metric: str) -> str:
        return f"({self._select(metric)} and {self._fresh(metric)})"

    def per_second(self, counter: str) -> str:
        """PromQL for a counter's rate between the last two scrapes. `irate` handles counter resets."""
        return f"(irate({self._select(counter)}[3m]) and {self._fresh(counter)})"

    def _fresh(self, metric: str) -> str:
        return f"timestamp({self._select(metric)}) > time() - {_FRESH_SECONDS}"

    def _select(self, metric: str) -> str:
        matchers = (f"{name}=~{json.dumps(text, ensure_ascii=False)}" for name, text in self._options.labels.items())
        return f"{metric}{{{','.join(matchers)}}}"

    def series(self, query: str, start: datetime, end: datetime) -> Iterator[RangeSeries]:
        """Run a range query an hour at a time, to keep replies small. One series may come in several parts."""
        for first, last in spans(start, end, HOUR):
            asked = {"query": query, "start": to_epoch(first + STEP), "end": to_epoch(last), "step": STEP.seconds}
            reply = self._http.get(f"{self._options.base_url}/api/v1/query_range", asked, headers=self._headers)
            found = reply.json("status", "data")
            if found["status"] != "success" or found["data"]["resultType"] != "matrix":
                raise reply.unexpected("a matrix")
            if warnings := found.get("warnings"):
                # A card's other pods may be what is missing, and those that are left would get all its power.
                raise FeedError(f"Prometheus warns that its reply may be partial: {str(warnings[0])[:240]}")
            for row in found["data"]["result"]:
                values = ((from_epoch(round(at)), number(text)) for at, text in row["values"])
                yield RangeSeries(row["metric"], {at: value for at, value in values if value is not None})

    def by(self, label: str, query: str, start: datetime, end: datetime) -> dict[tuple[str, datetime], float]:
        """The samples of a query that has one series for each value of `label`."""
        found = self.series(query, start, end)
        return {(labels.get(label, ""), at): value for labels, values in found for at, value in values.items()}
