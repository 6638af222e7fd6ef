"""Units as headers and users spell them, and the factor that turns each into its signal's unit."""

import re
import unicodedata
from typing import NamedTuple

from slackwater.signals import kinds

CARBON_UNITS = "g/kWh, kg/kWh, kg/MWh, t/MWh, lbs/MWh"
ALL_UNITS = (
    f"USD/MWh, USD/kWh, EUR/MWh, EUR/kWh, ct/kWh (euro cents), {CARBON_UNITS} "
    "(each also as 'marginal g/kWh'), USD/GPU-hour, spot_available"
)


class Unit(NamedTuple):
    signal: str
    factor: float = 1
    currency: str | None = None


USD_PER_MWH = Unit(kinds.PRICE, 1, "USD")
EUR_PER_MWH = Unit(kinds.PRICE, 1, "EUR")
G_PER_KWH = Unit(kinds.CARBON)
USD_PER_GPU_HOUR = Unit(kinds.SPOT_PRICE, 1, "USD")

_GRAMS = {"g": 1, "kg": 1e3, "t": 1e6, "lb": 453.59237, "lbs": 453.59237}
_MONEY = {"$": "USD", "us$": "USD", "usd": "USD", "€": "EUR", "eur": "EUR", "euro": "EUR", "£": "GBP"}
_OTHERS = "GBP CHF SEK NOK DKK PLN CZK HUF RON BGN UAH CAD AUD NZD JPY CNY INR"
_MONEY |= {code.lower(): code for code in _OTHERS.split()}
_PER_ENERGY = r" ?(?:/|per| ) ?(?P<energy>[km])wh(?![a-z])"
_MASS = re.compile(rf"(?<![a-z])(?P<mass>{'|'.join(_GRAMS)})(?: ?co[2?][- ]?(?:eq?)?)?{_PER_ENERGY}")
_CURRENCY = re.compile(rf"(?<![a-z])({'|'.join(map(re.escape, _MONEY))})(?![a-z])")
_CENTS = re.compile(r"(?<![a-z])(ct|cents?|¢|c(?=[€/])|p(?=/)|pence)(?![a-z])")
_PRICE = re.compile(rf"{_PER_ENERGY}|(?<![a-z])(?P<bare>[km])wh(?![a-z])")


def parse_unit(text: str) -> Unit | None:
    """The unit named anywhere in `text`, such as `Price [€/MWh]` or `carbon_g_per_kwh`."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().replace("_", " ").split())
    if "spot available" in text:
        return Unit(kinds.SPOT_AVAILABLE)
    if mass := _MASS.search(text):
        marginal = re.search(r"marginal|moer", text)
        factor = _GRAMS[mass["mass"]] / (1000 if mass["energy"] == "m" else 1)
        return Unit(kinds.MARGINAL_CARBON if marginal else kinds.CARBON, factor)
    cents = _CENTS.search(text)
    named = {_MONEY[name] for name in _CURRENCY.findall(text)}
    currencies = named - {"USD"} or named or ({"EUR"} if cents and cents[1] == "ct" else set())
    if len(currencies) != 1:
        return None
    scale = 0.01 if cents else 1
    if re.search(r"gpu[- /]?(hour|hr|h)\b", text):
        return Unit(kinds.SPOT_PRICE, scale, currencies.pop())
    if price := _PRICE.search(text):
        return Unit(kinds.PRICE, scale * (1000 if "k" in price.groups() else 1), currencies.pop())
    return None
