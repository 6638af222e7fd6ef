"""Find the table in a file: its delimiter or sheets, its header, and the rows that are data."""

import re
from array import array
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, count, islice
from typing import NamedTuple

import numpy as np

from slackwater.errors import InputError
from slackwater.tables.instants import looks_like_date
from slackwater.tables.numbers import looks_like_number
from slackwater.tables.rows import DELIMITERS, Row, first_rows, sheets, text_rows
from slackwater.tables.source import Source
from slackwater.tables.table import Table, clean, key, show

MAX_ROWS = 3_000_000
MAX_COLUMNS = 1_000
MAX_CELLS = 30_000_000
HEADER_WITHIN = 100
"""The header is looked for in this many lines at the top."""

_BATCH = 200
_TOTALS = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt|average|mean)\b", re.IGNORECASE)
_COMMENT = re.compile(r"#(?!#+$|[A-Z/0]+[!?]?$)")
"""Not a spreadsheet's ##### or #VALUE!, which stand for lost data."""
_DECORATION = re.compile(r"```.*|~~~.*|[-=:+| ]{3,}")


class Header(NamedTuple):
    names: list[str]
    data_from: int
    """The index of the first row after the header."""


HeaderFinder = Callable[[Sequence[list[str]]], Header | None]
"""Given the cleaned rows at the top of a file."""


def header_with(known: Iterable[str], at_least: int = 3) -> HeaderFinder:
    """Finds the first row that has some of these names."""
    keys = {key(name) for name in known}

    def find(rows: Sequence[list[str]]) -> Header | None:
        for index, cells in enumerate(rows):
            if len(keys & {key(cell).removesuffix("utc") for cell in cells}) >= at_least:
                return Header(cells, index + 1)
        return None

    return find


def read_table(source: Source, finders: Sequence[HeaderFinder], expected: str) -> Table:
    """The first finder to find a header wins. `expected` describes a header, for the message if none does."""
    for finder in finders:
        if (table := (_read_workbook if source.is_workbook else _read_text)(source, finder)) is not None:
            return table
    raise InputError(f"{source.name}: no header was found in the first {HEADER_WITHIN} lines. {expected}")


def _find(finder: HeaderFinder, top: Sequence[Row]) -> Header | None:
    return finder([[clean(cell) for cell in cells] for _, cells in top])


def _read_text(source: Source, finder: HeaderFinder) -> Table | None:
    found = []
    for delimiter in DELIMITERS:
        top = first_rows(source, delimiter, HEADER_WITHIN)
        if header := _find(finder, top):
            found.append(
                (len(header.names), delimiter, header, top[header.data_from - 1][0] if header.data_from else 0)
            )
    if not found:
        return None
    # On a tie the comma loses, since it also turns up inside numbers.
    _, delimiter, header, line = max(found, key=lambda candidate: (candidate[0], candidate[1] != ","))
    builder = TableBuilder(source.name, header.names, f"line {max(line, 1)}", delimiter)
    builder.add("line", text_rows(source, delimiter, after=line))
    if not source.data.endswith((b"\n", b"\r")):
        builder.refuse_cut_off()
    return builder.build()


def _read_workbook(source: Source, finder: HeaderFinder) -> Table | None:
    """Sheets with the same header are one table, as where each month has its own."""
    builder = None
    for title, rows in sheets(source):
        top = list(islice(rows, HEADER_WITHIN))
        if not (header := _find(finder, top)):
            continue
        part = f"sheet {show(title)}, row"
        place = f"{part} {max(header.data_from, 1)}"
        builder = builder or TableBuilder(source.name, header.names, place)
        if list(map(key, _trimmed(header.names))) != list(map(key, builder.names)):
            raise InputError(
                f"{source.name}, {place}: this table has other columns than the one at {builder.header_place}. "
                "Keep one of them, or hide the other sheet."
            )
        builder.add(part, chain(top[header.data_from :], rows))
    return builder.build() if builder else None


def _trimmed(names: list[str]) -> list[str]:
    return names[: max((index + 1 for index, name in enumerate(names) if name), default=0)]


