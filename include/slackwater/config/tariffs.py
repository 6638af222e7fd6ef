"""The parts of a power bill, as fleet.yaml states them, and the currency in which money is shown."""

import re
from datetime import date
from typing import Annotated, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    WithJsonSchema,
    model_validator,
)

from slackwater.common.fields import Amount, NestedError, Section, Text, TimeZone
from slackwater.errors import InputError

MINUTES_A_DAY = 24 * 60
Day = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun", "holiday"]
DAYS: tuple[Day, ...] = get_args(Day)


def _minute_of_day(text: object) -> int:
    match = re.fullmatch(r"(\d\d?):([0-5][05])", str(text).strip())
    if not match or (minute := 60 * int(match[1]) + int(match[2])) > MINUTES_A_DAY:
        raise InputError(f"{text!r} is not a time from 00:00 to 24:00 in steps of 5 minutes.")
    return minute


def _day_of_year(text: str) -> str:
    try:
        month, day = map(int, text.split("-"))
        return f"{date(2000, month, day):%m-%d}"
    except ValueError:
        raise InputError(f"{text!r} is not a month and a day. Write it like 05-15, for 15 May.") from None


Minute = Annotated[
    int,
    BeforeValidator(_minute_of_day),
    PlainSerializer(lambda minute: f"{minute // 60:02}:{minute % 60:02}", return_type=str),
    WithJsonSchema({"type": "string", "examples": ["14:00"]}),
]
DayOfYear = Annotated[str, AfterValidator(_day_of_year)]
PerKwh = Annotated[float, Field(ge=-1e5, le=1e5)]
Holidays = Annotated[tuple[date, ...], Field(max_length=1000)]
UsdRate = Annotated[float, Field(gt=0, le=100)]


class TimeOfUse(Section):
    """A period in the site's local time. One that passes midnight belongs to the day on which it starts."""

    model_config = ConfigDict(serialize_by_alias=True)

    start: Minute = 0
    """The local time at which it begins, in steps of 5 minutes."""
    end: Minute = MINUTES_A_DAY
    """The local time at which it ends."""
    days: Annotated[tuple[Day, ...], Field(min_length=1)] = DAYS
    """The days on which it applies."""
    months: Annotated[tuple[Annotated[int, Field(ge=1, le=12)], ...], Field(min_length=1)] = tuple(range(1, 13))
    """The months in which it applies, 1 to 12."""
    first_day: DayOfYear = Field(default="01-01", alias="from")
    """The first day of its season, as month and day."""
    last_day: DayOfYear = Field(default="12-31", alias="to")
    """The last day of its season, which may be in the next year."""

    @model_validator(mode="after")
    def _has_length(self) -> Self:
        if self.start == self.end:
            raise NestedError((("end",), "is the same as start. Leave both out for the whole day."))
        return self


class EnergyCharge(TimeOfUse):
    """A fee or a network charge, which is added to the zone's price."""

    usd_per_kwh: PerKwh
    """The charge, which may be negative."""


class DemandCharge(TimeOfUse):
    """A price for each kW of the highest quarter-hour of a calendar month, within these times."""

    usd_per_kw: Annotated[float, Field(ge=-1e6, le=1e6)]
    """The price per kW of peak. It may be negative only with `above_kw`."""
    above_kw: Amount = 0
    """Only the peak above this is charged. Write a tier as a second charge, at the price difference."""
    also: Annotated[tuple[TimeOfUse, ...], Field(max_length=600)] = ()
    """Further periods that count towards the same peak."""

    @model_validator(mode="after")
    def _is_a_charge(self) -> Self:
        if self.usd_per_kw < 0 and not self.above_kw:
            raise NestedError((("usd_per_kw",), "may be below 0 only in a cheaper tier, which has above_kw."))
        return self

    def usd(self, peak_kw: float) -> float:
        return self.usd_per_kw * max(peak_kw - self.above_kw, 0)


class TariffPeriod(TimeOfUse):
    price_per_kwh: PerKwh


class Tariff(Section):
    """A price of energy that is fixed in advance, in place of a market's."""

    timezone: TimeZone
    price_per_kwh: PerKwh
    """The price outside every period."""
    periods: Annotated[tuple[TariffPeriod, ...], Field(max_length=600)] = ()
    """The first that covers a moment sets its price."""
    holidays: Holidays = ()
    """These dates count as the day `holiday`, and not as their day of the week."""
    usd_rate: UsdRate = 1
    """Dollars for one unit of the tariff's currency."""
    urdb: Text | None = None
    """A file from OpenEI's Utility Rate Database. It gives these prices, and the charges of the zone's sites."""


class Currency(Section):
    """The display currency. Stored values, the API, metrics and every name with `usd` stay in US dollars."""

    code: Annotated[str, Field(pattern=r"^[A-Za-z]{3}$"), AfterValidator(str.upper)]
    """Such as EUR."""
    usd_rate: UsdRate
    """US dollars for one unit. One rate is used for all dates."""

    @model_validator(mode="after")
    def _a_dollar_is_a_dollar(self) -> Self:
        if self.code == "USD" and self.usd_rate != 1:
            raise NestedError((("usd_rate",), "must be 1 for USD."))
        return self

    def of(self, usd: float | None) -> float | None:
        return None if usd is None else usd / self.usd_rate


USD = Currency(code="USD", usd_rate=1)
