"""Checks of NodePools and their NodeClasses themselves."""

from collections.abc import Iterator

from slackwater.cli.doctor.findings import Finding, Level, listed
from slackwater.cli.doctor.manifests.risks import protection_left_on
from slackwater.cli.doctor.manifests.values import ManifestObject
from slackwater.kube import DO_NOT_DISRUPT

CLASS_KINDS = ("EC2NodeClass",)
"""The NodeClass kinds that are listed from a cluster."""
_BUILT_IN = {("NodeClass", "default"), ("AKSNodeClass", "default")}
"""EKS Auto Mode and AKS create these themselves."""
_SELECTORS = ("amiSelectorTerms", "subnetSelectorTerms", "securityGroupSelectorTerms")


def class_of(pool: ManifestObject, classes: list[ManifestObject]) -> ManifestObject | None:
    reference = pool.at("spec.template.spec.nodeClassRef")
    name, kind = reference["name"].text(), reference["kind"].text()
    return next((one for one in classes if one.name == name and kind in (one.kind, "")), None)


def check_node_pool(pool: ManifestObject, classes: list[ManifestObject], absent: Level) -> Iterator[Finding]:
    """`absent` is the level of the finding for a NodeClass that is not among `classes`."""
    yield from _check_reference(pool, classes, absent)
    disruption = pool.at("spec.disruption")
    if disruption and not disruption["consolidateAfter"] and pool.at("apiVersion").text().endswith("/v1"):
        cause = "Its disruption block has no consolidateAfter, without which the API server refuses it."
        yield disruption.finding("invalid-nodepool", cause, "Add one, such as consolidateAfter: 10m.")
    if (annotation := pool.at("spec.template.metadata.annotations")[DO_NOT_DISRUPT]).text() == "true":
        fix = "Remove it, and protect the pods that need it with a duration."
        yield protection_left_on(
            annotation, f"It puts {DO_NOT_DISRUPT} on every node for good, whatever pods they hold", fix
        )


def _check_reference(pool: ManifestObject, classes: list[ManifestObject], absent: Level) -> Iterator[Finding]:
    reference = pool.at("spec.template.spec.nodeClassRef")
    name, kind = reference["name"].text(), reference["kind"].text("NodeClass")
    if not name:
        fix = "Add spec.template.spec.nodeClassRef, with the group, kind and name of a NodeClass."
        yield reference.finding("missing-nodeclass", "It names no NodeClass, so it can start no node.", fix)
    elif not class_of(pool, classes) and (kind, name) not in _BUILT_IN:
        if pool.is_live and kind not in CLASS_KINDS:
            return
        where = "in the cluster" if pool.is_live else "among these manifests"
        fix = f"Add that {kind}"
        fix += f", or refer to {listed([str(one) for one in classes])}." if classes else "."
        fix += "" if pool.is_live else " If it is kept elsewhere, give its file too, or the cluster with --kubeconfig."
        cause = f"Its nodeClassRef names {kind} {name}, which is not {where}. Without it, no node is started."
        yield reference["name"].finding("missing-nodeclass", cause, fix, absent)


def check_node_class(found: ManifestObject) -> Iterator[Finding]:
    spec = found.at("spec")
    images = spec["amiSelectorTerms"].each()
    if images and not spec["amiFamily"] and not any(term["alias"] for term in images):
        cause = "It picks its AMI without an alias and has no amiFamily, so the API server refuses it."
        fix = "Add amiFamily, such as AL2023, or select the AMI with an alias."
        yield spec["amiSelectorTerms"].finding("invalid-nodeclass", cause, fix)
    if (role := spec["role"].text()).startswith("arn:"):
        cause = "Its role is an ARN, and Karpenter takes a role's name."
        yield spec["role"].finding("invalid-nodeclass", cause, f"Write role: {role.rpartition('/')[2]}")
    if role and spec["instanceProfile"]:
        cause = "It has both role and instanceProfile, so the API server refuses it."
        yield spec["instanceProfile"].finding("invalid-nodeclass", cause, "Keep one.")
    missing = [key for key in _SELECTORS if not spec[key]] + ([] if role or spec["instanceProfile"] else ["role"])
    if missing:
        cause = f"It lacks {', '.join(missing)}, which Karpenter requires."
        yield spec.finding("invalid-nodeclass", cause, "Add them, unless a patch does.", "note")
