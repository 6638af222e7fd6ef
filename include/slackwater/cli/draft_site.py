"""`slackwater draft-site`."""

from pathlib import Path
from textwrap import indent
from typing import Annotated

import typer


def draft_site(
    kubeconfig: Annotated[Path, typer.Option(metavar="FILE", help="The cluster. It is only asked for its nodes.")],
    context: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the kubeconfig's current one.")] = None,
) -> None:
    """Print a site for fleet.yaml, drafted from a cluster's GPU nodes."""
    import yaml

    from slackwater.clusters.draft import draft_fleet

    sites = yaml.safe_load(draft_fleet(kubeconfig, [context] if context else []))["sites"]
    print("  # Drafted from the cluster's nodes. Set name, zone, timezone and pue, check watts_per_gpu,")
    print("  # give a rented pool its usd_per_gpu_hour, and a metered site the demand_charges of its power bill.")
    print(indent(yaml.safe_dump(sites, sort_keys=False), "  "), end="")
