"""One EC2 instance type in one region: spot history, on-demand price, quotas and the spot placement score."""

import json
from collections import defaultdict
from collections.abc import Callable
from datetime import timedelta
from itertools import product
from typing import Annotated

import numpy as np
from pydantic import Field, field_validator

from slackwater.common.fields import Name, Section, Text
from slackwater.common.times import to_epoch
from slackwater.errors import InputError
from slackwater.feeds.aws_client import AwsClient
from slackwater.feeds.base import Feed, Fetch, Harvest, History, Point, Url
from slackwater.feeds.http import FeedError, Service
from slackwater.feeds.parsing import HOUR, number, repeated_hourly, spans
from slackwater.signals import kinds
from slackwater.signals.curve import Curve
from slackwater.signals.kinds import SeriesKey

_QUOTAS = {
    "g": {kinds.SPOT_QUOTA: "L-3819A6DF", kinds.ON_DEMAND_QUOTA: "L-DB2E81BA"},
    "p": {kinds.SPOT_QUOTA: "L-7212CCBC", kinds.ON_DEMAND_QUOTA: "L-417A185B"},
}
"""Quota codes, by the first letter of the instance type. Each counts the vCPUs of its whole family."""
_P5_SPOT_QUOTA = "L-C4BD4855"
"""Where AWS lists this one, P5 spot instances count against it instead of the family's."""


class AwsOptions(Section):
    market: Text
    """The `market` of the pools that it describes."""
    region: Name
    instance_type: Name
    availability_zone: Name | None = None
    """A name or an id. Default: the mean of the region's zones."""
    score_instance_types: tuple[Name, ...] = ()
    """The types that the pool may use. Without any, no placement score is asked for."""
    min_score: Annotated[int, Field(ge=1, le=10)] = 3
    """Below this placement score, spot capacity counts as unavailable."""
    history: History = timedelta(days=60)
    base_url: Url | None = None

    @field_validator("score_instance_types")
    @classmethod
    def _enough_types(cls, types: tuple[str, ...]) -> tuple[str, ...]:
        if 0 < len(set(types)) < 3:
            raise InputError("needs three types or none, since AWS gives fewer a low score whatever its capacity.")
        return types


