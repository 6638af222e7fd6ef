"""The sites that could take an endpoint in one round of the watch, and why each other could not."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from slackwater.common.times import format_instant, to_epoch
from slackwater.endpoints.placement.choices import CapacityClaim, WatchSnapshot
from slackwater.endpoints.placement.classes import MoveClassification, classify, forbidden
from slackwater.endpoints.placement.grid_stress import GridOutlook, GridStress
from slackwater.endpoints.placement.history import EndpointState
from slackwater.endpoints.placement.options import SiteOption, SitePricer


class TargetFinder:
    """Finds and ranks target sites. Caches grid outlooks and move classes for one round."""

    def __init__(self, snapshot: WatchSnapshot) -> None:
        self.snapshot, self.watch, self.now = snapshot, snapshot.policy.endpoints.watch, snapshot.now
        self._outlooks: dict[tuple[str, float], GridOutlook] = {}
        self._classes = {one.endpoint.name: classify(snapshot.fleet, one.endpoint) for one in snapshot.states}

    def class_of(self, state: EndpointState) -> MoveClassification:
        return self._classes[state.endpoint.name]

    def outlook(self, state: EndpointState, site: str) -> GridOutlook:
        own = state.endpoint.moving.price_usd_per_mwh
        key = site, self.watch.price_usd_per_mwh if own is None else own
        if key not in self._outlooks:
            self._outlooks[key] = GridOutlook(self.snapshot.grids[site], self.watch, key[1], self.now)
        return self._outlooks[key]

    def pricer(self, state: EndpointState) -> SitePricer:
        snapshot, move_class = self.snapshot, self.class_of(state).move_class
        return SitePricer(
            snapshot.fleet, snapshot.policy, state, move_class, lambda site: self.outlook(state, site), self.now
        )

    def options(
        self,
        state: EndpointState,
        claims: Sequence[CapacityClaim],
        until: datetime,
        event: GridStress | None,
        drill: str | None,
        retry_after: timedelta | None = None,
    ) -> tuple[list[SiteOption], list[str]]:
        """The sites that can take it, best first, and why each other cannot.

        With no `event`, a target's own stress is ignored. With `retry_after`, a target that failed lately ranks last.
        """
        options, causes, pricer = [], [], self.pricer(state)
        others = [claim for claim in claims if claim.state is not state]
        for site in state.endpoint.allowed_sites:
            if site == state.site:
                continue
            cause = (
                forbidden(self.snapshot.fleet, state.endpoint, site)
                or self.refused(state, site, retry_after)
                or (self._unfit(state, site, event) if event else self._after_rollback(state, site, drill, retry_after))
                or self.snapshot.check_capacity(CapacityClaim(state, site), until, others)
            )
            if cause:
                causes.append(cause)
            else:
                # A site with a spike of its own is priced to the end of that, or the endpoint would bounce back.
                own = self.outlook(state, site).event
                options.append(pricer.option(site, max(until, own.end) if own else until))
        return sorted(options, key=lambda one: (self.failed_at(state, one.site, drill) or 0, one.score)), causes

    def failed_at(self, state: EndpointState, site: str, drill: str | None) -> int | None:
        """When a move there was last refused or rolled back, in epoch seconds, if its cool-down still runs."""
        refused = state.refusal.at if state.refusal and self.refused(state, site) else None
        rolled_back = state.rolled_back_at(site, drill) if self._after_rollback(state, site, drill) else None
        return max((to_epoch(at) for at in (refused, rolled_back) if at), default=None)

    def refused(self, state: EndpointState, site: str, retry_after: timedelta | None = None) -> str | None:
        refusal, wait = state.refusal, _shorter(self.watch.cool_down, retry_after)
        if refusal and refusal.target == site and (until := refusal.at + wait) > self.now:
            return (
                f"A move to {site} was refused, and is not asked for before {format_instant(until)}: {refusal.reason}"
            )
        return None

    def _after_rollback(
        self, state: EndpointState, site: str, drill: str | None, retry_after: timedelta | None = None
    ) -> str | None:
        at, wait = state.rolled_back_at(site, drill), _shorter(self.watch.rollback_cool_down, retry_after)
        if at and (until := at + wait) > self.now:
            return f"A move to {site} was rolled back, and is not tried again before {format_instant(until)}."
        return None

    def _unfit(self, state: EndpointState, site: str, event: GridStress) -> str | None:
        """Why a site is no target during the event. Stress and demand response rule it out; a high price does not."""
        there = self.outlook(state, site)
        if stress := next((one for one in there.between(self.now, event.end) if one.cause != "price"), None):
            return stress.sentence
        if event.cause == "price" and there.grid.site.energy == "metered" and not there.has_price:
            return there.unknown_reason or f"The price at {site} is not known."
        return there.unknown_reason or (self.daily_cap_risk(state) if site == state.base else None)

    def daily_cap_risk(self, state: EndpointState) -> str | None:
        """Why not to return home yet: that would use up the daily move which it needs to leave again."""
        if (free := state.capped_until(self.watch, and_one_at=self.now)) is None:
            return None
        home = self.outlook(state, state.base)
        way = self.pricer(state).cost_to(state.site).duration
        if stress_periods := home.between(self.now, free + way):
            return f"{stress_periods[0].sentence} The daily cap would not let it leave again in time."
        return None


def _shorter(cool_down: timedelta, retry_after: timedelta | None) -> timedelta:
    return cool_down if retry_after is None else min(cool_down, retry_after)
