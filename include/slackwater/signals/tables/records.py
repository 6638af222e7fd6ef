"""A JSON list of records as a table, for publishers whose download is a reply of their API."""

import json
from itertools import islice
from typing import Any

from slackwater.errors import InputError
from slackwater.signals.tables.reader import MAX_CELLS, frame_of, make_table, row_limit
from slackwater.signals.tables.source import SourceFile
from slackwater.signals.tables.table import Table

MAX_JSON_BYTES = 50_000_000

_INNER_LISTS = ("data", "regions")


def read_records(source: SourceFile, *, nested: bool = False) -> tuple[str, Table]:
    """The key of the list, if it has one, and its records. Values beside the list, or under `meta`, join each row.

    With `nested`, the list may lie deeper, and the fields of a record's objects are columns, as in `intensity.actual`.
    """
    document = _parse(source)
    outer = document if isinstance(document, dict) else {"": document}
    while nested and not _lists(outer) and len(inner := [one for one in outer.values() if isinstance(one, dict)]) == 1:
        outer = {name: value for name, value in outer.items() if isinstance(value, str)} | inner[0]
    lists = _lists(outer)
    if len(lists) != 1:
        raise InputError(f"{source.name}: should hold one list of records, but holds {len(lists) or 'none'}.")
    records = _flattened(outer[lists[0]], source) if nested else outer[lists[0]]
    beside = outer | (outer["meta"] if isinstance(outer.get("meta"), dict) else {})
    shared = {name: value for name, value in beside.items() if isinstance(value, str)}
    names = list(dict.fromkeys(name for record in (*records, shared) for name in record if name))
    if not names:
        raise InputError(f"{source.name}: its records are empty.")
    rows = ([_text(record.get(name, shared.get(name))) for name in names] for record in records)
    frame = frame_of(islice(rows, row_limit(source.name, "record 1", names) + 1), len(names), 1)
    return lists[0], make_table(source.name, [_text(name) for name in names], "record 1", {"record": frame})


def _lists(holder: dict[str, Any]) -> list[str]:
    """The keys that hold a list of records."""
    filled = {name: value for name, value in holder.items() if isinstance(value, list) and value}
    return [name for name, items in filled.items() if all(isinstance(item, dict) for item in items)]


def _flattened(records: list[dict[str, Any]], source: SourceFile) -> list[dict[str, Any]]:
    """A record that holds a list of times or of regions gives a row for each."""
    rows, cells = [], 0
    for record in records:
        fields = _fields(record)
        inner: list[dict[str, Any]] = next((record[name] for name in _lists(record) if name in _INNER_LISTS), [{}])
        if (cells := cells + len(fields) * len(inner)) > MAX_CELLS:
            raise InputError(f"{source.name}: has more than the limit of {MAX_CELLS:,} cells. Split it.")
        rows += [fields | _fields(one) for one in inner]
    return rows


def _fields(record: dict[str, Any]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in record.items():
        fields |= {f"{name}.{part}": one for part, one in value.items()} if isinstance(value, dict) else {name: value}
    return fields


def _parse(source: SourceFile) -> Any:
    if len(source.data) > MAX_JSON_BYTES:
        raise InputError(f"{source.name}: is larger than the limit of {MAX_JSON_BYTES:,} bytes for JSON. Split it.")
    try:
        return json.loads(source.data.decode(), parse_float=str, parse_int=str, parse_constant=str)
    except json.JSONDecodeError as error:
        cut = error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated")
        cause = "it stops before its end. The file seems cut off; download it again" if cut else error.msg
        raise InputError(
            f"{source.name}, line {error.lineno}, column {error.colno}: not valid JSON: {cause}."
        ) from None
    except RecursionError:
        raise InputError(f"{source.name}: its JSON is nested too deeply.") from None


def _text(value: Any) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value)
    return "" if value is None else str(value).encode(errors="replace").decode()
