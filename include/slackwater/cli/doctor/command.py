"""`slackwater doctor`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from slackwater.cli.doctor.findings import Finding
from slackwater.cli.options import Home, Json, print_json
from slackwater.cli.settings import load_settings
from slackwater.errors import InputError

if TYPE_CHECKING:
    from slackwater.kube.objects import Cluster

_COLOURS = {"ok": "green", "note": "yellow", "problem": "red"}
_INDENT = 8


def doctor(
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILE]...", help="Manifests to check together: files, folders, or - for stdin."),
    ] = None,
    home: Home = None,
    kubeconfig: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Check this cluster, or check the manifests against it.")
    ] = None,
    context: Annotated[str | None, typer.Option(metavar="NAME", help="The context in that kubeconfig.")] = None,
    site: Annotated[
        str | None, typer.Option(metavar="NAME", help="Check the project too, with that cluster as this site's.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Check the project and its clusters, or else the manifests or the cluster given. Exits with 1 on a problem."""
    if kubeconfig is None and (context or site):
        raise InputError(f"--{'context' if context else 'site'} needs --kubeconfig.")
    if files and site:
        raise InputError("--site belongs to the check of a project, which takes no files.")
    cluster = _open(kubeconfig, context) if kubeconfig else None
    if files:
        results = _of_files(files, cluster)
    elif cluster and not (home or site):
        results = _of_cluster(cluster)
    else:
        results = _of_project(home, cluster, site)
    if as_json:
        print_json(found := list(results))
        raise typer.Exit(any(one.level == "problem" for one in found))
    problems = 0
    for result in results:
        problems += result.level == "problem"
        _show(result)
    typer.echo(f"Problems: {problems}." if problems else "No problems found.")
    raise typer.Exit(1 if problems else 0)


def _open(kubeconfig: Path, context: str | None) -> "Cluster":
    from slackwater.kube.objects import Cluster

    return Cluster.open(kubeconfig, context)


def _of_files(paths: list[Path], cluster: "Cluster | None") -> Iterator[Finding]:
    from slackwater.cli.doctor.manifests.checks import examine_files
    from slackwater.cli.doctor.manifests.files import ManifestFiles

    files = ManifestFiles.read(paths)
    if cluster is None:
        yield from examine_files(files)
        return
    from slackwater.cli.doctor.live.state import ClusterReading

    reading = ClusterReading.of(cluster, "cluster")
    yield from reading.gaps
    yield from examine_files(files, reading.objects, reading.complete)


def _of_cluster(cluster: "Cluster") -> Iterator[Finding]:
    from slackwater.cli.doctor.live.checks import examine_cluster
    from slackwater.cli.doctor.live.state import ClusterReading
    from slackwater.common.times import utcnow

    return examine_cluster(ClusterReading.of(cluster, "cluster"), utcnow())


def _of_project(home: Path | None, cluster: "Cluster | None", site: str | None) -> Iterator[Finding]:
    from slackwater.cli.doctor.checks import examine
    from slackwater.cli.doctor.context import CheckContext
    from slackwater.common.times import utcnow

    yield from examine(
        CheckContext(load_settings(home), utcnow(), clusters={site: cluster} if site and cluster else {})
    )
    if cluster and not site:
        yield from _of_cluster(cluster)


def _show(result: Finding) -> None:
    text = f"{result.subject}: {f'[{result.name}] ' if result.name else ''}{result.text}"
    text += f"\nFix: {result.fix}" if result.fix else ""
    # Names and messages come from other people's files, so control characters are replaced.
    lines = ("".join(c if c.isprintable() else "?" for c in line) for line in text.split("\n"))
    typer.echo(typer.style(f"{result.level:{_INDENT}}", fg=_COLOURS[result.level]) + f"\n{'':{_INDENT}}".join(lines))
