"""`slackwater init`."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated

import typer

from slackwater.errors import InputError, suggest

_FEATURES = (
    "submit, queue, grid-events, drills, review, endpoints, telemetry, publish, monitoring, compose, helm, examples, "
    "or all."
)


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write. No file is overwritten.")] = Path(),
    kubeconfig: Annotated[
        Path | None, typer.Option("--from-kubeconfig", metavar="FILE", help="Draft the fleet from a cluster's nodes.")
    ] = None,
    contexts: Annotated[
        list[str] | None,
        typer.Option("--context", metavar="NAME", help="A context to draft a site from; repeat it for several."),
    ] = None,
    with_: Annotated[
        list[str] | None, typer.Option("--with", metavar="FEATURE", help=f"Add a feature's files: {_FEATURES}")
    ] = None,
) -> None:
    """Write a project for batch jobs: four DAGs and the configuration. In a project, --with adds what it lacks."""
    from slackwater.cli.project import FEATURES, add_features, project_files, write_project
    from slackwater.common.settings import Settings

    asked = [name for text in with_ or () for name in text.replace(",", " ").split()]
    if wrong := next((name for name in asked if name not in (*FEATURES, "all")), None):
        raise InputError(f"--with: {wrong!r} is not a feature. {suggest(wrong, [*FEATURES, 'all'])}")
    features = list(FEATURES) if "all" in asked else asked
    if features and Settings.load(folder).fleet_path.exists() and not (kubeconfig or contexts):
        added = add_features(folder, features)
        print(f"Added to {folder}: {', '.join(added)}." if added else f"{folder} has all those files already.")
        _mention_secrets(folder, added)
        return
    fleet = None
    if kubeconfig:
        from slackwater.clusters.draft import draft_sites, fleet_text

        sites = draft_sites(kubeconfig, contexts or ())
        fleet = fleet_text(sites)
        for site in sites:
            for doubt in site.doubts:
                typer.echo(f"Warning: site {site.keys['name']}: {doubt}", err=True)
    elif contexts:
        raise InputError("--context needs --from-kubeconfig.")
    write_project(folder, files := project_files(features, fleet))
    print(f"Wrote a project in {folder}. Describe your GPUs in {folder / 'include/config/fleet.yaml'}.")
    print("Look at each metered site's power bill for a charge per kW of peak, and give it there as demand_charges.")
    print("Then try it with `slackwater standalone` in that folder.")
    print(f"Or point your own Airflow at {folder / 'dags'}, with SLACKWATER_HOME={folder.absolute()}.")
    if not features:
        print(f"`slackwater init --with FEATURE` adds more at any time: {_FEATURES}")
    _mention_secrets(folder, files)


def _mention_secrets(folder: Path, written: Collection[str]) -> None:
    if ".env" in written:
        print(f"The deployment's passwords are in {folder / '.env'}. Keep that file out of version control.")
