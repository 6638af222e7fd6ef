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
_MONEY |= {"euros": "EUR", "dollar": DOLLARS, "dollars": DOLLARS}
_MONEY |= {"€": "EUR", "£": "GBP", "¥": YEN, "₹": "INR", "₩": "KRW", "zł": "PLN", "kč": "CZK"}
_MONEY |= {"us$": "USD", "a$": "AUD", "au$": "AUD", "c$": "CAD", "ca$": "CAD", "nz$": "NZD", "s$": "SGD", "r$": "BRL"}
_PER_ENERGY = r" ?(?:/|per| ) ?(?P<energy>[km])wh(?![a-z])"
_MASS = re.compile(rf"(?<![a-z])(?P<mass>{'|'.join(_GRAMS)})(?: ?co[2?][- ]?(?:eq?)?)?{_PER_ENERGY}")
_CURRENCY = re.compile(rf"(?<![a-z])({'|'.join(map(re.escape, _MONEY))})(?![a-z])")
_HUNDREDTHS = {
    "EUR": r"cts?|euro?[- ]?cents?",
    CENTS: r"cents?|centimes?|c[eé]ntimos?|¢|c(?=€| ?/| per )",
    "GBP": r"pence|p(?= ?/| per | kwh)",
    CROWNS: r"[øöo]re",
    "CHF": r"rappen|rp(?=\.? ?/ ?kwh)",
}
_PRICE = re.compile(rf"{_PER_ENERGY}|(?<![a-z])(?P<bare>[km])wh(?![a-z])")
_WATT_HOURS = re.compile(r"(?:(k)(?:ilo)?|(m)(?:ega)?)w(?:att)?[-·*./ ]?h(?:ou)?r?s?(?![a-z])")
_CAMEL_CASE = re.compile(r"(?<=[a-z]{2})(?=[A-Z])|(?<=[A-Z]{3})(?=[A-Z][a-z]|per)")


def parse_unit(text: str) -> Unit | None:
    """The unit named anywhere in `text`, such as `Price [€/MWh]` or `carbon_g_per_kwh`."""
    text = _plain(text)
    if "spot available" in text:
        return Unit(kinds.SPOT_AVAILABLE)
    if mass := _MASS.search(text):
        marginal = re.search(r"marginal|moer", text)
        factor = _GRAMS[mass["mass"]] / (1000 if mass["energy"] == "m" else 1)
        return Unit(kinds.MARGINAL_CARBON if marginal else kinds.CARBON, factor)
    currencies, minor = _money(text)
    if len(currencies) != 1:
        return None
    scale = 0.01 if minor else 1
    if re.search(r"gpu[- /]?(hour|hr|h)\b", text):
        return Unit(kinds.SPOT_PRICE, scale, currencies.pop())
    if price := _PRICE.search(text):
        return Unit(kinds.PRICE, scale * (1000 if "k" in price.groups() else 1), currencies.pop())
    return None


def parse_unit_option(text: str) -> Unit | None:
    """As `parse_unit`, and any three capitals are a currency. In a header they could be a word, as in `LMP/MWh`."""
    code, _, rest = text.strip().partition("/")
    if (unit := parse_unit(text)) or not re.fullmatch("[A-Z]{3}", code):
        return unit
    return (unit := parse_unit(f"USD/{rest}")) and unit._replace(currency=code)


def same_money(one: str | None, other: str | None) -> bool:
    return one == other or other in SHARED_SIGNS.get(one or "", ()) or one in SHARED_SIGNS.get(other or "", ())


def contradicts(name: str, option: str) -> bool:
    """Whether a name that holds half a unit, such as `SpotPriceDKK` or `price per kWh`, rules out the `--unit`."""
    name, given = _plain(re.sub(r"\bCT\b", "", name)), parse_unit_option(option)  # Alone, CT is a place or a clock.
    if given is None or given.currency is None:
        return False
    (currencies, minor), option = _money(name), _plain(option)
    if currencies and not any(same_money(currency, given.currency) for currency in currencies):
        return True
    if currencies and bool(minor) != bool(_money(option)[1]):
        return True
    energies = [set(re.findall(r"(?<![a-z])[km]wh(?![a-z])", text)) for text in (name, option)]
    return bool(energies[0]) and energies[0].isdisjoint(energies[1])


def _plain(text: str) -> str:
    """In lower case, with single spaces between words, and `kwh` or `mwh` however those were spelt."""
    words = _CAMEL_CASE.sub(" ", unicodedata.normalize("NFKC", text)).casefold().replace("_", " ").split()
    return _WATT_HOURS.sub(r"\1\2wh", " ".join(words))


def _money(text: str) -> tuple[set[str], str | None]:
    """The currencies that are named, and the one whose hundredths are."""
    minor = next((name for name, sign in _HUNDREDTHS.items() if re.search(rf"(?<![a-z])({sign})(?![a-z])", text)), None)
    named = {_MONEY[name] for name in _CURRENCY.findall(text)}
    return named - {"USD", *SHARED_SIGNS} or named - {*SHARED_SIGNS} or named or ({minor} if minor else set()), minor
