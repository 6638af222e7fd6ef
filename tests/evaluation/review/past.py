"""A project with a generated past. Power is cheap for two hours a day, and only the second is clean."""

from datetime import timedelta

from slackwater.batch.jobs import Run, RunOutcome
from slackwater.batch.ledger import steps
from slackwater.planner.model import Placement
from testkit.projects import HOUR, T0, Project, site

DAY = timedelta(days=1)
POLICY = """\
# Reviewed each week.
version: 1
slot: 1h
batch:
  weights:   # money first
    latency: 0.001
    cost: 1
"""
QUICK = {"carbon_shares": "0.5", "latency_shares": "0.001"}


def ran(project, request, site="texas", pool="h100", took=None, **more):
    """Store a job that ran at once and succeeded, without the cost of planning it."""
    job = request.job
    end = job.submitted + (took or job.duration)
    where = Placement(site, pool, job.submitted, end)
    run = Run(number=1, placement=where, ready_at=job.submitted, started_at=job.submitted, **more)
    with project.ledger.locked() as tx:
        steps.record(tx, request, run.ended(RunOutcome.SUCCEEDED, end), None)


def with_past(home, days=8, store_url=None, start=T0):
    project = Project(home, store_url, start)
    project.write_fleet(site("texas"))
    project.settings.policy_path.write_text(POLICY)
    published = {"start": start - DAY, "known_at": start - DAY, "source": "generated"}
    project.prices("TEXAS", [20 if hour % 24 in (12, 13) else 90 for hour in range(24 * (days + 3))], **published)
    project.carbon("TEXAS", [100 if hour % 24 == 13 else 500 for hour in range(24 * (days + 3))], **published)
    for day in range(days):
        project.now = start + day * DAY
        for number in range(4):
            ran(project, project.request(f"{day}-{number}", gpus=1, slack=14 * HOUR, task="embed"))
    project.now = start + days * DAY
    return project
