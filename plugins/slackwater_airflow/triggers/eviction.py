"""Watch the pods of endpoints on spot capacity, and fire within seconds of a notice."""

import asyncio
import time
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from airflow.triggers.base import BaseEventTrigger, TriggerEvent

from slackwater_airflow.execution import runtime
from slackwater_airflow.execution.sites import fleet_may_have

if TYPE_CHECKING:
    from slackwater.endpoints.placement.eviction import SpotDeployment
    from slackwater.kube.objects import Cluster

POLL_SECONDS = 2.0
REFRESH_SECONDS = 15.0
"""How often the fleet and the store are read, and the sites at which an endpoint has no traffic are looked at."""
REPEAT_SECONDS = 60.0
"""A notice that still stands is reported again after this long, in case its run failed."""
_RECONNECT_SECONDS = 600.0
_THREADS = 16


class EvictionTrigger(BaseEventTrigger):
    """Fires on a spot notice, and changes nothing itself. Each site has its own loop, so that none delays another."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._deployments: dict[str, list[SpotDeployment]] = {}
        self._reported_at: dict[str, float] = {}
        self._warnings: dict[str, str] = {}

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{__name__}.{type(self).__name__}", {}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        events, loops = asyncio.Queue[dict[str, Any]](), dict[str, asyncio.Task[None]]()
        # Calls to a cluster that hangs would otherwise use up the threads that all triggers share.
        threads = ThreadPoolExecutor(_THREADS, "slackwater-eviction")
        try:
            while True:
                await self._refresh()
                for site in self._deployments.keys() - {site for site, loop in loops.items() if not loop.done()}:
                    loops[site] = asyncio.create_task(self._follow(site, events, threads))
                refresh_at = time.monotonic() + REFRESH_SECONDS
                while (left := refresh_at - time.monotonic()) > 0:
                    try:
                        payload = await asyncio.wait_for(events.get(), left)
                    except TimeoutError:
                        break
                    yield TriggerEvent(payload)
        finally:
            for loop in loops.values():
                loop.cancel()
            threads.shutdown(wait=False, cancel_futures=True)

    async def _refresh(self) -> None:
        try:
            self._deployments = await asyncio.to_thread(_read_deployments)
            self._warnings.pop("", None)
        except Exception as error:  # With the store down, what was last known is still watched.
            self._warn("", str(error))
        self._reported_at = {key: at for key, at in self._reported_at.items() if time.monotonic() - at < REPEAT_SECONDS}

    async def _follow(self, site: str, events: "asyncio.Queue[dict[str, Any]]", threads: ThreadPoolExecutor) -> None:
        cluster, connected_at, seen = None, 0.0, None
        while deployments := self._deployments.get(site):
            wanted, seen = (
                [deployment for deployment in deployments if deployment.serves or deployments is not seen],
                deployments,
            )
            try:
                if cluster is None or time.monotonic() - connected_at > _RECONNECT_SECONDS:
                    cluster = await asyncio.to_thread(runtime.cluster_of, deployments[0].site)
                    connected_at = time.monotonic()
                notices, problems = await asyncio.get_running_loop().run_in_executor(
                    threads, _read_notices, cluster, wanted
                )
            except Exception as error:
                notices, problems = {}, [str(error)]
            if news := {key: notice for key, notice in notices.items() if key not in self._reported_at}:
                self._reported_at |= dict.fromkeys(news, time.monotonic())
                events.put_nowait({"site": site, "pods": list(news.values())})
            if problems:
                connected_at = min(connected_at, time.monotonic() - _RECONNECT_SECONDS + REFRESH_SECONDS)
            self._warn(site, " ".join(problems))
            await asyncio.sleep(POLL_SECONDS if cluster else REFRESH_SECONDS)

    def _warn(self, about: str, problem: str) -> None:
        if problem and self._warnings.get(about) != problem:
            self.log.warning("Spot notices may be missed%s: %s", about and f" in {about}", problem)
        self._warnings[about] = problem


def _read_deployments() -> "dict[str, list[SpotDeployment]]":
    from slackwater.endpoints.hardware import has_spot

    if not fleet_may_have(lambda fleet: any(map(has_spot, fleet.sites))):
        return {}
    from slackwater.endpoints.placement.eviction import spot_deployments

    return spot_deployments(runtime.open_ledger())


def _read_notices(
    cluster: "Cluster", deployments: "list[SpotDeployment]"
) -> tuple[dict[str, dict[str, str]], list[str]]:
    """The pods that have a notice, and any errors. A pod's key changes when it calls for a different response."""
    from slackwater.endpoints.placement.eviction import find_notices

    problems: list[str] = []
    notices = {
        f"{one.replica.manifest['metadata']['uid']} {deployment.serves and not seen.survivors}": {
            "endpoint": deployment.endpoint.name,
            "pod": one.replica.name,
            "notice": one.notice,
        }
        for deployment, _, seen in find_notices(cluster, deployments, problems)
        for one in seen.interrupted
    }
    return notices, problems
