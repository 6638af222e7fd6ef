"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Home = Annotated[
    Path | None,
    typer.Option("--home", metavar="DIR", help="The project folder. Default: $SLACKWATER_HOME, or this folder."),
]


def scenario_folder(folder: Path) -> Path:
    """The folder that holds fleet.yaml: `folder` itself, or its include/config if it is a project."""
    inner = folder / "include" / "config"
    return inner if not (folder / "fleet.yaml").exists() and (inner / "fleet.yaml").exists() else folder
