"""One round of the grid watch: decide, store each decision, and say which migrations to start and whom to tell."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from slackwater.batch.ledger import Ledger
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.common import tracing
from slackwater.common.times import to_epoch
from slackwater.endpoints.placement import store as stored
from slackwater.endpoints.placement.choices import MoveChoice, RemainingLoad, WatchSnapshot
from slackwater.endpoints.placement.messages import MoveOrder, UnshedLoad
from slackwater.endpoints.placement.moves import WatchRound
from slackwater.endpoints.placement.origins import remember_origins
from slackwater.endpoints.placement.survey import endpoint_state, pending_order, survey
from slackwater.endpoints.records import EndpointDecision
from slackwater.endpoints.store import replicas

log = logging.getLogger(__name__)
TOPIC = "move"
OBSERVED = " Nothing was changed, since endpoints.mode in policy.yaml is observe."
_SHORTEST_LULL = timedelta(minutes=5)


@dataclass(frozen=True)
class WatchResult:
    choices: list[MoveChoice] = field(default_factory=list)
    orders: list[MoveOrder] = field(default_factory=list)
    """The migrations to start, with those of earlier rounds that have yet to begin. None in observe mode."""
    loads: list[UnshedLoad] = field(default_factory=list)


@tracing.traced("watch")
def watch(ledger: Ledger) -> WatchResult:
    """Run one round. Idempotent: an endpoint gets no second order while its first may still begin."""
    remember_origins(ledger)
    if (snapshot := survey(ledger)) is None:
        return WatchResult()
    round_ = WatchRound(snapshot)
    choices = round_.choices()
    with ledger.locked() as tx:
        for choice in choices:
            _record(tx, snapshot, choice)
        loads = [_remembered(tx, load_of(one)) for one in round_.unshed()]
        orders = [order for one in snapshot.states if (order := pending_order(tx, one.endpoint.name))]
    for load in loads:
        log.warning("%s", load)
    return WatchResult(choices, orders, loads)


def evacuate(ledger: Ledger, name: str, site: str, why: str, cause: str, topic: str = TOPIC) -> MoveChoice | None:
    """Order an urgent move from that site, if another can take it. None if it is leaving as fast as it can."""
    snapshot = survey(ledger)
    state = next((one for one in (snapshot.states if snapshot else ()) if one.endpoint.name == name), None)
    if snapshot is None or state is None or state.site != site or not state.can_expedite:
        return None
    if (choice := WatchRound(snapshot).evacuate(state, why, cause)).target:
        with ledger.locked() as tx:
            _record(tx, snapshot, choice, topic)
    return choice


def _record(tx: LedgerTransaction, snapshot: WatchSnapshot, choice: MoveChoice, topic: str = TOPIC) -> None:
    """Under the ledger's lock: store the decision and, if it is to be acted on, its order."""
    acts, reason = tx.config.policy.endpoints.acts and choice.target is not None, choice.reason
    if acts and choice.target:
        seen = next(one for one in snapshot.states if one.endpoint.name == choice.endpoint)
        state = endpoint_state(tx, seen.endpoint)
        if state.site != choice.source or not state.may_be_ordered(choice.urgent, choice.forced):
            return  # Another run came first.
        order = MoveOrder(
            endpoint=choice.endpoint,
            source=choice.source,
            target=choice.target,
            reason=reason,
            made_at=tx.now,
            urgent=choice.urgent,
            forced=choice.forced,
            drill=choice.drill,
            fault=choice.fault,
        )
        stored.save_order(tx, order)
    elif choice.target:
        reason += OBSERVED
    made = EndpointDecision(
        endpoint=choice.endpoint,
        topic=topic,
        action=choice.action,
        made_at=snapshot.now,
        reason=reason,
        site=choice.target or choice.source,
        acted=acts,
        runner_up=choice.runner_up,
        figures=dict(choice.figures),
    )
    if replicas.save_decision(tx, made):
        log.info("%s: %s. %s", choice.endpoint, choice.action, reason)


def load_of(unshed: RemainingLoad) -> UnshedLoad:
    stress = unshed.stress
    return UnshedLoad(
        id=f"{unshed.site}-{stress.cause}-{to_epoch(stress.start)}{'-drill' * bool(stress.drill)}",
        site=unshed.site,
        cause=stress.cause,
        reason=stress.reason,
        start=stress.start,
        end=stress.end,
        kw=round(sum(unshed.kw_by_endpoint.values()), 3),
        endpoints={name: round(kw, 3) for name, kw in unshed.kw_by_endpoint.items()},
        limit_kw=unshed.limit_kw,
        over_limit_kw=unshed.over_kw and round(unshed.over_kw, 3),
        drill=stress.drill,
    )


def _remembered(tx: LedgerTransaction, load: UnshedLoad) -> UnshedLoad:
    """Store the load. An event keeps its id while its forecast shifts, and through a short lull."""
    lull = max(tx.config.policy.endpoints.watch.home_after, _SHORTEST_LULL)
    for earlier, seen_at in stored.loads_since(tx, tx.now - timedelta(days=1)):
        same = (earlier.site, earlier.cause, earlier.drill) == (load.site, load.cause, load.drill)
        if same and (tx.now - seen_at <= lull or load.start <= seen_at):
            load = load.model_copy(update={"id": earlier.id})
    stored.save_load(tx, load, tx.now)
    return load


def unreported(ledger: Ledger, loads: Sequence[UnshedLoad], channel: stored.Channel) -> list[UnshedLoad]:
    """The loads not yet reported on this channel. Empty in observe mode, since a listener may start a generator."""
    with ledger.reading() as tx:
        acts = ledger.config.policy.endpoints.acts
        return [load for load in loads if acts and not stored.is_reported(tx, load, channel)]


def report_load(
    ledger: Ledger, load: UnshedLoad, channel: stored.Channel, send: Callable[[UnshedLoad], object]
) -> None:
    """Report a load, and record that. If `send` raises, the next round tries again."""
    send(load)
    with ledger.store.write() as tx:
        stored.save_reported(tx, load, channel, ledger.clock())
