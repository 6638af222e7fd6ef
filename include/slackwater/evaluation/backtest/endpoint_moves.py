"""Replay the grid watch for a fleet's endpoints on past prices, with no look ahead."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np

from slackwater.billing.rates import carbon_series, price_series
from slackwater.common.times import format_instant, from_epoch, to_epoch
from slackwater.config import Site
from slackwater.config.endpoints import Endpoint
from slackwater.endpoints.hardware import USUAL_USD_PER_MWH, PoolFit, choose_pool
from slackwater.endpoints.migration.records import Migration, MigrationState
from slackwater.endpoints.placement.choices import CapacityClaim, MoveChoice, WatchSnapshot
from slackwater.endpoints.placement.classes import classify
from slackwater.endpoints.placement.grid_stress import SiteGrid
from slackwater.endpoints.placement.history import AUTOMATIC_RUN_PREFIX, EndpointState
from slackwater.endpoints.placement.moves import decide
from slackwater.endpoints.placement.penalty import MoveCost, move_cost
from slackwater.errors import InputError
from slackwater.evaluation.backtest.scenario import MAX_SPAN, Scenario
from slackwater.evaluation.backtest.signals import ReplayedSeries
from slackwater.signals.curve import Curve, Floats, epoch_seconds
from slackwater.signals.kinds import SeriesKey

STEP = timedelta(minutes=5)
_HOURS = STEP / timedelta(hours=1)


class ReplayStep(NamedTuple):
    start: datetime
    site: str
    """The site where the endpoint draws power. During a move that is the source, until it is scaled down."""
    moving_to: str | None


class ReplayedMove(NamedTuple):
    start: datetime
    end: datetime
    choice: MoveChoice
    cost: MoveCost


@dataclass
class EndpointReplay:
    """Where one endpoint ran, and its cost at actual prices. Unpriced steps are left out of every total."""

    state: EndpointState
    steps: list[ReplayStep] = field(default_factory=list)
    moves: list[ReplayedMove] = field(default_factory=list)
    home_price: Floats = field(default_factory=lambda: np.zeros(0))
    staying_usd: float = 0
    running_usd: float = 0
    penalty_usd: float = 0
    unpriced_hours: float = 0

    @property
    def away(self) -> "np.typing.NDArray[np.bool_]":
        return np.array([step.site != self.state.endpoint.home for step in self.steps])

    def hours_above(self, usd_per_mwh: float) -> tuple[float, float]:
        """The hours in which the price at home was above this, and how many of them it drew no power there."""
        above = self.home_price > usd_per_mwh
        return float(above.sum() * _HOURS), float((above & self.away).sum() * _HOURS)

    @property
    def hours_away(self) -> float:
        return float(self.away.sum() * _HOURS)

    @property
    def max_daily_moves(self) -> int:
        """The most moves that started within any 24 hours."""
        starts = [move.start for move in self.moves]
        return max((sum(at <= other < at + timedelta(days=1) for other in starts) for at in starts), default=0)


class _SiteSignals:
    """One site's signals as they became known."""

    def __init__(self, scenario: Scenario, site: Site, with_carbon: bool) -> None:
        self.site, price = site, price_series(site) or SeriesKey("", "")
        rows = scenario.rows(price).sort_values("known_at", kind="stable")
        if site.energy == "metered" and rows.empty:
            raise InputError(f"{scenario.origin}: has no price for {site.zone}, the zone of {site.name}.")
        self.actual = Curve.from_table(rows)
        self._price = ReplayedSeries(scenario, price)
        self._known_at, self._ends = epoch_seconds(rows["known_at"]), np.maximum.accumulate(epoch_seconds(rows["end"]))
        key = carbon_series(site, scenario.policy)
        self._carbon = ReplayedSeries(scenario, key) if key and with_carbon else None

    def at(self, now: datetime) -> SiteGrid:
        count = int(self._known_at.searchsorted(to_epoch(now), side="right"))
        until = from_epoch(int(self._ends[count - 1])) if count else None
        return SiteGrid(self.site, self._price.at(now), until, self._carbon.at(now) if self._carbon else None)


