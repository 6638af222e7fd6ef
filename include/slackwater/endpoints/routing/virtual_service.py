"""An Istio VirtualService."""

from slackwater.endpoints.routing.base import RouterError
from slackwater.endpoints.routing.rules import RuleRouter
from slackwater.kube.objects import VIRTUAL_SERVICE, Manifest


class VirtualService(RuleRouter):
    kind, rules_key, backends_key = VIRTUAL_SERVICE, "http", "route"

    def _leads_to(self, entry: Manifest, backend: str) -> bool:
        destination, (host, _, subset) = entry.get("destination", {}), backend.partition("/")
        same_host = self._in_full(destination.get("host", "")) == self._in_full(host)
        return same_host and subset in ("", destination.get("subset"))

    def _in_full(self, host: str) -> str:
        return host if "." in host else f"{host}.{self.namespace}.svc.cluster.local"

    def _weight(self, entry: Manifest, entries: list[Manifest]) -> int:
        """A lone destination gets everything, whatever its weight."""
        return 100 if len(entries) == 1 else int(entry.get("weight", 0))

    def _check(self, gaining: list[str]) -> None:
        """Istio writes a status only where its analysis is turned on."""
        for message in self._get().get("status", {}).get("validationMessages") or []:
            if message.get("level") == "ERROR":
                code = message.get("type", {}).get("code", "an error")
                raise RouterError(f"Istio reports {code} for {self}. See `istioctl analyze`.")

    def _wait_until_in_force(self) -> None:
        """Istio does not say when its proxies have a change."""
