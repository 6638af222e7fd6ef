"""Create the workload of a run, exactly once."""

from slackwater.batch.jobs import Run, RunOutcome, WorkloadRef
from slackwater.common.times import utcnow
from slackwater.kube import QUEUE_LABEL
from slackwater.kube.api import ClusterError
from slackwater.kube.objects import Manifest
from slackwater_airflow.execution import kpo
from slackwater_airflow.pods.handle import WorkloadHandle
from slackwater_airflow.pods.output import WorkloadOutput


class WorkloadLauncher:
    def __init__(self, handle: WorkloadHandle) -> None:
        self.handle, self.task, self.log, self.job = handle, handle.task, handle.log, handle.job

    def launch(self, run: Run) -> None:
        job, state = self.job, self.job.state
        asked, found = state.remaining, job.fleet.find(run.placement.site, run.placement.pool)
        try:
            cause = (
                self.handle.builder.why_unusable(found[0], asked.home, asked.sites)
                if found
                else "it has left the fleet"
            )
        except ClusterError as error:
            cause = str(error).rstrip(".")
        if cause or not found:
            self.handle.end(run, RunOutcome.NOT_STARTED, f"Site {run.placement.site} cannot be used: {cause}.")
            return
        if cause := self.handle.builder.conflict(asked, *found):  # The fleet or the task has changed while it waited.
            self.handle.end(run, RunOutcome.NOT_STARTED, f"Pool {run.placement.site}/{run.placement.pool} {cause}.")
            return
        self._create(run, *self.handle.builder.for_run(state.request, asked, run, *found))

    def retry_creation(self, run: Run) -> bool:
        """Repeat a creation that a network fault may have delayed. It is idempotent, since the name is the same."""
        job, ref = self.job, run.pod
        found = job.fleet.find(run.placement.site, run.placement.pool)
        if ref is None or ref.uid or not found:
            return False
        manifest, _ = self.handle.builder.for_run(job.state.request, job.state.remaining, run, *found)
        manifest["metadata"] |= {"name": ref.name, "namespace": ref.namespace}
        self._create(run, manifest, ref)
        return True

    def _create(self, run: Run, manifest: Manifest, ref: WorkloadRef) -> None:
        is_first, self.job.state.asked_at = run.pod is None, utcnow()
        run = self.handle.update(run, pod=ref)
        self.handle.push_xcoms()
        self.handle.output = WorkloadOutput(self.task, self.job)
        try:
            made = self.handle.workload(ref).create(manifest)
        except ClusterError as error:
            if error.is_refusal and is_first:
                detail = f"The {ref.noun} was refused. {error}"
                self.handle.end(run.model_copy(update={"pod": None}), RunOutcome.FAILED, detail)
            else:
                self.log.warning("Whether the %s was created is not known yet. %s", ref.noun, error)
            return
        self.log.info("Created %s %s/%s at %s.", ref.noun, ref.namespace, ref.name, run.placement.site)
        self.adopt(run, made["metadata"]["uid"], made["metadata"]["labels"].get(QUEUE_LABEL))
        if ref.is_pod and self.task.callbacks:
            self.handle.output.notify("on_pod_creation", pod=kpo.as_pod(made))

    def adopt(self, run: Run, uid: str, queue: str | None) -> Run:
        """Store the workload's uid, which also says that what it owns has been created."""
        assert run.pod is not None
        confirmed = run.pod.model_copy(update={"uid": uid, "queue": queue})
        try:
            self.handle.workload(run.pod).create_dependents(uid)
        except ClusterError as error:
            if not error.is_refusal:
                self.handle.defer(self.handle.watch(run.pod, until_reachable=True))
            return self.handle.end(
                self.handle.update(run, pod=confirmed), RunOutcome.FAILED, f"Its Service was refused. {error}"
            )
        return self.handle.update(run, pod=confirmed)
