"""Gathers what the work itself reports, and what the API servers say of its pods. Neither passes through Slackwater."""

import threading
import time
from collections import Counter
from contextlib import suppress

from kubernetes.client import ApiException

from slackwater.batch.workloads.indexed_job import RANK_ANNOTATION
from slackwater.kube.objects import POD
from testkit.http import Response
from tests.cluster.chaos.invariants import Copy, Hold
from tests.cluster.chaos.scenario import RESOURCES
from tests.cluster.pod_jobs import evict

NAME_LABEL = "chaos/job"
_DISRUPT_AT_STEP = 3


class Witness:
    """Answers `/JOB/COPY/WORD` with the steps that are done, which makes it the checkpoint of interruptible jobs."""

    def __init__(self, jobs, clusters):
        self._jobs, self._clusters = {job.name: job for job in jobs}, clusters
        self._copies, self._holds, self._steps = {}, {}, Counter()
        self._lock = threading.Lock()
        self.failure = None
        """Why the evidence has a gap, if it has."""

    def __call__(self, request):
        (name, copy_name, word), now = request.path.strip("/").split("/"), time.time()
        job = self._jobs[name]
        with self._lock:
            copy = self._copies.setdefault((name, copy_name), Copy(name, copy_name, now, now))
            copy.end, copy.finished = now, copy.finished or word == "finished"
            is_first = copy is next(one for one in self._copies.values() if one.job == name)
            saved_under = name if job.is_evicted else (name, copy_name)
            self._steps[saved_under] += word == "step"
            steps = self._steps[saved_under]
            if job.kind == "gated":
                self._holds[name, copy_name] = Hold(name, copy_name, job.home, job.pool, job.gpus, copy.start, now)
        if word == "verdict":
            return Response("3" if job.kind == "doomed" or (job.kind == "flaky" and is_first) else "0")
        if is_first and (word, steps) == ("step", _DISRUPT_AT_STEP) and (job.is_evicted or job.kind == "deleted"):
            self._disrupt(job, copy_name)
        return Response(str(steps))

    def _disrupt(self, job, pod):
        for region in self._clusters.values():
            with suppress(ApiException):  # The other cluster has no such pod.
                if job.nodes > 1:  # Only rank 0 reports, by its host name. The other rank is evicted.
                    second = f"job-name={pod.removesuffix('-0')},{RANK_ANNOTATION}=1"
                    for found in region.cluster().list(POD, region.namespace, labels=second):
                        evict(region, found["metadata"]["name"])
                elif job.is_evicted:
                    evict(region, pod)
                else:
                    region.core.delete_namespaced_pod(pod, region.namespace)

    def seen(self):
        with self._lock:
            return list(self._copies.values()), list(self._holds.values())

    def watch(self):
        for region in self._clusters.values():
            threading.Thread(target=self._watch, args=(region,), daemon=True).start()

    def _watch(self, region):
        """As the administrator, and not through the relay. One stream keeps a cluster's events in their order."""
        try:
            cluster = region.cluster()
            _, version = cluster.snapshot(POD, region.namespace, labels=NAME_LABEL)
            while True:
                for change, pod in cluster.watch(POD, version, region.namespace, labels=NAME_LABEL, seconds=3600):
                    version = pod["metadata"]["resourceVersion"]
                    if change != "BOOKMARK":
                        self._note(region.name, change, pod)
        except Exception as error:
            self.failure = f"The watch on {region.name} failed: {error!r}"

    def _note(self, site, change, pod):
        meta, status, now = pod["metadata"], pod["status"], time.time()
        limits = pod["spec"]["containers"][0]["resources"]["limits"]
        pool = next(pool for pool, resource in RESOURCES.items() if resource in limits)
        copy = meta["labels"].get("job-name", meta["name"])
        new = Hold(meta["labels"][NAME_LABEL], copy, site, pool, int(limits[RESOURCES[pool]]), now)
        ended = any(
            one["name"] == "base" and "terminated" in one["state"] for one in status.get("containerStatuses", [])
        )
        with self._lock:
            hold = self._holds.setdefault(meta["uid"], new)
            if ended or change == "DELETED" or status["phase"] in ("Succeeded", "Failed"):
                hold.end = min(hold.end, now)
