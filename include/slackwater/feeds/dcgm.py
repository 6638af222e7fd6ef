"""dcgm-exporter's readings, through Prometheus. They name the pod on each card."""

import re
from collections.abc import Iterator, Mapping
from datetime import datetime

from slackwater.feeds.base import Fetch
from slackwater.feeds.power import PowerFeed, ratio, require_one_model
from slackwater.feeds.prometheus import SERVICE, STEP, PrometheusClient, PrometheusOptions
from slackwater.signals.power.readings import DCGM_POWER, DCGM_UTILIZATION, PodName, PowerReading

_LABELS = "UUID, modelName, GPU_I_ID, GPU_I_PROFILE, namespace, pod, exported_namespace, exported_pod"


class DcgmFeed(PowerFeed[PrometheusOptions]):
    options_model = PrometheusOptions
    service = SERVICE
    nothing_found = f"Otherwise check options.labels, and that Prometheus has {DCGM_POWER}."

    def read(self, request: Fetch, start: datetime, end: datetime, notes: list[str]) -> Iterator[PowerReading]:
        server, models = PrometheusClient(request, self.options), set()
        load = server.by("UUID", f"max by (UUID) {server.gauge(DCGM_UTILIZATION)}", start, end)
        for labels, values in server.series(f"max by ({_LABELS}) {server.gauge(DCGM_POWER)}", start, end):
            models.add(labels.get("modelName", ""))
            card, holder = labels["UUID"], (_pod(labels), labels.get("GPU_I_ID", ""), _fraction(labels))
            for at, watts in values.items():
                yield PowerReading(at - STEP, at, card, watts, ratio(load.get((card, at)), 100), *holder)
        require_one_model(models, "labels, by modelName")


def _pod(labels: Mapping[str, str]) -> PodName | None:
    """The workload's pod. Without `honor_labels`, `pod` names the exporter and `exported_pod` the workload."""
    name = labels.get("exported_pod") or labels.get("pod")
    return PodName(labels.get("exported_namespace") or labels.get("namespace", ""), name) if name else None


def _fraction(labels: Mapping[str, str]) -> float:
    """A MIG instance's share of its card. A profile such as 3g.40gb has 3 of the compute slices."""
    slices = re.search(r"([1-7])g\.", labels.get("GPU_I_PROFILE", ""))
    return min(int(slices[1]) / (4 if re.search(r"\bA30\b", labels.get("modelName", "")) else 7), 1) if slices else 1
