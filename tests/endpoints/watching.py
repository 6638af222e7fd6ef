"""A project with endpoints, in which a test plays the part of the migration DAG."""

from datetime import timedelta

from slackwater.endpoints.bookings import book_endpoint
from slackwater.endpoints.migration import store as moves
from slackwater.endpoints.migration.records import Migration, MigrationState
from slackwater.endpoints.placement.watch import watch
from slackwater.endpoints.store import replicas as endpoints
from slackwater.feeds.manual import ManualEvents
from testkit.projects import HOUR, MINUTE, Project, site

SITES = ("texas", "virginia", "california")


def endpoint(name="chat", sites=("virginia",), replicas=2, **more):
    """Each replica draws exactly 1 kW."""
    router = {"type": "httproute", "site": "texas", "name": name, "backends": {one: one for one in (*SITES, *sites)}}
    entry = {"name": name, "home": "texas", "sites": list(sites), "slo": {"p95_ms": 1000}, "router": router}
    return entry | {"kind": "Deployment", "replicas": {"min": replicas, "max": replicas}} | more


def three_sites(**changes):
    trips = {"texas": {"virginia": 30, "california": 40}, "virginia": {"california": 65}}
    return [site(name, **({"rtt_ms": trips.get(name, {})} | changes.get(name, {}))) for name in SITES]


class Watching(Project):
    def set_up(self, *entries, mode="act", sites=None, feeds=(), **settings):
        """The endpoints are booked at home."""
        self.write_fleet(*(sites or three_sites()), endpoints=list(entries), feeds=list(feeds))
        self.write_policy(endpoints={"mode": mode, "watch": settings})
        with self.ledger.locked() as tx:
            for one in self.ledger.config.fleet.endpoints:
                book_endpoint(tx, one, moves.serving_site(tx, one), one.replicas.min, seen=True)
        return self

    def day_ahead(self, **by_site):
        """Hourly prices from now on, published now. The last lasts for two days, and a site left out pays 50."""
        for name in SITES:
            values = list(by_site.get(name, [50]))
            self.prices(name.upper(), values + values[-1:] * 48)

    def event(self, name="event", after=timedelta(0), lasts=2 * HOUR, site="texas", **terms):
        start = self.now + after
        events = ManualEvents(self.store, self.ledger.config.fleet)
        return events.enter(self.now, id=name, site=site, start=start, end=start + lasts, **terms)

    def watch(self, after=timedelta(0)):
        self.now += after
        return watch(self.ledger)

    def choice(self, after=timedelta(0), name="chat"):
        return next(one for one in self.watch(after).choices if one.endpoint == name)

    def begin(self, order, **changes):
        terms = order.model_dump(include={"endpoint", "source", "target", "reason", "drill", "run_id"})
        terms |= {"id": order.run_id, "run_id": order.run_id, "move_class": "safe", "steps": (100,)}
        migration = Migration(**(terms | {"started_at": self.now} | changes))
        self._save(migration, {order.target: True})
        return migration

    def end(self, migration, state=MigrationState.MOVED, took=10 * MINUTE, **changes):
        self.now += took
        ended = migration.model_copy(update={"state": state, "ended_at": self.now} | changes)
        self._save(ended, {migration.source if state is MigrationState.MOVED else migration.target: False})

    def carry_out(self, after=timedelta(0), **ending):
        """One round, and its one migration from start to end."""
        (order,) = self.watch(after).orders
        self.end(self.begin(order), **ending)
        return order

    def said(self, name="chat", topic="move"):
        with self.store.read() as tx:
            return endpoints.decisions_on(tx, name, topic)

    def _save(self, migration, holds):
        with self.ledger.locked() as tx:
            one = endpoints.endpoint_named(tx, tx.config.fleet, migration.endpoint)
            moves.save_migration(tx, migration)
            for name, held in holds.items():
                book_endpoint(tx, one, name, one.replicas.min * held, seen=True)
