"""Column parsers that the backtest's input files share."""

import numpy as np
from numpy.typing import NDArray

from slackwater.config import Fleet
from slackwater.errors import InputError
from slackwater.signals.tables.numbers import numbers
from slackwater.signals.tables.table import CellError, Column, parse_name


def within(column: Column, low: float, high: float, default: float | None = None) -> NDArray[np.float64]:
    values = numbers(column)
    if default is not None:
        values[column.is_one_of(["", "-"])] = default
    column.refuse(np.isnan(values), "is not a number.")
    column.refuse((values < low) | (values > high), f"is not between {low:,.0f} and {high:,.0f}.")
    return values


def whole(column: Column, low: float, high: float, default: int | None = None) -> NDArray[np.int64]:
    values = within(column, low, high, default)
    column.refuse(values % 1 != 0, "is not a whole number.")
    return values.astype(np.int64)


def site_named(name: str, fleet: Fleet) -> str:
    if not name:
        raise CellError("is empty. Name a site of the fleet.")
    try:
        return fleet.site(parse_name(name)).name
    except InputError as error:
        raise CellError(str(error)) from None
