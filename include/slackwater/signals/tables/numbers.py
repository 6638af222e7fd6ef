"""Parse numbers with either decimal mark. The rest of the table decides an ambiguous `1,234`, or it is rejected."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import cache, partial
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from slackwater.signals.tables.table import CellError, Column, show

MISSING = frozenset(["", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "n/a", "na", "#n/a", "n/e", "null", "none"])

_PLAIN = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_CLEAR = re.compile(r"-?[0-9]{1,20}(?:\.(?:[0-9]{1,2}|[0-9]{4,}))?")
_TWO_WAYS = re.compile(r"[-+]?[1-9][0-9]{0,2}([.,])[0-9]{3}")
_GROUPED = re.compile(r"([-+]?[1-9][0-9]{0,2}([ ',.])(?:[0-9]{2,3}\2)*[0-9]{3})(?:([.,])([0-9]*))?")
_SIGNS = str.maketrans({"\N{MINUS SIGN}": "-", "\N{EN DASH}": "-", "\N{RIGHT SINGLE QUOTATION MARK}": "'"})


def numbers(column: Column, decimal: str | None = None) -> NDArray[np.float64]:
    """NaN where a cell is empty or marked as missing. `decimal` is the mark to assume if the table shows none."""

    @cache
    def mark() -> str | None:
        others = chain.from_iterable(texts[:1000] for texts in column.table.texts)
        shown = _marks_in(column.table.texts[column.index]) or _marks_in(others)
        return "".join(sorted(shown)) or decimal

    def decide(sign: str) -> bool | None:
        if mark() in (".", ","):
            return sign == mark()
        # Only those who write a decimal comma have reason to separate with semicolons.
        return True if sign == "." and mark() is None and column.table.delimiter != ";" else None

    return column.parse(partial(parse_number, is_decimal=decide), np.float64)


def is_missing(column: Column) -> NDArray[np.bool_]:
    return column.is_one_of(MISSING)


def parse_number(text: str, is_decimal: Callable[[str], bool | None] = lambda sign: None) -> float:
    """`is_decimal` is asked about the one sign in a number such as 1,234, and answers None if it cannot tell."""
    if _CLEAR.fullmatch(text):
        return float(text)
    if text.casefold() in MISSING:
        return math.nan
    bare = _bare(text)
    if two_ways := _TWO_WAYS.fullmatch(bare):
        sign = two_ways[1]
        small, large = bare.replace(sign, "."), bare.replace(sign, "")
        if (decimal := is_decimal(sign)) is None:
            raise CellError(
                f"{show(text)} is ambiguous. Write {large} if the {sign!r} groups digits, or else {small}0."
            )
        return float(small if decimal else large)
    read = _read(bare)
    if read is None and bare.lstrip("+-").casefold() not in ("nan", "inf", "infinity", "\N{INFINITY}"):
        raise CellError(f"{show(text)} is not a number. Write digits only, with no unit, such as 12.5.")
    if read is None or not math.isfinite(read[0]):
        raise CellError(f"{show(text)} is not a finite number. Leave the cell empty if the value is missing.")
    return read[0]


def looks_like_number(text: str) -> bool:
    return _read(_bare(text)) is not None


def _bare(text: str) -> str:
    if not text.isascii():
        text = "".join(_narrow(char) for char in text.translate(_SIGNS))
    if text.startswith("(") and text.endswith(")"):
        return f"-{text[1:-1]}"
    return f"-{text[:-1]}" if text.endswith("-") else text.removeprefix("'")


def _narrow(char: str) -> str:
    """Full-width digits and odd spaces as plain ones. A raised digit is a footnote or a power, and stays."""
    plain = unicodedata.east_asian_width(char) == "F" or char.isspace()
    return unicodedata.normalize("NFKC", char) if plain else char


def _read(text: str) -> tuple[float, str | None] | None:
    """The value, and the decimal mark that the spelling shows."""
    if _PLAIN.fullmatch(text):
        return float(text), "." if "." in text else None
    if _PLAIN.fullmatch(pointed := text.replace(",", ".")):
        return float(pointed), ","
    if not (grouped := _GROUPED.fullmatch(text)):
        return None
    whole, group, mark, fraction = grouped.groups()
    digits = whole.replace(group, "")
    if mark == group:
        return None
    return float(f"{digits}.{fraction or 0}"), mark or {",": ".", ".": ","}.get(group)


def _marks_in(texts: Iterable[str]) -> set[str]:
    marks: set[str] = set()
    for text in texts:
        # Only a comma, or a point that groups digits, can add to what is known.
        news = "," in text or text.count(".") > ("." in marks)
        if news and not _TWO_WAYS.fullmatch(bare := _bare(text)) and (found := _read(bare)) and found[1]:
            marks.add(found[1])
    return marks
