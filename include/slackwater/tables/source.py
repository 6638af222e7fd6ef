"""A user's file as bytes or text: unpacked, bounded in size, and decoded."""

import codecs
import gzip
import io
import re
import zipfile
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Self

from slackwater.errors import InputError

MAX_BYTES = 300_000_000
"""Holds for the file, and again for what it unpacks to."""

_ZIP, _GZIP = b"PK\x03\x04", b"\x1f\x8b"
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_FOREIGN = {
    b"\xd0\xcf\x11\xe0": "an old (.xls) or password-protected workbook",
    b"%PDF": "a PDF file",
    b"PAR1": "a Parquet file",
    b"SQLite format": "an SQLite database",
    b"\xfd7zXZ": "packed with xz",
    b"BZh9": "packed with bzip2",
    b"\x28\xb5\x2f\xfd": "packed with zstd",
}
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{3}|[\x81\x8d\x8f\x90\x9d]")


@dataclass(frozen=True)
class Source:
    """What a file holds is told from its bytes, never from its name."""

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
            _refuse_foreign(data, name)
            data = to_utf8(data, name)
        if not data or data.isspace():
            raise InputError(f"{name}: is empty.")
        return cls(name, data)

    @property
    def is_workbook(self) -> bool:
        return self.data.startswith(_ZIP)

    @cached_property
    def is_json(self) -> bool:
        return re.match(rb'\s*(\{\s*["}]|\[\s*[{\]])', self.data[:4096]) is not None

    def lines(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(io.BytesIO(self.data), encoding="utf-8", newline="")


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


def _refuse_foreign(data: bytes, name: str) -> None:
    for magic, kind in _FOREIGN.items():
        if data.startswith(magic):
            raise InputError(f"{name}: is {kind}. Save it as CSV or xlsx.")


def to_utf8(data: bytes, name: str) -> bytes:
    """Text saved as UTF-8, UTF-16, UTF-32 or Windows-1252. Other code pages cannot be told apart, and are refused."""
    if wide := _wide_encoding(data):
        try:
            data = data.decode(wide).encode()
        except UnicodeError:
            raise InputError(f"{name}: is not text, or is {wide.upper()} that was cut off.") from None
    # Files joined end to end have a mark at the start of each part.
    data = data.replace(codecs.BOM_UTF8, b"").rstrip(b"\x1a\x00")
    if data.isascii() or _is_utf8(data):
        return data
    return b"".join(_line_to_utf8(line, number, name) for number, line in enumerate(data.splitlines(True), 1))


def _wide_encoding(data: bytes) -> str | None:
    if marked := next((encoding for mark, encoding in _MARKS if data.startswith(mark)), None):
        return marked
    even, odd = data[0:200:2], data[1:200:2]
    if odd.count(0) > len(odd) / 2 and 0 not in even:
        return "utf-16-le"
    return "utf-16-be" if even.count(0) > len(even) / 2 and 0 not in odd else None


def _is_utf8(data: bytes) -> bool:
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        for at in range(0, len(data), 1 << 20):
            decoder.decode(data[at : at + (1 << 20)])
        decoder.decode(b"", final=True)
    except UnicodeDecodeError:
        return False
    return True


def _line_to_utf8(line: bytes, number: int, name: str) -> bytes:
    try:
        line.decode()
    except UnicodeDecodeError:
        if _NOT_WESTERN.search(line):
            raise InputError(
                f"{name}, line {number}: the encoding is not UTF-8, UTF-16 or Windows-1252. Save the file as UTF-8."
            ) from None
        return line.decode("cp1252").encode()
    return line
