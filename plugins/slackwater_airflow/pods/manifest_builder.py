"""The workload of `ShiftedWorkloadOperator`: the manifest that the task gives."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from slackwater.batch.jobs import JobRequest
from slackwater.batch.workloads import manifests
from slackwater.batch.workloads.kinds import kind_of, pod_sets
from slackwater.batch.workloads.pod_group import POD_SET_ANNOTATION
from slackwater.kube.objects import Manifest
from slackwater_airflow.execution import kpo
from slackwater_airflow.pods.builder import WorkloadBuilder, dns_label

_LEAST_TTL_SECONDS = 86_400
"""A finished workload stays at least this long, so that its task can learn how it ended."""


class ManifestBuilder(WorkloadBuilder):
    def _own_manifest(self, overrides: Mapping[str, Any], dry_run: bool) -> Manifest:
        task: Any = self._operator
        given = overrides.get("manifest", task.manifest)
        manifest = manifests.load(given, Path(task.dag.folder), lambda text: task.render_template(text, self._context))
        meta = manifest["metadata"]
        meta["namespace"] = overrides.get("namespace") or task.namespace or meta.get("namespace") or kpo.namespace(task)
        return manifest

    def _name(self, meta: Manifest, job_id: str, number: int) -> str:
        """A stated name is kept, since a manifest's host names often contain it."""
        stem = dns_label(meta.pop("generateName", self._operator.task_id))[:16].rstrip("-")
        return str(meta.get("name") or f"{stem if stem[0].isalpha() else 'job'}-{job_id[:8]}-{number}")

    def _finish(self, manifest: Manifest, request: JobRequest) -> Manifest:
        kind = kind_of(manifest)
        policy = kind.policy(manifest)
        policy.pop("suspend", None)  # Kueue sets it again where it admits the workload.
        if kind.expires and (ttl := policy.get("ttlSecondsAfterFinished")) is not None:
            policy["ttlSecondsAfterFinished"] = max(ttl, _LEAST_TTL_SECONDS)
        for number, (template, _) in enumerate(pod_sets(manifest)):
            own = template["metadata"]
            own["annotations"] = (own.get("annotations") or {}) | {POD_SET_ANNOTATION: str(number)}
        return manifest
