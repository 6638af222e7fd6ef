"""Fetch each feed without storing its values, and compare the results with what the fleet needs."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from slackwater.billing.rates import series_of
from slackwater.cli.doctor.connections import airflow_lookup
from slackwater.cli.doctor.context import CheckContext
from slackwater.cli.doctor.findings import Finding
from slackwater.common.settings import sqlite_url
from slackwater.common.times import format_duration, format_instant
from slackwater.config import Fleet, Policy, Pool
from slackwater.errors import InputError, SlackwaterError
from slackwater.feeds.base import Harvest
from slackwater.feeds.fetching import Fetcher, connection_of
from slackwater.feeds.registry import POWER_TYPES, FleetFeeds
from slackwater.feeds.saving import ends_of
from slackwater.feeds.store import feed_health
from slackwater.signals import kinds
from slackwater.signals.kinds import SeriesKey
from slackwater.signals.power.readings import GPU_WATTS
from slackwater.signals.store.series import last_end
from slackwater.store import Database

_LOOKBACK = timedelta(hours=12)
_OVERDUE = timedelta(minutes=20)
_PRICE_TOLERANCE = 0.1
_OTHER_KIND = {kinds.CARBON: kinds.MARGINAL_CARBON, kinds.MARGINAL_CARBON: kinds.CARBON}


@dataclass
class _FetchResult:
    found: Harvest = field(default_factory=Harvest)
    ends: dict[SeriesKey, datetime] = field(default_factory=dict)
    error: str | None = None


def check_feeds(context: CheckContext) -> Iterator[Finding]:
    if (fleet := context.fleet) is None:
        return
    policy, results = context.policy or Policy(version=1), _try_all(context)
    for entry in fleet.feeds:
        result, name = results[entry.name], f"feed {entry.name}"
        yield from _verdict(name, result, entry.stale_after or policy.stale_after, context.now)
        fallback = results.get(entry.fallback or "")
        if fallback and result.ends and fallback.ends and not _planned(result) & _planned(fallback):
            gives = ", ".join(map(str, sorted(fallback.ends)))
            yield Finding("problem", name, f"Its fallback {entry.fallback} cannot stand in: it gives {gives}.")
    yield from _coverage(context, fleet, policy, results)
    published = {key: ps[-1].value for result in results.values() for key, ps in result.found.values.items() if ps}
    for site in fleet.sites:
        for pool in site.pools:
            yield from _against_cloud(f"pool {site.name}/{pool.name}", pool, published)


def check_ingest(context: CheckContext) -> Iterator[Finding]:
    """Check each feed's last stored fetch: one that works here may still fail on a worker, or never be run."""
    if context.store is None or context.fleet is None or not context.fleet.feeds:
        return
    with context.store.read() as tx:
        health = feed_health(tx)
    fallbacks = {entry.fallback for entry in context.fleet.feeds}
    feeds = FleetFeeds(context.settings.fleet_path)
    for entry in (entry for entry in context.fleet.feeds if entry.name not in fallbacks):
        dag = "telemetry" if entry.type in POWER_TYPES else "ingest"
        if (last := health.get(entry.name)) is None:
            yield Finding("note", f"feed {entry.name}", f"The slackwater_{dag} DAG has not fetched it yet.")
            continue
        when = format_instant(last.tried_at)
        if last.error:
            yield Finding("problem", f"feed {entry.name}", f"The {dag} DAG's last try, at {when}, failed: {last.error}")
        with suppress(InputError):
            if context.now - last.tried_at > (entry.every or feeds.open(entry.name).every) + _OVERDUE:
                yield Finding("problem", f"feed {entry.name}", f"Last tried at {when}. Is slackwater_{dag} running?")


def _try_all(context: CheckContext) -> dict[str, _FetchResult]:
    feeds = FleetFeeds(context.settings.fleet_path)
    names, conn_ids = [entry.name for entry in feeds.fleet.feeds], []
    for entry in feeds.fleet.feeds:
        with suppress(InputError):
            conn_ids.append(connection_of(entry, feeds.open(entry.name)))
    lookup = context.lookup or airflow_lookup(filter(None, conn_ids))
    with TemporaryDirectory() as folder, ThreadPoolExecutor(8) as pool:
        store = context.store or Database(sqlite_url(Path(folder, "turns.db")))
        with store.read():  # Creates a new store's tables before the threads race to.
            fetcher = Fetcher(feeds, store, lookup, context.clock)
        return dict(zip(names, pool.map(lambda name: _try(fetcher, name, context.now), names), strict=True))


