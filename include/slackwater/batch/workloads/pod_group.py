"""A workload whose pods a controller makes, such as a Job or a JobSet."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from kubernetes.client import CoreV1Api

from slackwater.batch.jobs import RunOutcome, WorkloadRef
from slackwater.batch.workloads.indexed_job import RANK_ANNOTATION, headless_service
from slackwater.batch.workloads.kinds import KINDS, Ending
from slackwater.batch.workloads.status import FINAL_PHASES, WorkloadProgress, WorkloadStage, is_leaving, progress
from slackwater.batch.workloads.workload import Observation, Workload, selector_of
from slackwater.common.times import parse_instant, utcnow
from slackwater.kube.api import TIMEOUT, ClusterError, cluster_errors
from slackwater.kube.objects import POD, SERVICE, Manifest

POD_SET_ANNOTATION = "slackwater/pod-set"
"""The position of a pod's template among its workload's."""
_INDEXES = (POD_SET_ANNOTATION, "jobset.sigs.k8s.io/job-index", "training.kubeflow.org/replica-index", RANK_ANNOTATION)
_States = Sequence[tuple[Any, WorkloadProgress]]
_WAITING = (WorkloadStage.QUEUED, WorkloadStage.UNSCHEDULED, WorkloadStage.STARTING)


def main_container(pod: Any, usual: str) -> str:
    names = [one.name for one in pod.spec.containers]
    marked = (pod.metadata.annotations or {}).get("kubectl.kubernetes.io/default-container")
    return str(next(name for name in (usual, marked, *names) if name in names))


def position(pod: Any) -> tuple[int, ...]:
    """A pod's place in its workload. Rank 0 is all zeros."""
    marks = (pod.metadata.labels or {}) | (pod.metadata.annotations or {})
    return tuple(int(marks.get(key, 0)) for key in _INDEXES)


