"""Spot and on-demand prices of one machine type from Google Cloud's billing catalog."""

import re
from collections.abc import Iterator
from datetime import timedelta
from typing import Annotated, Any

from pydantic import Field

from slackwater.common.fields import Name, Section, Text
from slackwater.feeds.base import Feed, Fetch, Harvest, Url
from slackwater.feeds.http import FeedError, Service
from slackwater.feeds.parsing import HOUR, repeated_hourly
from slackwater.signals.kinds import ON_DEMAND_PRICE, SPOT_PRICE, SeriesKey

_COMPUTE_ENGINE = "6F81-5844-456A"
_SIGNALS = {"OnDemand": ON_DEMAND_PRICE, "Preemptible": SPOT_PRICE}
_UNITS = {"GPU": "h", "Core": "h", "Ram": "GiBy.h", "Slice": "h"}
"""A slice is one GPU with its share of the machine's cores and memory, which is how A4 is sold."""
_CATALOG_NAMES = {"rtx pro 6000": "rtx 6000 96gb"}
_Size = Annotated[float, Field(gt=0)]


class GcpOptions(Section):
    market: Text
    """The `market` of the pools that it describes."""
    region: Name
    gpu: Text
    """As the catalog names it, such as Nvidia L4, Nvidia B200 or RTX 6000 96GB."""
    family: Text
    """The machine family, as the catalog names it, such as G2, A2 or N1 Predefined."""
    gpus_per_instance: _Size
    vcpus: _Size
    memory_gib: _Size
    base_url: Url = "https://cloudbilling.googleapis.com/v1"


class GcpFeed(Feed[GcpOptions]):
    """The GPUs, cores and memory of a machine are priced apart, and only their descriptions tell which is which."""

    options_model = GcpOptions
    needs = ("password",)
    service = Service(
        "Google Cloud",
        gap_seconds=0.2,
        hints={400: "Check the connection's API key.", 403: "Enable the Cloud Billing API for the key's project."},
    )

    @property
    def every(self) -> timedelta:
        return 12 * HOUR

    def fetch(self, request: Fetch) -> Harvest:
        options, harvest = self.options, Harvest()
        rates: dict[tuple[str, str], float] = {}
        for sku in self._skus(request):
            usage = sku["category"]["usageType"]
            if (
                usage in _SIGNALS
                and options.region in sku["serviceRegions"]
                and (part := self._part(sku["description"]))
            ):
                # Some spot prices are filed under OnDemand.
                usage = "Preemptible" if "preemptible" in sku["description"].lower() else usage
                rates[usage, part] = _rate(sku, _UNITS[part])
        amounts = {"GPU": options.gpus_per_instance, "Core": options.vcpus, "Ram": options.memory_gib}
        if any(part == "Slice" for _, part in rates):
            amounts = {"Slice": options.gpus_per_instance}
        for usage, signal in _SIGNALS.items():
            if missing := [part for part in amounts if (usage, part) not in rates]:
                cause = f"no {usage} price for {' or '.join(missing)} in {options.region}"
                harvest.notes.append(f"The catalog has {cause}. Check options.gpu and options.family.")
            else:
                price = sum(rates[usage, part] * amount for part, amount in amounts.items()) / options.gpus_per_instance
                harvest.values[SeriesKey(options.market, signal)] = repeated_hourly(price, request.now, hours=13)
        return harvest

    def _skus(self, request: Fetch) -> Iterator[dict[str, Any]]:
        url = f"{self.options.base_url}/services/{_COMPUTE_ENGINE}/skus"
        query, headers = {"currencyCode": "USD", "pageSize": 5000}, {"X-Goog-Api-Key": request.credentials.key}
        while True:
            page = request.http.get(url, query, headers=headers).json()
            yield from page.get("skus") or []
            if not page.get("nextPageToken"):
                return
            query["pageToken"] = page["nextPageToken"]

    def _part(self, description: str) -> str | None:
        name = self.options.gpu.lower().removeprefix("nvidia ")
        gpu, family = re.escape(_CATALOG_NAMES.get(name, name)), re.escape(self.options.family)
        spot = "(?:spot )?preemptible"
        parts = rf"(?:{family} )?(?:nvidia )?{gpu}(?: gpu| \(1 gpu slice\))?|{family} instance (core|ram)"
        pattern = rf"(?:{spot} )?(?:{parts})(?: attached to {spot} vms)? running in "
        if not (match := re.match(pattern, description, re.IGNORECASE)):
            return None
        return match[1].title() if match[1] else "Slice" if "gpu slice" in match[0].lower() else "GPU"


def _rate(sku: dict[str, Any], unit: str) -> float:
    expression = sku["pricingInfo"][-1]["pricingExpression"]
    if expression["usageUnit"] != unit:
        raise FeedError(
            f"Google Cloud prices {sku['description']!r:.80} per {expression['usageUnit']!r:.20}, not {unit}."
        )
    price = expression["tieredRates"][-1]["unitPrice"]
    return int(price.get("units") or 0) + int(price.get("nanos") or 0) / 1e9
