"""The names of the signals, and the shape of a table of them."""

from typing import NamedTuple

PRICE = "price_usd_per_mwh"
CARBON = "carbon_g_per_kwh"
MARGINAL_CARBON = "marginal_carbon_g_per_kwh"
SPOT_PRICE = "spot_usd_per_gpu_hour"
SPOT_AVAILABLE = "spot_available"
SIGNALS = (PRICE, CARBON, MARGINAL_CARBON, SPOT_PRICE, SPOT_AVAILABLE)

WIND_SPEED = "wind_speed_m_per_s"
RADIATION = "radiation_w_per_m2"
TEMPERATURE = "temperature_k"
WEATHER = (WIND_SPEED, RADIATION, TEMPERATURE, "dewpoint_k", "precipitation_mm")
"""Weather forecasts, with which prices and carbon are forecast."""

# Feeds store these too. They inform checks, conversions and forecasts, and no plan is scored on them.
ON_DEMAND_PRICE = "on_demand_usd_per_gpu_hour"
SPOT_SCORE = "spot_placement_score"
SPOT_QUOTA = "spot_quota_gpus"
ON_DEMAND_QUOTA = "on_demand_quota_gpus"
USD_PER_EUR = "usd_per_eur"
SUPPORTING = (ON_DEMAND_PRICE, SPOT_SCORE, SPOT_QUOTA, ON_DEMAND_QUOTA, USD_PER_EUR, *WEATHER)

COLUMNS = ("start", "end", "zone", "signal", "value", "known_at", "source")
"""A signals table is a DataFrame with these columns. Times are UTC, and [start, end) is half-open."""

GENERATED = "generated"
"""The `source` of made-up values. Whatever shows them must say so."""


class SeriesKey(NamedTuple):
    zone: str
    signal: str

    def __str__(self) -> str:
        return f"{self.zone} {self.signal}"
