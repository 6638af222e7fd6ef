"""Serves the health route. A request is answered from the last report, and never waits for the cluster."""

import logging
import threading
import time
from collections.abc import Callable

from aiohttp import web

from slackwater.common.http_server import run_server
from slackwater.endpoints.routing.health import Health, HealthReport

log = logging.getLogger(__name__)

REFRESH_SECONDS = 3
TRUSTED_SECONDS = 20
"""How long a report stays valid, from when its collection began."""


class HealthServer:
    def __init__(self, examine: Callable[[], HealthReport]) -> None:
        self._examine, self._said = examine, ""
        self.refresh()

    def refresh(self) -> None:
        began, report = time.monotonic(), self._examine()
        self._latest = (began, report)
        if (said := f"{report.status}: {report.reason}") != self._said:
            log.info("%s is %s", report.site, said)
            self._said = said

    def report(self, now: float) -> HealthReport:
        made, report = self._latest
        if now - made <= TRUSTED_SECONDS:
            return report
        reason = "The cluster does not answer, so nothing is known."
        # An idle site that came back as ok would be sent traffic that it cannot serve.
        each = {name: one if one.status == "down" else Health(reason=reason) for name, one in report.endpoints.items()}
        return HealthReport(site=report.site, reason=reason, endpoints=each)

    def run(self, host: str, port: int) -> None:
        """Serve until SIGINT or SIGTERM."""
        app = web.Application()
        app.router.add_get("/{path:.*}", self._answer)
        threading.Thread(target=self._keep_fresh, daemon=True).start()
        run_server(app, host, port, "/health")

    def _keep_fresh(self) -> None:
        while True:
            time.sleep(REFRESH_SECONDS)
            try:
                self.refresh()
            except Exception:
                log.exception("The health of the site could not be worked out.")

    async def _answer(self, request: web.Request) -> web.Response:
        report, headers = self.report(time.monotonic()), {"Cache-Control": "no-store"}
        routes = {f"/health/{name}": health for name, health in report.endpoints.items()}
        if (found := (routes | {"/health": report, "/healthz": Health()}).get(request.path.rstrip("/"))) is None:
            return web.json_response({"error": "No such route or endpoint."}, status=404, headers=headers)
        status = 200 if found.status == "ok" else 503
        return web.json_response(body=found.model_dump_json().encode(), status=status, headers=headers)
