"""Run an aiohttp application as a command's server."""

import asyncio
import logging
import signal
from collections.abc import Awaitable, Callable

from aiohttp import web

from slackwater.errors import InputError

log = logging.getLogger(__name__)
Drain = Callable[[], Awaitable[None]]


def run_server(app: web.Application, host: str, port: int, routes: str, drain: Drain | None = None) -> None:
    """Serve until SIGINT or SIGTERM, and then until `drain` returns. `routes` describes the routes, for the log."""
    if not host.strip():
        raise InputError("--host is empty. Give an address of this machine.")
    asyncio.run(_listen(app, host, port, routes, drain))


async def _listen(app: web.Application, host: str, port: int, routes: str, drain: Drain | None) -> None:
    runner, ended = web.AppRunner(app, access_log=None, shutdown_timeout=2, auto_decompress=False), asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, ended.set)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port).start()
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {error}. Change --host or --port.") from None
    else:
        log.info("Serving %s on %s, port %s.", routes, host, runner.addresses[0][1])
        await ended.wait()
        if drain:
            await drain()
    finally:
        await runner.cleanup()
