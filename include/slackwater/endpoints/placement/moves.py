"""Which endpoints leave a strained site, where they go, and when they come home. The watch and its replay run this."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any

from slackwater.common.times import format_duration, format_instant
from slackwater.endpoints.placement.choices import Action, CapacityClaim, MoveChoice, Overload, Unshed, WatchSnapshot
from slackwater.endpoints.placement.classes import Classified, forbidden
from slackwater.endpoints.placement.grid_stress import GridOutlook, GridStress, canary_drill
from slackwater.endpoints.placement.history import MoveHistory
from slackwater.endpoints.placement.options import SiteOption
from slackwater.endpoints.placement.targets import TargetFinder

_CRUMB_KW = 1e-6
_RETRY_AFTER = timedelta(minutes=5)
"""Under a power limit. Each try may show a bad canary to users."""


def decide(world: WatchSnapshot) -> tuple[list[MoveChoice], list[Unshed]]:
    """One choice for each endpoint: first those that are down, then power limits, large gains, and the ways home."""
    round_ = WatchRound(world)
    return round_.choices(), round_.unshed()


class WatchRound:
    def __init__(self, world: WatchSnapshot) -> None:
        self.world, self.watch, self.now = world, world.policy.endpoints.watch, world.now
        self._scout = TargetFinder(world)
        self._made: dict[str, MoveChoice] = {}
        self._claims = [CapacityClaim(one, one.moving[1]) for one in world.standings if one.moving]
        self._awaiting_approval = {one.endpoint.name for one in world.standings if one.awaits_approval}
        self._left_over: list[Unshed] = []

    def choices(self) -> list[MoveChoice]:
        for one in self.world.standings:
            if one.is_stranded and one.can_hurry:
                why = f"Its last pod in {one.site} was evicted, and no other is ready there."
                self._made[one.endpoint.name] = self.evacuate(one, why, "eviction")
            elif one.moving:
                self._made[one.endpoint.name] = _choice(
                    one, "moving", "It is moving from {} to {}.".format(*one.moving)
                )
        for site, overload in self.world.overloads.items():
            self._shed(site, overload)
        for one in sorted(self._undecided(), key=self._urgency, reverse=True):
            self._made[one.endpoint.name] = self._choose(one)
        return [self._labelled(one, self._made[one.endpoint.name]) for one in self.world.standings]

    def unshed(self) -> list[Unshed]:
        """After `choices`. At each site, a power limit that cannot be met says all that there is to say."""
        found = {one.site: one for one in self._left_over}
        for one in self.world.standings:
            choice, kw = self._made[one.endpoint.name], self._scout.appraiser(one).kw(one.site)
            if choice.action == "cannot-move" and choice.strain and kw:
                known = found.setdefault(one.site, Unshed(one.site, choice.strain, {}))
                found[one.site] = replace(known, kw_by_endpoint={**known.kw_by_endpoint, one.endpoint.name: kw})
        return list(found.values())

    def evacuate(self, standing: MoveHistory, why: str, cause: str) -> MoveChoice:
        """An urgent move, for an endpoint that is down or soon will be. No earlier failure rules a site out."""
        choice = self._at_any_cost(standing, why, None, timedelta(0))
        return replace(choice, urgent=True, figures={**choice.figures, "cause": cause})

    def _at_any_cost(
        self, standing: MoveHistory, why: str, drill: str | None, retry_after: timedelta | None
    ) -> MoveChoice:
        if (classed := self._scout.class_of(standing)).move_class == "impossible":
            return _choice(standing, "cannot-move", f"{why} {classed.reason}")
        options, causes = self._scout.options(
            standing, self._claims, self.now + self.watch.usual_event, None, drill, retry_after
        )
        if not options:
            return _stuck(standing, why, causes)
        return self._go(standing, why, options, causes, drill)

    def _undecided(self) -> list[MoveHistory]:
        return [one for one in self.world.standings if one.endpoint.name not in self._made]

    def _shed(self, site: str, overload: Overload) -> None:
        """Move as few endpoints as will meet the limit, safe ones first. No penalty or approval stops this."""
        strain, here = overload.strain, [one for one in self.world.standings if (one.moving or [one.site])[0] == site]
        kw = {one.endpoint.name: self._scout.appraiser(one).kw(site) for one in here}
        going = self._under_way()
        over = overload.over_kw - sum(kw[name] for name in kw if name in going)
        left, stuck = [one for one in here if one.endpoint.name not in going and kw[one.endpoint.name]], {}
        while over > _CRUMB_KW and left:
            one = min(left, key=lambda one: _shedding_order(self._scout.class_of(one), kw[one.endpoint.name], over))
            left.remove(one)
            choice, goes = self._give_way(one, strain)
            self._made[choice.endpoint] = replace(choice, strain=strain, drill=strain.drill)
            if goes:
                over -= kw[choice.endpoint]
            else:
                stuck[choice.endpoint] = kw[choice.endpoint]
        if over > _CRUMB_KW:
            self._left_over.append(Unshed(site, strain, stuck, overload.limit_kw, over))

    def _give_way(self, standing: MoveHistory, strain: GridStress) -> tuple[MoveChoice, bool]:
        """The choice, and whether the endpoint goes, now or when its turn comes."""
        why = strain.sentence
        if self._scout.class_of(standing).move_class == "impossible":
            return self._immovable(standing, strain), False
        options, causes = self._scout.options(standing, self._claims, strain.end, None, strain.drill, _RETRY_AFTER)
        if not options:
            return _stuck(standing, why, causes), False
        if busy := self._busy(forced=True):
            return _choice(standing, "queued", f"{why} {busy}", str(options[0])), True
        return replace(self._go(standing, why, options, causes, strain.drill), forced=True), True

    def _urgency(self, standing: MoveHistory) -> tuple[bool, float]:
        if (event := self._scout.prospect(standing, standing.site).event) is None:
            return False, 0
        return True, self._scout.appraiser(standing).running_usd(standing.site, self.now, event.end)

    def _choose(self, standing: MoveHistory) -> MoveChoice:
        here = self._scout.prospect(standing, standing.site)
        if not here.event and (rehearsal := self._bad_canary(standing, here)):
            return rehearsal
        if standing.site != standing.base and ((back := self._come_home(standing)).target or not here.event):
            return back
        if here.event:
            return replace(self._leave(standing, here.event), strain=here.event, drill=here.event.drill)
        if standing.is_placed_by_hand:
            return _choice(standing, "stay", f"A person moved it to {standing.site}, so it stays there.")
        if here.blind:
            return _choice(standing, "stay", f"{here.blind} Nothing is moved on an unknown.")
        ahead = format_duration(self.watch.look_ahead)
        return _choice(standing, "stay", f"No strain is known at {standing.site}, now or within {ahead}.")

    def _bad_canary(self, standing: MoveHistory, here: GridOutlook) -> MoveChoice | None:
        """A move that a drill asks for, once, so that it is rolled back."""
        for event in here.grid.events:
            if event.start <= self.now < event.end and (asked := canary_drill(event, standing.endpoint.name)):
                name, fault = asked
                if any(one.drill == name for one in standing.history):
                    continue
                if bar := self.world.paused or self._busy():
                    return replace(_choice(standing, "queued", f"A drill asks for a bad canary. {bar}"), drill=name)
                choice = self._at_any_cost(standing, f"The judge will see a bad canary (a drill: {fault}).", name, None)
                return replace(choice, drill=name, fault=fault)
        return None

    def _leave(self, standing: MoveHistory, event: GridStress) -> MoveChoice:
        why = event.sentence
        if self._scout.class_of(standing).move_class == "impossible":
            return self._immovable(standing, event)
        if standing.is_placed_by_hand:
            return _choice(standing, "hold", f"{why} A person moved it there, so it stays.")
        if not standing.replicas:
            return _choice(standing, "stay", f"{why} It has no replica, so it draws nothing.")
        options, causes = self._scout.options(standing, self._claims, event.end, event, event.drill)
        if not options:
            return _stuck(standing, why, causes)
        if not (repaid := [one for one in options if one.repays]):
            best = max(options, key=lambda one: one.gain_usd - one.penalty_usd)
            held = _choice(standing, "hold", f"{why} No move would repay its penalty in that time.", str(best))
            return replace(held, figures=_figures(best))
        if bar := self._bar(standing, event.drill):
            return _choice(standing, "hold", f"{why} {bar}", str(repaid[0]))
        if busy := self._busy():
            return _choice(standing, "queued", f"{why} {busy}", str(repaid[0]))
        dear = [f"{one} would not repay its penalty." for one in options if not one.repays]
        return self._go(standing, why, repaid, [*dear, *causes], event.drill)

    def _come_home(self, standing: MoveHistory) -> MoveChoice:
        base, drill = standing.base, standing.moves[0].drill if standing.moves else None
        until = self.now + self.watch.calm_ahead
        bar = (
            forbidden(self.world.fleet, standing.endpoint, base)
            or self._unsettled(standing)
            or self._scout.refused(standing, base)
            or self._bar(standing, drill)
            or self._busy()
            or (None if drill else self._scout.needs_its_move(standing))
            or self.world.lack(CapacityClaim(standing, base), until, self._claims)
        )
        if bar:
            return _choice(standing, "hold", f"It does not return to {base} yet. {bar}", f"return to {base}")
        self._claims.append(CapacityClaim(standing, base))
        reason = f"{base} is calm, and is expected to stay so for {format_duration(self.watch.calm_ahead)}."
        return MoveChoice(standing.endpoint.name, standing.site, "come-home", reason, base, "stay away", drill=drill)

    def _unsettled(self, standing: MoveHistory) -> str | None:
        home = self._scout.prospect(standing, standing.base)
        until = self.now + max(self.watch.calm_ahead, self.watch.look_ahead)
        if strains := [one for one in home.strains if one.start <= until]:
            return strains[-1].sentence
        return home.blind

    def _bar(self, standing: MoveHistory, drill: str | None) -> str | None:
        """What keeps the endpoint from any move that is not forced."""
        watch = self.watch
        capped = None if drill else standing.capped_until(watch)
        waits = {
            "After a rollback, it waits": standing.shunned_until(watch, drill=drill),
            "After its last move, it waits": standing.cools_until(watch),
            f"After {watch.max_moves_per_day} moves in 24 hours, it waits": capped,
        }
        wait = next((f"{what} until {format_instant(at)}." for what, at in waits.items() if at and at > self.now), None)
        return self.world.paused or wait

    def _under_way(self) -> set[str]:
        """The endpoints whose moves wait for nobody."""
        return {claim.standing.endpoint.name for claim in self._claims} - self._awaiting_approval

    def _busy(self, forced: bool = False) -> str | None:
        most, moving = self.watch.max_concurrent, self._under_way() if forced else self._claims
        return f"It waits its turn: at most {most} may move at once." if len(moving) >= most else None

    def _go(
        self, standing: MoveHistory, why: str, options: Sequence[SiteOption], causes: Sequence[str], drill: str | None
    ) -> MoveChoice:
        best = options[0]
        self._awaiting_approval.discard(standing.endpoint.name)
        self._claims = [
            *(one for one in self._claims if one.standing is not standing),
            CapacityClaim(standing, best.site),
        ]
        runner_up = str(options[1]) if options[1:] else " ".join([f"Stay at {standing.site}.", *causes])
        reason, figures = f"{why} The best site is {best}.", _figures(best)
        if self._scout.failed_at(standing, best.site, drill):
            refusal = standing.refusal if self._scout.refused(standing, best.site) else None
            figures["despite"] = "refusal" if refusal else "rollback"
            reason += f" The last move there was {f'refused: {refusal.reason}' if refusal else 'rolled back.'}"
        return MoveChoice(standing.endpoint.name, standing.site, "move", reason, best.site, runner_up, None, figures)

    def _immovable(self, standing: MoveHistory, strain: GridStress) -> MoveChoice:
        kw = self._scout.appraiser(standing).kw(standing.site)
        reason = f"{strain.sentence} Its {kw:,.1f} kW cannot be shed. {self._scout.class_of(standing).reason}"
        return _choice(standing, "cannot-move", reason)

    def _labelled(self, standing: MoveHistory, choice: MoveChoice) -> MoveChoice:
        classed, strain = self._scout.class_of(standing), choice.strain
        figures: dict[str, Any] = {"class": classed.move_class, "class_reason": classed.reason}
        figures |= {"source": standing.site, "kw": round(self._scout.appraiser(standing).kw(standing.site), 3)}
        figures |= {"cause": strain.cause, "expected_end": format_instant(strain.end)} if strain else {}
        return replace(
            choice, figures=figures | dict(choice.figures) | ({"drill": choice.drill} if choice.drill else {})
        )


def _choice(standing: MoveHistory, action: Action, reason: str, runner_up: str | None = None) -> MoveChoice:
    return MoveChoice(standing.endpoint.name, standing.site, action, reason, runner_up=runner_up)


def _stuck(standing: MoveHistory, why: str, causes: Sequence[str]) -> MoveChoice:
    return _choice(standing, "hold", " ".join([why, "No site can take it.", *causes]))


def _shedding_order(classed: Classified, kw: float, over_kw: float) -> tuple[int, bool, float]:
    """The smallest that is enough, or else the largest."""
    enough = kw >= over_kw - _CRUMB_KW
    return ("safe", "risky", "impossible").index(classed.move_class), not enough, kw if enough else -kw


def _figures(option: SiteOption) -> dict[str, Any]:
    return {
        "score": round(option.score, 4),
        "gain_usd": round(option.gain_usd, 4),
        "penalty_usd": round(option.penalty_usd, 4),
        "move_seconds": option.there.duration // timedelta(seconds=1),
        "warmup_seconds": option.there.warmup // timedelta(seconds=1),
        "warmup_is": "measured" if option.there.is_measured else "modelled",
    }
