"""What all routers share. Each keeps one or more splits: lists of backends among which some requests are divided."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from slackwater.config.routing import Routing
from slackwater.errors import SlackwaterError

WrittenWeights = dict[str, int | None]
"""Weights by site, as written in the router. None marks an omitted weight."""
RouteSnapshot = dict[str, Any]
"""A router's weights as plain JSON, for `Router.restore`."""


class RouterError(SlackwaterError):
    """The route is missing, does not fit the settings, or is not in force."""


@dataclass(frozen=True)
class TrafficSplit:
    """A rule, or the records of one type, that leads to every site."""

    name: str
    written: WrittenWeights
    effective: dict[str, int]
    """The weights that apply, given the router's defaults for `written`."""
    others: int
    """The total weight of backends that belong to no site."""


Edit = Callable[[list[TrafficSplit]], list[WrittenWeights]]


def percentages(weights: Mapping[str, int]) -> dict[str, int]:
    """Whole numbers that add up to 100. A site that gets anything gets at least 1."""
    total = sum(weights.values())
    exact = {site: 100 * weight / total for site, weight in weights.items()}
    shares = {site: max(int(share), 1) if share else 0 for site, share in exact.items()}
    while (short := 100 - sum(shares.values())) > 0:
        shares[max(shares, key=lambda site: exact[site] - shares[site])] += 1
    shares[max(shares, key=shares.__getitem__)] += short
    return shares


class Router(ABC):
    def __init__(self, routing: Routing) -> None:
        self.routing = routing

    def weights(self) -> dict[str, int]:
        """Each site's percentage of the traffic."""
        return self._shares(self._read())

    def set_weights(self, weights: Mapping[str, int]) -> None:
        """Only the proportions matter, and a site that is not named gets nothing. Returns once they are in force."""
        if unknown := sorted(weights.keys() - self.routing.backends.keys()):
            raise RouterError(f"router.backends has no entry for {', '.join(unknown)}.")
        if not any(weights.values()) or min(weights.values()) < 0:
            raise RouterError(f"{self}: give at least one site a weight above 0, and none a weight below.")
        wanted = percentages({site: weights.get(site, 0) for site in self.routing.backends})
        before = self.weights()
        self._check([site for site in wanted if wanted[site] > before[site]])

        def edit(splits: list[TrafficSplit]) -> list[WrittenWeights]:
            return [split.written if self._shares([split]) == wanted else dict(wanted) for split in splits]

        self._write(edit)
        self._wait_until_in_force()
        self.require_in_force()
        if (found := self.weights()) != wanted:
            raise RouterError(f"{self} was set to {_listed(wanted)}, and something else made it {_listed(found)}.")

    def require_in_force(self) -> None:
        """Raise `RouterError` if the route is not accepted, so that its weights would have no effect."""
        self._check([])

    def snapshot(self) -> RouteSnapshot:
        splits = self._read()
        return {"weights": self._shares(splits), "splits": {split.name: split.written for split in splits}}

    def restore(self, snapshot: RouteSnapshot) -> None:
        """Restore the exact weights. This is the rollback path, so it does not check that the route is accepted."""

        def edit(splits: list[TrafficSplit]) -> list[WrittenWeights]:
            # A rule that was added or moved since gets the same shares.
            earlier = [snapshot["splits"].get(split.name, snapshot["weights"]) for split in splits]
            return [{site: one.get(site, 0) for site in self.routing.backends} for one in earlier]

        if gone := [site for site, share in snapshot["weights"].items() if share and site not in self.routing.backends]:
            raise RouterError(f"router.backends no longer has an entry for {', '.join(gone)}, which had traffic.")
        self._write(edit)
        self._wait_until_in_force()
        if edit(splits := self._read()) != [split.written for split in splits]:
            raise RouterError(f"The weights of {self} were put back, and something else changed them again.")

    def _shares(self, splits: list[TrafficSplit]) -> dict[str, int]:
        for split in splits:
            if split.others:
                raise RouterError(
                    f"{self}, {split.name}, also sends traffic to a backend that is not in router.backends. "
                    "Give that a weight of 0, or a rule of its own."
                )
            if not any(split.effective.values()):
                raise RouterError(f"{self}, {split.name}, gives no site any traffic. Give the serving site a weight.")
        first, *rest = (percentages(split.effective) for split in splits)
        for split, shares in zip(splits[1:], rest, strict=True):
            if shares != first:
                raise RouterError(
                    f"{self} has {_listed(first)} in {splits[0].name}, but {_listed(shares)} in {split.name}. "
                    "Make them agree."
                )
        return first

    @abstractmethod
    def _read(self) -> list[TrafficSplit]:
        """The route's current splits, of which there is at least one."""

    @abstractmethod
    def _write(self, edit: Edit) -> None:
        """Write all splits atomically, with optimistic locking."""

    @abstractmethod
    def _check(self, gaining: list[str]) -> None:
        """Raise `RouterError` if more traffic would not reach these sites."""

    @abstractmethod
    def _wait_until_in_force(self) -> None:
        """Wait until the router reports the change as applied. `Routing.settle` covers any further delay."""


def _listed(shares: Mapping[str, int]) -> str:
    return ", ".join(f"{site} {share}%" for site, share in shares.items())
