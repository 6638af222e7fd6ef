"""The workload of `ShiftedPodOperator`: the pod that KubernetesPodOperator would make, or an Indexed Job of it."""

import copy
from collections.abc import Mapping
from typing import Any

from airflow.sdk import Context

from slackwater.batch.jobs import JobRequest
from slackwater.batch.workloads.indexed_job import indexed_job, rendezvous
from slackwater.batch.workloads.resources import PodResources, WorkloadSize, main_of
from slackwater.config import Fleet, Pool, Site
from slackwater.kube.objects import Manifest
from slackwater.planner.model import Job
from slackwater_airflow.execution import kpo
from slackwater_airflow.pods.builder import WorkloadBuilder, dns_label
from slackwater_airflow.pods.task import OVERRIDABLE, PodTask


class PodBuilder(WorkloadBuilder):
    def __init__(self, operator: PodTask, context: Context, fleet: Fleet) -> None:
        super().__init__(operator, context, fleet)
        self._own = {name: getattr(operator, name) for name in (*OVERRIDABLE, "full_pod_spec")}

    def _own_manifest(self, overrides: Mapping[str, Any], dry_run: bool) -> Manifest:
        pod = kpo.build_pod(self._operator, self._context, copy.deepcopy({**self._own, **overrides}), dry_run)
        return kpo.as_json(pod)

    def size(self, site: Site) -> WorkloadSize:
        """Raises `InputError` if `gpus` contradicts the pod."""
        pod, spec = self._at(site), self._operator.job_spec
        asked = PodResources(pod, self._fleet)
        if asked.gpus and "gpus" in spec.model_fields_set:
            asked.request_gpus(next(iter(asked.gpus)), spec.gpus // spec.nodes, self._main(pod))
        return WorkloadSize(sum(asked.gpus.values()) * spec.nodes, spec.nodes, asked.memory_gb)

    def _request_gpus(self, template: Manifest, job: Job, pool: Pool) -> None:
        asked = PodResources(template, self._fleet)
        if job.gpus and (self._operator.gpus is not None or not asked.gpus):
            asked.request_gpus(pool.resource, job.gpus_per_pod, self._main(template))

    def _name(self, meta: Manifest, job_id: str, number: int) -> str:
        task = self._operator
        stem = dns_label(meta["name"].rpartition("-")[0] if task.random_name_suffix else meta["name"])
        if task.job_spec.nodes > 1:  # It names the Service too, and the host of each rank.
            stem = (stem if stem[0].isalpha() else f"job-{stem}")[:38]
        return f"{stem[:44].rstrip('-')}-{job_id[:12]}-{number}" if task.random_name_suffix else stem.rstrip("-")

    def _finish(self, manifest: Manifest, request: JobRequest) -> Manifest:
        task, job, spec = self._operator, request.job, manifest["spec"]
        if request.max_runtime:
            seconds = int(request.max_runtime.total_seconds())
            spec["activeDeadlineSeconds"] = min(seconds, spec.get("activeDeadlineSeconds") or seconds)
        if task.callbacks:
            pod = kpo.as_pod(manifest)
            kpo.run_callbacks(task, self._context, "on_pod_manifest_created", pod_request=pod)
            manifest = kpo.as_json(pod)
        if job.nodes > 1:
            manifest = indexed_job(manifest, job.nodes)
            self._prepend_environment(manifest["spec"]["template"], rendezvous(manifest, job.gpus_per_pod))
        return manifest

    def _main(self, pod: Manifest) -> Manifest:
        return main_of(pod, self._operator.base_container_name)
