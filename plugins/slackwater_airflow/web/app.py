"""The app under /slackwater. Every route is behind Airflow's login, and one that writes adds a guard of its own."""

from fastapi import Depends, FastAPI

from slackwater_airflow.web import data, events, files, guards, metrics, reviews
from slackwater_airflow.web.api.router import router as api_router
from slackwater_airflow.web.errors import add_error_handlers
from slackwater_airflow.web.limits import LimitsMiddleware

ROUTERS = [
    files.router,
    data.router,
    events.router,
    api_router,
    reviews.router,
]


def create_app() -> FastAPI:
    # FastAPI's own /docs and /openapi.json would be served to anyone.
    app = FastAPI(title="Slackwater", openapi_url=None)
    for router in ROUTERS:
        app.include_router(router, dependencies=[Depends(guards.reader)])
    app.include_router(metrics.router)  # Its own guard also takes Prometheus's token.
    add_error_handlers(app)
    app.add_middleware(LimitsMiddleware)
    return app
