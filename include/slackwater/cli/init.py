"""`slackwater init`."""

from pathlib import Path
from typing import Annotated

import typer

from slackwater.errors import InputError


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write. No file is overwritten.")] = Path(),
    kubeconfig: Annotated[
        Path | None, typer.Option("--from-kubeconfig", metavar="FILE", help="Draft the fleet from a cluster's nodes.")
    ] = None,
    contexts: Annotated[
        list[str] | None,
        typer.Option("--context", metavar="NAME", help="A context to draft a site from; repeat it for several."),
    ] = None,
) -> None:
    """Write a project of your own: DAGs, configuration, a compose file with its secrets, and Helm values."""
    from slackwater.cli.project import project_files, write_project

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
    write_project(folder, project_files(fleet))
    print(f"Wrote a project in {folder}. Describe your GPUs in {folder / 'include/config/fleet.yaml'}.")
    print("Look at each metered site's power bill for a charge per kW of peak, and give it there as demand_charges.")
    print(f"Then point Airflow at {folder / 'dags'}, with SLACKWATER_HOME={folder.absolute()}.")
    print(f"Or put the wheel in {folder / 'dist'}, and run `docker compose up --build` in that project.")
    print(f"Its passwords are in {folder / '.env'}. Keep that file out of version control.")
