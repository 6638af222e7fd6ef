"""Each site's EnergySignal, from what the store knows now."""

import statistics
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np

from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.billing import rates as pricing
from slackwater.common.times import to_epoch
from slackwater.config import Fleet, Pool, Site
from slackwater.endpoints.geography import site_rtt_ms, users_rtt_ms
from slackwater.kube.energy_signals import EndpointSignal, EnergySignal, PoolSignal, ScoringPolicy, object_name
from slackwater.planner.model import PlanningSnapshot
from slackwater.planner.spot.markets import SpotMarket, markets_of
from slackwater.signals.curve import Curve
from slackwater.signals.events import condition
from slackwater.signals.kinds import SeriesKey
from slackwater.signals.store.events import events_between
from slackwater.signals.store.series import is_generated

_PREEMPTIONS_OVER = timedelta(days=7)
_SECOND = timedelta(seconds=1)


def signals_now(tx: LedgerTransaction) -> dict[str, EnergySignal]:
    """Each site's signal, by object name, in the fleet's order. None of them is marked as local."""
    fleet, policy, now = tx.config.fleet, tx.config.policy, tx.now
    # A renter pays no power price, but its grid has one all the same.
    as_metered = tuple(site.model_copy(update={"energy": "metered"}) for site in fleet.sites)
    every_price = replace(tx.config, fleet=fleet.model_copy(update={"sites": as_metered}))
    snapshot = LedgerTransaction(tx, every_price, now).snapshot()
    markets, scoring = markets_of(snapshot), _scoring(snapshot)
    events = events_between(tx, now, now + _SECOND)
    signals = {}
    for site, stated in zip(snapshot.fleet.sites, fleet.sites, strict=True):
        series = pricing.series_of(fleet.model_copy(update={"sites": (site,)}), policy)
        carbon = _value(snapshot, pricing.carbon_series(site, policy))
        trips = {object_name(other.name): site_rtt_ms(site, other) for other in fleet.sites}
        signals[object_name(site.name)] = EnergySignal(
            price_usd_per_mwh=_value(snapshot, pricing.price_series(site)),
            carbon_g_per_kwh=None if carbon is None else max(carbon, 0),
            stress_level=condition(events, site, now).stress,
            timestamp=now,
            expires_at=now + policy.extender.valid_for,
            site=site.name,
            region=site.cloud_region or site.name,
            zone=site.zone,
            generated=any(is_generated(tx, key, now - policy.stale_after, now) for key in series),
            energy=stated.energy,
            pue=site.pue,
            rtt_ms={name: round(trip, 1) for name, trip in trips.items() if trip is not None},
            pools=tuple(_pool(snapshot, site, pool, markets.get((site.name, pool.name))) for pool in site.pools),
            scoring=scoring,
        )
    return signals


def _value(snapshot: PlanningSnapshot, key: SeriesKey | None) -> float | None:
    """The value or forecast for now, or else the latest before it. A stale series has no curve."""
    if key is None or key not in snapshot.curves:
        return None
    starts, _, values = snapshot.curves[key].intervals()
    begun = values[starts <= to_epoch(snapshot.now)]
    return round(float(begun[-1]), 6) if len(begun) else None


def _pool(snapshot: PlanningSnapshot, site: Site, pool: Pool, market: SpotMarket | None) -> PoolSignal:
    on_top = _value(snapshot, pricing.spot_price_series(pool)) if market else 0
    is_known = market and (market.cooling or _value(snapshot, pricing.spot_available_series(pool)) is not None)
    speeds = {gpu.casefold(): speed for gpu, speed in snapshot.policy.extender.gpu_speeds.items()}
    return PoolSignal(
        name=pool.name,
        node_selector=pool.node_selector,
        resource=pool.resource,
        purchase=pool.purchase,
        usd_per_gpu_hour=None if on_top is None else max(pool.rent_per_gpu_hour + on_top, 0),
        watts_per_gpu=pool.watts_per_gpu,
        speed=speeds.get(pool.gpu.casefold()),
        spot_available=market.up if market and is_known else None,
        preemptions_per_hour=_preemptions_per_hour(market.history, snapshot.now) if market else None,
        endpoints=_served(snapshot.fleet, site, pool),
    )


def _preemptions_per_hour(history: Curve, now: datetime) -> float | None:
    """Spot outages per hour of uptime. One hour is added to the uptime, to smooth a short history."""
    start, end, up = history.intervals()
    since = to_epoch(now - _PREEMPTIONS_OVER)
    seconds_up = np.clip(np.minimum(end, to_epoch(now)) - np.maximum(start, since), 0, None)[up > 0].sum()
    falls = ((up[:-1] > 0) & (up[1:] == 0) & (start[1:] >= since)).sum()
    return round(float(falls / (seconds_up / 3600 + 1)), 3) if seconds_up else None


def _served(fleet: Fleet, site: Site, pool: Pool) -> dict[str, EndpointSignal]:
    served = {}
    for endpoint in fleet.endpoints:
        profile, trip = endpoint.profile, users_rtt_ms(fleet, endpoint, site)
        measured = profile.on(pool.gpu) if profile else None
        if measured:
            served[f"{endpoint.namespace}/{endpoint.name}"] = EndpointSignal(
                speed=measured.tokens_per_second / measured.gpus,
                latency_ms=round(measured.p95_ms + (trip or 0), 1),
                watts_per_gpu=measured.watts_per_gpu,
            )
        elif trip is not None and not (profile and profile.gpu_types):
            served[f"{endpoint.namespace}/{endpoint.name}"] = EndpointSignal(latency_ms=round(trip, 1))
    return served


def _scoring(snapshot: PlanningSnapshot) -> ScoringPolicy:
    fleet, policy, default = snapshot.fleet, snapshot.policy, ScoringPolicy()
    weights, own = policy.endpoints.weights, policy.extender

    def usual(keys: list[SeriesKey | None], otherwise: float) -> float:
        known = [snapshot.typical[key] for key in keys if key and key in snapshot.typical]
        return max(round(statistics.fmean(known)), 1) if known else otherwise

    prices = [pricing.price_series(site) for site in fleet.sites]
    carbons = [pricing.carbon_series(site, policy) for site in fleet.sites]
    return ScoringPolicy(
        latency_weight=weights.latency,
        cost_weight=weights.cost,
        carbon_weight=weights.carbon,
        resilience=own.resilience,
        usual_price_usd_per_mwh=usual(prices, default.usual_price_usd_per_mwh),
        usual_carbon_g_per_kwh=usual(carbons, default.usual_carbon_g_per_kwh),
        migration_penalty_usd=policy.batch.migration_penalty_usd,
        egress_usd_per_gb=fleet.egress_usd_per_gb,
        small_data_gb=own.small_data_gb,
        large_data_gb=own.large_data_gb,
        pod_lifetime_seconds=own.pod_lifetime.total_seconds(),
        lost_per_preemption_seconds=own.lost_per_preemption.total_seconds(),
    )
