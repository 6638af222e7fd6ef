"""Runs generated pipelines through a project's ledger, as Airflow's tasks would."""

from dataclasses import dataclass, field, replace
from datetime import timedelta

from slackwater.batch.jobs import JobRequest, JobState, Owner, RunOutcome
from slackwater.batch.pipelines.history import stage_histories
from slackwater.batch.pipelines.outline import LaterStage, Outline, complete
from slackwater.planner.model import Job, PlanningSnapshot, Stage
from slackwater.planner.planned_job import PoolIndex
from testkit.projects import HOUR


@dataclass
class Task:
    name: str
    after: tuple = ()
    duration: timedelta = HOUR
    gpus: int = 4
    shards: int = 1
    gap: timedelta = timedelta(0)
    """The time of ordinary tasks before it."""
    real: timedelta | None = None
    fields: dict = field(default_factory=dict)
    """More fields of its `Job`."""
    unknown: dict = field(default_factory=dict)
    """What the earlier tasks cannot know of it, as fields of `LaterStage`."""


class Run:
    """One run of a DAG. `tasks` are listed after those that they wait for."""

    def __init__(self, project, tasks, within, run_id="run"):
        self.project, self.tasks, self.run_id = project, {task.name: task for task in tasks}, run_id
        self.since, self.deadline = project.now, project.now + within
        self.requests, self.notes, self.starts, self.ends = {}, [], {}, {}

    def job_id(self, name, shard=0):
        return f"{self.run_id}-{name}-{shard}"

    def request(self, task, shard=0):
        stage = Stage(f"dag/{self.run_id}", task.name, self.since, task.after)
        fields = {"home": "texas", "sites": ("texas",), "stage": stage} | task.fields
        job = Job(self.job_id(task.name, shard), self.project.now, self.deadline, task.duration, task.gpus, **fields)
        owner = Owner(dag_id="dag", run_id=self.run_id, task_id=task.name, map_index=shard if task.shards > 1 else -1)
        return JobRequest(job=job, owner=owner)

    def submit(self, name, shard=0):
        ledger, task, behind, later = self.project.ledger, self.tasks[name], {name}, []
        for other in (other for other in self.tasks.values() if not behind.isdisjoint(other.after)):
            behind.add(other.name)
            request = self.request(other)
            job = replace(request.job, stage=replace(request.job.stage, advance=True))
            known = {"shards": other.shards, "knows_gap": not other.gap} | other.unknown
            later.append(LaterStage(request=request.model_copy(update={"job": job}), **known))
        with ledger.reading() as tx:
            history = stage_histories(tx, later)
        pools = PoolIndex(PlanningSnapshot(self.project.now, ledger.config.fleet, ledger.config.policy, {}))
        request = self.request(task, shard)
        job, outline, notes = complete(pools, request.job, Outline(shards=task.shards, later=tuple(later)), history)
        self.notes += notes
        self.requests[job.id] = task, request.model_copy(update={"job": job})
        return ledger.submit(self.requests[job.id][1], job, outline)

    def ends_of(self, name):
        return [self.ends.get(self.job_id(name, shard)) for shard in range(self.tasks[name].shards)]

    @property
    def is_over(self):
        return all(all(self.ends_of(name)) for name in self.tasks)

    def step(self):
        """End, submit and start whatever is due. Returns the times at which something next may be."""
        ledger, now, soon = self.project.ledger, self.project.now, []
        for job_id, (task, request) in self.requests.items():
            if job_id in self.starts and job_id not in self.ends:
                if (end := self.starts[job_id] + (task.real or task.duration)) <= now:
                    ledger.report(request, ledger.entry(job_id).open_run.ended(RunOutcome.SUCCEEDED, now))
                    self.ends[job_id] = now
                soon.append(end)
        for task in self.tasks.values():
            ends = [end for name in task.after for end in self.ends_of(name)]
            if all(ends) and self.job_id(task.name) not in self.requests:
                soon.append(ready := max(ends, default=now) + task.gap)
                for shard in range(task.shards) if ready <= now else ():
                    self.submit(task.name, shard)
        for job_id in (job_id for job_id in self.requests if job_id not in self.starts):
            entry = ledger.entry(job_id)
            if entry.placement.start <= now and (entry := ledger.claim(job_id)).state is JobState.RUNNING:
                ledger.report(entry.request, entry.open_run.model_copy(update={"started_at": now}))
                self.starts[job_id], task = now, self.requests[job_id][0]
                soon.append(now + (task.real or task.duration))
            soon.append(entry.placement.start)
        return [at for at in soon if at > now]


def run_all(project, runs, rounds=2 * HOUR, until=None):
    """Advance the clock from one event to the next, until the runs are over or `until` is reached."""
    next_round = project.now + rounds
    while not all(run.is_over for run in runs) and not (until and project.now >= until):
        if project.now >= next_round:
            project.ledger.replan()
            next_round = project.now + rounds
        for run in runs:
            run.step()
        soon = [at for run in runs for at in run.step()]
        if not all(run.is_over for run in runs):
            project.now = min([next_round, *soon, *([until] if until else [])])
