"""The extender's HTTP server."""

import gc
import logging
import threading
import time
from collections.abc import Awaitable, Callable, Sequence

from aiohttp import web

from slackwater.clusters.extender.advisor import SchedulingAdvisor
from slackwater.clusters.extender.protocol import ExtenderRequest, filter_reply, prioritize_reply, read_call
from slackwater.clusters.extender.watch import WATCHING, Informer
from slackwater.common.http_server import run_server
from slackwater.errors import InputError
from slackwater.kube.objects import ENERGY_SIGNAL, NODE, Cluster

log = logging.getLogger(__name__)

MAX_BODY = 64 * 2**20
_FIRST_LISTS_SECONDS = 10


def serve(cluster: Cluster, host: str, port: int) -> None:
    """Run the extender until SIGINT or SIGTERM."""
    advisor, stopping = SchedulingAdvisor(), threading.Event()
    watches = [Informer(cluster, ENERGY_SIGNAL, advisor.see_signals), Informer(cluster, NODE, advisor.see_nodes)]
    for watch in watches:
        threading.Thread(target=watch.run, args=[stopping], name=watch.kind.plural, daemon=True).start()
    try:
        give_up = time.monotonic() + _FIRST_LISTS_SECONDS
        for watch in watches:
            watch.tried.wait(give_up - time.monotonic())
        gc.freeze()  # A full collection would otherwise walk every imported module, in the middle of a request.
        run_server(application(advisor, watches), host, port, "/filter, /prioritize and /healthz")
    finally:
        stopping.set()


def application(advisor: SchedulingAdvisor, watches: Sequence[Informer]) -> web.Application:
    async def health(_: web.Request) -> web.Response:
        """Always 200: with no signal the extender still answers, and a restart would only lose what it knows."""
        states = {watch.kind.plural: watch.state for watch in watches}
        status = "ok" if all(state == WATCHING for state in states.values()) else "degraded"
        return web.json_response({"status": status, "watches": states} | advisor.summary())

    app = web.Application(client_max_size=MAX_BODY)
    app.router.add_get("/healthz", health)
    app.router.add_post("/filter", _verb(lambda call: filter_reply(call, advisor.filter(call))))
    app.router.add_post("/prioritize", _verb(lambda call: prioritize_reply(call, advisor.prioritize(call))))
    return app


def _verb(answer: Callable[[ExtenderRequest], bytes]) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def handle(request: web.Request) -> web.Response:
        too_large = f"The request is over {MAX_BODY // 2**20} MiB. Set nodeCacheCapable: true."
        if (request.content_length or 0) > MAX_BODY:
            return _refuse(413, too_large)
        try:
            return web.Response(body=answer(read_call(await request.read())), content_type="application/json")
        except web.HTTPRequestEntityTooLarge:
            return _refuse(413, too_large)
        except InputError as error:
            return _refuse(400, str(error))
        except ConnectionError:
            return _refuse(400, "The request was cut off.")

    return handle


def _refuse(status: int, why: str) -> web.Response:
    log.warning("Refused a request. %s", why)
    return web.json_response({"Error": why}, status=status)
