"""Write kustomize bases to a folder atomically, never overwriting a file that someone else wrote."""

import hashlib
import os
import re
import secrets
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import yaml

from slackwater.clusters.manifests.base import KustomizeBase, ManifestFiles
from slackwater.errors import InputError

FIRST_TIME = "first-time"
_HEADER = "# Written by `slackwater render`. Change fleet.yaml, or patch this from an overlay. Checksum: "
_LARGEST_BYTES = 10_000_000


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        """Kubernetes would read `1e3` as a number and `y` as true, which this library leaves unquoted."""
        style = "|" if "\n" in text else '"' if re.fullmatch(r"[-+.]?\d[\w.+-]*|[ynYN]", text) else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def base_texts(site: str, base: KustomizeBase) -> dict[str, str]:
    """The text of each file, by its path below the folder."""
    return _kustomization(site, base.files) | _kustomization(f"{site}/{FIRST_TIME}", base.first_time)


def _kustomization(folder: str, files: ManifestFiles) -> dict[str, str]:
    if not files:
        return {}
    index = {"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization", "resources": list(files)}
    return {
        f"{folder}/{name}": _with_checksum(f"{folder}/{name}", yaml.dump_all(objects, Dumper=_Dumper, sort_keys=False))
        for name, objects in (files | {"kustomization.yaml": [index]}).items()
    }


def _with_checksum(name: str, body: str) -> str:
    """Prepend the checksum header. It covers the path, so a copy kept elsewhere counts as the user's file."""
    return f"{_HEADER}{hashlib.sha256((name + body).encode()).hexdigest()[:16]}\n{body}"


def _our_text(out: Path, name: str) -> str | None:
    """The file's text if it is unedited since we wrote it, else None. Git may have changed its line endings."""
    path = out / name
    if path.is_symlink() or not path.is_file() or path.stat().st_size > _LARGEST_BYTES:
        return None
    text = path.read_text("utf-8-sig", errors="replace")
    return text if text == _with_checksum(name, text.partition("\n")[2]) else None


def write_folder(out: Path, texts: Mapping[str, str], sites: Iterable[str] | None = None) -> list[str]:
    """Write the files. Deletes and returns those once written for `sites` (default: any) and now obsolete."""
    try:
        before = {name: _our_text(out, name) for name in texts if os.path.lexists(out / name)}
        if taken := [name for name, text in before.items() if text is None]:
            raise InputError(
                f"{out}: {', '.join(taken[:5])} was not written by `slackwater render`, or has been edited since. "
                "Move it away, and keep your changes in a kustomize overlay. Nothing was written."
            )
        stale = [name for name in _present(out, sites) if name not in texts and _our_text(out, name)]
        _swap(out, {name: text for name, text in texts.items() if text != before.get(name)}, stale)
    except OSError as error:
        raise InputError(f"{error.filename or out}: cannot be written: {error.strerror}. Nothing changed.") from None
    return stale


def _present(out: Path, sites: Iterable[str] | None) -> list[str]:
    patterns = [f"{site}/{below}*.yaml" for site in sites or ["*"] for below in ("", f"{FIRST_TIME}/")]
    return sorted(path.relative_to(out).as_posix() for pattern in patterns for path in out.glob(pattern))


def _swap(out: Path, texts: Mapping[str, str], stale: list[str]) -> None:
    """Write temporary files, then rename them into place. Any failure rolls every step back."""
    mark = secrets.token_hex(4)

    def beside(name: str, what: str) -> Path:
        return (out / name).with_name(f".{Path(name).name}.{mark}.{what}")

    with ExitStack() as undo:
        for name, text in texts.items():
            for folder in reversed([parent for parent in (out / name).parents if not parent.exists()]):
                folder.mkdir()
                undo.callback(folder.rmdir)
            undo.callback(beside(name, "new").unlink, missing_ok=True)
            beside(name, "new").write_text(text, "utf-8", newline="\n")
        replaced = [name for name in (*texts, *stale) if (out / name).exists()]
        for name in replaced:
            (out / name).rename(beside(name, "old"))
            undo.callback(beside(name, "old").replace, out / name)
        for name in texts:
            beside(name, "new").rename(out / name)
            undo.callback((out / name).unlink)
        undo.pop_all()
    for name in replaced:
        beside(name, "old").unlink()
    for folder in sorted({(out / name).parent for name in stale}, reverse=True):
        with suppress(OSError):  # It still holds something.
            folder.rmdir()
