"""Answering a spot notice: traffic goes to the pods that remain or to another site, and a replacement is warmed."""

import logging
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

from slackwater.batch.ledger import Ledger
from slackwater.common import tracing
from slackwater.config import Site
from slackwater.config.endpoints import Endpoint
from slackwater.endpoints.hardware import has_spot
from slackwater.endpoints.migration import store as moves
from slackwater.endpoints.placement.messages import MoveOrder
from slackwater.endpoints.placement.survey import pending_order
from slackwater.endpoints.placement.watch import OBSERVED, evacuate
from slackwater.endpoints.records import EndpointDecision
from slackwater.endpoints.spot_notices import SpotExposure, exposure, replace_pod, withdraw_pod
from slackwater.endpoints.store import replicas
from slackwater.endpoints.workload import EndpointWorkload, WorkloadError
from slackwater.errors import SlackwaterError
from slackwater.kube.objects import Cluster, Manifest

log = logging.getLogger(__name__)
TOPIC = "eviction"


class SpotDeployment(NamedTuple):
    """An endpoint at a site that has spot capacity."""

    endpoint: Endpoint
    site: Site
    serves: bool
    """It has traffic there, or may have during a migration."""


class EvictionNotice(NamedTuple):
    deployment: SpotDeployment
    workload: EndpointWorkload
    exposure: SpotExposure


@dataclass
class EvictionResponse:
    actions: dict[str, str] = field(default_factory=dict)
    """The action taken, by endpoint."""
    orders: list[MoveOrder] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def spot_deployments(ledger: Ledger) -> dict[str, list[SpotDeployment]]:
    """Endpoints that may run on spot, by site. Does not read the store if no cluster has a spot pool."""
    fleet, found = ledger.config.fleet, dict[str, list[SpotDeployment]]()
    if not (sites := [site for site in fleet.sites if has_spot(site)]):
        return found
    with ledger.reading() as tx:
        moving = moves.open_migrations(tx)
        for endpoint in replicas.known_endpoints(tx, fleet).values():
            serving = {moves.serving_site(tx, endpoint)}
            serving |= {one.source, one.target} if (one := moving.get(endpoint.name)) else set()
            for site in sites:
                if site.name in endpoint.allowed_sites:
                    found.setdefault(site.name, []).append(SpotDeployment(endpoint, site, site.name in serving))
    return found


def find_notices(cluster: Cluster, at_one_site: Iterable[SpotDeployment], problems: list[str]) -> list[EvictionNotice]:
    """The endpoints that have an interrupted pod in this cluster."""
    nodes, notices = dict[str, Manifest | None](), []
    for deployment in at_one_site:
        workload = EndpointWorkload(cluster, deployment.endpoint)
        try:
            if (seen := exposure(workload, deployment.site, nodes)).interrupted:
                notices.append(EvictionNotice(deployment, workload, seen))
        except WorkloadError:
            continue  # With no object there, it has no pod to lose.
        except SlackwaterError as error:
            problems.append(f"{deployment.endpoint.name} in {deployment.site.name}: {error}")
            if getattr(error, "status", 0) is None:
                break
    return notices


def respond(ledger: Ledger, clusters: Callable[[Site], Cluster], only: Iterable[str] = ()) -> EvictionResponse:
    """Handle the current spot notices at the sites in `only` (default: all). Idempotent."""
    response, wanted = EvictionResponse(), set(only)

    def at_site(here: list[SpotDeployment]) -> None:
        try:
            for notice in find_notices(clusters(here[0].site), here, response.problems):
                try:
                    response.actions[notice.deployment.endpoint.name] = _answer(ledger, notice)
                except SlackwaterError as error:
                    response.problems.append(
                        f"{notice.deployment.endpoint.name} in {notice.deployment.site.name}: {error}"
                    )
        except Exception as error:  # Whatever is wrong with one connection, the other sites are served.
            log.exception("%s could not be looked at.", here[0].site.name)
            response.problems.append(f"{here[0].site.name}: {error}")

    with ThreadPoolExecutor(8) as pool:
        pool.map(
            tracing.carried(at_site),
            [here for name, here in spot_deployments(ledger).items() if name in wanted or not wanted],
        )
    with ledger.reading() as tx:
        response.orders = [order for name in response.actions if (order := pending_order(tx, name))]
    return response


@tracing.traced("eviction")
def _answer(ledger: Ledger, notice: EvictionNotice) -> str:
    """Handle one notice. The last pods of a serving site keep their traffic, since nothing else could take it."""
    deployment, workload, seen = notice
    acts, is_last = ledger.config.policy.endpoints.acts, deployment.serves and not seen.survivors
    for interrupted in seen.interrupted if acts else ():
        if interrupted.replica.leaving:
            continue
        if is_last and interrupted.replica.ready:
            replace_pod(workload, interrupted)
        else:
            withdraw_pod(workload, interrupted, ledger.clock())
    why = " ".join(f"Pod {one.replica.name} is being evicted. {one.notice}" for one in seen.interrupted[:5])
    if is_last:
        return _leave(ledger, deployment, f"{why} No other pod is ready in {deployment.site.name}.")
    rest = (
        f"Its traffic goes to the {seen.survivors} ready pods that remain" if deployment.serves else "It has no traffic"
    )
    return _note(ledger, deployment, "shift", f"{why} {rest}, and a replacement is started.", "move to another site")


def _leave(ledger: Ledger, deployment: SpotDeployment, why: str) -> str:
    """Order an urgent move. If that fails, the watch retries for as long as the site has no ready pod."""
    with ledger.store.write() as tx:
        replicas.save_stranded(tx, deployment.endpoint.name, deployment.site.name, ledger.clock())
    choice = evacuate(ledger, deployment.endpoint.name, deployment.site.name, why, TOPIC, TOPIC)
    if choice is None:
        return _note(ledger, deployment, "replace", f"{why} It is already moving, and a replacement is started.", None)
    if choice.target is None:
        return _note(
            ledger, deployment, "replace", f"{choice.reason} A replacement is started.", "move to another site"
        )
    return choice.action


def _note(ledger: Ledger, deployment: SpotDeployment, action: str, reason: str, runner_up: str | None) -> str:
    acts = ledger.config.policy.endpoints.acts
    reason += "" if acts else OBSERVED
    log.warning("%s: %s", deployment.endpoint.name, reason)
    made = EndpointDecision(
        endpoint=deployment.endpoint.name,
        topic=TOPIC,
        action=action,
        made_at=ledger.clock(),
        reason=reason,
        site=deployment.site.name,
        acted=acts,
        runner_up=runner_up,
    )
    with ledger.store.write() as tx:
        replicas.save_decision(tx, made)
    return action
