"""Credentials, and keeping them out of logs and errors."""

import html
import json
import logging
import os
from base64 import b64encode
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, quote, quote_plus, unquote, urlsplit

from slackwater.errors import InputError

_SECRET_WORDS = ("key", "token", "secret", "password")
_SHORTEST = 4
"""Shorter secrets are not masked: that would garble messages, and reveal them by what is missing."""
_hidden: set[str] = set()


@dataclass(frozen=True, repr=False)
class Credentials:
    """The parts of an Airflow connection. A lone key or token is the password."""

    login: str = ""
    password: str = ""
    extra: Mapping[str, Any] = field(default_factory=dict)
    host: str = ""

    def __post_init__(self) -> None:
        hide(self.password)
        if self.password:
            hide(self.basic_auth)
        for name, value in self.extra.items():
            if isinstance(value, str) and any(word in name.lower() for word in _SECRET_WORDS):
                hide(value)

    @property
    def key(self) -> str:
        """The password without surrounding whitespace, which pasting often adds."""
        return self.password.strip()

    @property
    def basic_auth(self) -> str:
        """The login and password, encoded for HTTP basic authentication."""
        return b64encode(f"{self.login}:{self.password}".encode()).decode()

    def part(self, name: str) -> str:
        """The login, the password, the host or an extra field."""
        standard = {"login": self.login, "password": self.password, "host": self.host}
        return standard.get(name) or str(self.extra.get(name) or "")


Lookup = Callable[[str], Credentials | None]
"""From a connection's id to its credentials, or None if there is no such connection."""


def from_environment(conn_id: str) -> Credentials | None:
    """The connection in AIRFLOW_CONN_ID, as JSON or as a URI."""
    variable = f"AIRFLOW_CONN_{conn_id.upper()}"
    if not (text := os.environ.get(variable, "").strip()):
        return None
    try:
        if text.startswith("{"):
            return from_json(text)
        uri = urlsplit(text)
        query = dict(parse_qsl(uri.query))
        extra = json.loads(query["__extra__"]) if "__extra__" in query else query
        host = unquote(uri.netloc.rpartition("@")[2])
        return Credentials(unquote(uri.username or ""), unquote(uri.password or ""), extra, host)
    except (ValueError, TypeError, AttributeError):
        raise InputError(f"{variable} is not a connection in Airflow's JSON or URI form.") from None


def from_json(text: str) -> Credentials:
    found = json.loads(text)
    extra = found.get("extra") or {}
    extra = json.loads(extra) if isinstance(extra, str) else extra
    host = address(found.get("host"), found.get("port"))
    return Credentials(str(found.get("login") or ""), str(found.get("password") or ""), extra, host)


def address(host: str | None, port: int | None) -> str:
    return f"{host}:{port}" if host and port else str(host or "")


def hide(secret: str) -> None:
    """From now on, `scrub` takes this out of any text, also as a URL, JSON, HTML or Python would spell it."""
    if len(secret := secret.strip()) >= _SHORTEST:
        escaped = (json.dumps(secret)[1:-1], repr(secret)[1:-1], html.escape(secret))
        _hidden.update((secret, quote(secret, safe=""), quote_plus(secret), *escaped))


def scrub(text: str) -> str:
    for secret in sorted(_hidden, key=len, reverse=True):
        text = text.replace(secret, "***")
    return text


def guard_loggers() -> None:
    """Scrub what the HTTP libraries log: urllib3 writes URLs, and botocore headers too."""
    for name in list(logging.root.manager.loggerDict):
        if name.partition(".")[0] in ("urllib3", "botocore"):
            logging.getLogger(name).addFilter(_scrub_record)


def _scrub_record(record: logging.LogRecord) -> bool:
    if (clean := scrub(message := record.getMessage())) != message:
        record.msg, record.args = clean, ()
    return True
