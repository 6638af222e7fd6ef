"""The pipelines of a backtest: from the `after` column to stages, and their progress in a replay."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from graphlib import TopologicalSorter

from slackwater.planner.model import MAX_HORIZON, Job, Placement, Stage, StartedStage

After = Mapping[str, tuple[str, ...]]
"""By id, the jobs that a job waits for."""


def followers(after: After) -> dict[str, list[str]]:
    found = defaultdict(list)
    for name, earlier in after.items():
        for before in earlier:
            found[before].append(name)
    return dict(found)


def as_stages(jobs: Sequence[Job], after: After) -> list[Job]:
    """Give each linked job its stage. Jobs with the same predecessors and successors are shards of one stage."""
    if not after:
        return list(jobs)
    from scipy.cluster.hierarchy import DisjointSet  # Slow to load.

    later, by_id = followers(after), {job.id: job for job in jobs}
    linked = [job for job in jobs if job.id in after or job.id in later]
    pipelines, first = DisjointSet([job.id for job in linked]), dict[object, str]()
    names = {job.id: first.setdefault((after.get(job.id), frozenset(later.get(job.id, ()))), job.id) for job in linked}
    for name, earlier in after.items():
        for before in earlier:
            pipelines.merge(name, before)
    for members in pipelines.subsets():
        pipeline, since = min(members), min(by_id[name].submitted for name in members)
        for name in members:
            upstream = tuple(dict.fromkeys(names[before] for before in after.get(name, ())))
            by_id[name] = replace(
                by_id[name], stage=Stage(pipeline, names[name], since, upstream, advance=bool(upstream))
            )
    return list(by_id.values())


def critical_windows(jobs: Sequence[Job], after: After) -> list[Job]:
    """The jobs as independent ones, each left the time that the unbroken runs before and after it need."""
    by_id = {job.id: job for job in jobs}
    order = list(TopologicalSorter(after).static_order())

    def run(job: Job) -> timedelta:
        return job.startup + job.duration / max([speed for _, speed in job.speeds], default=1)

    for name in (name for name in order if name in after):
        ends = (by_id[before].earliest + run(by_id[before]) for before in after[name])
        by_id[name] = replace(by_id[name], not_before=max(by_id[name].earliest, *ends), data_gb=0)
    for name in reversed(order):
        for before in after.get(name, ()):
            latest = min(by_id[before].deadline, by_id[name].deadline - run(by_id[name]))
            by_id[before] = replace(by_id[before], deadline=latest)
    return list(by_id.values())


class PipelineProgress:
    """Which jobs of a replay's pipelines have ended, and where."""

    def __init__(self, after: After) -> None:
        self._after, self._followers = after, followers(after)
        self._sites: dict[str, str] = {}

    def finish(self, job_id: str, site: str) -> list[str]:
        """Record that a job has ended, and return those that waited for it."""
        self._sites[job_id] = site
        return self._followers.get(job_id, [])

    def has_ended(self, job_id: str) -> bool:
        return job_id in self._sites

    def released(self, job: Job) -> Job:
        """The job as one that can start, with its data where its input is, once all before it have ended."""
        earlier = self._after.get(job.id, ())
        if not (job.stage and job.stage.advance and all(before in self._sites for before in earlier)):
            return job
        return replace(job, stage=replace(job.stage, advance=False, opens=None), data_at=self._sites[earlier[0]])


def started_stages(runs: Iterable[tuple[Job, Placement]]) -> dict[tuple[str, str], StartedStage]:
    found: dict[tuple[str, str], StartedStage] = {}
    for job, at in runs:
        if job.stage:
            so_far = found.get(key := (job.stage.pipeline, job.stage.name), StartedStage(at.end, None))
            found[key] = StartedStage(max(so_far.end, at.end), at.site if job.id == job.stage.name else so_far.site)
    return found


def due_with_slack(jobs: Sequence[Job], after: After, undated: frozenset[str], slack: timedelta) -> list[Job]:
    """The jobs, with each undated one due `slack` after it would end if it waited only for the jobs before it."""

    def due(job: Job, earliest: Job) -> Job:
        end = earliest.earliest + job.startup + job.duration
        return replace(job, deadline=min(end + slack, job.submitted + MAX_HORIZON)) if job.id in undated else job

    return list(map(due, jobs, critical_windows(jobs, after)))
