"""A user's file as bytes or text: unpacked, bounded in size, and decoded."""

import gzip
import io
import re
import zipfile
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Self

from slackwater.common.text import NotTextError, to_text
from slackwater.errors import InputError

MAX_BYTES = 300_000_000
"""The limit on a file's size, both before and after decompression."""

_ZIP, _GZIP = b"PK\x03\x04", b"\x1f\x8b"


@dataclass(frozen=True)
class SourceFile:
    """An input file's content. Its format is detected from its bytes, never from its name."""

    name: str
    data: bytes
    """A workbook, or UTF-8 with no byte-order mark."""

    @classmethod
    def read(cls, path: Path | str) -> Self:
        name = str(path)
        try:
            with Path(path).open("rb") as file:
                data = _bounded(file, name)
        except OSError as error:
            raise InputError(f"{name}: cannot be read: {error.strerror}.") from None
        try:
            data = _unpack(data, name)
        except (OSError, EOFError, zlib.error, zipfile.BadZipFile, RuntimeError) as error:
            raise InputError(f"{name}: cannot be unpacked; it is damaged, cut off or locked ({error}).") from None
        if not data.startswith(_ZIP):
            try:
                data = to_text(data, name).encode()
            except NotTextError as error:
                raise InputError(f"{error} Save it as CSV, or as xlsx with no password; not as .xls.") from None
        if not data or data.isspace():
            raise InputError(f"{name}: is empty.")
        return cls(name, data)

    @property
    def is_workbook(self) -> bool:
        return self.data.startswith(_ZIP)

    @cached_property
    def is_json(self) -> bool:
        return re.match(rb'\s*(\{\s*["}]|\[\s*[{\]])', self.data[:4096]) is not None


def _too_large(name: str) -> InputError:
    return InputError(f"{name}: holds more than the limit of {MAX_BYTES:,} bytes. Split it.")


def _bounded(file: IO[bytes] | gzip.GzipFile, name: str) -> bytes:
    buffer = io.BytesIO()
    while block := file.read(1 << 20):
        buffer.write(block)
        if buffer.tell() > MAX_BYTES:
            raise _too_large(name)
    return buffer.getvalue()


def _unpack(data: bytes, name: str) -> bytes:
    if data.startswith(_GZIP):
        data = _bounded(gzip.GzipFile(fileobj=io.BytesIO(data)), name)
    if data.startswith(_ZIP):
        data = _unzip(data, name)
    if data.startswith(_ZIP):  # ERCOT's archives hold a workbook.
        data = _unzip(data, name)
    return data


def _unzip(data: bytes, name: str) -> bytes:
    """The archive's one file, or the archive itself if it is a workbook."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise _too_large(name)
        members = [member for member in archive.namelist() if not re.search(r"/$|^__MACOSX/", member)]
        if "[Content_Types].xml" in members:
            return data
        if "mimetype" in members:
            raise InputError(f"{name}: is an OpenDocument file. Save it as CSV or xlsx.")
        if len(members) != 1:
            raise InputError(f"{name}: is an archive of {len(members)} files. Unpack it, and name one of them.")
        with archive.open(members[0]) as file:
            return _bounded(file, name)
