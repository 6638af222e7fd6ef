"""A file or folder, given as a path or an fsspec URL."""

import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from slackwater.batch.inference.stopping import Stopped
from slackwater.common.files import sync_folder
from slackwater.common.redaction import without_secrets
from slackwater.errors import InputError, SlackwaterError


class StorageError(SlackwaterError):
    """A file could not be read or written."""


@dataclass(frozen=True)
class StorageLocation:
    name: str
    """The path or URL without credentials, for messages."""
    fs: Any
    path: str

    @classmethod
    def at(cls, url: str) -> Self:
        name = without_secrets(url)
        if not url.strip():
            raise InputError("a path or URL is empty.")
        try:
            # Another run may have written since a folder was last listed.
            fs, path = url_to_fs(url, use_listings_cache=False) if "://" in url else url_to_fs(url)
        except Exception as error:
            raise InputError(f"{name}: cannot be opened: {_cause(error)}.") from None
        return cls(name, fs, path)

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def is_stream(self) -> bool:
        with self.guard("opened"):
            return self.is_local and (Path(self.path).is_fifo() or Path(self.path).is_char_device())

    def same_as(self, other: "StorageLocation") -> bool:
        if self.is_local and other.is_local:
            return Path(self.path).resolve() == Path(other.path).resolve()
        return type(self.fs) is type(other.fs) and self.path == other.path

    def child(self, name: str) -> Self:
        return replace(self, name=f"{self.name.rstrip('/')}/{name}", path=f"{self.path.rstrip('/')}/{name}")

    @contextmanager
    def guard(self, verb: str) -> Iterator[None]:
        """Turn any fsspec backend's exceptions into a `StorageError` that names this location."""
        try:
            yield
        except (SlackwaterError, Stopped):
            raise
        except Exception as error:
            raise StorageError(f"{self.name}: cannot be {verb}: {_cause(error)}.") from None

    def sizes(self) -> dict[str, int]:
        """The files in this folder, by name. A folder that does not exist has none."""
        with self.guard("listed"), suppress(FileNotFoundError):
            return {entry["name"].rpartition("/")[2]: entry["size"] for entry in self.fs.ls(self.path, detail=True)}
        return {}

    def write(self, chunks: Iterable[bytes]) -> None:
        """Write the file so that it survives a crash once this returns. A crash before that may leave part of it."""
        with self.guard("written"):
            self._make_parent()
            with self.fs.open(self.path, "wb") as file:
                for chunk in chunks:
                    file.write(chunk)
                if self.is_local:
                    file.flush()
                    os.fsync(file.fileno())
            self._sync_parent()

    def publish(self, chunks: Iterable[bytes]) -> None:
        """Write the file under another name and move it into place, so that no reader sees part of it."""
        with self._draft() as draft:
            draft.write(chunks)
            if self.is_local:
                Path(draft.path).replace(self.path)
            else:
                self.fs.mv(draft.path, self.path)
            self._sync_parent()

    def check_writable(self) -> None:
        if self.is_stream:
            raise InputError(f"{self.name}: is a device or a pipe. Name a file.")
        with self._draft() as draft:
            if self.name.endswith("/") or self.fs.isdir(self.path):
                raise InputError(f"{self.name}: is a folder. Name a file.")
            draft.write([])

    @contextmanager
    def _draft(self) -> Iterator[Self]:
        folder, slash, name = self.path.rpartition("/")
        draft = replace(self, path=f"{folder}{slash}.{name[:100]}.{uuid.uuid4().hex[:12]}.tmp")
        try:
            with self.guard("written"):
                yield draft
        finally:
            with suppress(Exception):
                self.fs.rm_file(draft.path)

    def _make_parent(self) -> None:
        # An object store has no folders, and asking for one may create a bucket.
        if not self.fs.async_impl:
            self.fs.makedirs(self.path.rpartition("/")[0] or "/", exist_ok=True)

    def _sync_parent(self) -> None:
        if self.is_local:
            sync_folder(Path(self.path).parent)


def _cause(error: Exception) -> str:
    if isinstance(error, FileNotFoundError):
        return "no such file, folder or bucket"
    return without_secrets(getattr(error, "strerror", None) or str(error) or type(error).__name__).rstrip(".")
