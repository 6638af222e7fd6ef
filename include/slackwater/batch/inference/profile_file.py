"""Add one GPU type's figures to a profile, and keep the rest of the file, comments included."""

import fcntl
import os
import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from slackwater.batch.inference.storage import StorageLocation
from slackwater.common.fields import findings
from slackwater.common.text import to_text
from slackwater.config.editing import with_value
from slackwater.config.profiles import Performance, Profile, load_profile
from slackwater.errors import InputError


@dataclass(frozen=True)
class ProfileUpdate:
    path: Path
    gpu: str
    workload: str
    gpu_memory_gb: float | None = None
    memory_gb: float | None = None

    def check(self, model: str | None = None) -> None:
        """Fail before the measurement if its result could not be written."""
        StorageLocation.at(str(self.path)).check_writable()
        self._text(model, Performance.model_validate({"tokens_per_second": 1, "p95_ms": 1, "warmup": "0"}))

    def write(self, model: str | None, performance: Performance) -> None:
        target = self.path.resolve()
        location = StorageLocation.at(str(target))
        with location.guard("written"):
            folder = os.open(target.parent, os.O_RDONLY)
            try:
                # Several GPU types may be measured at once. Some network file systems cannot lock a folder.
                with suppress(OSError):
                    fcntl.flock(folder, fcntl.LOCK_EX)
                draft = target.with_name(f".{target.name}.{os.getpid()}.tmp")
                StorageLocation.at(str(draft)).write([self._text(model, performance).encode()])
                if target.exists():
                    shutil.copymode(target, draft)
                draft.replace(target)
            finally:
                os.close(folder)

    def _text(self, model: str | None, performance: Performance) -> str:
        old = load_profile(self.path) if self.path.exists() else None
        name = (old and old.spelling(self.gpu)) or self.gpu
        settings = self._settings(old, name, model)
        if old and (before := old.on(name)) and before.cold_start is not False and not performance.cold_start:
            # A server that was already up says nothing about its start.
            performance = performance.model_copy(update={"warmup": before.warmup, "cold_start": before.cold_start})
        kept: dict[str, Any] = old.model_dump(exclude_none=True) if old else {"version": 1}
        figures = performance.model_dump(mode="json", exclude_none=True)
        try:
            expected = Profile.model_validate(
                kept | settings | {"gpu_types": kept.get("gpu_types", {}) | {name: figures}}
            )
        except ValidationError as error:
            at, cause = next(findings(error.errors()[0]))
            raise InputError(f"{self.path}: {at[0]}: {cause}") from None
        text = to_text(self.path.read_bytes(), str(self.path)) if old else "version: 1\n"
        with suppress(yaml.YAMLError, InputError):
            for key, value in settings.items():
                text = text if kept.get(key) == value else with_value(text, (key,), value)
            if _profile_in(text := with_value(text, ("gpu_types", name), figures)) == expected:
                return text
        raise InputError(f"{self.path}: cannot be rewritten. Keep one plain YAML document in it, with no anchors.")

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


def _profile_in(text: str) -> Profile:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "profile.yaml").write_text(text, "utf-8")
        return load_profile(path)
