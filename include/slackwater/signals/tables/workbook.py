"""The rows of a workbook as text. `pandas.read_excel` would turn `#DIV/0!` into a missing value, like `#N/A`."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from typing import Any

from slackwater.errors import InputError
from slackwater.signals.tables.source import SourceFile

_UNCALCULATED = re.compile(rb'<c r="(\w+)"(?![^<>]*t="str")[^<>]*><f[^<>]*>[^<]*</f>(?:<v ?/>|<v></v>)?</c>')


def sheets(source: SourceFile) -> Iterator[tuple[str, Iterator[list[str]]]]:
    """The name and rows of each visible sheet."""
    import openpyxl

    try:
        uncalculated = _uncalculated_cell(source)
        with warnings.catch_warnings(action="ignore"):
            workbook = openpyxl.load_workbook(io.BytesIO(source.data), read_only=True, data_only=True, keep_links=False)
    except Exception as error:  # openpyxl lets through whatever its parsers raise.
        raise _damaged(source, error) from None
    try:
        if uncalculated:
            raise InputError(
                f"{source.name}, cell {uncalculated}: a formula has no saved result. "
                "Open the workbook in a spreadsheet program and save it."
            )
        for sheet in workbook.worksheets:
            if sheet.sheet_state == "visible":
                yield sheet.title, _sheet_rows(source, sheet)
    finally:
        workbook.close()


def _uncalculated_cell(source: SourceFile) -> str | None:
    """Scripts write formulas without results, which openpyxl would give as empty cells."""
    with zipfile.ZipFile(io.BytesIO(source.data)) as archive:
        parts = (archive.read(name) for name in archive.namelist() if name.startswith("xl/worksheets/"))
        return next((found[1].decode() for found in map(_UNCALCULATED.search, parts) if found), None)


def _damaged(source: SourceFile, error: Exception) -> InputError:
    return InputError(f"{source.name}: is not a workbook that can be read ({error}). Save it again as xlsx or CSV.")


def _sheet_rows(source: SourceFile, sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # Some writers state a wrong size, which would cut the data short.
    try:
        for values in sheet.iter_rows(values_only=True):
            yield [_cell_text(value) for value in values]
    except Exception as error:
        raise _damaged(source, error) from None


def _cell_text(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, datetime):  # A workbook keeps days as floats, so 01:00 may come back as 00:59:59.997.
        return (value + timedelta(milliseconds=500)).isoformat(" ", "seconds")
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(value.total_seconds()), 60)
        return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    return str(value)
