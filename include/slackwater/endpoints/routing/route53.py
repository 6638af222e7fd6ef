"""Route 53's weighted records. Credentials come from boto3's usual chain, such as the service account's role."""

import time
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from slackwater.common.times import format_duration
from slackwater.config.routing import Routing
from slackwater.endpoints.routing.base import Edit, Router, RouterError, TrafficSplit

_Record = dict[str, Any]
_CONFLICT_TRIES = 4
_HEALTHY_SHARE = 0.18
"""Route 53 calls an address healthy if more than this share of its checkers do."""


class _RefusedError(RouterError):
    def __init__(self, message: str, code: str) -> None:
        super().__init__(message)
        self.code = code


class Route53(Router):
    patience_seconds = 180.0
    """How long a change may take to reach all of Route 53's name servers, and a health check to see a new replica."""
    poll_seconds = 2.0

    def __init__(self, routing: Routing) -> None:
        super().__init__(routing)
        self._name = routing.name.lower().rstrip(".").replace("*", r"\052") + "."
        self._change: str | None = None

    def __str__(self) -> str:
        return f"Route 53 name {self.routing.name}"

    def _read(self) -> list[TrafficSplit]:
        return [split for split, _ in self._splits()]

    def _write(self, edit: Edit) -> None:
        for left in reversed(range(_CONFLICT_TRIES)):
            found, deleted, created = self._splits(), list[_Record](), list[_Record]()
            for (_, records), weights in zip(found, edit([split for split, _ in found]), strict=True):
                if weights != {site: record["Weight"] for site, record in records.items()}:
                    deleted += records.values()
                    created += [record | {"Weight": weights[site]} for site, record in records.items()]
            if not created:
                return
            # A batch is atomic, and a DELETE must match exactly. An UPSERT would undo what others changed meanwhile.
            changes = [{"Action": "DELETE", "ResourceRecordSet": record} for record in deleted]
            changes += [{"Action": "CREATE", "ResourceRecordSet": record} for record in created]
            try:
                batch = {"Comment": "Slackwater", "Changes": changes}
                reply = self._call("change_resource_record_sets", ChangeBatch=batch, **self._zone)
            except _RefusedError as error:
                if error.code != "InvalidChangeBatch" or not left:
                    raise
            else:
                self._change = reply["ChangeInfo"]["Id"]
                return

    def _check(self, gaining: list[str]) -> None:
        found = [(site, record) for _, records in self._splits() for site, record in records.items()]
        longest = max(record.get("TTL", 0) for _, record in found)
        if longest > self.routing.ttl.total_seconds():
            raise RouterError(
                f"{self} has a TTL of {longest}s, so clients would still call a site after its drain. "
                f"Shorten it, or raise router.ttl from {format_duration(self.routing.ttl)}."
            )
        # While a record's health check fails, Route 53 goes on answering with the others, even those of weight 0.
        deadline = time.monotonic() + self.patience_seconds
        for site, record in found:
            while site in gaining and (check := record.get("HealthCheckId")) and self._is_failing(check):
                if time.monotonic() >= deadline:
                    raise RouterError(f"{self}: the health check of {site} fails, so a weight would bring it nothing.")
                time.sleep(self.poll_seconds)

    def _is_failing(self, check: str) -> bool:
        try:
            seen = self._call("get_health_check_status", HealthCheckId=check)["HealthCheckObservations"]
        except _RefusedError as error:
            if error.code == "InvalidInput":  # A calculated check has no status to ask for.
                return False
            raise
        passed = [one["StatusReport"]["Status"].startswith("Success") for one in seen]
        return bool(passed) and sum(passed) <= _HEALTHY_SHARE * len(passed)

    def _wait_until_in_force(self) -> None:
        deadline = time.monotonic() + self.patience_seconds
        while self._change and self._call("get_change", Id=self._change)["ChangeInfo"]["Status"] != "INSYNC":
            if time.monotonic() > deadline:
                raise RouterError(f"{self} was changed, but that is still pending after {self.patience_seconds:g}s.")
            time.sleep(self.poll_seconds)
        self._change = None

    def _splits(self) -> list[tuple[TrafficSplit, dict[str, _Record]]]:
        """One split for each record type, such as A and AAAA."""
        by_type: dict[str, dict[str, _Record]] = {}
        for record in self._records():
            by_type.setdefault(record["Type"], {})[record["SetIdentifier"]] = record
        found, backends = [], self.routing.backends
        for kind, records in by_type.items():
            if not (ours := {site: records[backend] for site, backend in backends.items() if backend in records}):
                continue
            if missing := [backend for backend in backends.values() if backend not in records]:
                raise RouterError(f"{self} has no weighted {kind} record {missing[0]}. Add it with a weight of 0.")
            even = not any(record["Weight"] for record in records.values())  # All zeros share the traffic evenly.
            effective = {site: record["Weight"] + even for site, record in ours.items()}
            others = sum(record["Weight"] + even for record in records.values()) - sum(effective.values())
            written = {site: record["Weight"] for site, record in ours.items()}
            found.append((TrafficSplit(f"type {kind}", written, effective, others), ours))
        if not found:
            raise RouterError(f"{self} has no weighted records called {', '.join(backends.values())}.")
        return found

    def _records(self) -> Iterator[_Record]:
        start = {"StartRecordName": self._name}
        while True:
            page = self._call("list_resource_record_sets", **self._zone, **start)
            yield from (one for one in page["ResourceRecordSets"] if one["Name"] == self._name and "Weight" in one)
            if not page["IsTruncated"] or page["NextRecordName"] != self._name:
                return
            parts = [part for part in ("Name", "Type", "Identifier") if f"NextRecord{part}" in page]
            start = {f"StartRecord{part}": page[f"NextRecord{part}"] for part in parts}

    @property
    def _zone(self) -> dict[str, str | None]:
        return {"HostedZoneId": self.routing.hosted_zone_id}

    @cached_property
    def _client(self) -> Any:
        import boto3
        from botocore.config import Config

        config = Config(retries={"mode": "standard", "total_max_attempts": 5}, connect_timeout=5, read_timeout=20)
        return boto3.Session().client("route53", config=config)

    def _call(self, operation: str, **arguments: Any) -> Any:
        try:
            from botocore.exceptions import BotoCoreError, ClientError
            from botocore.parsers import ResponseParserError
        except ImportError:
            raise RouterError("Route 53 needs boto3. Install slackwater[aws], in the image of the steps too.") from None
        try:
            return getattr(self._client, operation)(**arguments)
        except ClientError as error:
            code, message = (error.response.get("Error", {}).get(key, "") for key in ("Code", "Message"))
            raise _RefusedError(f"{self}: AWS answered {code}: {message[:400]}", code) from None
        except (BotoCoreError, ResponseParserError) as error:
            raise RouterError(f"{self}: {str(error)[:400]}") from None
