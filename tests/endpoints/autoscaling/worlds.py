"""Generated demand, and a project with one endpoint to scale."""

from datetime import timedelta

import numpy as np

from slackwater.endpoints.autoscaling import store as demand
from slackwater.endpoints.autoscaling.records import TrafficMinute
from slackwater.endpoints.autoscaling.rounds import scale_endpoints
from slackwater.endpoints.store import replicas
from testkit.projects import MINUTE, Project, site

DAY = timedelta(days=1)


def office_days(days, start=540, end=1020, rate=30):
    """Requests by the minute, from 09:00 to 17:00."""
    minute = np.arange(int(days * 1440)) % 1440
    return np.where((start <= minute) & (minute < end), np.random.default_rng(1).poisson(rate, len(minute)), 0.0)


def has_had(project, name, requests, until):
    first = until.replace(second=0) - len(requests) * MINUTE
    with project.store.write() as tx:
        minutes = (TrafficMinute(first + index * MINUTE, float(count)) for index, count in enumerate(requests))
        demand.save_minutes(tx, name, minutes)


class Scaled(Project):
    def __init__(self, home, clusters, entry, store_url=None, metrics=None, **clock):
        super().__init__(home, store_url, **clock)
        self.clusters, self.metrics, self.entry, self.name = clusters, metrics, entry, entry["name"]
        self.configure()
        self.write_policy(endpoints={"mode": "act"})

    def configure(self, *others, **changes):
        self.entry |= changes
        more = {"prometheus_conn_id": "prometheus"} if self.metrics else {}
        sites = [site(name, kubernetes_conn_id=name, **more) for name in ("texas", "virginia")]
        sites[0]["rtt_ms"] = {"virginia": 30}
        self.write_fleet(*sites, endpoints=[self.entry, *others])

    def has_had(self, requests):
        has_had(self, self.name, requests, self.clock())

    def after(self, minutes, requests=0):
        """A round after so many minutes, each with so many requests."""
        self.now += minutes * MINUTE
        self.has_had([] if requests is None else [requests] * minutes)
        return self.decide()

    def round(self):
        return scale_endpoints(self.ledger, lambda one: self.clusters[one.name], lambda _: self.metrics)

    def decide(self):
        done = self.round()
        assert done.problems == []
        return done.decisions[self.name]

    def stored(self, read, *arguments):
        with self.store.read() as tx:
            return read(tx, self.name, *arguments)

    def held(self, where="texas"):
        return self.stored(replicas.presence, where)
