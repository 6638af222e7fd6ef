"""Find the table in a file: its delimiter or sheets, its header, and the rows that are data."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from slackwater.errors import InputError
from slackwater.signals.tables.instants import looks_like_date
from slackwater.signals.tables.numbers import looks_like_number
from slackwater.signals.tables.source import SourceFile
from slackwater.signals.tables.table import Table, clean, key, show
from slackwater.signals.tables.workbook import sheets

MAX_ROWS = 3_000_000
MAX_COLUMNS = 1_000
MAX_CELLS = 30_000_000
MAX_LINE = 100_000
HEADER_WITHIN = 100
"""The header is looked for in this many lines at the top."""

_SPARE = 4
"""Extra columns read beyond the header's, so that trailing separators pass and extra cells are reported."""
_TOTALS = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt|average|mean)\b", re.IGNORECASE)
_COMMENT = re.compile(r"#(?!#+$|[A-Z/0]+[!?]?$)")
"""A comment line, but not a spreadsheet's ##### or #VALUE!, which mean lost data."""
_DECORATION = re.compile(r"```.*|~~~.*|[-=:+| ]{3,}|\*")
_HEADER_TAGS, _OTHER_TAGS = ("H", "I"), ("C", "H", "T")
"""ISO-NE and AEMO start each line with its kind. Data is D, and the others are comments, headers and trailers."""


class TableHeader(NamedTuple):
    names: list[str]
    data_from: int
    """The index of the first row after the header."""


HeaderFinder = Callable[[Sequence[list[str]]], TableHeader | None]
"""Finds the header among the cleaned rows at the top of a file."""


def header_with(known: Iterable[str], at_least: int = 3) -> HeaderFinder:
    """Finds the first row that has some of these names."""
    keys = {key(name) for name in known}

    def find(rows: Sequence[list[str]]) -> TableHeader | None:
        for index, cells in enumerate(rows):
            if len(keys & {key(cell).removesuffix("utc") for cell in cells}) >= at_least:
                return TableHeader(cells, index + 1)
        return None

    return find


def read_table(source: SourceFile, finders: Sequence[HeaderFinder], expected: str) -> Table:
    """The first finder to find a header wins. `expected` describes a header, for the message if none does."""
    for finder in finders:
        if (table := (_read_workbook if source.is_workbook else _read_text)(source, finder)) is not None:
            return table
    raise InputError(f"{source.name}: no header was found in the first {HEADER_WITHIN} lines. {expected}")


def _find(finder: HeaderFinder, top: Iterable[list[str]]) -> TableHeader | None:
    return finder([[clean(cell) for cell in cells] for cells in top])


def _title(top: Sequence[list[str]], header: TableHeader) -> list[str]:
    return list(filter(None, map(clean, chain.from_iterable(top[: max(header.data_from - 1, 0)]))))


def _read_text(source: SourceFile, finder: HeaderFinder) -> Table | None:
    file, data = source.name, source.data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    data = data.replace(b"\0", b" ")  # pandas would drop the rest of the cell.
    for line, text in enumerate(io.BytesIO(data), 1):
        if len(text) > MAX_LINE:
            raise InputError(f"{file}, line {line}: is longer than the limit of {MAX_LINE:,} characters.")
    if not (found := _layout([text.decode() for text in islice(io.BytesIO(data), HEADER_WITHIN)], finder)):
        return None
    delimiter, names, line, title = found
    place, start = f"line {max(line, 1)}", sum(map(len, islice(io.BytesIO(data), line)))
    # An empty row stands in for the header, and sets the width.
    body = f"{delimiter * (len(names) + _SPARE - 1)}\n".encode() + memoryview(data)[start:]
    if names[0] == "I" and (second := _second_header(body, data[:start].splitlines()[-1])):
        line += body.count(b"\n", 0, second.end())
        raise InputError(f"{file}, line {line}: a second table starts here. Keep one table, with one header.")
    rows = _read_csv(file, body, delimiter, row_limit(file, place, names) + 2, line).iloc[1:]
    del body
    table = replace(make_table(file, names, place, {"line": rows}, delimiter), title=title)
    if len(table) > 1 and not data.endswith(b"\n") and table.lines[-1] == data.count(b"\n") + 1:
        above = next(islice(io.BytesIO(data), table.lines[-2] - 1, None))
        widths = [len(*csv.reader([one.decode()], delimiter=delimiter)) for one in (above, data.rpartition(b"\n")[2])]
        if widths[1] < min(widths[0], len(table.names)):
            raise table.error(len(table) - 1, "stops in mid-row. The file seems cut off.")
    return table


