"""Small fleets, jobs and signals for the planner's tests. Times are hours after `NOW`."""

import math
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import numpy as np

from slackwater.config import Fleet, Policy
from slackwater.planner.model import Booking, Hold, Job, Placement, PlanningSnapshot
from slackwater.planner.planner import admit
from slackwater.signals.curve import Curve
from slackwater.signals.kinds import CARBON, PRICE, SeriesKey

NOW = datetime(2026, 3, 2, tzinfo=UTC)
NO_MARGINS = {"resume": "0s", "pod_startup": "0s", "node_startup": "0s"}


def at(hours):
    return NOW + timedelta(seconds=round(hours * 3600))


def pool(name="main", gpus=8, **more):
    return {"name": name, "gpu": "H100", "gpus": gpus, "watts_per_gpu": 1000, "purchase": "owned"} | more


def site(name, *pools, **more):
    return {"name": name, "zone": name, "energy": "metered", "pools": pools or [pool()]} | more


def hourly(values):
    return Curve(int(NOW.timestamp()) + 3600 * np.arange(len(values) + 1), np.array(values, float))


def snapshot(*sites, price=None, carbon=None, slot="1h", batch=None, teams=None, egress=0, margins=False, **more):
    """By default one site, `home`, with 8 GPUs of 1 kW, planned on cost alone and without margins."""
    fleet = Fleet.model_validate({"version": 1, "egress_usd_per_gb": egress, "sites": sites or [site("home")]})
    fleet = fleet if margins else fleet.model_copy(update={"transfer_gb_per_minute": math.inf})
    batch = {"weights": {"cost": 1}, "late_penalty": 0} | ({} if margins else {"margins": NO_MARGINS}) | (batch or {})
    policy = Policy.model_validate({"version": 1, "slot": slot, "batch": batch, "teams": teams or {}})
    curves = {
        SeriesKey(zone, signal): hourly(values)
        for signal, given in ((PRICE, price), (CARBON, carbon))
        for zone, values in ({"home": given} if isinstance(given, list) else given or {}).items()
    }
    return PlanningSnapshot(**{"now": NOW, "fleet": fleet, "policy": policy, "curves": curves} | more)


def job(name="job", hours=1, due=6, gpus=8, **more):
    defaults = {"submitted": NOW, "home": "home", "sites": ("home",)}
    return Job(id=name, deadline=at(due), duration=timedelta(hours=hours), gpus=gpus, **defaults | more)


def booking(job, start, site="home", pool="main"):
    return Booking(job, Placement(site, pool, at(start), at(start) + job.duration))


@dataclass
class Ledger:
    """The waiting jobs, kept as the real ledger keeps them."""

    waiting: dict = field(default_factory=dict)
    bookings_read: int = 0

    @classmethod
    def of(cls, *bookings):
        return cls({each.job.id: each for each in bookings})

    def holds(self):
        placed = [(each.job, each.placement) for each in self.waiting.values() if each.placement]
        return [
            Hold(placement.site, placement.pool, placement.start, placement.end, job.gpus, job.team, 1, job.memory_gb)
            for job, placement in placed
        ]

    def bookings(self):
        self.bookings_read += 1
        return list(self.waiting.values())

    def submit(self, snapshot, job):
        decisions = admit(snapshot, job, self)
        self.waiting[job.id] = Booking(job, None)
        self.apply(decisions)
        return decisions

    def apply(self, decisions):
        for decision in decisions:
            self.waiting[decision.job_id] = Booking(self.waiting[decision.job_id].job, decision.placement)

    def start(self, name):
        return (self.waiting[name].placement.start - NOW) / timedelta(hours=1)
