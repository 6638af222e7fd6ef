"""A Gateway API HTTPRoute."""

import re
import time

from slackwater.endpoints.routing.base import RouterError
from slackwater.endpoints.routing.rules import RuleRouter
from slackwater.kube.objects import HTTP_ROUTE, Manifest


class HttpRoute(RuleRouter):
    kind, rules_key, backends_key = HTTP_ROUTE, "rules", "backendRefs"
    patience_seconds = 60.0
    """How long a gateway may take to say that it has seen a change."""

    def _leads_to(self, entry: Manifest, backend: str) -> bool:
        return backend in (entry.get("name"), f"{entry.get('namespace') or self.namespace}/{entry.get('name')}")

    def _weight(self, entry: Manifest, entries: list[Manifest]) -> int:
        return int(entry.get("weight", 1))

    def _check(self, gaining: list[str]) -> None:
        route = self._get()
        self._require_accepted(route)
        names = {site: backend.rpartition("/")[2] for site, backend in self.routing.backends.items()}
        for condition in _conditions(route, "ResolvedRefs"):
            if condition["status"] != "False":
                continue
            # Some gateways call a Service with no pods unresolved, which an idle site's is. Only the text says which.
            said = condition.get("message") or condition.get("reason", "")
            words = set(re.findall(r"[a-z0-9][-a-z0-9]*", said))
            blamed = [site for site, name in names.items() if name in words] or list(names)
            if broken := [site for site in gaining if site in blamed]:
                raise RouterError(f"{self}: the gateway could not send requests to {broken[0]}. It says: {said}")

    def _wait_until_in_force(self) -> None:
        deadline = time.monotonic() + self.patience_seconds
        while not _is_seen(self._get()):
            if time.monotonic() > deadline:
                raise RouterError(
                    f"{self} was changed, but its gateway has not taken that up in {self.patience_seconds:g}s. "
                    "Is the gateway's controller running?"
                )
            time.sleep(0.2)

    def _require_accepted(self, route: Manifest) -> None:
        conditions = _conditions(route, "Accepted")
        if not conditions:
            raise RouterError(f"No gateway has accepted {self}, so its weights mean nothing. Check its parentRefs.")
        for condition in conditions:
            if condition["status"] == "False":
                said = condition.get("message") or condition.get("reason")
                raise RouterError(f"A gateway has not accepted {self}. It says: {said}")


def _conditions(route: Manifest, kind: str) -> list[Manifest]:
    """Conditions from the route's current parents only, since a former parent's status may never be removed."""
    named = {parent["name"] for parent in route["spec"].get("parentRefs", [])}
    parents = [one for one in route.get("status", {}).get("parents") or [] if one["parentRef"]["name"] in named]
    return [one for parent in parents for one in parent.get("conditions", []) if one["type"] == kind]


def _is_seen(route: Manifest) -> bool:
    generation = route["metadata"]["generation"]
    return all(one.get("observedGeneration", generation) >= generation for one in _conditions(route, "Accepted"))
