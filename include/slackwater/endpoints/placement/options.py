"""The sites to which an endpoint could go for a stretch of time, each priced and scored."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from statistics import fmean

import numpy as np

from slackwater.common.times import to_epoch
from slackwater.config import Fleet, Policy
from slackwater.endpoints.geography import users_rtt_ms
from slackwater.endpoints.hardware import PoolFit, choose_pool, fit_in
from slackwater.endpoints.migration.records import MoveClass
from slackwater.endpoints.placement.grid_stress import GridOutlook
from slackwater.endpoints.placement.history import EndpointState
from slackwater.endpoints.placement.penalty import MoveCost, move_cost
from slackwater.errors import InputError
from slackwater.signals.curve import Floats

_SAMPLES = 288
_HOUR = timedelta(hours=1)


@dataclass(frozen=True, slots=True)
class SiteOption:
    site: str
    kw: float
    score: float
    gain_usd: float
    """What it saves while it is away, with load shed from a stressed grid at its stated worth."""
    penalty_usd: float
    """The cost of moving there and, unless that is its base, of moving back."""
    there: MoveCost

    @property
    def repays(self) -> bool:
        return self.gain_usd > self.penalty_usd

    def __str__(self) -> str:
        money = f"gain {self.gain_usd:,.2f} USD, penalty {self.penalty_usd:,.2f} USD"
        return f"{self.site} (score {self.score:.3f}, {money})"


@dataclass(frozen=True)
class SitePricer:
    """Prices one endpoint's choices."""

    fleet: Fleet
    policy: Policy
    state: EndpointState
    move_class: MoveClass
    outlook: Callable[[str], GridOutlook]
    now: datetime

    def fit(self, name: str) -> PoolFit:
        """One replica at the usual prices. Where it already runs, it draws power even if no pool suits it."""
        endpoint, site, outlook = self.state.endpoint, self.fleet.site(name), self.outlook(name)
        try:
            pool = choose_pool(self.fleet, endpoint, site, outlook.usual_price).pool
        except InputError:
            pool = site.usual_pool(endpoint.gpus)
        return fit_in(endpoint, site, pool, outlook.usual_price, outlook.grid.spot_prices.get(pool.name, 0))

    def kw(self, site: str) -> float:
        return self.fit(site).kw * self.state.replicas

    def cost_to(self, site: str) -> MoveCost:
        return move_cost(self.fleet, self.policy, self.state, self.move_class, site, self.fit(site))

    def option(self, site: str, until: datetime) -> SiteOption:
        """The option of moving there now, for an event that is expected to end at `until`."""
        watch, source, base = self.policy.endpoints.watch, self.state.site, self.state.base
        there = self.cost_to(site)
        arrival = self.now + there.duration
        leaving = max(until + watch.home_after, arrival + watch.cool_down, arrival + timedelta(seconds=1))
        penalty = self._penalty(site, self.now, there)
        if site != base:
            back = self.cost_to(base)
            penalty += self._penalty(base, leaving, back)
        cost = self.running_usd(site, arrival, leaving)
        score = self._score(site, (cost + penalty) / ((leaving - arrival) / _HOUR), _samples(arrival, leaving))
        return SiteOption(site, self.kw(site), score, self.running_usd(source, arrival, leaving) - cost, penalty, there)

    def _penalty(self, site: str, start: datetime, way: MoveCost) -> float:
        return max(self.running_usd(site, start, start + way.duration), 0) + way.egress_usd + way.tail_usd

    def running_usd(self, site: str, start: datetime, end: datetime) -> float:
        fit, price = self.fit(site), float(self.outlook(site).usd_per_mwh(_samples(start, end)).mean())
        return (fit.instance_usd_per_hour + fit.kw * price / 1000) * self.state.replicas * ((end - start) / _HOUR)

    def _score(self, site: str, usd_per_hour: float, seconds: Floats) -> float:
        """Cost and carbon are relative to the usual figures over the endpoint's sites."""
        endpoint, weights = self.state.endpoint, self.policy.endpoints.weights
        fit, sites = self.fit(site), endpoint.allowed_sites
        latency_ms = (users_rtt_ms(self.fleet, endpoint, self.fleet.site(site)) or 0) + (fit.p95_ms or 0)
        usual_usd = fmean(self.fit(name).usd_per_hour for name in sites) * self.state.replicas
        parts = (
            weights.latency * latency_ms / endpoint.slo.p95_ms,
            weights.cost * (usd_per_hour / usual_usd if usual_usd else 1),
            weights.carbon * self._relative_carbon(site, seconds),
        )
        return sum(parts) / (weights.latency + weights.cost + weights.carbon)

    def _relative_carbon(self, site: str, seconds: Floats) -> float:
        """A site with no carbon signal counts as usual, not as clean."""
        curves = {name: self.outlook(name).grid.carbon for name in self.state.endpoint.allowed_sites}
        usual = {name: value for name, curve in curves.items() if curve and (value := curve.typical(self.now))}
        reference = fmean(self.fit(name).kw * value for name, value in usual.items()) if usual else 0
        if (curve := curves.get(site)) is None or site not in usual or not reference:
            return 1
        return self.fit(site).kw * float(np.nan_to_num(curve.at(seconds), nan=usual[site]).mean()) / reference


def _samples(start: datetime, end: datetime) -> Floats:
    return to_epoch(start) + (np.arange(_SAMPLES) + 0.5) * ((end - start).total_seconds() / _SAMPLES)
