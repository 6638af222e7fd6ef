"""Starts a round of scaling as soon as an endpoint is woken, or a request finds it at zero."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING, Any

from airflow.triggers.base import BaseEventTrigger, TriggerEvent

from slackwater_airflow.execution import runtime
from slackwater_airflow.execution.sites import cached_per_site, may_have_endpoints, metrics_of

if TYPE_CHECKING:
    from slackwater.batch.ledger import Ledger
    from slackwater.config import Site
    from slackwater.endpoints.autoscaling.metering import MetricsOf
    from slackwater.kube.objects import Cluster

_REFRESH_SECONDS = 60
"""How long the configuration and the connections are kept, and the least time between two events for one endpoint."""


class WakeTrigger(BaseEventTrigger):
    """Fires when an endpoint should wake. It needs no cursor: the round that it starts is idempotent."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{type(self).__module__}.{type(self).__name__}", {}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        watch = WakeWatcher()
        while True:
            try:
                names, pause = await asyncio.to_thread(watch.look)
            except Exception as error:  # The rounds of each minute go on, and report it.
                self.log.warning("Wakes cannot be watched for just now: %s", error)
                names, pause = [], _REFRESH_SECONDS
            if names:
                yield TriggerEvent({"endpoints": names})
            await asyncio.sleep(pause)


class WakeWatcher:
    """Polls for endpoints that should wake, on behalf of `WakeTrigger`."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._fired = clock, dict[str, float]()
        self._opened: tuple[float, Ledger, MetricsOf, Callable[[Site], Cluster]] | None = None

    def look(self) -> tuple[list[str], float]:
        """The endpoints that call for a round, and the seconds until the next look."""
        now = self._clock()
        if self._opened is None or now - self._opened[0] >= _REFRESH_SECONDS:
            if not may_have_endpoints():
                return [], _REFRESH_SECONDS
            self._opened = now, runtime.open_ledger(), cached_per_site(metrics_of), cached_per_site(runtime.cluster_of)
        from slackwater.endpoints.autoscaling.metering import wanted_awake

        wanted = wanted_awake(*self._opened[1:])
        self._fired = {name: at for name, at in self._fired.items() if wanted.get(name) and now - at < _REFRESH_SECONDS}
        names = [name for name, called in wanted.items() if called and name not in self._fired]
        self._fired |= dict.fromkeys(names, now)
        return names, runtime.poll_seconds() if wanted else _REFRESH_SECONDS
