"""Which endpoints leave a stressed site, where they go, and when they return. Used by the watch and the backtest."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any

from slackwater.common.times import format_duration, format_instant
from slackwater.endpoints.placement.choices import (
    CapacityClaim,
    MoveAction,
    MoveChoice,
    PowerOverload,
    RemainingLoad,
    WatchSnapshot,
)
from slackwater.endpoints.placement.classes import MoveClassification, forbidden
from slackwater.endpoints.placement.grid_stress import GridOutlook, GridStress, canary_drill
from slackwater.endpoints.placement.history import EndpointState
from slackwater.endpoints.placement.options import SiteOption
from slackwater.endpoints.placement.targets import TargetFinder

_TOLERANCE_KW = 1e-6
_RETRY_AFTER = timedelta(minutes=5)
"""The wait before a failed target is retried under a power limit. Each try may show users a bad canary."""


def decide(snapshot: WatchSnapshot) -> tuple[list[MoveChoice], list[RemainingLoad]]:
    """Decide for each endpoint, in this order: outages, power limits, the largest gains, and returns home."""
    round_ = WatchRound(snapshot)
    return round_.choices(), round_.unshed()


class WatchRound:
    """One round of decisions. Each move claims capacity, which later decisions take into account."""

    def __init__(self, snapshot: WatchSnapshot) -> None:
        self.snapshot, self.watch, self.now = snapshot, snapshot.policy.endpoints.watch, snapshot.now
        self._targets = TargetFinder(snapshot)
        self._made: dict[str, MoveChoice] = {}
        self._claims = [CapacityClaim(one, one.moving[1]) for one in snapshot.states if one.moving]
        self._awaiting_approval = {one.endpoint.name for one in snapshot.states if one.awaits_approval}
        self._left_over: list[RemainingLoad] = []

    def choices(self) -> list[MoveChoice]:
        for one in self.snapshot.states:
            if one.is_stranded and one.can_expedite:
                why = f"Its last pod in {one.site} was evicted, and no other is ready there."
                self._made[one.endpoint.name] = self.evacuate(one, why, "eviction")
            elif one.moving:
                self._made[one.endpoint.name] = _choice(
                    one, "moving", "It is moving from {} to {}.".format(*one.moving)
                )
        for site, overload in self.snapshot.overloads.items():
            self._shed(site, overload)
        for one in sorted(self._undecided(), key=self._urgency, reverse=True):
            self._made[one.endpoint.name] = self._choose(one)
        return [self._labelled(one, self._made[one.endpoint.name]) for one in self.snapshot.states]

    def unshed(self) -> list[RemainingLoad]:
        """The load left at each site after `choices`. Where a power limit is unmet, that is the reported cause."""
        found = {one.site: one for one in self._left_over}
        for one in self.snapshot.states:
            choice, kw = self._made[one.endpoint.name], self._targets.pricer(one).kw(one.site)
            if choice.action == "cannot-move" and choice.stress and kw:
                known = found.setdefault(one.site, RemainingLoad(one.site, choice.stress, {}))
                found[one.site] = replace(known, kw_by_endpoint={**known.kw_by_endpoint, one.endpoint.name: kw})
        return list(found.values())

    def evacuate(self, state: EndpointState, why: str, cause: str) -> MoveChoice:
        """An urgent move, for an endpoint that is down or soon will be. No earlier failure rules a site out."""
        choice = self._forced_move(state, why, None, timedelta(0))
        return replace(choice, urgent=True, figures={**choice.figures, "cause": cause})

    def _forced_move(
        self, state: EndpointState, why: str, drill: str | None, retry_after: timedelta | None
    ) -> MoveChoice:
        if (classed := self._targets.class_of(state)).move_class == "impossible":
            return _choice(state, "cannot-move", f"{why} {classed.reason}")
        options, causes = self._targets.options(
            state, self._claims, self.now + self.watch.usual_event, None, drill, retry_after
        )
        if not options:
            return _stuck(state, why, causes)
        return self._go(state, why, options, causes, drill)

    def _undecided(self) -> list[EndpointState]:
        return [one for one in self.snapshot.states if one.endpoint.name not in self._made]

    def _shed(self, site: str, overload: PowerOverload) -> None:
        """Move as few endpoints as will meet the limit, safe ones first. No penalty or approval stops this."""
        stress, here = overload.stress, [one for one in self.snapshot.states if (one.moving or [one.site])[0] == site]
        kw = {one.endpoint.name: self._targets.pricer(one).kw(site) for one in here}
        going = self._under_way()
        over = overload.over_kw - sum(kw[name] for name in kw if name in going)
        left, stuck = [one for one in here if one.endpoint.name not in going and kw[one.endpoint.name]], {}
        while over > _TOLERANCE_KW and left:
            one = min(left, key=lambda one: _shedding_order(self._targets.class_of(one), kw[one.endpoint.name], over))
            left.remove(one)
            choice, goes = self._move_for_limit(one, stress)
            self._made[choice.endpoint] = replace(choice, stress=stress, drill=stress.drill)
            if goes:
                over -= kw[choice.endpoint]
            else:
                stuck[choice.endpoint] = kw[choice.endpoint]
        if over > _TOLERANCE_KW:
            self._left_over.append(RemainingLoad(site, stress, stuck, overload.limit_kw, over))

    def _move_for_limit(self, state: EndpointState, stress: GridStress) -> tuple[MoveChoice, bool]:
        """The choice, and whether the endpoint goes, now or when its turn comes."""
        why = stress.sentence
        if self._targets.class_of(state).move_class == "impossible":
            return self._immovable(state, stress), False
        options, causes = self._targets.options(state, self._claims, stress.end, None, stress.drill, _RETRY_AFTER)
        if not options:
            return _stuck(state, why, causes), False
        if busy := self._busy(forced=True):
            return _choice(state, "queued", f"{why} {busy}", str(options[0])), True
        return replace(self._go(state, why, options, causes, stress.drill), forced=True), True

    def _urgency(self, state: EndpointState) -> tuple[bool, float]:
        if (event := self._targets.outlook(state, state.site).event) is None:
            return False, 0
        return True, self._targets.pricer(state).running_usd(state.site, self.now, event.end)

    def _choose(self, state: EndpointState) -> MoveChoice:
        here = self._targets.outlook(state, state.site)
        if not here.event and (rehearsal := self._bad_canary(state, here)):
            return rehearsal
        if state.site != state.base and ((back := self._come_home(state)).target or not here.event):
            return back
        if here.event:
            return replace(self._leave(state, here.event), stress=here.event, drill=here.event.drill)
        if state.is_placed_by_hand:
            return _choice(state, "stay", f"A person moved it to {state.site}, so it stays there.")
        if here.unknown_reason:
            return _choice(state, "stay", f"{here.unknown_reason} Nothing is moved on an unknown.")
        ahead = format_duration(self.watch.look_ahead)
        return _choice(state, "stay", f"No strain is known at {state.site}, now or within {ahead}.")

    def _bad_canary(self, state: EndpointState, here: GridOutlook) -> MoveChoice | None:
        """A move that a drill asks for, once, so that it is rolled back."""
        for event in here.grid.events:
            if event.start <= self.now < event.end and (asked := canary_drill(event, state.endpoint.name)):
                name, fault = asked
                if any(one.drill == name for one in state.history):
                    continue
                if blocker := self.snapshot.paused or self._busy():
                    return replace(_choice(state, "queued", f"A drill asks for a bad canary. {blocker}"), drill=name)
                choice = self._forced_move(state, f"The judge will see a bad canary (a drill: {fault}).", name, None)
                return replace(choice, drill=name, fault=fault)
        return None

    def _leave(self, state: EndpointState, event: GridStress) -> MoveChoice:
        why = event.sentence
        if self._targets.class_of(state).move_class == "impossible":
            return self._immovable(state, event)
        if state.is_placed_by_hand:
            return _choice(state, "hold", f"{why} A person moved it there, so it stays.")
        if not state.replicas:
            return _choice(state, "stay", f"{why} It has no replica, so it draws nothing.")
        options, causes = self._targets.options(state, self._claims, event.end, event, event.drill)
        if not options:
            return _stuck(state, why, causes)
        if not (repaid := [one for one in options if one.repays]):
            best = max(options, key=lambda one: one.gain_usd - one.penalty_usd)
            held = _choice(state, "hold", f"{why} No move would repay its penalty in that time.", str(best))
            return replace(held, figures=_figures(best))
        if blocker := self._blocker(state, event.drill):
            return _choice(state, "hold", f"{why} {blocker}", str(repaid[0]))
        if busy := self._busy():
            return _choice(state, "queued", f"{why} {busy}", str(repaid[0]))
        too_costly = [f"{one} would not repay its penalty." for one in options if not one.repays]
        return self._go(state, why, repaid, [*too_costly, *causes], event.drill)

    def _come_home(self, state: EndpointState) -> MoveChoice:
        base, drill = state.base, state.moves[0].drill if state.moves else None
        until = self.now + self.watch.calm_ahead
        blocker = (
            forbidden(self.snapshot.fleet, state.endpoint, base)
            or self._unsettled(state)
            or self._targets.refused(state, base)
            or self._blocker(state, drill)
            or self._busy()
            or (None if drill else self._targets.daily_cap_risk(state))
            or self.snapshot.check_capacity(CapacityClaim(state, base), until, self._claims)
        )
        if blocker:
            return _choice(state, "hold", f"It does not return to {base} yet. {blocker}", f"return to {base}")
        self._claims.append(CapacityClaim(state, base))
        reason = f"{base} is calm, and is expected to stay so for {format_duration(self.watch.calm_ahead)}."
        return MoveChoice(state.endpoint.name, state.site, "come-home", reason, base, "stay away", drill=drill)

    def _unsettled(self, state: EndpointState) -> str | None:
        home = self._targets.outlook(state, state.base)
        until = self.now + max(self.watch.calm_ahead, self.watch.look_ahead)
        if stress_periods := [one for one in home.stress_periods if one.start <= until]:
            return stress_periods[-1].sentence
        return home.unknown_reason

    def _blocker(self, state: EndpointState, drill: str | None) -> str | None:
        """The pause, cool-down or daily cap that blocks any move which is not forced."""
        watch = self.watch
        capped = None if drill else state.capped_until(watch)
        waits = {
            "After a rollback, it waits": state.rollback_cools_until(watch, drill=drill),
            "After its last move, it waits": state.cools_until(watch),
            f"After {watch.max_moves_per_day} moves in 24 hours, it waits": capped,
        }
        wait = next((f"{what} until {format_instant(at)}." for what, at in waits.items() if at and at > self.now), None)
        return self.snapshot.paused or wait

    def _under_way(self) -> set[str]:
        """The endpoints that are moving, apart from those that await approval."""
        return {claim.state.endpoint.name for claim in self._claims} - self._awaiting_approval

    def _busy(self, forced: bool = False) -> str | None:
        most, moving = self.watch.max_concurrent, self._under_way() if forced else self._claims
        return f"It waits its turn: at most {most} may move at once." if len(moving) >= most else None

    def _go(
        self, state: EndpointState, why: str, options: Sequence[SiteOption], causes: Sequence[str], drill: str | None
    ) -> MoveChoice:
        best = options[0]
        self._awaiting_approval.discard(state.endpoint.name)
        self._claims = [
            *(one for one in self._claims if one.state is not state),
            CapacityClaim(state, best.site),
        ]
        runner_up = str(options[1]) if options[1:] else " ".join([f"Stay at {state.site}.", *causes])
        reason, figures = f"{why} The best site is {best}.", _figures(best)
        if self._targets.failed_at(state, best.site, drill):
            refusal = state.refusal if self._targets.refused(state, best.site) else None
            figures["despite"] = "refusal" if refusal else "rollback"
            reason += f" The last move there was {f'refused: {refusal.reason}' if refusal else 'rolled back.'}"
        return MoveChoice(state.endpoint.name, state.site, "move", reason, best.site, runner_up, None, figures)

    def _immovable(self, state: EndpointState, stress: GridStress) -> MoveChoice:
        kw = self._targets.pricer(state).kw(state.site)
        reason = f"{stress.sentence} Its {kw:,.1f} kW cannot be shed. {self._targets.class_of(state).reason}"
        return _choice(state, "cannot-move", reason)

    def _labelled(self, state: EndpointState, choice: MoveChoice) -> MoveChoice:
        classed, stress = self._targets.class_of(state), choice.stress
        figures: dict[str, Any] = {"class": classed.move_class, "class_reason": classed.reason}
        figures |= {"source": state.site, "kw": round(self._targets.pricer(state).kw(state.site), 3)}
        figures |= {"cause": stress.cause, "expected_end": format_instant(stress.end)} if stress else {}
        return replace(
            choice, figures=figures | dict(choice.figures) | ({"drill": choice.drill} if choice.drill else {})
        )


def _choice(state: EndpointState, action: MoveAction, reason: str, runner_up: str | None = None) -> MoveChoice:
    return MoveChoice(state.endpoint.name, state.site, action, reason, runner_up=runner_up)


def _stuck(state: EndpointState, why: str, causes: Sequence[str]) -> MoveChoice:
    return _choice(state, "hold", " ".join([why, "No site can take it.", *causes]))


def _shedding_order(classed: MoveClassification, kw: float, over_kw: float) -> tuple[int, bool, float]:
    """A sort key: safe endpoints first, then the smallest that sheds enough, or else the largest."""
    enough = kw >= over_kw - _TOLERANCE_KW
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
