"""One decision on an endpoint's replicas at the site where it serves, and carrying it out."""

from dataclasses import replace
from datetime import timedelta
from typing import Any

from slackwater.batch.ledger import Ledger
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.common.times import format_instant
from slackwater.config.scaling import Scaling
from slackwater.endpoints.autoscaling import store as demand
from slackwater.endpoints.autoscaling.metering import meter_proxy
from slackwater.endpoints.autoscaling.observation import SiteObservation
from slackwater.endpoints.autoscaling.outlook import ScalingRule, next_outlook
from slackwater.endpoints.autoscaling.replicas import (
    ReplicaChoice,
    ScalingInputs,
    choose,
    rule_for,
    timezone_of,
    with_proxy,
)
from slackwater.endpoints.autoscaling.request_metrics import TrafficReading
from slackwater.endpoints.bookings import book_endpoint, can_wake
from slackwater.endpoints.holding import OnRequest, proxy_name
from slackwater.endpoints.holding.handover import Handover, ProxyState, proxy_state, set_on_request
from slackwater.endpoints.migration.store import open_migrations, serving_site
from slackwater.endpoints.probe import in_flight
from slackwater.endpoints.records import EndpointDecision
from slackwater.endpoints.store.replicas import presence, save_decision, save_seen
from slackwater.endpoints.workload import WorkloadError

TOPIC = "scale"
_FIRST_PAUSE, _LONGEST_PAUSE = timedelta(minutes=30), timedelta(hours=8)
_BACKOFF_RESETS_AFTER = timedelta(days=1)
_PROBE_SECONDS = 2
_MIGRATING = "A migration is open, and only that may change its replicas."