class PodGroup(Workload):
    """Its controller decides how it ends, except that the ranks of a task's own Indexed Job end together."""

    def __init__(self, core: CoreV1Api, ref: WorkloadRef) -> None:
        super().__init__(core, ref)
        self.kind = KINDS[ref.kind]
        self.resource = self.kind.resource

    def create_dependents(self, uid: str) -> None:
        try:
            if self.ref.ranks:
                self.cluster.create(SERVICE, headless_service(self.ref.name, uid), self.ref.namespace)
        except ClusterError as error:
            if error.status != 409:
                raise

    def pause(self, seen: Observation, now: datetime) -> None:
        """A controller would replace pods that were merely stopped."""
        self.delete(seen.uid)

    def delete(self, uid: str | None) -> None:
        """Its pods are deleted too, so that all get SIGTERM at once and none depends on garbage collection."""
        if uid:
            super().delete(uid)
        for pod in self._pods(self.ref.selector):
            if not is_leaving(pod):
                self.cluster.delete(POD, pod.metadata.name, self.ref.namespace)

    def observe(self) -> Observation | None:
        ref = self.ref
        found = self.cluster.get(self.resource, ref.name, ref.namespace)
        if found and selector_of(found["metadata"].get("labels", {})) != ref.selector:
            found = None
        pods = self._pods(ref.selector)
        is_active = any(pod.status.phase not in FINAL_PHASES for pod in pods)
        logged = self._pods(self.kind.log_selector.format(ref.name)) if self.kind.log_selector and found else []
        lead = next(iter([*logged, *(pod for pod in pods if not any(position(pod)))]), None)
        states = [(pod, progress(pod, main_container(pod, ref.container))) for pod in pods]
        if found is None and not is_active:
            return None
        if found is None or found["metadata"].get("deletionTimestamp"):
            return Observation(None, {}, replace(_running(states), detail="It is stopping."), True, False, pods, lead)
        meta, ending = found["metadata"], self.kind.ending(found.get("status", {}))
        seen = self._ended(found, ending, states) or self._explained(self._unfinished(found, states), meta["uid"])
        if seen.outcome:
            seen = replace(seen, started_at=_first_start(states) or seen.started_at)
        disruption = next((one.disruption for pod, one in states if one.disruption and is_leaving(pod)), "")
        seen = replace(seen, disruption=seen.disruption or disruption)
        is_over = bool(ending or (ref.ranks and seen.outcome))
        return Observation(meta["uid"], meta["labels"], seen, False, is_over and not is_active, pods, lead)

    def _pods(self, selector: str) -> list[Any]:
        """In the order of their positions. A pod comes before those that it has replaced."""
        with cluster_errors():
            found: Any = self.core.list_namespaced_pod(
                self.ref.namespace, label_selector=selector, _request_timeout=TIMEOUT
            )
        return sorted(found.items, key=lambda pod: (position(pod), -pod.metadata.creation_timestamp.timestamp()))

    def _ended(self, found: Manifest, ending: Ending | None, states: _States) -> WorkloadProgress | None:
        ended = [(pod, one) for pod, one in states if one.outcome]
        last = max((one.since for _, one in ended if one.since), default=None)
        if self.ref.ranks and not self._is_suspended(found):
            if any(is_leaving(pod) and not (one.outcome or any(position(pod))) for pod, one in states):
                return None  # Rank 0 may still be saving its work.
            if broken := _first_break(states):
                return broken
            if len(ended) == self.ref.ranks:
                return replace(ended[0][1], since=last)  # Sidecars would keep the Job itself from ending.
        if ending is None:
            return None
        began = found["status"].get("startTime")
        seen = WorkloadProgress(WorkloadStage.ENDED, last, began and parse_instant(began), RunOutcome.SUCCEEDED)
        if ending.succeeded:
            return seen
        if self.ref.ranks:  # A pod that failed by itself would still be there.
            return replace(seen, outcome=RunOutcome.VANISHED, detail="One of its pods was deleted while it ran.")
        code = next((one.exit_code for _, one in ended if one.exit_code), None)
        detail = f"The {self.ref.kind} failed. {ending.message}"
        return replace(seen, outcome=RunOutcome.FAILED, detail=detail, exit_code=code)

    def _is_suspended(self, found: Manifest) -> bool:
        return bool(self.kind.policy(found).get("suspend"))

    def _unfinished(self, found: Manifest, states: _States) -> WorkloadProgress:
        """The stage of the pod that is furthest behind."""
        created = parse_instant(found["metadata"]["creationTimestamp"])
        if self._is_suspended(found):
            is_stopping = any(one.stage is WorkloadStage.RUNNING for _, one in states)
            return _running(states) if is_stopping else WorkloadProgress(WorkloadStage.QUEUED, created)
        if len(states) < (wanted := self.ref.ranks or 1):
            detail = f"Its controller has made {len(states)} of its {wanted} pods." if states else "It has no pod yet."
            return WorkloadProgress(WorkloadStage.CREATING, created, detail=detail)
        waiting = [(pod, one) for pod, one in states if one.stage in _WAITING and not _has_restarted(pod)]
        if not waiting:
            return _running(states)
        pod, behind = min(waiting, key=lambda pair: (not pair[1].stuck, _WAITING.index(pair[1].stage)))
        stage = WorkloadStage.STARTING if behind.stage is WorkloadStage.STARTING else WorkloadStage.UNSCHEDULED
        return replace(behind, stage=stage, detail=f"Pod {pod.metadata.name}: {behind.detail or stage}")


def _first_start(states: _States) -> datetime | None:
    return min((one.started_at for _, one in states if one.started_at), default=None)


def _running(states: _States) -> WorkloadProgress:
    started = _first_start(states) or utcnow()
    return WorkloadProgress(WorkloadStage.RUNNING, started, started)


def _has_restarted(pod: Any) -> bool:
    return any(one.last_state and one.last_state.terminated for one in pod.status.container_statuses or [])


def _first_break(states: _States) -> WorkloadProgress | None:
    """The end of the rank that broke the job. A preemption comes first, since it makes the other ranks fail."""
    broken = [(pod, one) for pod, one in states if one.outcome not in (None, RunOutcome.SUCCEEDED)]
    if not broken:
        return None
    order = (RunOutcome.PREEMPTED, RunOutcome.NOT_STARTED, RunOutcome.FAILED, RunOutcome.VANISHED)
    pod, first = min(broken, key=lambda pair: (order.index(pair[1].outcome), str(pair[1].since)))
    return replace(first, detail=f"{first.detail} It was rank {position(pod)[-1]}.")