def _try(fetcher: Fetcher, name: str, now: datetime) -> _FetchResult:
    try:
        found = fetcher.fetch(name, now, None, now - _LOOKBACK)
    except SlackwaterError as error:
        return _FetchResult(error=str(error))
    return _FetchResult(Harvest() if isinstance(found, pd.DataFrame) else found, ends_of(found))


def _planned(result: _FetchResult) -> set[SeriesKey]:
    return {key for key in result.ends if key.signal in (*kinds.SIGNALS, GPU_WATTS)}


def _verdict(name: str, result: _FetchResult, stale_after: timedelta, now: datetime) -> Iterator[Finding]:
    if result.error:
        yield Finding("problem", name, result.error)
    elif result.found.events is not None:
        yield Finding("ok", name, f"grid events: {len(result.found.events)}")
    elif not result.ends and result.found.power is None:
        yield Finding("problem", name, "It answers, but has no recent values. Check its node, region or zone.")
    for key, end in sorted(result.ends.items()):
        text = f"{key} until {format_instant(end)}"
        if key.signal in kinds.SIGNALS and end <= now - stale_after:
            yield Finding("problem", name, f"{text}, which is past its limit of {format_duration(stale_after)}.")
        else:
            yield Finding("ok", name, text + (", with a forecast" if result.found.forecasts.get(key) else ""))
    yield from (Finding("note", name, note) for note in result.found.notes)


def _coverage(
    context: CheckContext, fleet: Fleet, policy: Policy, results: Mapping[str, _FetchResult]
) -> Iterator[Finding]:
    given = {key for result in results.values() for key in result.ends}
    weights = policy.batch.weights
    for key in series_of(fleet, policy):
        weight = weights.carbon if key.signal in _OTHER_KIND else weights.cost
        if key in given or key.signal == kinds.SPOT_AVAILABLE or not weight or _is_stored(context, key, policy):
            continue
        if (other := SeriesKey(key.zone, _OTHER_KIND.get(key.signal, ""))) in given:
            cause = f"The policy plans on {policy.carbon} carbon, but the feeds give {other.signal}."
            yield Finding(
                "problem", str(key), f"{cause} The two never mix: change `carbon` in the policy, or the feed."
            )
        elif key.signal in _OTHER_KIND and weights.cost:  # A site on a tariff alone has no source of carbon.
            yield Finding("note", str(key), "No feed gives it, so plans there go by price alone, and save no carbon.")
        else:
            yield Finding("problem", str(key), "No working feed gives it, so plans go without it. Add or mend one.")


def _is_stored(context: CheckContext, key: SeriesKey, policy: Policy) -> bool:
    if context.store is None:
        return False
    with context.store.read() as tx:
        end = last_end(tx, key, context.now)
    return end is not None and end > context.now - policy.stale_after


def _against_cloud(name: str, pool: Pool, published: Mapping[SeriesKey, float | None]) -> Iterator[Finding]:
    if pool.market is None or pool.is_paid_for:
        return
    quota = published.get(
        SeriesKey(pool.market, kinds.SPOT_QUOTA if pool.purchase == "spot" else kinds.ON_DEMAND_QUOTA)
    )
    if quota is not None and quota < pool.gpus:
        yield Finding(
            "problem", name, f"It has {pool.gpus} GPUs, but the account's quota allows {quota:.0f}. Raise it."
        )
    price = published.get(SeriesKey(pool.market, kinds.ON_DEMAND_PRICE))
    if pool.purchase == "on-demand" and price and abs(pool.usd_per_gpu_hour - price) > _PRICE_TOLERANCE * price:
        yield Finding("note", name, f"usd_per_gpu_hour is {pool.usd_per_gpu_hour:g}, and the list price {price:.3f}.")
