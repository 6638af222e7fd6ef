"""Point the operator at a site, and build the workload for a run there."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import timedelta
from typing import Any

from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowException
from kubernetes.config import ConfigException

from slackwater.batch.contract import DEFAULT_GRACE_SECONDS, INPUT_VARIABLE, SITE_VARIABLE, environment
from slackwater.batch.jobs import JobRequest, Run, WorkloadRef
from slackwater.batch.workloads.affinity import pack
from slackwater.batch.workloads.kinds import pod_sets
from slackwater.batch.workloads.resources import PodResources, WorkloadSize, main_of, size_of
from slackwater.batch.workloads.workload import REMOVE_LABEL, selector_of
from slackwater.config import Fleet, Pool, Site
from slackwater.kube import DO_NOT_DISRUPT, JOB_LABEL, QUEUE_LABEL, RUN_LABEL
from slackwater.kube.api import ClusterError
from slackwater.kube.disruption import protection
from slackwater.kube.needs import missing_objects
from slackwater.kube.objects import Manifest
from slackwater.planner.model import Job
from slackwater_airflow.execution import kpo
from slackwater_airflow.execution.runtime import ClusterAccess
from slackwater_airflow.pods.task import PodTask

_REMOVE_WHEN = {"delete_pod": "ended", "delete_succeeded_pod": "succeeded"}
_OVERRUN_FACTOR = 1.25
_IMAGE_PULL = timedelta(minutes=10)
"""Karpenter counts from when the node takes the pod, which is before its image is there."""


class WorkloadBuilder(ABC):
    """Builds the task's workload for a site and pool, and checks where it can run."""

    def __init__(self, operator: PodTask, context: Context, fleet: Fleet) -> None:
        self._operator, self._context, self._fleet = operator, context, fleet
        self._own_access = self._access()

    @abstractmethod
    def _own_manifest(self, overrides: Mapping[str, Any], dry_run: bool) -> Manifest:
        """A new copy of what the task itself describes, with a namespace. `overrides` replace its arguments."""

    @abstractmethod
    def _name(self, meta: Manifest, job_id: str, number: int) -> str:
        """It depends on the job and the run at most, so that the workload cannot be created twice."""

    @abstractmethod
    def _finish(self, manifest: Manifest, request: JobRequest) -> Manifest:
        """What to create, once the pool's settings are in the manifest."""

    def _request_gpus(self, template: Manifest, job: Job, pool: Pool) -> None:  # noqa: B027
        """Make the pod ask for the GPUs that were booked, where the task leaves that to Slackwater."""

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

    def _at(self, site: Site, dry_run: bool = True) -> Manifest:
        conn_id = site.kubernetes_conn_id
        self.connect(ClusterAccess(conn_id, site.cluster_context) if conn_id else self._own_access)
        return self._own_manifest((self._operator.site_overrides or {}).get(site.name, {}), dry_run)

    def why_unusable(self, site: Site, home: str, sites: Sequence[str]) -> str | None:
        """Why the workload cannot start at this site. Raises `ClusterError` if the cluster cannot be asked."""
        if site.name != home and not site.kubernetes_conn_id:
            return "the fleet gives it no kubernetes_conn_id"
        try:
            manifest, core = self._at(site), self._access().connect()
        except (AirflowException, ConfigException, OSError) as error:
            return f"the connection {self._operator.kubernetes_conn_id!r} cannot be used: {str(error).rstrip('.')}"
        # With nowhere else to go, a pod waits for what it needs, as KubernetesPodOperator's would.
        specs = [one.template["spec"] for one in pod_sets(manifest)] if len(sites) > 1 else []
        missing = missing_objects(core, manifest["metadata"]["namespace"], specs)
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

    def size(self, site: Site) -> WorkloadSize:
        """What the workload asks for at this site."""
        return size_of(pod_sets(self._at(site)), self._fleet)

    def conflict(self, job: Job, site: Site, pool: Pool) -> str | None:
        """Why the workload cannot run in the pool. Pods with no GPUs are not tied to their pool's nodes."""
        if not job.gpus:
            return None
        if (gpus := self.size(site).gpus) > job.gpus:
            return f"is booked for {job.gpus} GPUs, and the pod now asks for {gpus}"
        pods = [PodResources(one.template, self._fleet) for one in pod_sets(self._at(site))]
        causes = (pod.conflict(site, pool) for pod in [pod for pod in pods if pod.gpus] or pods)
        return next(filter(None, causes), None)

    def for_run(self, request: JobRequest, left: Job, run: Run, site: Site, pool: Pool) -> tuple[Manifest, WorkloadRef]:
        """The workload to create. `left` is what earlier runs have left of the job."""
        task, job, manifest = self._operator, request.job, self._at(site, dry_run=False)
        meta, ours = manifest["metadata"], {JOB_LABEL: job.id, RUN_LABEL: str(run.number)}
        meta["name"] = self._name(meta, job.id, run.number)
        meta["labels"] = ({QUEUE_LABEL: pool.kueue.local_queue} if pool.kueue else {}) | meta.get("labels", {}) | ours
        if when := _REMOVE_WHEN.get(kpo.finish_action(task)):
            meta["labels"][REMOVE_LABEL] = when
        for template, _ in pod_sets(manifest):
            own = template["metadata"] = template.get("metadata") or {}
            own["labels"] = (own.get("labels") or {}) | ours
            self._request_gpus(template, job, pool)
            self._tie_to_pool(template, pool, run.node)
            self._add_environment(template, job, run)
            self._protect(template, request, left, site, pool)
        manifest = self._finish(manifest, request)
        return manifest, WorkloadRef(
            **asdict(self._access()),
            kind=manifest["kind"],
            namespace=manifest["metadata"]["namespace"],
            name=manifest["metadata"]["name"],
            selector=selector_of(ours),
            container=task.base_container_name,
            keep_on_kill=kpo.kill_action(task) == "keep_pod",
            ranks=task.job_spec.nodes if task.job_spec.nodes > 1 else 0,
        )

    def _tie_to_pool(self, template: Manifest, pool: Pool, node: str | None) -> None:
        spec = template["spec"]
        if gpus := sum(PodResources(template, self._fleet).gpus.values()):
            tolerations = [one.model_dump(exclude_none=True) for one in pool.tolerations]
            spec["nodeSelector"] = pool.node_selector | (spec.get("nodeSelector") or {})
            spec["tolerations"] = [*(spec.get("tolerations") or []), *tolerations]
            pack(spec, gpus, pool, node)

    def _add_environment(self, template: Manifest, job: Job, run: Run) -> None:
        task = self._operator
        given = {SITE_VARIABLE: run.placement.site, INPUT_VARIABLE: run.input_site or job.home} if job.stage else {}
        if task.interruptible or task.checkpoint:
            grace = template["spec"].get("terminationGracePeriodSeconds", DEFAULT_GRACE_SECONDS)
            given |= environment(job.id, run.number, grace, task.checkpoint)
        self._prepend_environment(template, [{"name": name, "value": value} for name, value in given.items()])

    def _prepend_environment(self, template: Manifest, variables: list[Manifest]) -> None:
        """The task's own variables come later, so they win and can refer to these."""
        if variables:
            main = main_of(template, self._operator.base_container_name)
            main["env"] = [*variables, *(main.get("env") or [])]

    def _protect(self, template: Manifest, request: JobRequest, job: Job, site: Site, pool: Pool) -> None:
        """Keep Karpenter off the pod's node for its expected runtime, unless the task sets that annotation itself."""
        task, own = self._operator, template["metadata"].get("annotations") or {}
        # Protection cannot save a spot node. It would only hold back the SIGTERM on which the job saves its work.
        needs_notice = pool.purchase == "spot" and (task.interruptible or task.checkpoint)
        if DO_NOT_DISRUPT in own or needs_notice:
            return
        span = (job.duration / (job.speed_on(pool.gpu) or 1) + job.startup) * _OVERRUN_FACTOR + _IMAGE_PULL
        if site.name != (job.data_at or job.home):
            span += self._fleet.transfer_time(job.data_gb)
        limits = (span, request.max_runtime, timedelta(seconds=template["spec"].get("activeDeadlineSeconds") or 0))
        template["metadata"]["annotations"] = own | protection(min(filter(None, limits)), site.karpenter)


def dns_label(text: str) -> str:
    return re.sub("[^a-z0-9-]+", "-", text.lower()).strip("-") or "job"
