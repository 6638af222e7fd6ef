"""A backup's file: gzip around lines of JSON.

The first line is the header. Each table is a `TableHeading`, then an array for each row. The last line holds the
SHA-256 of all the lines before it.
"""

import gzip
import hashlib
import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from pydantic import AwareDatetime, BaseModel, ValidationError

from slackwater.common.files import replacing
from slackwater.errors import InputError, SlackwaterError

FORMAT = 1
LONGEST_LINE = 64 << 20
_BATCH_BYTES = 256 << 10
_OPENING = b'{"slackwater_backup":'
_encode = json.JSONEncoder(separators=(",", ":")).encode


class BackupHeader(BaseModel, frozen=True):
    slackwater_backup: int = FORMAT
    revision: str
    """The version of the schema."""
    made_at: AwareDatetime


class TableHeading(BaseModel, frozen=True):
    table: str
    columns: list[str]


class DamagedBackupError(InputError):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{path}: is damaged: {cause}. Nothing was restored.")


class BackupWriter:
    def __init__(self, file: gzip.GzipFile) -> None:
        self._file, self._digest = file, hashlib.sha256()

    def begin(self, what: BackupHeader | TableHeading) -> None:
        self._write([what.model_dump_json()])

    def add(self, rows: Iterable[Sequence[Any]]) -> None:
        self._write([_encode(tuple(row)) for row in rows])

    def end(self) -> None:
        self._file.write(_last_line(self._digest.hexdigest()))

    def _write(self, lines: list[str]) -> None:
        if max(map(len, lines), default=0) >= LONGEST_LINE:
            raise SlackwaterError(f"The store has a row of over {LONGEST_LINE >> 20} MiB. No backup was written.")
        data = "".join(f"{line}\n" for line in lines).encode()
        self._digest.update(data)
        self._file.write(data)


@contextmanager
def writing(path: Path, header: BackupHeader) -> Iterator[BackupWriter]:
    """Write a backup atomically, readable only by its owner."""
    try:
        with replacing(path, 0o600) as raw, gzip.GzipFile("", "wb", compresslevel=4, fileobj=raw, mtime=0) as file:
            writer = BackupWriter(file)
            writer.begin(header)
            yield writer
            writer.end()
    except OSError as error:
        raise SlackwaterError(f"{path}: cannot be written: {error.strerror}. No backup was written.") from None


def read_header(path: Path) -> BackupHeader:
    with _opened(path) as file:
        line = file.readline(4096)
    if not line.startswith(_OPENING):
        raise InputError(f"{path}: is not a file that `slackwater store backup` wrote.")
    try:
        if (found := json.loads(line)["slackwater_backup"]) != FORMAT:
            raise InputError(f"{path}: has format {found}, and this release reads {FORMAT}. Upgrade Slackwater.")
        return BackupHeader.model_validate_json(line)
    except (json.JSONDecodeError, UnicodeError, ValidationError):
        raise DamagedBackupError(path, "its first line cannot be read") from None


def count_rows(path: Path) -> dict[str, int]:
    """The number of rows in each table. Reads the whole file, and raises unless it is intact."""
    counts: dict[str, int] = {}
    for heading, lines in _batches(path):
        counts[heading.table] = counts.get(heading.table, 0) + len(lines)
    return counts


def read_rows(path: Path) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    """Batches of rows, each with its table. Damage may show only after the last."""
    for heading, lines in _batches(path):
        try:
            rows = [dict(zip(heading.columns, row, strict=True)) for row in json.loads(b"[%b]" % b",".join(lines))]
        except (ValueError, TypeError):
            raise DamagedBackupError(path, f"a row of {heading.table} cannot be read") from None
        yield heading.table, rows


def _batches(path: Path) -> Iterator[tuple[TableHeading, list[bytes]]]:
    """Batches of lines, each with its table's header. An empty table yields one empty batch."""
    heading, size = None, 0
    rows: list[bytes] = []
    for line in _lines(path):
        if heading and (size > _BATCH_BYTES or not line.startswith(b"[")):
            yield heading, rows
            rows, size = [], 0
        if heading and line.startswith(b"["):
            rows.append(line)
            size += len(line)
            continue
        try:
            heading = TableHeading.model_validate_json(line)
        except ValidationError:
            raise DamagedBackupError(path, "a line is neither a table nor a row") from None
    if heading:
        yield heading, rows


def _lines(path: Path) -> Iterator[bytes]:
    """The lines between the header and the checksum, which is verified at the end."""
    with _opened(path) as file:
        digest = hashlib.sha256(file.readline(LONGEST_LINE))
        while (line := file.readline(LONGEST_LINE)) and not line.startswith(b'{"sha256":'):
            digest.update(line)
            yield line
        if not line:
            raise DamagedBackupError(path, "it is cut short")
        if line != _last_line(digest.hexdigest()) or file.read(1):
            raise DamagedBackupError(path, "its checksum does not match")


def _last_line(digest: str) -> bytes:
    return f'{{"sha256":"{digest}"}}\n'.encode()


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes] | gzip.GzipFile]:
    """Open a backup, whether it is gzipped or has been decompressed."""
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path}: is not a plain file.")
        with path.open("rb") as raw:
            yield gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
    except EOFError:
        raise DamagedBackupError(path, "it is cut short") from None
    except (gzip.BadGzipFile, zlib.error):
        raise DamagedBackupError(path, "it cannot be unpacked") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None
