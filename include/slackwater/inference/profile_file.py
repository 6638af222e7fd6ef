"""Add one GPU type's figures to a profile, and keep the rest of the file, comments included."""

import fcntl
import io
import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.error import YAMLError

from slackwater.config.document import findings
from slackwater.config.profiles import Performance, Profile, load_profile
from slackwater.errors import InputError
from slackwater.inference.storage import Place
from slackwater.tables.source import to_text


@dataclass(frozen=True)
class ProfileUpdate:
    path: Path
    gpu: str
    workload: str
    gpu_memory_gb: float | None = None
    memory_gb: float | None = None

    def check(self, model: str | None = None) -> None:
        """Refuse now what could not be written after the measurement."""
        Place.at(str(self.path)).check_writable()
        self._text(model, Performance.model_validate({"tokens_per_second": 1, "p95_ms": 1, "warmup": "0"}))

    def write(self, model: str | None, performance: Performance) -> None:
        target = self.path.resolve()
        place = Place.at(str(target))
        with place.guard("written"):
            folder = os.open(target.parent, os.O_RDONLY)
            try:
                # Several GPU types may be measured at once. Some network file systems cannot lock a folder.
                with suppress(OSError):
                    fcntl.flock(folder, fcntl.LOCK_EX)
                draft = target.with_name(f".{target.name}.{os.getpid()}.tmp")
                Place.at(str(draft)).write([self._text(model, performance).encode()])
                if target.exists():
                    shutil.copymode(target, draft)
                draft.replace(target)
            finally:
                os.close(folder)

    def _text(self, model: str | None, performance: Performance) -> str:
        yaml = YAML()
        yaml.preserve_quotes = True
        old = load_profile(self.path) if self.path.exists() else None
        name = (old and old.spelling(self.gpu)) or self.gpu
        settings = self._settings(old, name, model)
        if old and (before := old.on(name)) and before.cold_start is not False and not performance.cold_start:
            # A server that was already up says nothing about its start.
            performance = performance.model_copy(update={"warmup": before.warmup, "cold_start": before.cold_start})
        try:
            kept = old.model_dump(exclude_none=True) if old else {"version": 1}
            Profile.model_validate(kept | settings | {"gpu_types": {name: performance}})
        except ValidationError as error:
            at, cause = next(findings(error.errors()[0]))
            raise InputError(f"{self.path}: {at[0]}: {cause}") from None
        try:
            document: Any = yaml.load(to_text(self.path.read_bytes(), str(self.path))) if old else {"version": 1}
        except YAMLError:
            raise InputError(f"{self.path}: cannot be rewritten. Keep one plain YAML document in it.") from None
        document.update({key: value for key, value in settings.items() if document.get(key) != value})
        entries = document["gpu_types"] = document.get("gpu_types") or {}
        key = next((key for key in entries if str(key).strip() == name), name)  # YAML reads 4090 as a number.
        _replace(entries, key, performance.model_dump(mode="json", exclude_none=True))
        text = io.StringIO()
        yaml.dump(document, text)
        return text.getvalue()

    def _settings(self, old: Profile | None, name: str, model: str | None) -> dict[str, Any]:
        if old is None and self.gpu_memory_gb is None:
            raise InputError(f"{self.path}: a new profile needs --gpu-memory-gb, what the workload needs on each GPU.")
        compared = {"model": model, "workload": self.workload}
        if old and set(old.gpu_types) - {name}:
            for key, value in compared.items():
                if value and (was := getattr(old, key)) not in (None, value):
                    raise InputError(
                        f"{self.path}: its other GPU types were measured with the {key} {was!r}, not {value!r}, "
                        f"so speeds would not compare. Use another file, or remove `{key}` from this one."
                    )
        settings = compared | {"gpu_memory_gb": self.gpu_memory_gb, "memory_gb": self.memory_gb}
        return {key: value for key, value in settings.items() if value is not None}


def _replace(entries: dict[Any, Any], key: Any, figures: dict[str, Any]) -> None:
    """The comment above the next entry hangs on this entry's last line, so it moves to the new last line."""
    old, new = entries.get(key), CommentedMap(figures)
    if old and (comments := old.ca.items.get(list(old)[-1])) and (below := comments[2]):
        below.value = "\n" + below.value.partition("\n")[2]
        new.ca.items[list(new)[-1]] = [None, None, below, None]
    entries[key] = new
