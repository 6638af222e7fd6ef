"""`slackwater render`."""

import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from slackwater.cli.options import Home
from slackwater.cli.settings import load_settings
from slackwater.errors import InputError

if TYPE_CHECKING:
    from slackwater.clusters.manifests.base import KustomizeBase


def render(
    out: Annotated[Path, typer.Option("--out", metavar="DIR", help="Gets a folder for each site.")],
    sites: Annotated[list[str] | None, typer.Option("--site", metavar="NAME", help="Only this site.")] = None,
    job_namespaces: Annotated[
        list[str] | None,
        typer.Option("--job-namespace", metavar="NAME", help="Where Airflow may run jobs, beside allow.namespaces."),
    ] = None,
    despite_doctor: Annotated[
        bool, typer.Option("--despite-doctor", help="Write even what `slackwater doctor` finds a problem in.")
    ] = False,
    home: Home = None,
) -> None:
    """Write each site's NodePools, endpoints and Slackwater's own objects, as a kustomize base."""
    from slackwater.clusters.manifests.folder import base_texts, write_folder

    bases = _bases(home, sites, job_namespaces or [])
    texts: dict[str, str] = {}
    for site, base in bases.items():
        texts |= base_texts(site, base)
        if (problems := _problems(site, base)) and not despite_doctor:
            advice = "Nothing was written. Change fleet.yaml, or give --despite-doctor."
            raise InputError("\n".join([*problems, advice]))
        base.notes += problems
    removed = write_folder(out, texts, sites)
    for site, base in bases.items():
        _report(out / site, base)
    for name in removed:
        print(f"Removed {out / name}. What it held stays in the cluster until you delete it.")


def _bases(home: Path | None, names: list[str] | None, job_namespaces: list[str]) -> "dict[str, KustomizeBase]":
    from slackwater.clusters.manifests.base import site_base
    from slackwater.common.fields import NestedError
    from slackwater.config import load_policy
    from slackwater.config.document import Document
    from slackwater.config.fleet_file import fleet_in

    settings = load_settings(home)
    document = Document(settings.fleet_path)
    fleet = fleet_in(document)
    policy = load_policy(settings.policy_path, fleet)
    _require_namespaces("--job-namespace", job_namespaces)
    _require_namespaces(f"{settings.policy_path}: allow.namespaces", list(policy.allow.namespaces))
    sites = [fleet.site(name) for name in names] if names else fleet.sites
    try:
        return {site.name: site_base(fleet, policy, site, job_namespaces) for site in sites}
    except NestedError as error:
        raise InputError("\n".join(document.describe(at, cause) for at, cause in error.findings)) from None


def _problems(site: str, base: "KustomizeBase") -> list[str]:
    """The problems that `slackwater doctor` finds in a site's kustomize base."""
    import json

    from slackwater.cli.doctor.manifests.checks import examine_files
    from slackwater.cli.doctor.manifests.files import ManifestFiles
    from slackwater.cli.doctor.manifests.parsing import documents
    from slackwater.cli.doctor.manifests.values import ManifestObject

    objects = [ManifestObject.of(root) for one in base.objects for root in documents(json.dumps(one), site)]
    found = [one for one in examine_files(ManifestFiles(objects)) if one.level == "problem"]
    return [f"Site {site}: {one.subject.rpartition(': ')[2]}: {one.text} {one.fix}" for one in found]


def _require_namespaces(where: str, names: list[str]) -> None:
    for name in names:
        if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", name):
            raise InputError(f"{where}: {name!r} cannot name a namespace. Use up to 63 of a-z, 0-9 and '-'.")


def _report(folder: Path, base: "KustomizeBase") -> None:
    from slackwater.clusters.manifests.folder import FIRST_TIME

    print(f"{folder.name}: {len(base.objects)} objects. In its cluster, run")
    if base.first_time:
        print(f"  kubectl create -k {shlex.quote(str(folder / FIRST_TIME))}  # at first, and after adding an endpoint")
    print(f"  kubectl apply -k {shlex.quote(str(folder))}")
    for note in base.notes:
        print(f"  {note}")
