"""`slackwater draft-site`."""

from pathlib import Path
from typing import Annotated

import typer


def draft_site(
    kubeconfig: Annotated[Path, typer.Option(metavar="FILE", help="The cluster. It is only asked for its nodes.")],
    context: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the kubeconfig's current one.")] = None,
) -> None:
    """Print a site for fleet.yaml, drafted from a cluster's GPU nodes."""
    from slackwater.clusters.draft import draft_sites

    (site,) = draft_sites(kubeconfig, [context] if context else [])
    print("  # Drafted from the cluster's nodes. Set name, zone, timezone and pue, check watts_per_gpu and a rented")
    print("  # pool's usd_per_gpu_hour, and give a metered site the demand_charges of its power bill.")
    print(site.as_yaml(), end="")
    for doubt in site.doubts:
        typer.echo(f"Warning: {doubt}", err=True)
