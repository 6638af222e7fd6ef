"""Reads what an OpenADR 3.0 or 3.1 server holds for one account."""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from itertools import count
from typing import Any

from slackwater.feeds.http import FeedHttpClient, Token

_PAGE = 50
_NOT_OFFERED = (400, 403, 404, 405, 501)


class OpenAdrClient:
    """A 3.1 server shows a targeted event or program only to a query that names one of its targets."""

    def __init__(self, http: FeedHttpClient, base_url: str, token: Token, targets: Sequence[str]) -> None:
        self._http, self._base_url, self._token, self._given_targets = http, base_url, token, targets
        self.notes: list[str] = []

    def events(self, program: str | None) -> list[dict[str, Any]]:
        return list(self._visible("events", {"programID": program}).values())

    def descriptor(self, event: dict[str, Any], payload_type: str) -> dict[str, Any]:
        """The unit and currency of an event's payload. What the event leaves out comes from its program."""
        own = _descriptor(event, payload_type)
        if "units" in own and ("currency" in own or payload_type != "PRICE"):
            return own
        return _descriptor(self._programs.get(event.get("programID"), {}), payload_type) | own

    @cached_property
    def _programs(self) -> dict[str | None, dict[str, Any]]:
        return self._visible("programs", {}, _NOT_OFFERED)

    @cached_property
    def _targets(self) -> Sequence[str]:
        """The configured targets, or else those granted to the account. Those of 3.0 are objects, and hide nothing."""
        if self._given_targets:
            return self._given_targets
        holders = [holder for path in ("vens", "resources") for holder in self._list(path, {}, _NOT_OFFERED)]
        return sorted({name for holder in holders for name in holder.get("targets") or [] if isinstance(name, str)})

    def _visible(
        self, path: str, query: dict[str, Any], tolerated: Collection[int] = ()
    ) -> dict[str | None, dict[str, Any]]:
        """Objects by id. Each target has a query of its own, since a server may want a match for all that one names."""
        found = list(self._list(path, query, tolerated))
        for target in self._targets:
            found += self._list(path, query | {"targets": target}, (400, *tolerated))  # 3.0 has no such parameter.
        return {one["id"]: one for one in found}

    def _list(self, path: str, query: dict[str, Any], tolerated: Collection[int]) -> Iterator[dict[str, Any]]:
        for skip in count(0, _PAGE):
            paged = query | {"skip": skip, "limit": _PAGE}
            reply = self._http.get(
                f"{self._base_url}/{path}", paged, token=self._token, accept=() if skip else tolerated
            )
            if reply.status != 200:
                if (path, reply.status) != ("resources", 404):  # 3.0 has no such route.
                    self.notes.append(
                        f"The server answered {reply.status} for /{path}{'?targets' * ('targets' in query)}. If it "
                        "runs OpenADR 3.1, events may be missed. Check options.targets and options.scope."
                    )
                return
            if not isinstance(page := reply.json(), list):
                raise reply.unexpected(f"a list of {path}")
            yield from page
            if len(page) < _PAGE:
                return


def _descriptor(holder: dict[str, Any], payload_type: str) -> dict[str, Any]:
    for one in holder.get("payloadDescriptors") or []:
        if one.get("payloadType") == payload_type and one.get("objectType") != "REPORT_PAYLOAD_DESCRIPTOR":
            return {name: value for name, value in one.items() if value}
    return {}