def _second_header(body: bytes, first: bytes) -> re.Match[bytes] | None:
    """AEMO's reports hold several tables, each under a line that starts with I."""
    return next((match for match in re.finditer(rb'\n("?I"?[,;\t|].*)', body) if match[1] != first), None)


def _layout(top: list[str], finder: HeaderFinder) -> tuple[str, list[str], int, list[str]] | None:
    """The delimiter that gives the widest header, that header, the number of its last line, and the title."""
    found = []
    for delimiter in ";\t|,":  # On a tie the comma loses, since it also turns up inside numbers.
        reader = csv.reader(top, delimiter=delimiter, skipinitialspace=True)
        try:
            rows = [(reader.line_num, cells) for cells in reader]
        except csv.Error:
            continue
        if header := _find(finder, (cells for _, cells in rows)):
            line = rows[header.data_from - 1][0] if header.data_from else 0
            found.append((delimiter, header.names, line, _title([cells for _, cells in rows], header)))
    return max(found, key=lambda layout: len(layout[1]), default=None)


def _read_csv(file: str, body: bytes, delimiter: str, limit: int, first_line: int) -> pd.DataFrame:
    """The cells as text, indexed by the line on which each row starts."""

    # pandas would let two stray quotation marks swallow the rows between them.
    quoted = rf'(?<![^{delimiter}\n]) *+"(?:[^"]++|"")*+("(?![^{delimiter}\n]))?'.encode()
    if b'"' in body and (stray := next((cell for cell in re.finditer(quoted, body) if not cell[1]), None)):
        line = first_line + body.count(b"\n", 0, stray.start())
        raise InputError(f"{file}, line {line}: a quotation mark is not closed, or text follows the closing one.")
    try:
        rows = pd.read_csv(
            io.BytesIO(body),
            sep=delimiter,
            header=None,
            nrows=limit,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        wide = re.search(r"line (\d+), saw (\d+)", str(error))
        cause = f", line {int(wide[1]) + first_line - 1}: has {wide[2]} cells, more than the header" if wide else None
        raise InputError(f"{file}{cause or f': cannot be read as CSV ({error})'}.") from None
    heights = np.ones(len(rows), np.int64)
    if body.count(b"\n") + (not body.endswith(b"\n")) > len(rows):
        heights += np.array(["".join(cells).count("\n") for cells in rows.to_numpy()], np.int64)
    return rows.set_axis(first_line + np.cumsum(heights) - heights)


def _read_workbook(source: SourceFile, finder: HeaderFinder) -> Table | None:
    """Sheets with the same header are one table, as where each month has its own."""
    names, header_place, parts = list[str](), "", dict[str, pd.DataFrame]()
    above: list[str] = []
    for title, rows in sheets(source):
        top = list(islice(rows, HEADER_WITHIN))
        if not (header := _find(finder, top)):
            continue
        above += _title(top, header)
        part = f"sheet {show(title)}, row"
        place = f"{part} {max(header.data_from, 1)}"
        names, header_place = names or _trimmed(header.names), header_place or place
        if list(map(key, _trimmed(header.names))) != list(map(key, names)):
            raise InputError(
                f"{source.name}, {place}: this table has other columns than the one at {header_place}. "
                "Keep one of them, or hide the other sheet."
            )
        room = max(row_limit(source.name, place, names) - sum(map(len, parts.values())), 0)
        parts[part] = frame_of(islice(chain(top[header.data_from :], rows), room + 1), len(names), header.data_from + 1)
    return replace(make_table(source.name, names, header_place, parts), title=above) if parts else None


def frame_of(rows: Iterable[list[str]], width: int, first: int) -> pd.DataFrame:
    """Rows numbered from `first`. Whatever lies beyond `width` is put in one more column."""
    cells = [[*row[:width], *[""] * (width - len(row)), "".join(row[width:])] for row in rows]
    return pd.DataFrame(cells, pd.RangeIndex(first, first + len(cells)), range(width + 1), dtype=object)


def row_limit(file: str, header_place: str, names: list[str]) -> int:
    if len(names) > MAX_COLUMNS:
        raise InputError(f"{file}, {header_place}: has more than the limit of {MAX_COLUMNS:,} columns.")
    return min(MAX_ROWS, MAX_CELLS // len(names))


def _trimmed(names: list[str]) -> list[str]:
    return names[: max((index + 1 for index, name in enumerate(names) if name), default=0)]


def make_table(
    file: str, names: list[str], header_place: str, parts: Mapping[str, pd.DataFrame], delimiter: str = ""
) -> Table:
    """Leaves out blank rows, comments, repeated headers and totals. Each part's index holds its line numbers."""
    if sum(map(len, parts.values())) > (limit := row_limit(file, header_place, names)):
        raise InputError(f"{file}: has more than {limit:,} rows, the limit at this width. Split it.")
    names = _trimmed(names)
    frames = list(parts.values())
    kept = [np.flatnonzero(~_fillers(rows, names)) for rows in frames]

    def joined(arrays: Iterable[pd.Series | pd.Index]) -> np.ndarray:
        return np.concatenate([array.to_numpy()[keep] for array, keep in zip(arrays, kept, strict=True)])

    columns = []
    for label in frames[0]:
        index, cells = pd.factorize(joined(rows[label] for rows in frames))
        columns.append((index.astype(np.int32), [clean(text) for text in cells]))
    table = Table(
        file=file,
        names=names,
        texts=[texts for _, texts in columns[: len(names)]],
        codes=[codes for codes, _ in columns[: len(names)]],
        lines=joined(rows.index for rows in frames).astype(np.int32),
        parts=list(parts),
        part_of=np.repeat(np.arange(len(kept), dtype=np.int32), [len(part) for part in kept]),
        header_place=header_place,
        delimiter=delimiter,
    )
    # Skipping such a row could hide that its units are not the ones assumed.
    if len(table) and not any(looks_like_date(texts[0]) or looks_like_number(texts[0]) for _, texts in columns):
        raise table.error(0, "has no time and no number. If it is a row of units or a second header, remove it.")
    for count, (codes, texts) in reversed(list(enumerate(columns, 1))[len(names) :]):
        if (filled := np.array(list(map(bool, texts)), bool)[codes]).any():
            hint = f" A cell that holds {delimiter!r} needs quotation marks." if delimiter else ""
            raise table.error(int(filled.argmax()), f"has {count} cells, but the header {len(names)}.{hint}")
    return table


def _fillers(rows: pd.DataFrame, names: list[str]) -> np.ndarray:
    """A mask of blank rows, comments, totals and repeated headers. Only rows with an odd first cell are examined."""
    codes, firsts = pd.factorize(rows[0].to_numpy())
    odd = np.array([not text or text in names or _is_remark(text) for text in map(clean, firsts)], bool)[codes]
    odd[odd] = [_is_filler([clean(cell) for cell in cells], names) for cells in rows[odd].to_numpy()]
    if names[0].upper() in _HEADER_TAGS:
        odd |= np.isin([clean(text) for text in firsts], _OTHER_TAGS)[codes]
    return odd


def _is_remark(text: str) -> bool:
    return bool(_COMMENT.match(text) or _TOTALS.match(text) or _DECORATION.fullmatch(text))


def _is_filler(cells: list[str], names: list[str]) -> bool:
    first = next(filter(None, cells), "")
    return not any(map(looks_like_date, cells)) if _is_remark(first) else not first or _trimmed(cells) == names