class ReplicaSizer:
    """Makes and applies one scaling decision for one endpoint."""

    def __init__(self, ledger: Ledger, site: str, seen: SiteObservation, reading: TrafficReading) -> None:
        self._ledger, self._site, self._seen, self._reading = ledger, site, seen, reading
        self._endpoint, self._now, self._current = seen.workload.endpoint, ledger.clock(), seen.size.replicas
        self._acts = ledger.config.policy.endpoints.acts
        self._figures: dict[str, Any] = {"replicas": self._current, "ready": seen.size.ready}
        with ledger.store.read() as tx:
            self._state = demand.state_of(tx, self._endpoint.name)
            self._wake = demand.wake_of(tx, self._endpoint.name)
        self._woken = self._wake is not None and self._now < self._wake.until
        self._just_woken = self._woken and self._wake != self._state.heeded
        self._proxy, self._is_called, self._requests_wake = ProxyState(), False, False

    def run(self) -> EndpointDecision:
        """Decide, act where the policy says so, and store the decision."""
        self._state.heeded, self._state.listening = self._wake, False
        self._hear_proxy()
        made = self._decide()
        if made.action != "drain":
            self._state.draining_since = None
        with self._ledger.store.write() as tx:
            demand.save_state(tx, self._endpoint.name, self._state)
            save_decision(tx, made)
        if self._acts and self._proxy.exists:
            set_on_request(self._seen.workload, self._on_request(made))
        return made

    def _hear_proxy(self) -> None:
        """Read the holding proxy. Requests that reach it count as demand, without Prometheus."""
        workload, state, scaling = self._seen.workload, self._state, self._endpoint.scaling
        if scaling is None or self._endpoint.replicas.min:
            return
        self._proxy = proxy = proxy_state(workload.cluster, self._endpoint)
        self._is_called = proxy.called not in (state.called, None)
        state.has_proxy, state.called = proxy.is_ready, proxy.called
        self._reading = self._reading._replace(busy=self._reading.busy or self._is_called)
        if proxy.is_ready and proxy.in_path and not self._seen.size.ready:
            with self._ledger.store.write() as tx:
                meter_proxy(tx, self._endpoint.name, self._now, self._is_called)
        if self._acts:
            Handover(workload, scaling).tidy(proxy, self._seen.pods, self._now)

    def _on_request(self, made: EndpointDecision) -> OnRequest | None:
        if not self._requests_wake or made.action in ("leave", "back_off"):
            return None
        with self._ledger.reading() as tx:
            is_asleep = self._state.listening and not self._state.replicas
            return "start" if is_asleep and can_wake(tx, self._endpoint, self._site) else "wait"

    def _decide(self) -> EndpointDecision:
        scaling, state = self._endpoint.scaling, self._state
        if scaling is None:
            return self._leave("It has no `scaling`, so its replicas are left as they are.")
        if cause := self._not_ours():
            return self._leave(cause)
        by_the_proxy = self._is_called and (state.replicas, self._current) == (0, 1)
        self._detect_external_change(by_the_proxy)
        choice = self._choose(scaling)
        if state.paused_until and self._now < state.paused_until:
            return self._backed_off(choice)
        if choice.replicas == self._current and by_the_proxy:
            return self._decision("wake", "Its holding proxy has started a replica.", choice.runner_up, acted=True)
        if choice.replicas == self._current:
            return self._decision("hold", choice.reason, choice.runner_up)
        if not self._acts:
            reason = f"{choice.reason} It would go from {self._current} to {choice.replicas}, but the mode is observe."
            return self._decision(self._action(choice.replicas), reason, choice.runner_up)
        if not choice.replicas and (running := self._still_serving(scaling, choice)):
            return self._decision("drain", f"It waits for requests in flight: {running}.", f"0. {choice.reason}")
        return self._change(scaling, choice)

    def _not_ours(self) -> str | None:
        if self._has_begun_to_move():
            return _MIGRATING
        if owner := self._seen.size.owner:
            return f"Its replicas are set by {owner}."
        if not self._current and not self._just_woken and self._seen.workload.read()["spec"].get("suspend"):
            return "It is suspended. Resume it, or wake it."
        return None

    def _has_begun_to_move(self) -> bool:
        with self._ledger.reading() as tx:
            return self._is_moving(tx)

    def _is_moving(self, tx: LedgerTransaction) -> bool:
        endpoint = self._endpoint
        return endpoint.name in open_migrations(tx) or serving_site(tx, endpoint) != self._site

    def _detect_external_change(self, by_the_proxy: bool) -> None:
        """Adopt a count that someone else has set, and back off for a while."""
        state = self._state
        changed = self._current not in (state.replicas, state.asked) and not by_the_proxy
        if changed or state.site != self._site:
            state.memory = state.memory.adopting(self._current)
        if changed and state.site == self._site and self._acts:
            self._pause()
        if self._just_woken:
            state.paused_until = state.paused_until and min(state.paused_until, self._now)
        state.site, state.replicas, state.asked = self._site, self._current, None

    def _pause(self) -> None:
        state = self._state
        if state.paused_until and self._now < state.paused_until:
            state.overruled -= 1  # Several changes in one pause are one dispute.
        elif state.paused_until and self._now - state.paused_until > _BACKOFF_RESETS_AFTER:
            state.overruled = 0
        state.paused_until = self._now + min(_FIRST_PAUSE * 2 ** min(state.overruled, 10), _LONGEST_PAUSE)
        state.overruled += 1

    def _choose(self, scaling: Scaling) -> ReplicaChoice:
        fleet, endpoint, state = self._ledger.config.fleet, self._endpoint, self._state
        with self._ledger.store.read() as tx:
            rule = self._with_waker(rule_for(fleet, endpoint, presence(tx, endpoint.name, self._site)))
            history = demand.demand_before(tx, endpoint.name, self._now, timezone_of(fleet, endpoint))
        woken = (self._wake.replicas or 0) if self._wake and self._woken else None
        present = ScalingInputs(self._seen.size.ready, self._reading.queued, self._reading.busy, woken)
        outlook = next_outlook(rule, history)
        choice = choose(rule, outlook, present, state.memory)
        paused = state.paused_until is not None and self._now < state.paused_until
        state.memory = choice.memory
        self._requests_wake = outlook.may_wake or not outlook.asleep
        state.listening = self._acts and self._requests_wake and not (choice.replicas or paused)
        self._figures |= {"wanted": choice.replicas, "cause": choice.cause, "queued": present.queued}
        self._figures["lead_seconds"] = rule.cold_start.total_seconds()
        return choice

    def _with_waker(self, rule: ScalingRule) -> ScalingRule:
        """The rule, given what would hear a request at zero."""
        if self._proxy.is_ready:
            return with_proxy(rule)
        if rule.scaling.gateway and not self._proxy.exists:
            return rule
        state = "is not ready, or finds no Service" if self._proxy.exists else "is not deployed"
        return replace(rule, stays_because=f"Nothing could wake it: {proxy_name(self._endpoint.name)} {state}.")

    def _still_serving(self, scaling: Scaling, choice: ReplicaChoice) -> int:
        """Requests in flight, from the pods or else Prometheus. Only a sleep by the calendar has a drain timeout."""
        since = self._state.draining_since = self._state.draining_since or self._now
        if choice.cause == "calendar" and self._now - since >= scaling.drain_timeout:
            return 0
        total = 0
        for url in (pod.url for pod in self._seen.pods if pod.url and pod.ready):
            if (count := in_flight(url, self._endpoint.probe, _PROBE_SECONDS)) is None:
                return total or int(self._reading.busy)
            total += count
        return total

    def _change(self, scaling: Scaling, choice: ReplicaChoice) -> EndpointDecision:
        with self._ledger.locked() as tx:
            if self._is_moving(tx):
                return self._leave(_MIGRATING)
            replicas = self._state.asked = self._book(tx, choice.replicas)
            demand.save_state(tx, self._endpoint.name, self._state)
        lacking = f"The ledger has room for {replicas} of the {choice.replicas} that it needs. {choice.reason}"
        if replicas == self._current:
            return self._decision("no_room", lacking, f"{choice.replicas}, which would overbook or make a job late.")
        try:
            if instead := self._set(scaling, replicas):
                return instead
        except WorkloadError as error:
            self._pause()
            return self._backed_off(choice, str(error))
        self._state.replicas, self._state.asked = replicas, None
        reason = choice.reason if replicas == choice.replicas else lacking
        self._figures["set_to"] = replicas
        return self._decision(self._action(replicas), reason, choice.runner_up, acted=True)

    def _set(self, scaling: Scaling, replicas: int) -> EndpointDecision | None:
        """Set the count, or return why it stays. No lock is held, so a cluster that hangs delays no admission."""
        workload = self._seen.workload
        handover = Handover(workload, scaling) if self._state.listening and self._proxy.is_ready else None
        if handover:
            handover.invite()
            if self._has_begun_to_move():
                return self._leave(_MIGRATING)
            if not handover.withdraw(self._ledger.clock()):
                return self._decision("drain", "A request came as it was going to sleep.", "0, and a cold start.")
        size = workload.scale(replicas)
        # A migration that opened during the call counts on the replicas that it saw, for its way back.
        if is_undone := replicas < self._current and self._has_begun_to_move():
            size = workload.scale(self._current)
        with self._ledger.store.write() as tx:
            save_seen(tx, self._endpoint.name, self._site, size.replicas, size.ready, self._now)
        if handover:
            handover.finish(self._ledger.clock())
        return self._leave(_MIGRATING) if is_undone else None

    def _book(self, tx: LedgerTransaction, replicas: int) -> int:
        """Book the replicas, and return how many were granted. A booking shrinks only once the pods are gone."""
        if replicas <= presence(tx, self._endpoint.name, self._site).booked:
            return replicas
        return book_endpoint(tx, self._endpoint, self._site, replicas)

    def _action(self, replicas: int) -> str:
        if not (replicas and self._current):
            return "wake" if replicas else "sleep"
        return "scale_up" if replicas > self._current else "scale_down"

    def _backed_off(
        self, choice: ReplicaChoice, cause: str = "Someone else has changed its replicas."
    ) -> EndpointDecision:
        self._state.listening, self._state.asked = False, None
        until = format_instant(self._state.paused_until or self._now)
        reason = f"{cause} They are left alone until {until}, or until it is woken."
        return self._decision("back_off", reason, f"{choice.replicas}. {choice.reason}")

    def _leave(self, reason: str) -> EndpointDecision:
        self._state.site, self._state.listening = None, False
        return self._decision("leave", reason, "Sizing it here too, which would fight whoever else does.")

    def _decision(self, action: str, reason: str, runner_up: str, acted: bool = False) -> EndpointDecision:
        about = {"endpoint": self._endpoint.name, "topic": TOPIC, "site": self._site, "made_at": self._now}
        why = {"reason": reason, "runner_up": runner_up, "figures": self._figures}
        return EndpointDecision.model_validate(about | why | {"action": action, "acted": acted})
