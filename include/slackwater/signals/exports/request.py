"""What the user asks of a conversion, and what a publisher's reader hands back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, time, timedelta, tzinfo
from typing import Literal, Protocol
from zoneinfo import ZoneInfo

import numpy as np

from slackwater.errors import InputError, suggest
from slackwater.signals.exports.units import Unit
from slackwater.signals.tables import clock
from slackwater.signals.tables.instants import ABSENT, DateOrder, LocalTimes, Seconds, local_times, named_clock
from slackwater.signals.tables.numbers import is_missing
from slackwater.signals.tables.table import Column, Table, key, show

CENTRAL_EUROPE = ZoneInfo("Europe/Berlin")
PUBLISHED_BY = time(14)
"""Day-ahead markets in the US and Europe have published tomorrow's prices by this local time."""

Stamps = Literal["start", "end"]
"""What a row's time marks of its interval."""

_MAX_LISTED = 40


@dataclass(frozen=True)
class ConvertOptions:
    """The options of `slackwater signals convert`."""

    zone: str | None = None
    select: Sequence[str] = ()
    timezone: str | None = None
    unit: str | None = None
    usd_rate: float | None = None
    date_order: DateOrder | None = None
    day_ahead: bool = False
    gpus_per_instance: float | None = None
    stamps: Stamps | None = None


@dataclass(frozen=True)
class PublishedSeries:
    """One series as its publisher gives it. The arrays follow the rows of `values`."""

    values: Column
    start: Seconds
    end: Seconds
    unit: Unit | None
    """None if the file does not state one."""
    known_at: Seconds | None = None
    """When each value became known. None means at the end of its interval."""
    signal: str | None = None
    """Set if the publisher determines the signal. Otherwise it follows from the unit."""
    decimal: str | None = None
    """The decimal mark that the publisher writes."""
    divisor: float = 1
    shows_market: bool = True
    """False where a publisher's day-ahead and real-time files look alike, so that `--day-ahead` counts."""


@dataclass
class ConvertRequest:
    """A conversion's options, with a record of which `--select` values were used and of notes for the user."""

    hints: ConvertOptions
    timezone: tzinfo | None
    notes: list[str] = field(default_factory=list)
    _offered: list[str] = field(default_factory=list)
    _used: set[str] = field(default_factory=set)

    def choose(
        self,
        table: Table,
        what: str,
        choices: Sequence[str],
        default: str | None = None,
        aliases: Mapping[str, str] = {},
    ) -> str:
        """The choice that `--select` names, or else the default or the only one. `what` is a plural."""
        self._offered += choices
        exact = {choice: choice for choice in choices}
        loose = {key(name): choice for name, choice in [*aliases.items(), *exact.items()] if choice in exact}
        named = {name: exact.get(name) or loose.get(key(name)) for name in self.hints.select}
        chosen = list(dict.fromkeys(choice for choice in named.values() if choice))
        self._used |= {name for name, choice in named.items() if choice}
        if len(chosen) > 1:
            raise InputError(f"{table.file}: --select names {len(chosen)} {what}. Convert one at a time.")
        chosen = chosen or ([default] if default in exact else list(choices))
        if len(chosen) == 1:
            return chosen[0]
        wrong = "".join(f" {_not_found(name, choices)}" for name in self._unused()[:1])
        raise InputError(
            f"{table.file}: holds {len(choices)} {what}.{wrong} Name one with --select: {_listed(choices)}."
        )

    def narrow(
        self, table: Table, what: str, *names: str, default: str | None = None, aliases: Mapping[str, str] = {}
    ) -> Table:
        """The rows with one value in the first of these columns that the table has."""
        if (column := table.find(*names)) is None or not any(column.distinct()):
            return table
        choices = sorted({text.casefold(): text for text in reversed(column.distinct())}.values())
        column.refuse(column.is_one_of([""]), "is empty.")
        chosen = self.choose(table, what, choices, default, aliases)
        return table.where(column.is_one_of([chosen]))

    def refuse_unused(self, table: Table) -> None:
        for name in self._unused():
            choices = f"Choose from: {_listed(self._offered)}." if self._offered else "Leave --select out."
            raise InputError(f"{table.file}: {_not_found(name, self._offered)} {choices}")

    def _unused(self) -> list[str]:
        return [name for name in self.hints.select if name not in self._used]

    def with_date_order(self, order: DateOrder) -> "ConvertRequest":
        """The same request and records, with a publisher's date order unless `--date-order` gave one."""
        return replace(self, hints=replace(self.hints, date_order=self.hints.date_order or order))

    def read_times(self, column: Column, order: DateOrder | None = None) -> LocalTimes:
        """Parse a time column. `order` is the publisher's date order, which `--date-order` overrides."""
        return local_times(column, self.hints.date_order or order, fix="Give --date-order dmy or --date-order mdy.")

    def clock_of(self, column: Column, read: LocalTimes) -> tzinfo:
        """The time zone of a column that no publisher's rule covers."""
        if named := named_clock(column):
            return named
        if self.timezone is None:
            column.refuse(
                read.naive,
                "has no time zone. Name the file's with --timezone, such as UTC, Europe/Berlin or America/Chicago.",
            )
        return self.timezone or UTC

    def instants(self, column: Column, read: LocalTimes, zone: tzinfo, values: Column) -> Seconds:
        """Each row's instant. A row in an hour that summer time skips gives `ABSENT`, and must have no value."""
        instant, lone = clock.resolve(column, read, zone)
        column.refuse(
            (instant == ABSENT) & ~is_missing(values),
            f"does not exist in {zone}: the clocks went forward. Is the file in another time zone?",
        )
        self.notes += [
            f"{column.table.place(row)}: {show(column.text(row))} happened twice in {zone} but is given once. "
            "It was taken as the first, and the second is missing."
            for row in lone
        ]
        return instant


class Publisher(Protocol):
    """Reads one publisher's exports."""

    def recognises(self, names: Sequence[str]) -> bool:
        """Whether these column names are its header."""

    def read(self, table: Table, request: ConvertRequest) -> PublishedSeries: ...


def spaced_lengths(column: Column, times: Seconds, longest: int | None = None) -> Seconds:
    """The length of each row of a file that gives one time a row."""
    real = times != ABSENT
    if (found := clock.lengths(times[real], longest)) is None:
        raise column.error(0, "one time alone does not show how long its value holds. Add a column named end.")
    lengths = np.zeros(len(times), np.int64)
    lengths[real] = found
    return lengths


def day_ahead_known_at(start: Seconds, market: tzinfo, published_by: time = PUBLISHED_BY) -> Seconds:
    """When each price was published: on the day before delivery, in the market's time zone."""
    quarters, index = np.unique(np.maximum(start, 0) // 900 * 900, return_inverse=True)
    days = (datetime.fromtimestamp(seconds, market).date() - timedelta(1) for seconds in quarters.tolist())
    return np.array([datetime.combine(day, published_by, market).timestamp() for day in days], np.int64)[index]


def _not_found(name: str, choices: Sequence[str]) -> str:
    hint = suggest(name[:60], choices[:20_000])
    return f"{show(name)} is not in the file.{f' {hint}' if hint.endswith('?') else ''}"


def _listed(choices: Sequence[str]) -> str:
    # A market's few hubs and load zones come before its hundreds of generator nodes.
    first = sorted(choices, key=lambda name: not (name.startswith(("HB_", "LZ_", "TH_")) or name.endswith("HUB")))
    more = f" and {len(choices) - _MAX_LISTED:,} more" if len(choices) > _MAX_LISTED else ""
    return ", ".join(map(show, first[:_MAX_LISTED])) + more
