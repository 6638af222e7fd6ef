"""Units as headers and users spell them, and the factor that turns each into its signal's unit."""

import re
import unicodedata
from typing import NamedTuple

from slackwater.signals import kinds

CARBON_UNITS = "g/kWh, kg/kWh, kg/MWh, t/MWh, lbs/MWh"
ALL_UNITS = (
    "USD/MWh, USD/kWh, USD/GPU-hour (each also in another currency, as EUR/MWh), c/kWh, ct/kWh (euro cents), p/kWh, "
    f"øre/kWh, {CARBON_UNITS} (each also as 'marginal g/kWh'), spot_available"
)
DOLLARS, CENTS, CROWNS, YEN = "dollars", "cents", "crowns", "yen or yuan"
"""In place of a currency's code, for `$`, `c`, `kr` and `¥`, which several countries write."""
SHARED_SIGNS = {
    DOLLARS: {"USD", "AUD", "CAD", "NZD", "SGD", "HKD", "TWD", "MXN", "CLP", "COP", "ARS"},
    CENTS: {"USD", "EUR", "AUD", "CAD", "NZD", "SGD", "ZAR", DOLLARS},
    CROWNS: {"DKK", "NOK", "SEK", "ISK"},
    YEN: {"JPY", "CNY"},
}


class Unit(NamedTuple):
    signal: str
    factor: float = 1
    currency: str | None = None


USD_PER_MWH = Unit(kinds.PRICE, 1, "USD")
EUR_PER_MWH = Unit(kinds.PRICE, 1, "EUR")
G_PER_KWH = Unit(kinds.CARBON)
USD_PER_GPU_HOUR = Unit(kinds.SPOT_PRICE, 1, "USD")

_GRAMS = {"g": 1, "kg": 1e3, "t": 1e6, "lb": 453.59237, "lbs": 453.59237}
_CODES = (
    "USD EUR GBP CHF SEK NOK DKK ISK PLN CZK HUF RON BGN RSD UAH TRY CAD MXN BRL CLP COP ARS AUD NZD JPY CNY KRW TWD "
    "HKD SGD INR IDR MYR PHP THB VND AED SAR QAR ILS ZAR"
)
_MONEY = {code.lower(): code for code in _CODES.split()} | {"$": DOLLARS, "kr": CROWNS, "euro": "EUR", "rmb": "CNY"}
_MONEY |= {"€": "EUR", "£": "GBP", "¥": YEN, "₹": "INR", "₩": "KRW", "zł": "PLN", "kč": "CZK"}
_MONEY |= {"us$": "USD", "a$": "AUD", "au$": "AUD", "c$": "CAD", "ca$": "CAD", "nz$": "NZD", "s$": "SGD", "r$": "BRL"}
_PER_ENERGY = r" ?(?:/|per| ) ?(?P<energy>[km])whr?(?![a-z])"
_MASS = re.compile(rf"(?<![a-z])(?P<mass>{'|'.join(_GRAMS)})(?: ?co[2?][- ]?(?:eq?)?)?{_PER_ENERGY}")
_CURRENCY = re.compile(rf"(?<![a-z])({'|'.join(map(re.escape, _MONEY))})(?![a-z])")
_HUNDREDTHS = {
    "EUR": r"ct|euro?cents?",
    CENTS: r"cents?|¢|c(?=€| ?/| per )",
    "GBP": r"pence|p(?= ?/| per )",
    CROWNS: r"[øöo]re",
    "CHF": r"rappen|rp(?=\.? ?/ ?kwh)",
}
_PRICE = re.compile(rf"{_PER_ENERGY}|(?<![a-z])(?P<bare>[km])whr?(?![a-z])")


def parse_unit(text: str) -> Unit | None:
    """The unit named anywhere in `text`, such as `Price [€/MWh]` or `carbon_g_per_kwh`."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().replace("_", " ").split())
    if "spot available" in text:
        return Unit(kinds.SPOT_AVAILABLE)
    if mass := _MASS.search(text):
        marginal = re.search(r"marginal|moer", text)
        factor = _GRAMS[mass["mass"]] / (1000 if mass["energy"] == "m" else 1)
        return Unit(kinds.MARGINAL_CARBON if marginal else kinds.CARBON, factor)
    minor = next((name for name, sign in _HUNDREDTHS.items() if re.search(rf"(?<![a-z])({sign})(?![a-z])", text)), None)
    named = {_MONEY[name] for name in _CURRENCY.findall(text)}
    currencies = named - {"USD", *SHARED_SIGNS} or named - {*SHARED_SIGNS} or named or ({minor} if minor else set())
    if len(currencies) != 1:
        return None
    scale = 0.01 if minor else 1
    if re.search(r"gpu[- /]?(hour|hr|h)\b", text):
        return Unit(kinds.SPOT_PRICE, scale, currencies.pop())
    if price := _PRICE.search(text):
        return Unit(kinds.PRICE, scale * (1000 if "k" in price.groups() else 1), currencies.pop())
    return None
