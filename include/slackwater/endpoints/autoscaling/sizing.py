"""One decision on an endpoint's replicas at the site where it serves, and carrying it out."""

from datetime import timedelta
from typing import Any

from slackwater.batch.ledger import Ledger
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.common.times import format_instant
from slackwater.config.scaling import Scaling
from slackwater.endpoints.autoscaling import store as demand
from slackwater.endpoints.autoscaling.observation import SiteObservation
from slackwater.endpoints.autoscaling.outlook import next_outlook
from slackwater.endpoints.autoscaling.replicas import ReplicaChoice, ScalingInputs, choose, rule_for, timezone_of
from slackwater.endpoints.autoscaling.request_metrics import TrafficReading
from slackwater.endpoints.bookings import book_endpoint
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

    def run(self) -> EndpointDecision:
        """Decide, act where the policy says so, and store the decision."""
        self._state.heeded, self._state.listening = self._wake, False
        made = self._decide()
        if made.action != "drain":
            self._state.draining_since = None
        with self._ledger.store.write() as tx:
            demand.save_state(tx, self._endpoint.name, self._state)
            save_decision(tx, made)
        return made

    def _decide(self) -> EndpointDecision:
        scaling, state = self._endpoint.scaling, self._state
        if scaling is None:
            return self._leave("It has no `scaling`, so its replicas are left as they are.")
        if cause := self._not_ours():
            return self._leave(cause)
        self._detect_external_change()
        choice = self._choose(scaling)
        if state.paused_until and self._now < state.paused_until:
            return self._backed_off(choice)
        if choice.replicas == self._current:
            return self._decision("hold", choice.reason, choice.runner_up)
        if not self._acts:
            reason = f"{choice.reason} It would go from {self._current} to {choice.replicas}, but the mode is observe."
            return self._decision(self._action(choice.replicas), reason, choice.runner_up)
        if not choice.replicas and (running := self._still_serving(scaling, choice)):
            return self._decision("drain", f"It waits for requests in flight: {running}.", f"0. {choice.reason}")
        return self._change(choice)

    def _not_ours(self) -> str | None:
        with self._ledger.reading() as tx:
            if self._is_moving(tx):
                return _MIGRATING
        if owner := self._seen.size.owner:
            return f"Its replicas are set by {owner}."
        if not self._current and not self._just_woken and self._seen.workload.read()["spec"].get("suspend"):
            return "It is suspended. Resume it, or wake it."
        return None

    def _is_moving(self, tx: LedgerTransaction) -> bool:
        endpoint = self._endpoint
        return endpoint.name in open_migrations(tx) or serving_site(tx, endpoint) != self._site

    def _detect_external_change(self) -> None:
        """Adopt a count that someone else has set, and back off for a while."""
        state = self._state
        changed = self._current not in (state.replicas, state.asked)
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
            rule = rule_for(fleet, endpoint, presence(tx, endpoint.name, self._site))
            history = demand.demand_before(tx, endpoint.name, self._now, timezone_of(fleet, endpoint))
        woken = (self._wake.replicas or 0) if self._wake and self._woken else None
        present = ScalingInputs(self._seen.size.ready, self._reading.queued, self._reading.busy, woken)
        outlook = next_outlook(rule, history)
        choice = choose(rule, outlook, present, state.memory)
        paused = state.paused_until is not None and self._now < state.paused_until
        state.memory = choice.memory
        state.listening = self._acts and not (choice.replicas or paused) and (outlook.may_wake or not outlook.asleep)
        self._figures |= {"wanted": choice.replicas, "cause": choice.cause, "queued": present.queued}
        self._figures["lead_seconds"] = rule.cold_start.total_seconds()
        return choice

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

    def _change(self, choice: ReplicaChoice) -> EndpointDecision:
        with self._ledger.locked() as tx:
            if self._is_moving(tx):
                return self._leave(_MIGRATING)
            replicas = self._state.asked = self._book(tx, choice.replicas)
            demand.save_state(tx, self._endpoint.name, self._state)
        lacking = f"The ledger has room for {replicas} of the {choice.replicas} that it needs. {choice.reason}"
        if replicas == self._current:
            return self._decision("no_room", lacking, f"{choice.replicas}, which would overbook or make a job late.")
        # The booking is stored before a pod can start. The lock keeps a migration from opening while the count is set.
        with self._ledger.locked() as tx:
            if self._is_moving(tx):
                return self._leave(_MIGRATING)
            try:
                size = self._seen.workload.scale(replicas)
            except WorkloadError as error:
                self._pause()
                return self._backed_off(choice, str(error))
            save_seen(tx, self._endpoint.name, self._site, size.replicas, size.ready, self._now)
        self._state.replicas, self._state.asked = replicas, None
        reason = choice.reason if replicas == choice.replicas else lacking
        self._figures["set_to"] = replicas
        return self._decision(self._action(replicas), reason, choice.runner_up, acted=True)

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
