"""A JSON list of records as a table, for publishers whose download is a reply of their API."""

import json
from itertools import islice
from typing import Any

from slackwater.errors import InputError
from slackwater.signals.tables.reader import frame_of, make_table, row_limit
from slackwater.signals.tables.source import SourceFile
from slackwater.signals.tables.table import Table

MAX_JSON_BYTES = 50_000_000


def read_records(source: SourceFile) -> tuple[str, Table]:
    """The key of the list, if it has one, and its records. Values beside the list, or under `meta`, join each row."""
    document = _parse(source)
    outer = document if isinstance(document, dict) else {"": document}
    lists = [name for name, value in outer.items() if isinstance(value, list) and value and _all_records(value)]
    if len(lists) != 1:
        raise InputError(f"{source.name}: should hold one list of records, but holds {len(lists) or 'none'}.")
    records = outer[lists[0]]
    beside = outer | (outer["meta"] if isinstance(outer.get("meta"), dict) else {})
    shared = {name: value for name, value in beside.items() if isinstance(value, str)}
    names = list(dict.fromkeys(name for record in (*records, shared) for name in record if name))
    if not names:
        raise InputError(f"{source.name}: its records are empty.")
    rows = ([_text(record.get(name, shared.get(name))) for name in names] for record in records)
    frame = frame_of(islice(rows, row_limit(source.name, "record 1", names) + 1), len(names), 1)
    return lists[0], make_table(source.name, [_text(name) for name in names], "record 1", {"record": frame})


def _all_records(items: list[Any]) -> bool:
    return all(isinstance(item, dict) for item in items)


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
