"""What Airflow's API server mounts. The app itself loads at the first request, and so in no other process."""

import asyncio
from functools import cached_property
from typing import TYPE_CHECKING

from slackwater_airflow.links import PREFIX, page_path

if TYPE_CHECKING:
    from fastapi import FastAPI
    from starlette.routing import BaseRoute
    from starlette.types import ASGIApp, Receive, Scope, Send


class LazyApp:
    @cached_property
    def app(self) -> "FastAPI":
        from slackwater_airflow.web.app import create_app

        return create_app()

    @property
    def routes(self) -> list["BaseRoute"]:
        return self.app.routes

    async def __call__(self, scope: "Scope", receive: "Receive", send: "Send") -> None:
        # The imports take seconds, for which the server's other requests must not wait.
        app = vars(self).get("app") or await asyncio.to_thread(lambda: self.app)
        await app(scope, receive, send)


class TrailingSlashRedirect:
    """Redirects /slackwater to /slackwater/. Airflow would answer the first with its own "not found" page."""

    def __init__(self, app: "ASGIApp") -> None:
        self._app, self._page = app, page_path()

    async def __call__(self, scope: "Scope", receive: "Receive", send: "Send") -> None:
        from starlette.responses import RedirectResponse

        is_bare = scope["type"] == "http" and scope["path"] in (PREFIX, self._page.rstrip("/"))
        await (RedirectResponse(self._page) if is_bare else self._app)(scope, receive, send)