def replay_moves(
    scenario: Scenario, start: datetime, end: datetime, advance: Callable[[], object] = lambda: None
) -> list[EndpointReplay]:
    """Each endpoint keeps `replicas.min` replicas, at least one, and every move succeeds in its modelled time."""
    fleet, policy = scenario.fleet, scenario.policy
    if not start + STEP <= end <= start + MAX_SPAN:
        span = f"{format_instant(start)} to {format_instant(end)}"
        raise InputError(f"A replay must last between 5 minutes and {MAX_SPAN.days} days, not from {span}.")
    names = {name for endpoint in fleet.endpoints for name in endpoint.allowed_sites}
    ranks = any(len(endpoint.allowed_sites) > 2 for endpoint in fleet.endpoints)  # Carbon only ranks targets.
    sources = {name: _SiteSignals(scenario, fleet.site(name), ranks) for name in names}
    replays = [EndpointReplay(EndpointState(one, one.home, max(one.replicas.min, 1))) for one in fleet.endpoints]
    capacity = _CapacityCheck(scenario, replays)
    for now in (start + STEP * count for count in range((end - start) // STEP)):
        for replay in replays:
            _finish_move(replay, now)
        grids = {name: source.at(now) for name, source in sources.items()}
        choices, _ = decide(
            WatchSnapshot(fleet, policy, now, grids, [replay.state for replay in replays], capacity.lack)
        )
        for replay, choice in zip(replays, choices, strict=True):
            if choice.target:
                _start_move(scenario, replay, choice, choice.target, now)
            replay.steps.append(ReplayStep(now, replay.state.site, replay.state.moving and replay.state.moving[1]))
        advance()
    for replay in replays:
        _bill(scenario, replay, sources)
    return replays


def _fit(scenario: Scenario, endpoint: Endpoint, site: str) -> PoolFit:
    return choose_pool(scenario.fleet, endpoint, scenario.fleet.site(site), USUAL_USD_PER_MWH)


class _CapacityCheck:
    """The replay's capacity check. It counts only endpoints, since batch jobs would be preempted."""

    def __init__(self, scenario: Scenario, replays: Sequence[EndpointReplay]) -> None:
        self._scenario, self._replays = scenario, replays

    def lack(self, claim: CapacityClaim, _until: datetime, earlier: Sequence[CapacityClaim]) -> str | None:
        held = [(replay.state, replay.state.site) for replay in self._replays]
        gpus: Counter[str] = Counter()
        for state, site in [*held, *((one.state, one.site) for one in (*earlier, claim))]:
            if site == claim.site:
                fit = _fit(self._scenario, state.endpoint, site)
                gpus[fit.pool.name] += fit.gpus * state.replicas
        pool = _fit(self._scenario, claim.state.endpoint, claim.site).pool
        return f"{claim.site} has no room." if gpus[pool.name] > pool.gpus else None


def _start_move(scenario: Scenario, replay: EndpointReplay, choice: MoveChoice, target: str, now: datetime) -> None:
    state, fleet = replay.state, scenario.fleet
    move_class = classify(fleet, state.endpoint).move_class
    cost = move_cost(fleet, scenario.policy, state, move_class, target, _fit(scenario, state.endpoint, target))
    replay.moves.append(ReplayedMove(now, now + cost.duration, choice, cost))
    replay.state = replace(state, moving=(state.site, target))


def _finish_move(replay: EndpointReplay, now: datetime) -> None:
    state = replay.state
    if state.moving is None or (move := replay.moves[-1]).end > now:
        return
    source, target = state.moving
    places = {"endpoint": state.endpoint.name, "source": source, "target": target, "reason": move.choice.reason}
    times = {"started_at": move.start, "ended_at": move.end, "state": MigrationState.MOVED}
    done = Migration.model_validate(
        {"id": "", "run_id": AUTOMATIC_RUN_PREFIX, "move_class": move.choice.figures["class"], "steps": ()}
        | places
        | times
    )
    replay.state = replace(state, site=target, moving=None, history=[done, *state.history])


def _bill(scenario: Scenario, replay: EndpointReplay, sources: dict[str, _SiteSignals]) -> None:
    endpoint, replicas = replay.state.endpoint, replay.state.replicas
    edges = to_epoch(replay.steps[0].start) + np.arange(len(replay.steps) + 1) * STEP.total_seconds()
    usd: dict[str | None, Floats] = defaultdict(lambda: np.zeros(len(replay.steps)))
    for name in {endpoint.home, *(move.choice.target for move in replay.moves if move.choice.target)}:
        fit, source = _fit(scenario, endpoint, name), sources[name]
        price = source.actual.means(edges) if source.site.energy == "metered" else usd[None]
        usd[name] = (fit.instance_usd_per_hour + fit.kw * price / 1000) * replicas * _HOURS
    running = np.array([usd[step.site][index] for index, step in enumerate(replay.steps)])
    overlap = np.array([usd[step.moving_to][index] for index, step in enumerate(replay.steps)])
    priced = ~np.isnan(running + overlap + usd[endpoint.home])
    replay.home_price = sources[endpoint.home].actual.means(edges)
    replay.staying_usd, replay.running_usd = float(usd[endpoint.home][priced].sum()), float(running[priced].sum())
    replay.penalty_usd = float(overlap[priced].sum()) + sum(
        move.cost.egress_usd + move.cost.tail_usd for move in replay.moves
    )
    replay.unpriced_hours = float((~priced).sum() * _HOURS)
