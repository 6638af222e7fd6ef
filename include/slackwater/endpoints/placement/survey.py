"""Builds the grid watch's snapshot: each site's grid, capacity and overloads, and each endpoint's state."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from functools import partial

from slackwater.batch.ledger import Ledger, curtailment
from slackwater.batch.ledger.curtailment import Shortfall
from slackwater.batch.ledger.store import controls
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.billing.rates import carbon_series, price_series, spot_price_series
from slackwater.common.times import format_instant, to_epoch
from slackwater.config import Site
from slackwater.config.endpoints import Endpoint
from slackwater.endpoints.bookings import book_endpoint
from slackwater.endpoints.migration import store as moves
from slackwater.endpoints.migration.records import Migration
from slackwater.endpoints.placement import store as watch
from slackwater.endpoints.placement.choices import CapacityClaim, PowerOverload, WatchSnapshot
from slackwater.endpoints.placement.grid_stress import AHEAD, DRILL, MEMORY, GridStress, SiteGrid, stress_of
from slackwater.endpoints.placement.history import EndpointState, FailedMove
from slackwater.endpoints.placement.messages import ORDER_LASTS, MoveOrder
from slackwater.endpoints.records import SitePresence
from slackwater.endpoints.store import replicas as endpoints
from slackwater.errors import InputError
from slackwater.signals.curve import Curve
from slackwater.signals.events import GridEvent
from slackwater.signals.kinds import SeriesKey
from slackwater.signals.store.events import events_between
from slackwater.signals.store.forecasts import forecast_curve
from slackwater.signals.store.series import is_generated, known_curve

_CARBON_MEMORY = timedelta(days=14)
_RECENT = timedelta(hours=2)
_OBSERVATION_LASTS = timedelta(minutes=5)
_SILENCE_REMEMBERED = timedelta(days=7)


def survey(ledger: Ledger) -> WatchSnapshot | None:
    """Read the snapshot from the store. None if there is no endpoint."""
    fleet, policy = ledger.config.fleet, ledger.config.policy
    with ledger.reading() as tx:
        if not (known := endpoints.known_endpoints(tx, fleet)):
            return None
        events = events_between(tx, tx.now - MEMORY, tx.now + AHEAD)
        states = [endpoint_state(tx, endpoint) for endpoint in known.values()]
        used = {name for one in states for name in (one.site, *one.endpoint.allowed_sites, *(one.moving or ()))}
        grids = {site.name: _grid(tx, site, events) for site in fleet.sites if site.name in used}
        overloads = _overloads(tx, curtailment.shortfalls(tx), events)
        paused = _paused(tx)
    # One that was moved to a site which has since left the fleet cannot be reasoned about.
    states = [one for one in states if {one.site, *(one.moving or ())} <= grids.keys()]
    return WatchSnapshot(fleet, policy, tx.now, grids, states, partial(_check_capacity, ledger), overloads, paused)


def _paused(tx: LedgerTransaction) -> str | None:
    """Why optional moves are suspended. A broken configuration counts, since the edit may have meant to stop them."""
    if pause := controls.paused(tx):
        return f"Shifting is paused, by {pause.by} since {format_instant(pause.since)}."
    return tx.config.problem and f"Only forced moves are made while the configuration is broken. {tx.config.problem}"


def endpoint_state(tx: LedgerTransaction, endpoint: Endpoint) -> EndpointState:
    site, history = moves.serving_site(tx, endpoint), moves.history_of(tx, endpoint.name)
    running = next((one for one in history if one.holds_lock), None)
    order, refusal = _outstanding(tx, endpoint.name, history)
    move = running or order
    moving = (move.source, move.target) if move else None
    is_urgent = bool((order and order.urgent) or (running and running.terms and running.terms.urgent))
    awaits = bool(running and running.awaits_approval and not order)
    seen = {one.site: one for one in endpoints.presences(tx, endpoint.name)}
    here = seen.get(moving[0] if moving else site)
    replicas = max(endpoint.replicas.min, 1)
    if here and (here.booked or here.replicas is not None):
        replicas = max(here.booked, here.replicas or 0)
    cold_starts = {name: one.cold_start_seconds for name, one in seen.items() if one.cold_start_seconds is not None}
    over = [one for one in history if not one.state.is_open]
    is_stranded = _is_stranded(seen.get(site), tx.now)
    return EndpointState(endpoint, site, replicas, over, moving, refusal, cold_starts, is_urgent, is_stranded, awaits)


def _is_stranded(here: SitePresence | None, now: datetime) -> bool:
    """Needs a recent observation, since a replacement pod may have become ready in the meantime."""
    if not (here and here.stranded_at and here.observed_at):
        return False
    return here.observed_at > max(here.stranded_at, now - _OBSERVATION_LASTS)


def pending_order(tx: LedgerTransaction, name: str) -> MoveOrder | None:
    """An order that has been neither carried out nor refused, and has not expired."""
    if not tx.config.policy.endpoints.acts:
        return None
    return _outstanding(tx, name, moves.history_of(tx, name))[0]


def _outstanding(
    tx: LedgerTransaction, name: str, history: Sequence[Migration]
) -> tuple[MoveOrder | None, FailedMove | None]:
    """Its last order if that may still begin, or else why it never did."""
    since = tx.now - ORDER_LASTS - tx.config.policy.endpoints.watch.cool_down
    orders = [one for one in watch.orders_since(tx, since) if one.endpoint == name]
    order = max(reversed(orders), key=lambda one: (one.made_at, one.urgent), default=None)
    if order is None or any(
        one.run_id == order.run_id or (one.holds_lock and not order.overtakes(one)) for one in history
    ):
        return None, None
    refusal = _refusal(tx, order)
    return None if refusal else order, refusal


def _refusal(tx: LedgerTransaction, order: MoveOrder) -> FailedMove | None:
    """Why an order that has no migration never began. None while it still may."""
    for decision in endpoints.decisions_on(tx, order.endpoint, "migration", limit=5):
        if decision.action == "refused" and (at := decision.confirmed_at or decision.made_at) >= order.made_at:
            return FailedMove(order.target, at, decision.reason)
    if tx.now <= order.expires_at:
        return None
    return FailedMove(order.target, order.expires_at, "Its run never began. Is slackwater_migrate_endpoint paused?")


def _grid(tx: LedgerTransaction, site: Site, events: Iterable[GridEvent]) -> SiteGrid:
    own = [event for event in events if event.applies_to(site) or (site.zone and event.zone == site.zone)]
    price, known_until = _series(tx, price_series(site), MEMORY)
    carbon, _ = _series(tx, carbon_series(site, tx.config.policy), _CARBON_MEMORY)
    spot = {}
    for pool in site.pools:
        if (key := spot_price_series(pool)) and (curve := tx.curves.get(key)):
            starts, _, values = curve.intervals()
            spot[pool.name] = float(values[max(int(starts.searchsorted(to_epoch(tx.now), "right")) - 1, 0)])
    paid = price_series(site)
    generated = paid is not None and is_generated(tx, paid, tx.now - _RECENT, tx.now)
    return SiteGrid(site, price, known_until, carbon, own, _silent_feed(tx, site, own), spot, generated)


def _series(tx: LedgerTransaction, key: SeriesKey | None, memory: timedelta) -> tuple[Curve | None, datetime | None]:
    """The known values and then the forecast, and where the known ones end."""
    if key is None or (known := known_curve(tx, key, tx.now - memory, tx.now)).end is None:
        return None, None
    policy = tx.config.policy
    forecast = forecast_curve(tx, key, tx.now, policy.stale_after)
    return known.bridged(policy.endpoints.watch.price_stale_after).over(forecast), known.end


def _silent_feed(tx: LedgerTransaction, site: Site, events: Iterable[GridEvent]) -> str | None:
    """Name a feed that has stopped reporting. A working one states the stress at all times, `low` included."""
    stated = [event for event in events if event.stress and event.applies_to(site) and event.start <= tx.now]
    for feed in tx.config.fleet.feeds:
        last = max((event.end for event in stated if event.source == feed.source), default=None)
        if last and tx.now - _SILENCE_REMEMBERED < last <= tx.now:
            return f"Feed {feed.name} has said nothing of {site.name}'s grid since {format_instant(last)}."
    return None


def _overloads(
    tx: LedgerTransaction, shortfalls: Iterable[Shortfall], events: Sequence[GridEvent]
) -> dict[str, PowerOverload]:
    """For each site, the worst within the look-ahead, lasting until the last that follows on without a break."""
    found: dict[str, PowerOverload] = {}
    soon = tx.now + tx.config.policy.endpoints.watch.look_ahead
    for one in shortfalls:
        known = found.get(one.site)
        if one.start <= soon and (known is None or one.over_kw > known.over_kw):
            found[one.site] = PowerOverload(_limit(one, events), one.limit_kw, one.over_kw)
        elif known and one.start == known.stress.end:
            found[one.site] = known._replace(stress=known.stress._replace(end=one.end))
    return found


def _limit(shortfall: Shortfall, events: Iterable[GridEvent]) -> GridStress:
    what = f"{shortfall.site} may draw only {shortfall.limit_kw:,.1f} kW"
    for event in sorted(events, key=lambda event: event.source == DRILL):
        if (event.site, event.limit_kw) == (shortfall.site, shortfall.limit_kw) and event.end > shortfall.start:
            return stress_of(event, "limit", what, shortfall.end)
    return GridStress("limit", shortfall.start, shortfall.end, what)


def _check_capacity(
    ledger: Ledger, claim: CapacityClaim, until: datetime, earlier: Sequence[CapacityClaim]
) -> str | None:
    """Why the claim does not fit, or None. It books the replicas in a transaction that is rolled back."""
    with ledger.dry_run() as tx:
        for other in earlier:
            if other.site == claim.site:
                held = endpoints.presence(tx, other.state.endpoint.name, other.site).booked
                book_endpoint(tx, other.state.endpoint, other.site, max(other.replicas, held), seen=True)
        try:
            granted = book_endpoint(tx, claim.state.endpoint, claim.site, claim.replicas)
        except InputError as error:
            return str(error)
        if granted < claim.replicas:
            return f"{claim.site} has room for {granted} of its {claim.replicas} replicas."
        if (over := -curtailment.headroom_kw(tx, claim.site, tx.now, until)) > 0:
            return f"With it, {claim.site} would be {over:,.1f} kW over its power limit."
    return None
