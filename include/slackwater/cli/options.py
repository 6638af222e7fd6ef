"""Options that several commands share."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from slackwater.common.times import format_instant, parse_instant
from slackwater.errors import InputError

Home = Annotated[
    Path | None,
    typer.Option(
        "--home", metavar="DIR", help="The project folder. Default: $SLACKWATER_HOME, this one, or Airflow's."
    ),
]
Port = Annotated[int | None, typer.Option("--port", metavar="N", help="Default: 8080, or any free port.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Since = Annotated[str | None, typer.Option("--from", metavar="TIME", help="A time with its zone. It counts.")]
Until = Annotated[str | None, typer.Option("--to", metavar="TIME", help="A time with its zone. It does not count.")]
Team = Annotated[str | None, typer.Option("--team", metavar="NAME", help="Only this team's jobs.")]
Dag = Annotated[str | None, typer.Option("--dag", metavar="ID", help="Only this DAG's jobs.")]
Site = Annotated[str | None, typer.Option("--site", metavar="NAME", help="Only jobs that are or last were there.")]


def period(since: str | None, until: str | None) -> tuple[datetime | None, datetime | None]:
    start, end = parse_instant(since, "--from") if since else None, parse_instant(until, "--to") if until else None
    if start and end and end <= start:
        raise InputError(f"--from must be before {format_instant(end)}, where the period ends.")
    return start, end


def print_json(value: object) -> None:
    """Print models, dataclasses and times as the API gives them."""
    from pydantic_core import to_json

    print(to_json(value, indent=2, inf_nan_mode="null").decode())


def scenario_folder(folder: Path) -> Path:
    """The folder that holds fleet.yaml: `folder` itself, or its include/config if it is a project."""
    inner = folder / "include" / "config"
    return inner if not (folder / "fleet.yaml").exists() and (inner / "fleet.yaml").exists() else folder
