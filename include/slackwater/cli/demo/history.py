"""A month of generated jobs, planned and billed by the real ledger on a clock that runs through the past."""

import random
import secrets
from dataclasses import dataclass
from datetime import datetime, timedelta

from slackwater.batch.jobs import JobRecord, JobRequest, Owner, RunOutcome
from slackwater.batch.ledger import Ledger
from slackwater.planner.model import Job

DAYS = 30
_DAG_PREFIX = "generated_"
_DAY = timedelta(days=1)


@dataclass(frozen=True)
class _Workload:
    team: str
    dag: str
    task: str
    hours: tuple[int, int]
    """The least and the most that it takes."""
    may_move: bool


_WORKLOADS = (
    _Workload("research", "training", "finetune", (5, 8), may_move=False),
    _Workload("search", "indexing", "embed", (3, 6), may_move=True),
    _Workload("speech", "transcripts", "transcribe", (2, 5), may_move=False),
)


def is_history(entry: JobRecord) -> bool:
    return entry.request.owner.dag_id.startswith(_DAG_PREFIX)


def add_history(ledger: Ledger, until: datetime) -> None:
    """Store a job for each day, which takes a whole pool and has ended before `until`. The teams take turns."""
    rng, sites = random.Random(1), ledger.config.fleet.sites

    def at(moment: datetime) -> Ledger:
        return Ledger(ledger.store, ledger.config, lambda: moment)

    for day in range(DAYS):
        work, home, now = _WORKLOADS[day % len(_WORKLOADS)], rng.choice(sites), until - (DAYS - day) * _DAY
        allowed = tuple(site.name for site in (sites if work.may_move else [home]))
        duration, pool = timedelta(hours=rng.randint(*work.hours)), home.pools[0]
        nodes = pool.gpus // (pool.gpus_per_node or pool.gpus)
        deadline, job_id = now + _DAY - timedelta(hours=1), secrets.token_hex(8)
        job = Job(job_id, now, deadline, duration, pool.gpus, home.name, allowed, team=work.team, nodes=nodes)
        owner = Owner(dag_id=_DAG_PREFIX + work.dag, run_id=f"generated__{now.date()}", task_id=work.task)
        request = JobRequest(job=job, owner=owner)
        planned = at(now).submit(request).placement
        assert planned is not None
        start = max(planned.start, now)
        run = at(start).claim(job.id).open_run
        assert run is not None
        end = start + duration
        at(end).report(request, run.model_copy(update={"started_at": start}).ended(RunOutcome.SUCCEEDED, end))
    at(until).settle()
