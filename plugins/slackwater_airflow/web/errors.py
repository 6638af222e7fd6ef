"""Every failure is answered as `{"detail": SENTENCE}`, with no traceback."""

from html import escape

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse

from slackwater.errors import InputError, SlackwaterError
from slackwater_airflow.links import NAME, airflow_path

_MAX_CAUSES = 5


def add_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(InputError)
    def refused(request: Request, error: InputError) -> Response:
        return JSONResponse({"detail": str(error)}, 422)

    @app.exception_handler(RequestValidationError)
    def malformed(request: Request, error: RequestValidationError) -> Response:
        causes = [f"{'.'.join(map(str, one['loc']))}: {one['msg'].rstrip('.')}." for one in error.errors()]
        text = " ".join(causes[:_MAX_CAUSES])
        return JSONResponse({"detail": text.encode(errors="replace").decode()}, 422)

    @app.exception_handler(SlackwaterError)
    def unavailable(request: Request, error: SlackwaterError) -> Response:
        return JSONResponse({"detail": str(error)}, 503, {"Retry-After": "10"})

    @app.exception_handler(401)
    def anonymous(request: Request, error: HTTPException) -> Response:
        headers = {"WWW-Authenticate": "Bearer"}
        if "text/html" not in request.headers.get("Accept", ""):
            return JSONResponse({"detail": error.detail}, 401, headers)
        link = f'<a href="{escape(airflow_path())}/plugin/{NAME}">Log in to Airflow</a>'
        return HTMLResponse(f"<!doctype html><title>Slackwater</title><p>{link} to see Slackwater.</p>", 401, headers)
