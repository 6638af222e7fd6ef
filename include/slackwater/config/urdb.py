"""Reads a tariff from a JSON file of OpenEI's Utility Rate Database (URDB), and converts it to fleet.yaml's keys."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from slackwater.common.fields import findings
from slackwater.config.document import MAX_BYTES
from slackwater.config.tariffs import DAYS
from slackwater.errors import InputError

Keys = dict[str, Any]
_Index = Annotated[int, Field(ge=0)]
_Schedule = Annotated[
    list[Annotated[list[_Index], Field(min_length=24, max_length=24)]], Field(min_length=12, max_length=12)
]
_MONTHS_IN = {"$/month": 1, "$/day": 12 / 365, "$/year": 12}


class _Tier(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    rate: float = 0
    adj: float = 0
    max: float | None = None

    @property
    def price(self) -> float:
        return self.rate + self.adj


_Structure = list[Annotated[list[_Tier], Field(min_length=1)]]


class Urdb(BaseModel):
    """A schedule has a row for each month and a column for each hour, with the number of a period in its structure."""

    energyratestructure: _Structure
    energyweekdayschedule: _Schedule
    energyweekendschedule: _Schedule
    fueladjustmentsmonthly: Annotated[list[float], Field(min_length=12, max_length=12)] = [0] * 12
    demandratestructure: _Structure = []
    demandweekdayschedule: _Schedule | None = None
    demandweekendschedule: _Schedule | None = None
    demandrateunit: Literal["kW"] = "kW"
    flatdemandstructure: _Structure = []
    flatdemandmonths: Annotated[list[_Index], Field(min_length=12, max_length=12)] = [0] * 12
    flatdemandunit: Literal["kW"] = "kW"
    fixedchargefirstmeter: float | None = None
    fixedchargeunits: Literal["$/month", "$/day", "$/year"] = "$/month"
    fixedmonthlycharge: float = 0
    lookbackpercent: float = 0
    demandratchetpercentage: list[float] = []
    coincidentratestructure: _Structure = []

    def energy_prices(self) -> Keys:
        """The options of a tariff feed."""
        if any(len({tier.price for tier in tiers}) > 1 for tiers in self.energyratestructure):
            raise InputError(
                "its energy prices have tiers by monthly use, which Slackwater cannot follow. "
                "Remove from energyratestructure all tiers but the one that your last kWh falls in."
            )
        used = _spans(self.energyweekdayschedule, self.energyweekendschedule)
        months: dict[tuple[Any, ...], list[int]] = defaultdict(list)
        for period, month, *when in used:
            price = _tiers(self.energyratestructure, period, "energy")[0].price + self.fueladjustmentsmonthly[month - 1]
            months[price, *when].append(month)
        periods = [_times(own, *when) | {"price_per_kwh": price} for (price, *when), own in months.items()]
        return {"price_per_kwh": 0, "periods": periods}

    def demand_charges(self) -> list[Keys]:
        coincident = any(tier.price for tiers in self.coincidentratestructure for tier in tiers)
        if self.lookbackpercent or any(self.demandratchetpercentage) or coincident:
            raise InputError(
                "its demand charge looks back on earlier months or follows the grid's peak, which Slackwater cannot "
                "follow. Remove lookbackpercent, demandratchetpercentage and coincidentratestructure to bill each "
                "month on the site's own peak."
            )
        charges: list[Keys] = []
        for period in sorted(set(self.flatdemandmonths)) if self.flatdemandstructure else ():
            months = [month for month, own in enumerate(self.flatdemandmonths, 1) if own == period]
            charges += _charges(_tiers(self.flatdemandstructure, period, "flatdemand"), [{"months": months}])
        if self.demandratestructure:
            if not (self.demandweekdayschedule and self.demandweekendschedule):
                raise InputError("it has a demandratestructure without its weekday and weekend schedules.")
            periods: dict[int, dict[tuple[Any, ...], list[int]]] = defaultdict(lambda: defaultdict(list))
            for period, month, *when in _spans(self.demandweekdayschedule, self.demandweekendschedule):
                periods[period][tuple(when)].append(month)
            for period, spans in periods.items():
                times = [_times(own, *when) for when, own in spans.items()]
                charges += _charges(_tiers(self.demandratestructure, period, "demandrate"), times)
        return charges

    def fixed_usd_per_month(self) -> float:
        if self.fixedchargefirstmeter is None:
            return self.fixedmonthlycharge
        return self.fixedchargefirstmeter / _MONTHS_IN[self.fixedchargeunits]


def read_urdb(path: Path) -> Urdb:
    """Read one rate, given alone or as the only item of an API response."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"it is larger than the limit of {MAX_BYTES:,} bytes.")
        data = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"it cannot be read: {error.strerror}.") from None
    except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"it is not JSON: {error}.") from None
    rates = data.get("items", data) if isinstance(data, dict) else data
    if isinstance(rates, list) and len(rates) != 1:
        raise InputError(f"it holds {len(rates)} rates. Download one, by its label.")
    try:
        return Urdb.model_validate(rates[0] if isinstance(rates, list) else rates)
    except ValidationError as error:
        at, cause = next(findings(error.errors()[0]), (error.errors()[0]["loc"], "is too short."))
        raise InputError(f"{'.'.join(map(str, at)) or 'it'} {cause}") from None


def _spans(weekday: _Schedule, weekend: _Schedule) -> Iterator[tuple[int, int, tuple[str, ...], int, int]]:
    """Period, month, days, first hour and end hour. Holidays follow the weekend."""
    for days, schedule in ((DAYS[:5], weekday), (DAYS[5:], weekend)):
        for month, row in enumerate(schedule, 1):
            for period, group in groupby(range(24), key=row.__getitem__):
                hours = list(group)
                yield period, month, days, hours[0], hours[-1] + 1


def _times(months: list[int], days: Sequence[str], start: int, end: int) -> Keys:
    return {"months": months, "days": list(days), "start": f"{start}:00", "end": f"{end}:00"}


def _tiers(structure: _Structure, period: int, name: str) -> list[_Tier]:
    if period >= len(structure):
        raise InputError(f"its {name} schedule names period {period}, and it has only {len(structure)} periods.")
    return structure[period]


def _charges(tiers: list[_Tier], times: list[Keys]) -> Iterator[Keys]:
    """Each tier is a charge of its difference from the one before, on the kW above that one's `max`."""
    for before, tier in zip([_Tier(max=0), *tiers], tiers, strict=False):
        if before.max is not None and tier.price != before.price:
            yield times[0] | {"also": times[1:], "usd_per_kw": tier.price - before.price, "above_kw": before.max}
