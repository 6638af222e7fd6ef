"""Parse the time formats that files use, and convert local times to UTC. Instants are epoch seconds."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache
from itertools import chain
from typing import Literal, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from slackwater.signals.tables.table import CellError, Column, show

DateOrder = Literal["dmy", "mdy"]
Seconds = NDArray[np.int64]

ABSENT = np.iinfo(np.int64).min
"""The sentinel for an empty cell's time, and for a missing UTC offset."""
FIRST_YEAR, LAST_YEAR = 1971, 2199

_WRITE_ISO = "Write dates like 2026-03-01."
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SECOND = timedelta(seconds=1)
_NAIVE_EPOCH = _EPOCH.replace(tzinfo=None)
_MONTHS = "january february march april may june july august september october november december"
_DATE = (
    r"(?:[a-z]{3,9},? )??"
    r"(?P<a>\d{4}|\d{1,2}|[a-z]{3,9})(?P<sep>[-/. ])\s?(?P<b>\d{1,2}|[a-z]{3,9})(?:[-/., ]\s?)(?P<c>\d{4}|\d{1,2})"
)
_CLOCK = (
    r"(?P<hour>\d{1,2})(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,]\d+)?)?|(?= ?[ap]))(?: ?(?P<half>[ap])\.?m\.?)?"
)
_ZONE = r"\(?(?P<zone>z|(?:utc|gmt)?(?P<sign>[-+])(?P<zh>\d{1,2})(?::?(?P<zm>[0-5]\d))?|[a-z]{3,4})\)?"
_SPELT = re.compile(rf"{_DATE}(?:(?:t|,? |_){_CLOCK}(?: ?{_ZONE})?)?", re.ASCII)
_STARTS_AS_DATE = re.compile(rf"{_DATE}(?!\d)|\d{{8}}t\d{{4}}|1\d{{9}}(\d{{3}})?$", re.ASCII)
_ISO = re.compile(
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d([.,]\d+)?)?(Z|[-+]\d\d(:?[0-5]\d)?)?|\d{8}T\d{4,6}(Z|[-+]\d{4})?"
)
_UNIX = re.compile(r"(\d{10})(\d{3}|\.\d+)?", re.ASCII)
_TIME_WORD = "(?:interval|period|hour|date|time|stamp|start|begin|beginning|end|ending)"
_NAMED_CLOCK = re.compile(
    rf"(?<![a-z]){_TIME_WORD}*(?:utc|gmt){_TIME_WORD}*(?![a-z])"
    r"(?: ?(?P<sign>[-+]) ?(?P<hours>1[0-4]|0?\d)(?::?(?P<minutes>[0-5]\d))?(?!\d)|(?! ?[-+] ?\d))",
    re.ASCII,
)
# CST, IST and BST are left out: each names several zones.
_ZONE_HOURS = {"z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "mez": 1, "mesz": 2}
_ZONE_HOURS |= {"est": -5, "edt": -4, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}


class LocalTimes(NamedTuple):
    """Local times, as epoch seconds if they were UTC, and their UTC offsets."""

    wall: Seconds
    offset: Seconds

    @property
    def naive(self) -> NDArray[np.bool_]:
        return np.asarray((self.wall != ABSENT) & (self.offset == ABSENT))


def looks_like_date(text: str) -> bool:
    return _STARTS_AS_DATE.match(_folded(text)) is not None


def says_utc(column: Column) -> bool:
    return named_clock(column) is UTC


def named_clock(column: Column) -> tzinfo | None:
    """UTC, or an offset from it, if the column's name has one: `HourUTC`, `time (GMT+1)`."""
    words = re.sub(r"(?<=[a-z])(?=UTC|GMT|Utc)|(?<=UTC|GMT)(?=[A-Z][a-z])", " ", column.name)
    if not (match := _NAMED_CLOCK.search(_folded(words))):
        return None
    ahead = timedelta(hours=int(match["hours"] or 0), minutes=int(match["minutes"] or 0))
    return timezone(-ahead if match["sign"] == "-" else ahead) if ahead else UTC


def instants(column: Column, *, required: bool = True, zone: tzinfo | None = None) -> Seconds:
    """Parse a column into instants. Each time needs an offset, unless the name says UTC or `zone` is given."""
    read = local_times(column, required=required)
    zone = UTC if says_utc(column) else zone
    if zone is None:
        column.refuse(read.naive, "has no time zone. Add Z for UTC, or an offset, or put (UTC) in the column's name.")
    early, late = candidates(read, zone or UTC)
    column.refuse(early > late, f"does not exist in {zone}: the clocks went forward. Add the offset.")
    column.refuse(early < late, f"happened twice in {zone}: the clocks went back. Add the offset.")
    return early


def local_times(
    column: Column,
    order: DateOrder | None = None,
    *,
    required: bool = True,
    fix: str = _WRITE_ISO,
) -> LocalTimes:
    """Parse a column into local times. `order` applies if the table does not show whether day or month is first."""

    @cache
    def shown_order() -> DateOrder | None:
        others = chain.from_iterable(texts[:1000] for texts in column.table.texts)
        shown = _orders_in(column.distinct()) or _orders_in(others)
        return order if not shown else shown.pop() if len(shown) == 1 else None

    def decide(text: str) -> DateOrder:
        return shown_order() or _undecided(text, fix)

    def parse(text: str) -> tuple[int, int]:
        if text:
            return parse_time(text, decide)
        if required:
            raise CellError("is empty. Fill in a time such as 2026-03-01T18:00:00Z.")
        return ABSENT, ABSENT

    both = column.parse(parse, [("wall", np.int64), ("offset", np.int64)])
    return LocalTimes(both["wall"], both["offset"])


def candidates(read: LocalTimes, zone: tzinfo) -> tuple[Seconds, Seconds]:
    """The two instants that each local time can mean (fold 0 and 1), which are usually equal.

    In an hour that the clock repeats, the first is the earlier. In an hour that it skips, the first is the later.
    """
    naive = read.naive
    early = np.where(read.offset == ABSENT, read.wall, read.wall - np.where(read.offset == ABSENT, 0, read.offset))
    late = early.copy()
    if zone is not UTC and naive.any():
        walls, index = np.unique(read.wall[naive], return_inverse=True)
        clocks = [(_NAIVE_EPOCH + timedelta(seconds=wall)).replace(tzinfo=zone) for wall in walls.tolist()]
        early[naive] = np.array([clock.timestamp() for clock in clocks], np.int64)[index]
        late[naive] = np.array([clock.replace(fold=1).timestamp() for clock in clocks], np.int64)[index]
    return early, late


def _undecided(text: str, fix: str = _WRITE_ISO) -> NoReturn:
    raise CellError(f"{show(text)} is ambiguous: day or month may come first. {fix}")


def parse_time(text: str, order: Callable[[str], DateOrder] = _undecided) -> tuple[int, int]:
    """The wall clock and its offset. `order` is asked only about a date such as 01/02/2026."""
    try:
        moment = _moment(text, order)
    except (ValueError, OverflowError):
        serial = re.fullmatch(r"[3-6]\d{4}([.,]\d+)?", text)
        fix = "If it is a spreadsheet's count of days, format the cells as dates." if serial else None
        raise CellError(f"{show(text)} is not a time. {fix or 'Write it like 2026-03-01T18:00:00Z.'}") from None
    if not FIRST_YEAR <= moment.year <= LAST_YEAR:
        raise CellError(f"{show(text)} is outside the years {FIRST_YEAR} to {LAST_YEAR}.")
    offset = moment.utcoffset()
    if offset is None:
        return (moment - _NAIVE_EPOCH) // _SECOND, ABSENT
    return (moment - _EPOCH + offset) // _SECOND, offset // _SECOND


def _folded(text: str) -> str:
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
    return " ".join(text.lower().split())


def _moment(text: str, order: Callable[[str], DateOrder]) -> datetime:
    if _ISO.fullmatch(text) and text[11:13] != "24":
        return datetime.fromisoformat(text)
    if unix := _UNIX.fullmatch(text):
        return datetime.fromtimestamp(int(unix[1]), UTC)
    if not (match := _SPELT.fullmatch(_folded(text))):
        raise ValueError(text)
    hour, minute, second = (int(match[name] or 0) for name in ("hour", "minute", "second"))
    if match["half"]:
        if not 1 <= hour <= 12:
            raise ValueError(text)
        hour = hour % 12 + 12 * (match["half"] == "p")
    days = int((hour, minute, second) == (24, 0, 0))
    year, month, day = _date(match, text, order)
    return datetime(year, month, day, hour - 24 * days, minute, second, tzinfo=_zone(match, text)) + timedelta(days)


def _date(match: re.Match[str], text: str, order: Callable[[str], DateOrder]) -> tuple[int, int, int]:
    a, b, c = match["a"], match["b"], match["c"]
    if len(a) == 4 and a.isdigit():
        return int(a), _month(b), int(c)
    if len(c) == 1:
        raise ValueError(text)
    year = int(c) + (2000 if len(c) == 2 else 0)
    if not a.isdigit():
        return year, _month(a), int(b)
    if not b.isdigit() or match["sep"] == ".":
        return year, _month(b), int(a)
    if len(c) == 2 and match["sep"] != "/":
        raise CellError(f"{show(text)} is ambiguous: the year may come first or last. Write it like 2026-03-01.")
    first, second = int(a), int(b)
    chosen = "dmy" if first > 12 or first == second else "mdy" if second > 12 else order(text)
    return (year, second, first) if chosen == "dmy" else (year, first, second)


def _month(text: str) -> int:
    if text.isdigit():
        return int(text)
    return next((number for number, name in enumerate(_MONTHS.split(), 1) if name.startswith(text)), 0)


def _zone(match: re.Match[str], text: str) -> tzinfo | None:
    if match["sign"]:
        ahead = timedelta(hours=int(match["zh"]), minutes=int(match["zm"] or 0))
        return timezone(ahead if match["sign"] == "+" else -ahead)
    if match["zone"] and match["zone"] not in _ZONE_HOURS:
        raise CellError(f"{show(text)} has a time zone that is unknown or ambiguous. Use an offset such as -06:00.")
    return timezone(timedelta(hours=_ZONE_HOURS[match["zone"]])) if match["zone"] else None


def _orders_in(texts: Iterable[str]) -> set[DateOrder]:
    shown: set[DateOrder] = set()
    for text in texts:
        if match := re.match(r"(\d{1,2})[-/](\d{1,2})[-/]\d\d", text, re.ASCII):
            if int(match[1]) > 12:
                shown.add("dmy")
            if int(match[2]) > 12:
                shown.add("mdy")
    return shown
