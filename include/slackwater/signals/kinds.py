"""The names of the signals, and the shape of a table of them."""

from typing import NamedTuple

PRICE = "price_usd_per_mwh"
CARBON = "carbon_g_per_kwh"
MARGINAL_CARBON = "marginal_carbon_g_per_kwh"
SPOT_PRICE = "spot_usd_per_gpu_hour"
SPOT_AVAILABLE = "spot_available"
SIGNALS = (PRICE, CARBON, MARGINAL_CARBON, SPOT_PRICE, SPOT_AVAILABLE)

COLUMNS = ("start", "end", "zone", "signal", "value", "known_at", "source")
"""A signals table is a DataFrame with these columns. Times are UTC, and [start, end) is half-open."""

GENERATED = "generated"
"""The `source` of made-up values. Whatever shows them must say so."""


class SeriesKey(NamedTuple):
    zone: str
    signal: str

    def __str__(self) -> str:
        return f"{self.zone} {self.signal}"
