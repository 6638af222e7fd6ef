"""Options of the commands that call an OpenAI-compatible server."""

import sys
from typing import Annotated

import typer

from slackwater.common.times import parse_duration
from slackwater.errors import InputError

Server = Annotated[
    str,
    typer.Option(
        "--server",
        metavar="URL",
        envvar="OPENAI_BASE_URL",
        help="Such as http://localhost:8000/v1. With no path, it gets /v1.",
    ),
]
KeyVariable = Annotated[
    str | None,
    typer.Option("--api-key-env", metavar="NAME", help="The variable that holds the API key. Default: OPENAI_API_KEY."),
]
Concurrency = Annotated[
    int, typer.Option("--concurrency", metavar="N", min=1, max=1000, help="How many requests are in flight at once.")
]
Timeout = Annotated[str, typer.Option("--timeout", metavar="TIME", help="For one attempt at one request.")]
Wait = Annotated[
    str, typer.Option("--wait", metavar="TIME", help="How long the server may serve nothing, as when it loads.")
]


def seconds(text: str, option: str, at_least: int = 0) -> float:
    span = parse_duration(text, option).total_seconds()
    if span < at_least:
        raise InputError(f"{option}: must be at least {at_least}s.")
    return span


def note(text: str) -> None:
    print(f"note: {text}", file=sys.stderr, flush=True)