class TableBuilder:
    """Gathers rows into a `Table`, leaving out blank rows, comments, repeated headers and totals."""

    def __init__(self, file: str, names: list[str], header_place: str, delimiter: str = "") -> None:
        self.file, self.names, self.header_place, self.delimiter = file, _trimmed(names), header_place, delimiter
        if len(self.names) > MAX_COLUMNS:
            raise InputError(f"{file}, {header_place}: has more than the limit of {MAX_COLUMNS:,} columns.")
        self._known: list[dict[str, int]] = [defaultdict(count().__next__) for _ in self.names]
        self._codes = [array("i") for _ in self.names]
        self._lines = array("i")
        self._parts: list[str] = []
        self._part_of = array("i")
        self._seen = 0
        self._widths: deque[int] = deque(maxlen=2)

    def add(self, part: str, rows: Iterable[Row]) -> None:
        self._parts.append(part)
        rows = iter(rows)
        limit = min(MAX_ROWS, MAX_CELLS // len(self.names))
        while batch := list(islice(rows, _BATCH)):
            self._seen += len(batch)
            if self._seen > limit:
                raise InputError(f"{self.file}: has more than {limit:,} rows, the limit at this width. Split it.")
            if not self._is_regular(batch) and not (batch := list(self._data_rows(part, batch))):
                continue
            lines, cells = zip(*batch, strict=True)
            self._lines.extend(lines)
            self._part_of.extend([len(self._parts) - 1] * len(lines))
            for known, codes, texts in zip(self._known, self._codes, zip(*cells, strict=True), strict=True):
                codes.extend(map(known.__getitem__, texts))

    def _is_regular(self, batch: list[Row]) -> bool:
        """Whether the rows need no closer look: each is as wide as the header and starts with a digit."""
        width = len(self.names)
        regular = bool(self._widths) and all(len(cells) == width and "0" <= cells[0] < ":" for _, cells in batch)
        if regular:
            self._widths.append(width)
        return regular

    def _data_rows(self, part: str, rows: Iterable[Row]) -> Iterator[Row]:
        width = len(self.names)
        for line, cells in rows:
            if self._is_filler(cells):
                continue
            if not self._widths:
                self._refuse_second_header(part, line, cells)
            self._widths.append(len(cells))
            if len(cells) == width:
                yield line, cells
            elif any(map(clean, cells[width:])):
                hint = f" A cell that holds {self.delimiter!r} needs quotation marks." if self.delimiter else ""
                raise InputError(f"{self.file}, {part} {line}: has {len(cells)} cells, but the header {width}.{hint}")
            else:
                yield line, cells[:width] + [""] * (width - len(cells))

    def _is_filler(self, cells: list[str]) -> bool:
        first = next(filter(None, map(clean, cells)), "")
        if not first:
            return True
        if _COMMENT.match(first) or _TOTALS.match(first) or _DECORATION.fullmatch(first):
            return not any(looks_like_date(clean(cell)) for cell in cells)
        return first in self.names and _trimmed([clean(cell) for cell in cells]) == self.names

    def _refuse_second_header(self, part: str, line: int, cells: list[str]) -> None:
        """Skipping such a row could hide that its units are not the ones assumed."""
        if not any(looks_like_date(text) or looks_like_number(text) for text in map(clean, cells)):
            raise InputError(
                f"{self.file}, {part} {line}: has no time and no number. "
                "If it is a row of units or a second header, remove it."
            )

    def refuse_cut_off(self) -> None:
        if self._widths and self._widths[-1] < min(self._widths[0], len(self.names)):
            raise InputError(f"{self.file}, line {self._lines[-1]}: stops in mid-row. The file seems cut off.")

    def build(self) -> Table:
        return Table(
            file=self.file,
            names=self.names,
            texts=[[clean(text) for text in known] for known in self._known],
            codes=[np.array(codes, np.int32) for codes in self._codes],
            lines=np.array(self._lines, np.int32),
            parts=self._parts,
            part_of=np.array(self._part_of, np.int32),
            header_place=self.header_place,
            delimiter=self.delimiter,
        )
