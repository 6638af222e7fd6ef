"""Read the manifest of a workload that a user already has."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml
from kubernetes.client import ApiClient

from slackwater.batch.workloads.kinds import kind_of, pod_sets
from slackwater.config.document import read_yaml_text
from slackwater.errors import InputError
from slackwater.kube.objects import Manifest

_STATED = ("name", "generateName", "namespace", "labels", "annotations")
"""The rest of `metadata` is the cluster's own, and is found in a manifest that was exported from one."""


def is_file_name(given: object) -> bool:
    is_line = isinstance(given, str) and "\n" not in given
    return isinstance(given, os.PathLike) or (is_line and str(given).endswith((".yaml", ".yml", ".json")))


def load(given: Any, folder: Path, render: Callable[[str], Any]) -> Manifest:
    """As `read_manifest`, but a file's name is taken from `folder`, and its text is rendered."""
    if not is_file_name(given):
        return read_manifest(given)
    path = folder / given
    return read_manifest(render(read_yaml_text(path)), str(path))


def read_manifest(given: Any, source: str = "manifest") -> Manifest:
    """A checked copy of a dict, a Kubernetes client model, or YAML or JSON text."""
    if isinstance(given, str):
        try:
            found = [one for one in yaml.load_all(given, yaml.CSafeLoader) if one]
        except yaml.MarkedYAMLError as error:
            line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
            raise InputError(f"{source}{line}: {error.problem}.") from None
        except yaml.YAMLError as error:
            raise InputError(f"{source}: is not YAML: {error}") from None
        if len(found) != 1:
            raise InputError(
                f"{source}: holds {len(found)} objects. Give the workload alone, and apply the others first."
            )
        given = found[0]
    # Through JSON, so that pod templates that are one object, as YAML's anchors make them, become separate.
    manifest = json.loads(json.dumps(ApiClient().sanitize_for_serialization(given)))
    if not isinstance(manifest, dict) or not isinstance(manifest.get("metadata") or {}, dict):
        raise InputError(f"{source}: must be a Kubernetes object, or the name of a .yaml, .yml or .json file.")
    try:
        kind_of(manifest)
        pod_sets(manifest)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    stated = {key: value for key, value in (manifest.get("metadata") or {}).items() if key in _STATED and value}
    return {key: manifest[key] for key in ("apiVersion", "kind", "spec")} | {"metadata": stated}
