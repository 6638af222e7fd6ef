"""The objects in the files and folders that the command is given."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from slackwater.cli.doctor.findings import Finding
from slackwater.cli.doctor.manifests.parsing import documents
from slackwater.cli.doctor.manifests.values import ManifestFieldError, ManifestObject, ManifestValue
from slackwater.common.text import to_text
from slackwater.errors import InputError

MAX_BYTES = 20_000_000
"""The limit for all files together."""
MAX_FILES = 5_000
_SUFFIXES = (".yaml", ".yml", ".json")
_KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml")


@dataclass
class ManifestFiles:
    objects: list[ManifestObject] = field(default_factory=list)
    faults: list[Finding] = field(default_factory=list)
    """What could not be read. It stops nothing else from being checked."""
    bytes_left: int = MAX_BYTES

    @classmethod
    def read(cls, paths: Iterable[Path]) -> "ManifestFiles":
        files = cls()
        given = list(dict.fromkeys(paths))
        for path in given:
            if path.name in _KUSTOMIZATIONS and len(given) > 1:  # A glob such as *.yaml matched it.
                continue
            before = len(files.objects), len(files.faults)
            if str(path) != "-" and os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on an overlong name)
                files._add_folder(path)
            else:
                files._add(files._documents(path), strict=True)
            if before == (len(files.objects), len(files.faults)):
                files._fault(f"{_name(path)}: holds no Kubernetes object, which would have an apiVersion and a kind.")
        return files

    def _add_folder(self, folder: Path) -> None:
        """A kustomization's patches are partial objects, so they are skipped, as is YAML that is no manifest."""
        found = {path: self._documents(path) for path in _walk(folder)}
        patches = {
            os.path.normpath(path.parent / patch)
            for path, roots in found.items()
            if path.name in _KUSTOMIZATIONS
            for patch in _patches(roots)
        }
        for path, roots in found.items():
            if os.path.normpath(path) not in patches:
                self._add(roots, strict=False)

    def _documents(self, path: Path) -> list[ManifestValue]:
        name = _name(path)
        try:
            with nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as file:
                raw = file.read(self.bytes_left + 1)
        except OSError as error:
            self._fault(f"{name}: cannot be read: {error.strerror}.")
            return []
        if len(raw) > self.bytes_left:
            raise InputError(f"{name}: takes the files past the limit of {MAX_BYTES:,} bytes. Check fewer at once.")
        self.bytes_left -= len(raw)
        try:
            return documents(to_text(raw, name), name)
        except InputError as error:
            self._fault(str(error))
            return []

    def _add(self, roots: Iterable[ManifestValue], strict: bool) -> None:
        for root in roots:
            try:
                self._add_one(root, strict)
            except ManifestFieldError as error:
                self.faults.append(error.result)

    def _add_one(self, root: ManifestValue, strict: bool) -> None:
        if isinstance(root.data, list):
            self._add(root.each(), strict)
        elif not isinstance(root.data, dict):
            return
        elif root["kind"].text().endswith("List") and "items" in root.data:
            self._add(root["items"].each(), strict)
        elif root["kind"] and root["apiVersion"]:
            self.objects.append(ManifestObject.of(root))
        elif strict and root["metadata"] and (root["kind"] or root["apiVersion"] or root["spec"]):
            raise ManifestFieldError(root["apiVersion" if root["kind"] else "kind"], "is required. Add it.")

    def _fault(self, message: str) -> None:
        place, _, cause = message.partition(": ")
        self.faults.append(Finding("problem", place, cause, "unreadable-file"))


def _name(path: Path) -> str:
    return "standard input" if str(path) == "-" else str(path)


def _walk(folder: Path) -> list[Path]:
    found: list[Path] = []
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        paths = (Path(parent, name) for name in sorted(names) if not name.startswith("."))
        found += [path for path in paths if path.suffix.lower() in _SUFFIXES and path.is_file()]
        if len(found) > MAX_FILES:
            raise InputError(f"{folder}: holds more than {MAX_FILES:,} YAML and JSON files. Name a smaller folder.")
    return found


def _patches(roots: list[ManifestValue]) -> Iterator[str]:
    try:
        for root in roots:
            yield from (patch["path"].text() for patch in root["patches"].each())
            yield from (patch.text() for patch in root["patchesStrategicMerge"].each())
    except ManifestFieldError:
        return  # kustomize reports a malformed kustomization itself.
