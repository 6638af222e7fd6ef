"""GPU metrics in Amazon CloudWatch. The defaults are the names that the CloudWatch agent gives them."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from pydantic import Field

from slackwater.common.fields import Name, Text
from slackwater.feeds.aws_client import AwsClient
from slackwater.feeds.base import Fetch, Url
from slackwater.feeds.http import FeedError, Service
from slackwater.feeds.power import MINUTE, PowerFeed, PowerOptions, ratio, require_one_model
from slackwater.signals.power.readings import PowerReading

_CARDS_PER_REQUEST = 250
"""A request takes 500 queries, and a card needs two."""


class CloudWatchOptions(PowerOptions):
    region: Name
    dimensions: dict[Text, Text] = Field(default_factory=dict)
    """Exact values that pick out the pool's metrics."""
    namespace: Text = "CWAgent"
    power_metric: Text = "nvidia_smi_power_draw"
    utilization_metric: Text = "nvidia_smi_utilization_gpu"
    device_dimension: Text = "index"
    """A metric without it is a roll-up of several cards, and is left out."""
    base_url: Url | None = None


class CloudWatchFeed(PowerFeed[CloudWatchOptions]):
    options_model = CloudWatchOptions
    service = Service("CloudWatch", gap_seconds=0.2)
    nothing_found = "Otherwise check the metric's names. EC2 has no GPU metrics without the CloudWatch agent."

    def read(self, request: Fetch, start: datetime, end: datetime, notes: list[str]) -> Iterator[PowerReading]:
        aws = AwsClient(request, self.options.region, self.options.base_url)
        cards = self._cards(aws)
        require_one_model((card.get("name", "") for card in cards), "dimensions, by name")
        for first in range(0, len(cards), _CARDS_PER_REQUEST):
            numbers = range(first, min(first + _CARDS_PER_REQUEST, len(cards)))
            metrics = {"power": self.options.power_metric, "load": self.options.utilization_metric}
            queries = [self._query(f"{kind}{n}", name, cards[n]) for n in numbers for kind, name in metrics.items()]
            found = _values(aws, MetricDataQueries=queries, StartTime=start, EndTime=end)
            for n in numbers:
                for at, watts in found[f"power{n}"].items():
                    yield PowerReading(at, at + MINUTE, str(n), watts, ratio(found[f"load{n}"].get(at), 100))

    def _cards(self, aws: AwsClient) -> list[dict[str, str]]:
        """The dimensions of each card that has reported in the last three hours."""
        options = self.options
        query = {"Namespace": options.namespace, "MetricName": options.power_metric, "RecentlyActive": "PT3H"}
        wanted = _pairs(options.dimensions)
        if options.device_dimension not in options.dimensions:
            wanted.append({"Name": options.device_dimension})
        listed = aws.rows("cloudwatch", "list_metrics", "Metrics", Dimensions=wanted, **query)
        return [{one["Name"]: one["Value"] for one in metric["Dimensions"]} for metric in listed]

    def _query(self, query_id: str, name: str, card: dict[str, str]) -> dict[str, Any]:
        metric = {"Namespace": self.options.namespace, "MetricName": name, "Dimensions": _pairs(card)}
        return {"Id": query_id, "MetricStat": {"Metric": metric, "Period": 60, "Stat": "Average"}}


def _pairs(dimensions: dict[str, str]) -> list[dict[str, str]]:
    return [{"Name": name, "Value": value} for name, value in dimensions.items()]


def _values(aws: AwsClient, **query: Any) -> dict[str, dict[datetime, float]]:
    """Values by query id and time, gathered from all pages."""
    found: dict[str, dict[datetime, float]] = defaultdict(dict)
    for row in aws.rows("cloudwatch", "get_metric_data", "MetricDataResults", **query):
        if row["StatusCode"] not in ("Complete", "PartialData"):
            raise FeedError(f"CloudWatch answered 200, but not with data: a metric's status is {row['StatusCode']}.")
        found[row["Id"]].update(zip((at.astimezone(UTC) for at in row["Timestamps"]), row["Values"], strict=True))
    return found