class AwsFeed(Feed[AwsOptions]):
    options_model = AwsOptions
    service = Service("AWS", gap_seconds=0.2)

    @property
    def every(self) -> timedelta:
        return HOUR

    def fetch(self, request: Fetch) -> Harvest:
        options, aws = self.options, AwsClient(request, self.options.region, self.options.base_url)
        shapes = list(
            aws.rows("ec2", "describe_instance_types", "InstanceTypes", InstanceTypes=[options.instance_type])
        )
        if not (gpus := sum(gpu["Count"] for shape in shapes for gpu in shape.get("GpuInfo", {}).get("Gpus", []))):
            raise InputError(f"options.instance_type: AWS lists no whole GPUs for {options.instance_type}.")
        vcpus = shapes[0]["VCpuInfo"]["DefaultVCpus"]
        harvest = Harvest({SeriesKey(options.market, kinds.SPOT_PRICE): self._spot(aws, request, gpus)})
        # Each of these needs a permission of its own, and the spot price is of use without them.
        extras: dict[str, Callable[[], dict[str, float | None]]] = {
            "on-demand price": lambda: {kinds.ON_DEMAND_PRICE: self._on_demand(aws, gpus)},
            "quotas": lambda: {signal: limit // vcpus * gpus for signal, limit in self._vcpu_quotas(aws).items()},
            "placement score": lambda: {kinds.SPOT_SCORE: self._score(aws)},
        }
        found: dict[str, float | None] = {}
        for what, read in extras.items():
            try:
                found |= read()
            except FeedError as error:
                harvest.notes.append(f"The {what} could not be read. {error}")
        if found.get(kinds.SPOT_QUOTA) == 0:
            found[kinds.SPOT_AVAILABLE] = 0
        elif (score := found.get(kinds.SPOT_SCORE)) is not None:
            found[kinds.SPOT_AVAILABLE] = float(score >= options.min_score)
        for signal, value in found.items():
            harvest.values[SeriesKey(options.market, signal)] = repeated_hourly(value, request.now, hours=2)
        return harvest

    def _spot(self, aws: AwsClient, request: Fetch, gpus: int) -> list[Point]:
        """Hourly means. A row is a change of price, and holds until the next, however old it is."""
        options, since = self.options, request.since(self.options.history)
        query = {"InstanceTypes": [options.instance_type], "ProductDescriptions": ["Linux/UNIX"]}
        changes = defaultdict(list)
        for row in aws.rows("ec2", "describe_spot_price_history", "SpotPriceHistory", StartTime=since, **query):
            if options.availability_zone in (None, row["AvailabilityZone"], row.get("AvailabilityZoneId")):
                changes[row["AvailabilityZone"]].append((to_epoch(row["Timestamp"]), float(row["SpotPrice"])))
        hours = list(spans(since, request.now.replace(minute=0, second=0) + HOUR, HOUR))
        edges, means = [to_epoch(since), *(to_epoch(end) for _, end in hours)], []
        for rows in changes.values():
            starts, prices = zip(*sorted(rows), strict=True)
            means.append(Curve.from_intervals(starts, [*starts[1:], max(*edges, *starts)], prices).means(edges))
        return [
            Point(start, end, round(float(np.nanmean(prices)) / gpus, 6))
            for (start, end), prices in zip(hours, np.reshape(means, (-1, len(hours))).T, strict=True)
            if not np.isnan(prices).all()
        ]

    def _on_demand(self, aws: AwsClient, gpus: int) -> float | None:
        terms = {"instanceType": self.options.instance_type, "regionCode": self.options.region}
        terms |= {"operatingSystem": "Linux", "tenancy": "Shared", "preInstalledSw": "NA"}
        terms |= {"capacitystatus": "Used", "marketoption": "OnDemand"}
        filters = [{"Type": "TERM_MATCH", "Field": name, "Value": value} for name, value in terms.items()]
        prices = [
            number(dimension["pricePerUnit"].get("USD"), 1 / gpus)
            for text in aws.rows("pricing", "get_products", "PriceList", ServiceCode="AmazonEC2", Filters=filters)
            for offer in json.loads(text)["terms"].get("OnDemand", {}).values()
            for dimension in offer["priceDimensions"].values()
        ]
        return next(filter(None, prices), None)

    def _vcpu_quotas(self, aws: AwsClient) -> dict[str, float]:
        found = {}
        for signal, code in _QUOTAS.get(self.options.instance_type[0], {}).items():
            has_own = signal == kinds.SPOT_QUOTA and self.options.instance_type.startswith("p5")
            found[signal] = _quota(aws, [_P5_SPOT_QUOTA, code] if has_own else [code])
        return found

    def _score(self, aws: AwsClient) -> float | None:
        if not (types := self.options.score_instance_types):
            return None
        query = {"InstanceTypes": list(types), "TargetCapacity": 1, "RegionNames": [self.options.region]}
        rows = aws.rows("ec2", "get_spot_placement_scores", "SpotPlacementScores", **query)
        return next((row["Score"] for row in rows if row["Region"] == self.options.region), None)


def _quota(aws: AwsClient, codes: list[str]) -> float:
    """The first of these quotas that AWS lists: the account's own value, or else the default."""
    for code, action in product(codes, ("get_service_quota", "get_aws_default_service_quota")):
        try:
            return float(
                aws.call("service-quotas", action, "Quota", ServiceCode="ec2", QuotaCode=code)["Quota"]["Value"]
            )
        except FeedError as error:
            if "NoSuchResourceException" not in str(error):
                raise
    raise FeedError(f"AWS lists no quota {codes[-1]}.")
