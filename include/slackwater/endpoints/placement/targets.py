"""The sites that could take an endpoint in one round of the watch, and why each other could not."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from slackwater.common.times import format_instant, to_epoch
from slackwater.endpoints.placement.choices import CapacityClaim, WatchSnapshot
from slackwater.endpoints.placement.classes import Classified, classify, forbidden
from slackwater.endpoints.placement.grid_stress import GridOutlook, GridStress
from slackwater.endpoints.placement.history import MoveHistory
from slackwater.endpoints.placement.options import SiteOption, SitePricer


class TargetFinder:
    """Looks at each grid, and classes each endpoint, once."""

    def __init__(self, world: WatchSnapshot) -> None:
        self.world, self.watch, self.now = world, world.policy.endpoints.watch, world.now
        self._prospects: dict[tuple[str, float], GridOutlook] = {}
        self._classes = {one.endpoint.name: classify(world.fleet, one.endpoint) for one in world.standings}

    def class_of(self, standing: MoveHistory) -> Classified:
        return self._classes[standing.endpoint.name]

    def prospect(self, standing: MoveHistory, site: str) -> GridOutlook:
        own = standing.endpoint.moving.price_usd_per_mwh
        key = site, self.watch.price_usd_per_mwh if own is None else own
        if key not in self._prospects:
            self._prospects[key] = GridOutlook(self.world.grids[site], self.watch, key[1], self.now)
        return self._prospects[key]

    def appraiser(self, standing: MoveHistory) -> SitePricer:
        world, move_class = self.world, self.class_of(standing).move_class
        return SitePricer(
            world.fleet, world.policy, standing, move_class, lambda site: self.prospect(standing, site), self.now
        )

    def options(
        self,
        standing: MoveHistory,
        claims: Sequence[CapacityClaim],
        until: datetime,
        event: GridStress | None,
        drill: str | None,
        retry_after: timedelta | None = None,
    ) -> tuple[list[SiteOption], list[str]]:
        """The sites that can take it, best first, and why each other cannot.

        With no `event`, a site's own strain is no bar. With `retry_after`, one that has lately failed it comes last.
        """
        options, causes, appraiser = [], [], self.appraiser(standing)
        others = [claim for claim in claims if claim.standing is not standing]
        for site in standing.endpoint.allowed_sites:
            if site == standing.site:
                continue
            cause = (
                forbidden(self.world.fleet, standing.endpoint, site)
                or self.refused(standing, site, retry_after)
                or (self._unfit(standing, site, event) if event else self._shunned(standing, site, drill, retry_after))
                or self.world.lack(CapacityClaim(standing, site), until, others)
            )
            if cause:
                causes.append(cause)
            else:
                # A site with a spike of its own is priced to the end of that, or the endpoint would bounce back.
                own = self.prospect(standing, site).event
                options.append(appraiser.option(site, max(until, own.end) if own else until))
        return sorted(options, key=lambda one: (self.failed_at(standing, one.site, drill) or 0, one.score)), causes

    def failed_at(self, standing: MoveHistory, site: str, drill: str | None) -> int | None:
        """When a move there was last refused or rolled back, in epoch seconds, if its cool-down still runs."""
        refused = standing.refusal.at if standing.refusal and self.refused(standing, site) else None
        rolled_back = standing.rolled_back_at(site, drill) if self._shunned(standing, site, drill) else None
        return max((to_epoch(at) for at in (refused, rolled_back) if at), default=None)

    def refused(self, standing: MoveHistory, site: str, retry_after: timedelta | None = None) -> str | None:
        refusal, wait = standing.refusal, _shorter(self.watch.cool_down, retry_after)
        if refusal and refusal.target == site and (until := refusal.at + wait) > self.now:
            return (
                f"A move to {site} was refused, and is not asked for before {format_instant(until)}: {refusal.reason}"
            )
        return None

    def _shunned(
        self, standing: MoveHistory, site: str, drill: str | None, retry_after: timedelta | None = None
    ) -> str | None:
        at, wait = standing.rolled_back_at(site, drill), _shorter(self.watch.rollback_cool_down, retry_after)
        if at and (until := at + wait) > self.now:
            return f"A move to {site} was rolled back, and is not tried again before {format_instant(until)}."
        return None

    def _unfit(self, standing: MoveHistory, site: str, event: GridStress) -> str | None:
        """A high price there is weighed like any other. Stress and demand response rule it out."""
        there = self.prospect(standing, site)
        if strain := next((one for one in there.between(self.now, event.end) if one.cause != "price"), None):
            return strain.sentence
        if event.cause == "price" and there.grid.site.energy == "metered" and not there.has_price:
            return there.blind or f"The price at {site} is not known."
        return there.blind or (self.needs_its_move(standing) if site == standing.base else None)

    def needs_its_move(self, standing: MoveHistory) -> str | None:
        """Going home must not use up the move that it needs to leave again."""
        if (free := standing.capped_until(self.watch, and_one_at=self.now)) is None:
            return None
        home = self.prospect(standing, standing.base)
        way = self.appraiser(standing).way_to(standing.site).duration
        if strains := home.between(self.now, free + way):
            return f"{strains[0].sentence} The daily cap would not let it leave again in time."
        return None


def _shorter(cool_down: timedelta, retry_after: timedelta | None) -> timedelta:
    return cool_down if retry_after is None else min(cool_down, retry_after)
