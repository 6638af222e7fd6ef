"""A router that is a Kubernetes object with a list of rules, each with a list of weighted backends."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import ClassVar

from slackwater.config.routing import Routing
from slackwater.endpoints.routing.base import Edit, Router, RouterError, TrafficSplit
from slackwater.kube.objects import Cluster, Kind, Manifest

_Entries = dict[str, Manifest]


class RuleRouter(Router):
    """A rule that names none of the sites is someone else's, and is left alone."""

    kind: ClassVar[Kind]
    rules_key: ClassVar[str]
    backends_key: ClassVar[str]

    def __init__(self, routing: Routing, cluster: Cluster, namespace: str) -> None:
        super().__init__(routing)
        self.cluster, self.namespace = cluster, namespace

    def __str__(self) -> str:
        return f"{self.kind.kind} {self.namespace}/{self.routing.name}"

    @abstractmethod
    def _leads_to(self, entry: Manifest, backend: str) -> bool: ...

    @abstractmethod
    def _weight(self, entry: Manifest, entries: list[Manifest]) -> int: ...

    def _get(self) -> Manifest:
        if found := self.cluster.get(self.kind, self.routing.name, self.namespace):
            return found
        raise RouterError(f"{self} does not exist in the cluster of {self.routing.site}.")

    def _read(self) -> list[TrafficSplit]:
        return [split for split, _ in self._splits(self._get())]

    def _write(self, edit: Edit) -> None:
        def changes(route: Manifest) -> Manifest | None:
            found = self._splits(route)
            wanted = edit([split for split, _ in found])
            if wanted == [split.written for split, _ in found]:
                return None
            for (_, entries), weights in zip(found, wanted, strict=True):
                for site, weight in weights.items():
                    entries[site]["weight"] = weight
                    if weight is None:
                        del entries[site]["weight"]
            return {"spec": {self.rules_key: route["spec"][self.rules_key]}}

        self.cluster.change(self.kind, self.routing.name, changes, self.namespace)

    def _splits(self, route: Manifest) -> list[tuple[TrafficSplit, _Entries]]:
        if found := list(self._find_splits(route)):
            return found
        backends = ", ".join(self.routing.backends.values())
        raise RouterError(f"{self} has no rule that leads to {backends}. Check router.backends.")

    def _find_splits(self, route: Manifest) -> Iterator[tuple[TrafficSplit, _Entries]]:
        for index, rule in enumerate(route.get("spec", {}).get(self.rules_key) or []):
            name, entries = f"spec.{self.rules_key}[{index}]", rule.get(self.backends_key) or []
            if ours := self._by_site(name, entries):
                written = {site: entry.get("weight") for site, entry in ours.items()}
                effective = {site: self._weight(entry, entries) for site, entry in ours.items()}
                others = sum(self._weight(entry, entries) for entry in entries) - sum(effective.values())
                yield TrafficSplit(name, written, effective, others), ours

    def _by_site(self, rule: str, entries: list[Manifest]) -> _Entries:
        backends = self.routing.backends
        found = {site: [one for one in entries if self._leads_to(one, backend)] for site, backend in backends.items()}
        if not any(found.values()):
            return {}
        for site, matches in found.items():
            if not matches:
                raise RouterError(
                    f"{self}, {rule}, leads to some sites but not to {site}, so its requests could not follow a move. "
                    f"Add {backends[site]} to it with a weight of 0."
                )
            if len(matches) > 1 or sum(matches[0] is other for some in found.values() for other in some) > 1:
                raise RouterError(f"{self}, {rule}: {backends[site]} must name one backend, and be {site}'s alone.")
        return {site: matches[0] for site, matches in found.items()}
