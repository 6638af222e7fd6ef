"""Find and redact the credentials in a URL: its user information and its query."""

import re
from typing import Any
from urllib.parse import unquote

MASK = "***"
# Secret keys are often pasted with their slashes unescaped. Digits before a slash are a port.
_USER_INFO = re.compile(r"(?<=://)([^/\s]*|[^/\s:]*:(?!\d*[/?])[^\s@]*|[^/\s:]+:/[^/\s@][^\s@]*)@")
_QUERY = re.compile(r"(://[^\s?]*)\?([^\s'\"]*)")
_AZURE_CONTAINER = re.compile(r"\b(?:abfss?|wasbs?|az)://([a-z0-9$-]+)@")
_SECRET_PARAMETER = re.compile(r"sig|token|key|secret|pass|credential|auth", re.IGNORECASE)


def without_secrets(text: str) -> str:
    """The text without the passwords and signatures of the URLs in it."""
    return _QUERY.sub(r"\1", _USER_INFO.sub("", text))


def credentials(url: str) -> list[str]:
    """The parts of the URL that may hold a credential, as they are written."""
    users = [one for one in _USER_INFO.findall(url) if one not in _AZURE_CONTAINER.findall(url)]
    return list(filter(None, users + [query for _, query in _QUERY.findall(url)]))


def secrets(url: str) -> set[str]:
    """`credentials`, and each password or token in them, also decoded: a program may log one alone."""
    found = set(credentials(url))
    for part in credentials(url):
        pairs = (pair.partition("=") for pair in part.split("&"))
        found |= {value for name, _, value in pairs if _SECRET_PARAMETER.search(name)}
    found |= {user.partition(":")[2] for user in _USER_INFO.findall(url)}
    return (found | set(map(unquote, found))) - {""}


def masked(value: Any, url: str | None) -> Any:
    """A JSON value with the URL's credentials replaced by `MASK` in each string."""
    parts = sorted(credentials(url or ""), key=len, reverse=True)

    def mask(item: Any) -> Any:
        if isinstance(item, dict):
            return {mask(key): mask(one) for key, one in item.items()}
        if isinstance(item, list):
            return [mask(one) for one in item]
        for part in parts if isinstance(item, str) else ():
            item = item.replace(f"{part}@", f"{MASK}@").replace(f"?{part}", f"?{MASK}")
        return item

    return mask(value) if parts else value
