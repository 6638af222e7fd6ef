"""Every check of the manifests in some files."""

from collections.abc import Iterator, Sequence

from slackwater.cli.doctor.findings import Finding
from slackwater.cli.doctor.manifests.files import ManifestFiles
from slackwater.cli.doctor.manifests.review import ObjectInventory, review
from slackwater.cli.doctor.manifests.values import ManifestObject


def examine_files(
    files: ManifestFiles, applied: Sequence[ManifestObject] = (), complete: bool = True
) -> Iterator[Finding]:
    """`applied` is what a cluster already holds. The files are checked as if they had been applied to it."""
    yield from files.faults
    replaced = {(found.kind, found.name) for found in files.objects if not found.namespace}
    kept = [found for found in applied if found.namespace or (found.kind, found.name) not in replaced]
    inventory = ObjectInventory([*files.objects, *kept], complete and not files.faults)
    yield from dict.fromkeys(review(files.objects, inventory))
    if files.objects:
        yield Finding("ok", "manifests", f"objects read: {len(files.objects):,}")
