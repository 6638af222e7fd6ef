"""The API group of each kind that is read, since other projects use the same names."""

from collections.abc import Iterator
from difflib import SequenceMatcher

from slackwater.cli.doctor.findings import Finding
from slackwater.cli.doctor.manifests import llmkube
from slackwater.cli.doctor.manifests.pods import TEMPLATES
from slackwater.cli.doctor.manifests.values import ManifestObject

_GROUPS = {kind: group for group, kind in TEMPLATES}
_GROUPS |= {"NodePool": "karpenter.sh", "NodeClaim": "karpenter.sh", "Node": "", "Event": ""}
_GROUPS |= {"Model": llmkube.GROUP, "InferenceService": llmkube.GROUP}
_ALIKE = 0.75


def has_foreign_group(found: ManifestObject) -> bool:
    """Whether its kind has a known name but another API group, like KServe's InferenceService."""
    return _GROUPS.get(found.kind, found.group) != found.group


def check_foreign_group(found: ManifestObject) -> Iterator[Finding]:
    """Report an API group that is missing or nearly the known one, which is probably a typo."""
    known = _GROUPS[found.kind]
    if known and (not found.group or SequenceMatcher(None, found.group.lower(), known).ratio() >= _ALIKE):
        at = found.at("apiVersion")
        cause = f"Its apiVersion is {at.text()}, which is not of the group {known}, so it was not checked."
        yield at.finding("not-checked", cause, f"If that is a slip, begin apiVersion with {known}/.", "note")
