"""One autoscaling round over every endpoint. A site or an endpoint that fails blocks no other."""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field

from slackwater.batch.ledger import Ledger
from slackwater.common import tracing
from slackwater.config import Site
from slackwater.config.endpoints import Endpoint
from slackwater.endpoints.autoscaling import store as demand
from slackwater.endpoints.autoscaling.metering import MetricsOf, meter
from slackwater.endpoints.autoscaling.observation import SiteObservation, observe_site, release_stale_bookings, sites_of
from slackwater.endpoints.autoscaling.request_metrics import TrafficReading
from slackwater.endpoints.autoscaling.sizing import TOPIC, ReplicaSizer
from slackwater.endpoints.autoscaling.wake_capacity import reserve_wake_capacity
from slackwater.endpoints.placement.origins import remember_origins
from slackwater.endpoints.placement.watch import evacuate
from slackwater.endpoints.protection import protect_loading
from slackwater.endpoints.records import EndpointDecision
from slackwater.endpoints.store.replicas import known_endpoints, save_decision
from slackwater.endpoints.workload import EndpointWorkload
from slackwater.errors import SlackwaterError
from slackwater.kube.api import ClusterError
from slackwater.kube.objects import Cluster

log = logging.getLogger(__name__)
NO_ROOM = "no-room"
_AT_ONCE = 8


@dataclass
class ScalingRound:
    decisions: dict[str, EndpointDecision] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


def scale_endpoints(ledger: Ledger, cluster_of: Callable[[Site], Cluster], metrics_of: MetricsOf) -> ScalingRound:
    """A site without a `kubernetes_conn_id` is passed over. The two functions are called from several threads."""
    remember_origins(ledger)
    with ledger.reading() as tx:
        known = known_endpoints(tx, ledger.config.fleet)
        sites = [sites_of(tx, endpoint) for endpoint in known.values()]
    release_stale_bookings(ledger)
    runner = _RoundRunner(ledger, cluster_of, metrics_of)
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        list(pool.map(tracing.carried(runner.size), known.values(), (own[0] for own in sites)))
        list(pool.map(runner.observe_others, known.values(), (own[1:] for own in sites)))
    return runner.round


class _RoundRunner:
    def __init__(self, ledger: Ledger, cluster_of: Callable[[Site], Cluster], metrics_of: MetricsOf) -> None:
        self._ledger, self._cluster_of, self._metrics_of = ledger, cluster_of, metrics_of
        self._connected = {site.name: site for site in ledger.config.fleet.sites if site.kubernetes_conn_id}
        self._unreachable: dict[str, ClusterError] = {}
        self.round = ScalingRound()

    @tracing.traced("scaling")
    def size(self, endpoint: Endpoint, site: str) -> None:
        if site not in self._connected:
            return
        reading, seen = TrafficReading([]), None
        with self._guarded(endpoint, site):
            reading = meter(self._ledger, endpoint, site, self._metrics_of)
        with self._guarded(endpoint, site, decides=True):
            if (seen := self._observe(endpoint, site)) is None:
                raise SlackwaterError(f"Its {endpoint.kind} is not in namespace {endpoint.namespace}. Apply it there.")
            self.round.decisions[endpoint.name] = ReplicaSizer(self._ledger, site, seen, reading).run()
        with self._guarded(endpoint, site):
            self._protect(seen, site)
        with self._guarded(endpoint, site):
            if seen:
                reserve_wake_capacity(self._ledger, endpoint, site)
            if (made := self.round.decisions[endpoint.name]).action == "no_room" and not made.figures["replicas"]:
                self._wake_elsewhere(endpoint, site)

    def _wake_elsewhere(self, endpoint: Endpoint, site: str) -> None:
        """Order a move, which the grid watch starts. Raises if no site can take it, or if the last try failed."""
        choice = evacuate(self._ledger, endpoint.name, site, f"It is down, and {site} has no room to wake it.", NO_ROOM)
        if choice and (choice.target is None or "despite" in choice.figures):
            raise SlackwaterError(choice.reason)

    def observe_others(self, endpoint: Endpoint, sites: list[str]) -> None:
        for site in sites:
            if site in self._connected:
                with self._guarded(endpoint, site):
                    self._protect(self._observe(endpoint, site), site)

    def _observe(self, endpoint: Endpoint, site: str) -> SiteObservation | None:
        if site in self._unreachable:
            raise self._unreachable[site]
        return observe_site(self._ledger, EndpointWorkload(self._cluster_of(self._connected[site]), endpoint), site)

    def _protect(self, seen: SiteObservation | None, site: str) -> None:
        if seen and self._ledger.config.policy.endpoints.acts and site not in self._unreachable:
            protect_loading(seen.workload, self._connected[site].karpenter, self._ledger.clock())

    @contextmanager
    def _guarded(self, endpoint: Endpoint, site: str, decides: bool = False) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not isinstance(error, SlackwaterError):
                log.exception("Scaling %s at %s failed.", endpoint.name, site)
            if isinstance(error, ClusterError) and error.status is None:
                self._unreachable[site] = error
            self.round.problems.append(f"{endpoint.name} at {site}: {error}")
            if decides:
                self._record_failure(endpoint, site, str(error))

    def _record_failure(self, endpoint: Endpoint, site: str, reason: str) -> None:
        """Store the failure and stop listening, or the wake trigger would fire endlessly. Scheduled rounds go on."""
        now = self._ledger.clock()
        made = EndpointDecision(
            endpoint=endpoint.name, topic=TOPIC, action="fail", made_at=now, reason=reason, site=site
        )
        self.round.decisions[endpoint.name] = made
        with self._ledger.store.write() as tx:
            save_decision(tx, made)
            state = demand.state_of(tx, endpoint.name)
            demand.save_state(tx, endpoint.name, state.model_copy(update={"listening": False}))
