"""GPU metrics in Azure Monitor. The defaults are the names that Telegraf's nvidia_smi input gives them."""

from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Any

from pydantic import Field

from slackwater.common.fields import Name, Text
from slackwater.common.times import format_instant
from slackwater.feeds.base import Fetch, Url
from slackwater.feeds.http import FeedError, Service, Token
from slackwater.feeds.parsing import instant, number
from slackwater.feeds.power import MINUTE, PowerFeed, PowerOptions, ratio
from slackwater.signals.power.readings import PowerReading

_MAX_CARDS = 2000
"""Per resource. Azure returns only 10 series by default."""
Resource = Annotated[str, Field(pattern=r"^/subscriptions(/[\w()-][\w.()-]*)+$")]


class AzureMonitorOptions(PowerOptions):
    tenant: Name
    resources: Annotated[tuple[Resource, ...], Field(min_length=1, max_length=100)]
    """The ids of the pool's scale sets or virtual machines."""
    namespace: Text = "Telegraf/nvidia_smi"
    power_metric: Name = "power_draw"
    utilization_metric: Name = "utilization_gpu"
    device_dimension: Name = "uuid"
    base_url: Url = "https://management.azure.com"
    token_url: Url | None = None
    """Default: the tenant's, at Microsoft Entra."""


class AzureMonitorFeed(PowerFeed[AzureMonitorOptions]):
    options_model = AzureMonitorOptions
    service = Service("Azure Monitor", gap_seconds=0.2, hints={403: "The client needs the role Monitoring Reader."})
    needs = ("login", "password")
    nothing_found = "Otherwise check the metric's names. A virtual machine has no GPU metrics without an agent."

    def read(self, request: Fetch, start: datetime, end: datetime, notes: list[str]) -> Iterator[PowerReading]:
        options, token = self.options, Token(lambda: self._log_in(request), lasts_seconds=3000)
        query = {
            "api-version": "2024-02-01",
            "metricnamespace": options.namespace,
            "metricnames": f"{options.power_metric},{options.utilization_metric}",
            "timespan": f"{format_instant(start)}/{format_instant(end)}",
            "interval": "PT1M",
            "aggregation": "average",
            "$filter": f"{options.device_dimension} eq '*'",
            "top": _MAX_CARDS,
        }
        for resource in options.resources:
            url = f"{options.base_url}{resource}/providers/Microsoft.Insights/metrics"
            reply = request.http.get(url, query, token=token)
            if (found := reply.json("value")).get("interval", "PT1M") != "PT1M":
                raise reply.unexpected("steps of a minute")
            metrics = {metric["name"]["value"].lower(): _values(metric) for metric in found["value"]}
            load = metrics.get(options.utilization_metric.lower(), {})
            for (card, at), watts in metrics.get(options.power_metric.lower(), {}).items():
                yield PowerReading(at, at + MINUTE, f"{resource} {card}", watts, ratio(load.get((card, at)), 100))

    def _log_in(self, request: Fetch) -> str:
        options, given = self.options, request.credentials
        url = options.token_url or f"https://login.microsoftonline.com/{options.tenant}/oauth2/v2.0/token"
        form = {"grant_type": "client_credentials", "client_id": given.login, "client_secret": given.key}
        form["scope"] = f"{options.base_url}/.default"
        return request.http.request("POST", url, data=form).token("access_token")


def _values(metric: dict[str, Any]) -> dict[tuple[str, datetime], float]:
    """A metric's averages, by card and minute. Minutes without a reading are left out."""
    if (code := metric.get("errorCode") or "Success") != "Success":
        raise FeedError(
            f"Azure Monitor answered 200, but not with data: {code}. {metric.get('errorMessage', '')}"[:300]
        )
    return {
        (" ".join(one["value"] for one in series.get("metadatavalues", [])), instant(point["timeStamp"])): value
        for series in metric["timeseries"]
        for point in series["data"]
        if (value := number(point.get("average"))) is not None
    }
