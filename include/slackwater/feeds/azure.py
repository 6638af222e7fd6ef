"""Spot and on-demand prices of one VM size from Azure's retail prices, which need no key."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Annotated, Any

from pydantic import Field

from slackwater.common.fields import Name, Section, Text
from slackwater.feeds.base import Feed, Fetch, Harvest, Url
from slackwater.feeds.http import FeedError, Service, same_origin
from slackwater.feeds.parsing import HOUR, instant, number, repeated_hourly
from slackwater.signals.kinds import ON_DEMAND_PRICE, SPOT_PRICE, SeriesKey


class AzureOptions(Section):
    market: Text
    """The `market` of the pools that it describes."""
    region: Name
    instance_type: Name
    """Such as Standard_NC24ads_A100_v4, in Azure's own capitals."""
    gpus_per_instance: Annotated[float, Field(gt=0)]
    base_url: Url = "https://prices.azure.com/api/retail"


class AzureFeed(Feed[AzureOptions]):
    options_model = AzureOptions
    service = Service("Azure")

    @property
    def every(self) -> timedelta:
        return HOUR

    def fetch(self, request: Fetch) -> Harvest:
        options = self.options
        current = [item for item in self._items(request) if self._is_ours(item) and _began(item) <= request.now]
        # The last one counts: of a meter's prices, the newest in its primary region.
        current.sort(key=lambda item: (_began(item), bool(item.get("isPrimaryMeterRegion"))))
        prices = {
            SPOT_PRICE if "Spot" in item["meterName"] else ON_DEMAND_PRICE: number(item["retailPrice"])
            for item in current
        }
        values = {
            SeriesKey(options.market, signal): repeated_hourly(price / options.gpus_per_instance, request.now, hours=2)
            for signal, price in prices.items()
            if price
        }
        note = f"Azure lists no {options.instance_type} in {options.region}. Both names are case-sensitive."
        return Harvest(values, notes=[] if values else [note])

    def _items(self, request: Fetch) -> Iterator[dict[str, Any]]:
        terms = {"serviceName": "Virtual Machines", "priceType": "Consumption"}
        terms |= {"armRegionName": self.options.region, "armSkuName": self.options.instance_type}
        query = {
            "api-version": "2023-01-01-preview",
            "$filter": " and ".join(f"{k} eq '{v}'" for k, v in terms.items()),
        }
        page = request.http.get(f"{self.options.base_url}/prices", query).json("Items")
        yield from page["Items"]
        while link := page.get("NextPageLink"):
            if not same_origin(link, self.options.base_url):
                raise FeedError("Azure's next page is on another host, which is not followed.")
            page = request.http.get(link).json("Items")
            yield from page["Items"]

    def _is_ours(self, item: dict[str, Any]) -> bool:
        wanted = {"armRegionName": self.options.region, "armSkuName": self.options.instance_type}
        wanted |= {"currencyCode": "USD", "unitOfMeasure": "1 Hour"}
        product = item["productName"].replace(" ", "")
        other = "Windows" in product or "CloudServices" in product or "Low Priority" in item["meterName"]
        return not other and all(item[name] == value for name, value in wanted.items())


def _began(item: dict[str, Any]) -> datetime:
    return instant(item["effectiveStartDate"])
