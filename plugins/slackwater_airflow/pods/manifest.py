"""Point the operator at a site, and build the pod for a run there."""

import copy
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import timedelta
from typing import Any

from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowException
from kubernetes.client import V1EnvVar, V1Toleration
from kubernetes.config import ConfigException

from slackwater.batch.contract import DEFAULT_GRACE_SECONDS, INPUT_VARIABLE, SITE_VARIABLE, environment
from slackwater.batch.jobs import JobRequest, PodRef
from slackwater.batch.workloads.pods import REMOVE_LABEL
from slackwater.config import Fleet, Pool, Site
from slackwater.kube import DO_NOT_DISRUPT, JOB_LABEL, RUN_LABEL
from slackwater.kube.api import ClusterError
from slackwater.kube.disruption import protection
from slackwater.kube.needs import missing_objects
from slackwater.planner.model import Job
from slackwater_airflow.execution import kpo
from slackwater_airflow.execution.runtime import ClusterAccess
from slackwater_airflow.pods.affinity import pack
from slackwater_airflow.pods.resources import PodResources
from slackwater_airflow.pods.task import OVERRIDABLE, PodTask

_REMOVE_WHEN = {"delete_pod": "ended", "delete_succeeded_pod": "succeeded"}
_OVERRUN_FACTOR = 1.25
_IMAGE_PULL = timedelta(minutes=10)
"""Karpenter counts from when the node takes the pod, which is before its image is there."""


