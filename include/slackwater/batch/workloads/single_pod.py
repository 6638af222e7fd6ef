"""A workload that is one pod."""

from datetime import datetime
from typing import Any

from slackwater.batch.workloads.status import FINAL_PHASES, progress
from slackwater.batch.workloads.workload import Observation, Workload
from slackwater.kube.api import TIMEOUT, ClusterError, cluster_errors
from slackwater.kube.objects import POD


class SinglePod(Workload):
    resource = POD

    def observe(self) -> Observation | None:
        ref = self.ref
        try:
            with cluster_errors():
                pod: Any = self.core.read_namespaced_pod(ref.name, ref.namespace, _request_timeout=TIMEOUT)
        except ClusterError as error:
            if error.status == 404:
                return None
            raise
        meta = pod.metadata
        if ref.uid not in (None, meta.uid):
            return None
        seen, is_idle = self._explained(progress(pod, ref.container), meta.uid), pod.status.phase in FINAL_PHASES
        return Observation(meta.uid, meta.labels or {}, seen, bool(meta.deletion_timestamp), is_idle, [pod], pod)

    def pause(self, seen: Observation, now: datetime) -> None:
        """End the pod's active deadline. Unlike a deletion, that keeps its log and exit code."""
        seconds = max(int((now - seen.lead.status.start_time).total_seconds()), 1)
        if seconds < (seen.lead.spec.active_deadline_seconds or seconds + 1):
            self.cluster.patch(POD, self.ref.name, {"spec": {"activeDeadlineSeconds": seconds}}, self.ref.namespace)
