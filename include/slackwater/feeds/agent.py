"""The readings of `slackwater agent`, through Prometheus."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime

from slackwater.feeds.base import Fetch
from slackwater.feeds.power import MINUTE, PowerFeed, ratio, require_one_model
from slackwater.feeds.prometheus import SERVICE, STEP, PrometheusClient, PrometheusOptions
from slackwater.signals.power.readings import CPU_ENERGY, GPU_ENERGY, GPU_UTILIZATION, SENSOR_STATE, PowerReading


class AgentOptions(PrometheusOptions):
    include_cpu: bool = False
    """Add to each GPU an even share of its node's RAPL power."""


class AgentFeed(PowerFeed[AgentOptions]):
    options_model = AgentOptions
    service = SERVICE
    nothing_found = "Otherwise check options.labels, and that Prometheus scrapes the agent."

    def read(self, request: Fetch, start: datetime, end: datetime, notes: list[str]) -> Iterator[PowerReading]:
        server = PrometheusClient(request, self.options)
        cards = list(server.series(f"max by (node, uuid, model) {server.per_second(GPU_ENERGY)}", start, end))
        require_one_model((card.labels.get("model", "") for card in cards), "labels, by node")
        load = server.by("uuid", f"max by (uuid) {server.gauge(GPU_UTILIZATION)}", start, end)
        of_nodes = f"sum by (node) (max by (node, zone) {server.per_second(CPU_ENERGY)})"
        cpu = server.by("node", of_nodes, start, end) if self.options.include_cpu else {}
        on_node = Counter((card.labels["node"], at) for card in cards for at in card.values)
        for labels, values in cards:
            node, uuid = labels["node"], labels["uuid"]
            for at, watts in values.items():
                extra = cpu.get((node, at), 0) / on_node[node, at] if watts else 0
                yield PowerReading(at - STEP, at, uuid, watts + extra, ratio(load.get((uuid, at)), 1))
        notes += self._sensors(server, end)

    def _sensors(self, server: PrometheusClient, end: datetime) -> Iterator[str]:
        query = f"count by (sensor, state) (max by (node, sensor, state) {server.gauge(SENSOR_STATE)})"
        for labels, values in server.series(query, end - MINUTE, end):
            used = labels["sensor"] == "nvml" or self.options.include_cpu
            if used and labels["state"] != "ok" and end in values:
                yield f"Nodes on which {labels['sensor'].upper()} is {labels['state']}: {values[end]:.0f}."
