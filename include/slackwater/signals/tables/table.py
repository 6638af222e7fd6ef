"""A table of text that knows where each cell came from."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from slackwater.errors import InputError

MAX_NAME = 253

_Value = TypeVar("_Value")
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u2060\ufeff\u00ad\u200e\u200f\x00"), "") | {0xA0: " ", 0x202F: " "}
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


class CellError(Exception):
    """Raised by a cell's parser with the cause. `Column.parse` adds the place."""


def clean(text: str) -> str:
    """Normalize Unicode, and remove invisible characters and surrounding whitespace."""
    if text.isascii():
        return text.strip(" \t\r\n\x00")
    return unicodedata.normalize("NFC", text.translate(_INVISIBLE)).strip()


def key(name: str) -> str:
    """A name without case, spaces or punctuation, so that `Known At` matches `known_at`."""
    return "".join(char for char in unicodedata.normalize("NFKC", name).casefold() if char.isalnum())


def show(text: str) -> str:
    """A cell's text for a message: quoted, escaped and short."""
    return repr(text if len(text) <= 60 else f"{text[:57]}...")


def parse_name(text: str) -> str:
    """An id or a label: one short line."""
    if len(text) > MAX_NAME:
        raise CellError(f"{show(text)} is longer than {MAX_NAME} characters.")
    if _CONTROL.search(text):
        raise CellError(f"{show(text)} holds a line break, a tab or another control character. Remove it.")
    return text


@dataclass(frozen=True, eq=False)
class Table:
    """A table of text. Columns are dictionary-encoded, so a million rows stay small and each text is parsed once."""

    file: str
    names: Sequence[str]
    texts: Sequence[Sequence[str]]
    codes: Sequence[NDArray[np.int32]]
    """For each column, each row's index into its `texts`."""
    lines: NDArray[np.int32]
    parts: Sequence[str]
    """What a line number counts, such as `line` or `sheet 'Jan', row`."""
    part_of: NDArray[np.int32]
    header_place: str
    delimiter: str = ""
    title: Sequence[str] = ()
    """The filled cells above the header."""

    def __len__(self) -> int:
        return len(self.lines)

    def place(self, row: int) -> str:
        return f"{self.parts[self.part_of[row]]} {self.lines[row]}"

    def error(self, row: int, cause: str) -> InputError:
        return InputError(f"{self.file}, {self.place(row)}: {cause}")

    def header_error(self, cause: str) -> InputError:
        return InputError(f"{self.file}, {self.header_place}: {cause}")

    def where(self, keep: NDArray[Any]) -> "Table":
        """The rows picked by a mask or by their indexes."""
        codes = [column[keep] for column in self.codes]
        return replace(self, codes=codes, lines=self.lines[keep], part_of=self.part_of[keep])

    def with_column(self, name: str, cells: Sequence[str] | NDArray[np.object_]) -> "Table":
        codes, texts = pd.factorize(np.asarray(cells, object))
        return replace(
            self,
            names=[*self.names, name],
            texts=[*self.texts, texts.tolist()],
            codes=[*self.codes, codes.astype(np.int32)],
        )

    @property
    def columns(self) -> list["Column"]:
        return [Column(self, index) for index in range(len(self.names))]

    def find(self, *names: str) -> "Column | None":
        """The column with the first of these names that there is. A name may be followed by `UTC`."""
        for name in names:
            found = [column for column in self.columns if key(column.name) in (key(name), f"{key(name)}utc")]
            if len(found) > 1:
                raise self.header_error(f"the column {name!r} is there twice. Remove one.")
            if found:
                return found[0]
        return None

    def column(self, *names: str) -> "Column":
        if found := self.find(*names):
            return found
        there = ", ".join(show(name) for name in self.names[:20])
        raise self.header_error(f"the column {names[0]!r} is missing. The header has {there}.")

    def optional(self, name: str) -> "Column":
        """The named column, or an empty one."""
        if found := self.find(name):
            return found
        return Column(replace(self, names=[name], texts=[[""]], codes=[np.zeros(len(self), np.int32)]), 0)

    def refuse_misspelt(self, known: Sequence[str]) -> None:
        """Reject a column that looks like a typo of a known one, since unknown columns are otherwise ignored."""
        absent = {key(name): name for name in known if not self.find(name)}
        for name in self.names:
            if key(name).removesuffix("utc") in map(key, known):
                continue
            if close := get_close_matches(key(name), absent, n=1, cutoff=0.75):
                raise self.header_error(f"{show(name)} is not a known column. Did you mean {absent[close[0]]!r}?")


@dataclass(frozen=True, eq=False)
class Column:
    table: Table
    index: int

    @property
    def name(self) -> str:
        return self.table.names[self.index]

    @property
    def _codes(self) -> NDArray[np.int32]:
        return self.table.codes[self.index]

    def _used(self) -> list[int]:
        return np.flatnonzero(np.bincount(self._codes)).tolist()

    def distinct(self) -> list[str]:
        texts = self.table.texts[self.index]
        return list(dict.fromkeys(texts[code] for code in self._used()))

    def text(self, row: int) -> str:
        return self.table.texts[self.index][int(self._codes[row])]

    def error(self, row: int, cause: str) -> InputError:
        name = self.name if self.name.isprintable() and self.name else show(self.name)
        return InputError(f"{self.table.file}, {self.table.place(row)}, column {name}: {cause}")

    def refuse(self, wrong: NDArray[np.bool_], cause: str) -> None:
        """Raise for the first row marked, with `cause` after the cell's text."""
        if wrong.any():
            row = int(wrong.argmax())
            raise self.error(row, f"{show(self.text(row))} {cause}" if self.text(row) else "is empty. Fill it in.")

    def parse(self, parser: Callable[[str], _Value], dtype: Any = object) -> NDArray[Any]:
        """Each row's value. `parser` runs once for each distinct text."""
        texts = self.table.texts[self.index]
        used, parsed = self._used(), []
        try:
            for code in used:
                parsed.append(parser(texts[code]))
        except CellError as error:
            raise self.error(int((self._codes == code).argmax()), str(error)) from None
        values = np.zeros(len(texts), dtype)
        values[used] = np.fromiter(parsed, dtype, len(parsed))
        return values[self._codes]

    def mapped(self, change: Callable[[str], str]) -> "Column":
        """The same rows, with each text changed."""
        texts, codes = np.unique(self.parse(change), return_inverse=True)
        return Column(replace(self.table, names=[self.name], texts=[texts.tolist()], codes=[codes.astype(np.int32)]), 0)

    def is_one_of(self, words: Iterable[str]) -> NDArray[np.bool_]:
        folded = {word.casefold() for word in words}
        return self.parse(lambda text: text.casefold() in folded, bool)

    def sole(self) -> str:
        """The one text that the column holds wherever it is filled in, whatever its case."""
        text = next(filter(None, self.distinct()), "")
        self.refuse(~self.is_one_of([text, ""]), f"differs from {show(text)} in other rows. Split the file.")
        return text

    def labels(self, *, required: bool = True) -> NDArray[np.object_]:
        if required:
            self.refuse(self.is_one_of([""]), "is empty.")
        return self.parse(parse_name)

    def flags(self) -> NDArray[np.bool_]:
        """Yes or no; an empty cell is no."""
        yes = self.is_one_of(["true", "yes", "y", "t", "1", "1.0", "wahr", "vrai", "ja", "oui"])
        no = self.is_one_of(["false", "no", "n", "f", "0", "0.0", "falsch", "faux", "nein", "non", ""])
        self.refuse(~yes & ~no, "is neither true nor false.")
        return yes
