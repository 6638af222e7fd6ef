"""What the grid watch knows: each site's grid, each endpoint's standing, the room at each site, and the overloads."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from functools import partial

from slackwater.billing.rates import carbon_series, price_series, spot_price_series
from slackwater.config import Site
from slackwater.config.endpoints import Endpoint
from slackwater.endpoints.choices import Claim, Overload, World
from slackwater.endpoints.messages import ORDER_LASTS, MoveOrder
from slackwater.endpoints.migration import Migration
from slackwater.endpoints.records import Presence
from slackwater.endpoints.standing import Refusal, Standing
from slackwater.endpoints.strain import AHEAD, DRILL, MEMORY, Grid, Strain, strain_of
from slackwater.errors import InputError
from slackwater.ledger import Ledger, curtailment
from slackwater.ledger.book import Book
from slackwater.ledger.curtailment import Shortfall
from slackwater.ledger.endpoints import book_in
from slackwater.signals.curve import Curve
from slackwater.signals.events import GridEvent
from slackwater.signals.kinds import SeriesKey
from slackwater.store import controls, endpoints, moves, watch
from slackwater.store.events import events_between
from slackwater.store.forecasts import forecast_curve
from slackwater.store.signals import is_generated, known_curve
from slackwater.times import format_instant, to_epoch

_CARBON_MEMORY = timedelta(days=14)
_RECENT = timedelta(hours=2)
_SIGHTING_LASTS = timedelta(minutes=5)
_SILENCE_REMEMBERED = timedelta(days=7)


def survey(ledger: Ledger) -> World | None:
    """None if there is no endpoint."""
    fleet, policy = ledger.config.fleet, ledger.config.policy
    with ledger.reading() as book:
        if not (known := endpoints.known_endpoints(book.connection, fleet)):
            return None
        events = events_between(book.connection, book.now - MEMORY, book.now + AHEAD)
        standings = [standing_of(book, endpoint) for endpoint in known.values()]
        used = {name for one in standings for name in (one.site, *one.endpoint.allowed_sites, *(one.moving or ()))}
        grids = {site.name: _grid(book, site, events) for site in fleet.sites if site.name in used}
        overloads = _overloads(book, curtailment.shortfalls(book), events)
        paused = _paused(book)
    # One that was moved to a site which has since left the fleet cannot be reasoned about.
    standings = [one for one in standings if {one.site, *(one.moving or ())} <= grids.keys()]
    return World(fleet, policy, book.now, grids, standings, partial(_lack, ledger), overloads, paused)


def _paused(book: Book) -> str | None:
    """A broken edit may have been meant to stop all moves."""
    if pause := controls.paused(book.connection):
        return f"Shifting is paused, by {pause.by} since {format_instant(pause.since)}."
    return (
        book.config.problem and f"Only forced moves are made while the configuration is broken. {book.config.problem}"
    )


def standing_of(book: Book, endpoint: Endpoint) -> Standing:
    connection = book.connection
    site, history = moves.serving_site(connection, endpoint), moves.history_of(connection, endpoint.name)
    running = next((one for one in history if one.holds_lock), None)
    order, refusal = _outstanding(book, endpoint.name, history)
    move = running or order
    moving = (move.source, move.target) if move else None
    is_urgent = bool((order and order.urgent) or (running and running.terms and running.terms.urgent))
    awaits = bool(running and running.awaits_approval and not order)
    seen = {one.site: one for one in endpoints.presences(connection, endpoint.name)}
    here = seen.get(moving[0] if moving else site)
    replicas = max(endpoint.replicas.min, 1)
    if here and (here.booked or here.replicas is not None):
        replicas = max(here.booked, here.replicas or 0)
    cold_starts = {name: one.cold_start_seconds for name, one in seen.items() if one.cold_start_seconds is not None}
    over = [one for one in history if not one.state.is_open]
    is_stranded = _is_stranded(seen.get(site), book.now)
    return Standing(endpoint, site, replicas, over, moving, refusal, cold_starts, is_urgent, is_stranded, awaits)


def _is_stranded(here: Presence | None, now: datetime) -> bool:
    """Only on a fresh sighting, since a replacement may have become ready unseen."""
    if not (here and here.stranded_at and here.observed_at):
        return False
    return here.observed_at > max(here.stranded_at, now - _SIGHTING_LASTS)


def pending_order(book: Book, name: str) -> MoveOrder | None:
    """An order that has been neither carried out nor refused, and has not expired."""
    if not book.config.policy.endpoints.acts:
        return None
    return _outstanding(book, name, moves.history_of(book.connection, name))[0]


def _outstanding(book: Book, name: str, history: Sequence[Migration]) -> tuple[MoveOrder | None, Refusal | None]:
    """Its last order if that may still begin, or else why it never did."""
    since = book.now - ORDER_LASTS - book.config.policy.endpoints.watch.cool_down
    orders = [one for one in watch.orders_since(book.connection, since) if one.endpoint == name]
    order = max(reversed(orders), key=lambda one: (one.made_at, one.urgent), default=None)
    if order is None or any(
        one.run_id == order.run_id or (one.holds_lock and not order.overtakes(one)) for one in history
    ):
        return None, None
    refusal = _refusal(book, order)
    return None if refusal else order, refusal


def _refusal(book: Book, order: MoveOrder) -> Refusal | None:
    """Of an order that has no migration. None while it may still begin."""
    for said in endpoints.decisions_on(book.connection, order.endpoint, "migration", limit=5):
        if said.action == "refused" and (at := said.confirmed_at or said.made_at) >= order.made_at:
            return Refusal(order.target, at, said.reason)
    if book.now <= order.expires_at:
        return None
    return Refusal(order.target, order.expires_at, "Its run never began. Is slackwater_migrate_endpoint paused?")


def _grid(book: Book, site: Site, events: Iterable[GridEvent]) -> Grid:
    own = [event for event in events if event.applies_to(site) or (site.zone and event.zone == site.zone)]
    price, known_until = _series(book, price_series(site), MEMORY)
    carbon, _ = _series(book, carbon_series(site, book.config.policy), _CARBON_MEMORY)
    spot = {}
    for pool in site.pools:
        if (key := spot_price_series(pool)) and (curve := book.curves.get(key)):
            starts, _, values = curve.intervals()
            spot[pool.name] = float(values[max(int(starts.searchsorted(to_epoch(book.now), "right")) - 1, 0)])
    paid = price_series(site)
    generated = paid is not None and is_generated(book.connection, paid, book.now - _RECENT, book.now)
    return Grid(site, price, known_until, carbon, own, _silent_feed(book, site, own), spot, generated)


def _series(book: Book, key: SeriesKey | None, memory: timedelta) -> tuple[Curve | None, datetime | None]:
    """The known values and then the forecast, and where the known ones end."""
    if key is None or (known := known_curve(book.connection, key, book.now - memory, book.now)).end is None:
        return None, None
    policy = book.config.policy
    forecast = forecast_curve(book.connection, key, book.now, policy.stale_after)
    return known.bridged(policy.endpoints.watch.price_stale_after).over(forecast), known.end


def _silent_feed(book: Book, site: Site, events: Iterable[GridEvent]) -> str | None:
    """A feed that watches a grid states its stress at all times, `low` included."""
    stated = [event for event in events if event.stress and event.applies_to(site) and event.start <= book.now]
    for feed in book.config.fleet.feeds:
        last = max((event.end for event in stated if event.source == feed.source), default=None)
        if last and book.now - _SILENCE_REMEMBERED < last <= book.now:
            return f"Feed {feed.name} has said nothing of {site.name}'s grid since {format_instant(last)}."
    return None


def _overloads(book: Book, shortfalls: Iterable[Shortfall], events: Sequence[GridEvent]) -> dict[str, Overload]:
    """For each site, the worst within the look-ahead, lasting until the last that follows on without a break."""
    found: dict[str, Overload] = {}
    soon = book.now + book.config.policy.endpoints.watch.look_ahead
    for one in shortfalls:
        known = found.get(one.site)
        if one.start <= soon and (known is None or one.over_kw > known.over_kw):
            found[one.site] = Overload(_limit(one, events), one.limit_kw, one.over_kw)
        elif known and one.start == known.strain.end:
            found[one.site] = known._replace(strain=known.strain._replace(end=one.end))
    return found


def _limit(shortfall: Shortfall, events: Iterable[GridEvent]) -> Strain:
    what = f"{shortfall.site} may draw only {shortfall.limit_kw:,.1f} kW"
    for event in sorted(events, key=lambda event: event.source == DRILL):
        if (event.site, event.limit_kw) == (shortfall.site, shortfall.limit_kw) and event.end > shortfall.start:
            return strain_of(event, "limit", what, shortfall.end)
    return Strain("limit", shortfall.start, shortfall.end, what)


def _lack(ledger: Ledger, claim: Claim, until: datetime, earlier: Sequence[Claim]) -> str | None:
    """Book the replicas as their migrations would, and throw that away."""
    with ledger.rehearsing() as book:
        for other in earlier:
            if other.site == claim.site:
                held = endpoints.presence(book.connection, other.standing.endpoint.name, other.site).booked
                book_in(book, other.standing.endpoint, other.site, max(other.replicas, held), seen=True)
        try:
            granted = book_in(book, claim.standing.endpoint, claim.site, claim.replicas)
        except InputError as error:
            return str(error)
        if granted < claim.replicas:
            return f"{claim.site} has room for {granted} of its {claim.replicas} replicas."
        if (over := -curtailment.headroom_kw(book, claim.site, book.now, until)) > 0:
            return f"With it, {claim.site} would be {over:,.1f} kW over its power limit."
    return None