class PodBuilder:
    """Builds the task's pod for a site and pool, and checks where it can run."""

    def __init__(self, operator: PodTask, context: Context, fleet: Fleet) -> None:
        self._operator, self._context, self._fleet = operator, context, fleet
        self._own_access = self._access()
        self._own = {name: getattr(operator, name) for name in (*OVERRIDABLE, "full_pod_spec")}

    def _access(self) -> ClusterAccess:
        task = self._operator
        return ClusterAccess(task.kubernetes_conn_id, task.cluster_context, task.config_file, task.in_cluster)

    def connect(self, access: ClusterAccess) -> None:
        """Make the operator's hook, client and pod manager talk to this cluster."""
        task = self._operator
        if access != self._access():
            task.kubernetes_conn_id, task.cluster_context = access.conn_id, access.cluster_context
            task.config_file, task.in_cluster = access.config_file, access.in_cluster
            kpo.reset_clients(task)

    def base_pod(self, site: Site, dry_run: bool = True) -> Any:
        """The pod as KubernetesPodOperator would make it at this site."""
        task = self._operator
        self.connect(
            ClusterAccess(site.kubernetes_conn_id, site.cluster_context)
            if site.kubernetes_conn_id
            else self._own_access
        )
        overrides: Mapping[str, Any] = (task.site_overrides or {}).get(site.name, {})
        return kpo.build_pod(task, self._context, copy.deepcopy({**self._own, **overrides}), dry_run)

    def why_unusable(self, site: Site, home: str, sites: Sequence[str]) -> str | None:
        """Why the pod cannot start at this site. Raises `ClusterError` if the cluster cannot be asked."""
        if site.name != home and not site.kubernetes_conn_id:
            return "the fleet gives it no kubernetes_conn_id"
        try:
            pod, core = self.base_pod(site), self._access().connect()
        except (AirflowException, ConfigException, OSError) as error:
            return f"the connection {self._operator.kubernetes_conn_id!r} cannot be used: {str(error).rstrip('.')}"
        # With nowhere else to go, the pod waits for what it needs, as KubernetesPodOperator's would.
        missing = missing_objects(core, pod) if len(sites) > 1 else []
        return f"it has no {', '.join(missing)}" if missing else None

    def unfit_sites(self, sites: list[Site], home: str) -> dict[str, str]:
        """Why each unusable site is so. An unreachable cluster counts as usable, and is checked again at the start."""
        unfit = {}
        for site in sites:
            try:
                if cause := self.why_unusable(site, home, [one.name for one in sites]):
                    unfit[site.name] = cause
            except ClusterError as error:
                self._operator.log.warning("Site %s could not be checked. %s", site.name, error)
        return unfit

    def resources(self, site: Site) -> PodResources:
        """What the task's pod asks for at this site. Raises `InputError` if `gpus` contradicts it."""
        pod = self.base_pod(site)
        asked = PodResources(pod, self._fleet)
        if asked.gpus and "gpus" in (spec := self._operator.job_spec).model_fields_set:
            asked.request_gpus(next(iter(asked.gpus)), spec.gpus, self._main_container(pod))
        return asked

    def conflict(self, job: Job, site: Site, pool: Pool) -> str | None:
        """Why the job's pod cannot run in the pool. A job with no GPUs is not tied to its pool's nodes."""
        if not job.gpus:
            return None
        asked = self.resources(site)
        if (gpus := sum(asked.gpus.values())) > job.gpus:
            return f"is booked for {job.gpus} GPUs, and the pod now asks for {gpus}"
        return asked.conflict(site, pool)

    def for_run(
        self,
        request: JobRequest,
        number: int,
        site: Site,
        pool: Pool,
        left: Job | None = None,
        node: str | None = None,
        input_site: str | None = None,
    ) -> tuple[Any, PodRef]:
        """The pod to create. Its name depends on the job and the run alone, so it cannot be created twice.

        `left` is what earlier runs have left of the job, and `node` the one that the ledger chose.
        """
        task, job, pod = self._operator, request.job, self.base_pod(site, dry_run=False)
        meta, spec = pod.metadata, pod.spec
        stem = meta.name.rpartition("-")[0] if task.random_name_suffix else meta.name
        meta.name = re.sub("[^a-z0-9-]+", "-", stem.lower()).strip("-") or "job"
        if task.random_name_suffix:
            meta.name = f"{meta.name[:44].rstrip('-')}-{job.id[:12]}-{number}"
        meta.labels |= {JOB_LABEL: job.id, RUN_LABEL: str(number)}
        if when := _REMOVE_WHEN.get(kpo.finish_action(task)):
            meta.labels[REMOVE_LABEL] = when
        if job.gpus:
            spec.node_selector = {**pool.node_selector, **(spec.node_selector or {})}
            spec.tolerations = [*(spec.tolerations or []), *(V1Toleration(**t.model_dump()) for t in pool.tolerations)]
            asked = PodResources(pod, self._fleet)
            if task.gpus is not None or not asked.gpus:
                asked.request_gpus(pool.resource, job.gpus, self._main_container(pod))
            pack(spec, job.gpus, pool, node)
        given = {SITE_VARIABLE: site.name, INPUT_VARIABLE: input_site or job.home} if job.stage else {}
        if task.interruptible or task.checkpoint:
            grace = spec.termination_grace_period_seconds
            given |= environment(job.id, number, DEFAULT_GRACE_SECONDS if grace is None else grace, task.checkpoint)
        if given:
            main = self._main_container(pod)
            main.env = [*(V1EnvVar(name=name, value=value) for name, value in given.items()), *(main.env or [])]
        if request.max_runtime:
            seconds = int(request.max_runtime.total_seconds())
            spec.active_deadline_seconds = min(seconds, spec.active_deadline_seconds or seconds)
        self._protect(pod, left or job, site, pool)
        keep = kpo.kill_action(task) == "keep_pod"
        names = {"namespace": meta.namespace, "name": meta.name, "container": task.base_container_name}
        return pod, PodRef(**asdict(self._access()), **names, keep_on_kill=keep)

    def _protect(self, pod: Any, job: Job, site: Site, pool: Pool) -> None:
        """Keep Karpenter off the pod's node for its expected runtime, unless the task sets that annotation itself."""
        task, own = self._operator, pod.metadata.annotations or {}
        # Protection cannot save a spot node. It would only hold back the SIGTERM on which the job saves its work.
        needs_notice = pool.purchase == "spot" and (task.interruptible or task.checkpoint)
        if DO_NOT_DISRUPT in own or needs_notice:
            return
        span = (job.duration / (job.speed_on(pool.gpu) or 1) + job.startup) * _OVERRUN_FACTOR + _IMAGE_PULL
        if site.name != (job.data_at or job.home):
            span += self._fleet.transfer_time(job.data_gb)
        if limit := pod.spec.active_deadline_seconds:
            span = min(span, timedelta(seconds=limit))
        pod.metadata.annotations = own | protection(span, site.karpenter)

    def _main_container(self, pod: Any) -> Any:
        containers = pod.spec.containers
        return next((one for one in containers if one.name == self._operator.base_container_name), containers[0])
