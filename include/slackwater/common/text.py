"""Decode the bytes of a user's file."""

import logging

import chardet

from slackwater.errors import InputError

log = logging.getLogger(__name__)

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
"""Only one legacy code page, since files of numbers have too few letters to tell them apart."""


class NotTextError(InputError):
    """The file is binary."""


def decode(data: bytes, name: str) -> tuple[str, str]:
    """The text, and the encoding that it was saved in."""
    found = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS, compat_names=False)
    if not (encoding := found["encoding"]):
        raise NotTextError(f"{name}: is not text ({found['mime_type']}).")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{name}, line {line}: is not valid {encoding}, or is cut off. Save it as UTF-8.") from None
    if encoding == "cp1252" and not text.isascii():
        log.warning("%s: is not UTF-8, and was read as Windows-1252. If letters are wrong, save it as UTF-8.", name)
    return text, encoding


def to_text(data: bytes, name: str) -> str:
    """Decode, dropping a DOS end-of-file mark and the byte-order marks that concatenated files contain."""
    return decode(data.removesuffix(b"\x1a"), name)[0].replace("\ufeff", "").rstrip("\0")
