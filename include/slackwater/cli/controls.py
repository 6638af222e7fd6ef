"""`slackwater jobs`, `slackwater pause` and `slackwater resume`."""

import getpass
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, get_args

import typer

from slackwater.cli.options import Dag, Home, Json, Since, Site, Team, Until, period, print_json
from slackwater.cli.settings import load_settings
from slackwater.common.times import format_instant
from slackwater.errors import InputError, suggest

if TYPE_CHECKING:
    from slackwater.batch.ledger import Ledger

app = typer.Typer(help="List, hurry and cancel jobs.", no_args_is_help=True, rich_markup_mode=None)
JobId = Annotated[str, typer.Argument(metavar="ID", help="The job's id or its start, or an open job's name.")]
_STATES = "accepted, waiting, running, succeeded, failed, vanished or cancelled. Repeat it for several."


@app.command("list")
def list_jobs(
    home: Home = None,
    state: Annotated[list[str] | None, typer.Option("--state", metavar="STATE", help=_STATES)] = None,
    team: Team = None,
    dag: Dag = None,
    task: Annotated[str | None, typer.Option(metavar="ID", help="Only this task's jobs.")] = None,
    site: Site = None,
    sender: Annotated[str | None, typer.Option(metavar="NAME", help="Only this user's or queue's jobs.")] = None,
    search: Annotated[str, typer.Option(metavar="WORDS", help="In the id, name, image, sender, team or task.")] = "",
    at_risk: Annotated[bool, typer.Option("--at-risk", help="Only open jobs that may miss their deadlines.")] = False,
    late: Annotated[bool, typer.Option("--late", help="Only jobs that succeeded after their deadlines.")] = False,
    since: Since = None,
    until: Until = None,
    limit: Annotated[int, typer.Option(min=1, max=10_000, metavar="N", help="The most jobs to list.")] = 100,
    as_json: Json = False,
) -> None:
    """List jobs, the last submitted first. The JSON is a list of the API's jobs."""
    from slackwater.cli.views import show_jobs
    from slackwater.reporting.scope import DagScope
    from slackwater.reporting.store.job_filter import ApiJobState, JobFilter
    from slackwater.reporting.store.paging import PageQuery, job_ids
    from slackwater.reporting.views.job_responses import read_jobs

    known = get_args(ApiJobState)
    if (wrong := next((one for one in state or () if one not in known), None)) is not None:
        raise InputError(f"--state: {wrong!r} is not a state. {suggest(wrong, known)}")
    states = tuple(one for one in known if one in (state or ()))
    wanted = JobFilter(DagScope(), dag, task, team, sender, site, search, states, at_risk, late)
    with _open(home).reading() as tx:
        ids, has_more = job_ids(tx, PageQuery(wanted, limit, None, *period(since, until)))
        found = read_jobs(tx, ids)
    (print_json if as_json else show_jobs)(found)
    if has_more:
        typer.echo(f"These are only the latest {limit:,}. Raise --limit, or add a filter.", err=True)


@app.command("run-now")
def run_now(job: JobId, home: Home = None, as_json: Json = False) -> None:
    """Give a waiting job the earliest start that makes no other late, and never again delay it for a saving."""
    ledger, job_id = _find(home, job)
    ledger.run_now(job_id, _user())
    _show(ledger, job_id, as_json)


@app.command(context_settings={"ignore_unknown_options": True})  # So that N may be negative.
def priority(
    job: JobId,
    value: Annotated[int, typer.Argument(metavar="N", help="Higher wins when not all jobs can be on time.")],
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Change an open job's priority."""
    ledger, job_id = _find(home, job)
    ledger.set_priority(job_id, value, _user())
    _show(ledger, job_id, as_json)


@app.command()
def cancel(job: JobId, home: Home = None, as_json: Json = False) -> None:
    """Cancel a job. Its task fails without a retry, and the next sweep stops its pods."""
    from slackwater.batch.intake import cancelling

    ledger, job_id = _find(home, job)
    with ledger.locked() as tx:
        cancelling.cancel(tx, job_id, _user())
    _show(ledger, job_id, as_json)


def pause(
    home: Home = None, reason: Annotated[str, typer.Option(metavar="TEXT", help="Shown with the pause.")] = ""
) -> None:
    """Pause all shifting: every job starts as early as possible, until you resume."""
    in_force = _open(home).pause_shifting(_user(), reason)
    print(
        f"Shifting is paused, by {in_force.by} since {format_instant(in_force.since)}. `slackwater resume` ends that."
    )


def resume(home: Home = None) -> None:
    """End the pause, and plan the waiting jobs again."""
    print("Shifting has resumed." if _open(home).resume_shifting(_user()) else "Shifting was not paused.")


def _open(home: Path | None) -> "Ledger":
    from slackwater.batch.ledger import Ledger

    ledger = Ledger.open(load_settings(home))
    ledger.store.check_schema()  # A write would upgrade an older store under the release that runs on it.
    return ledger


def _find(home: Path | None, job: str) -> tuple["Ledger", str]:
    from slackwater.reporting.store.jobs import job_called

    ledger = _open(home)
    with ledger.reading() as tx:
        return ledger, job_called(tx, job)


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user often has no name.
        return f"uid {os.getuid()}"


def _show(ledger: "Ledger", job_id: str, as_json: bool) -> None:
    from slackwater.batch.receipts.wording import in_currency
    from slackwater.reporting.views.job_responses import read_jobs

    with ledger.reading() as tx:
        (job,) = read_jobs(tx, [job_id])
    if as_json:
        print_json(job)
        return
    at = job.instance
    where = f" at {at.site}/{at.pool} from {format_instant(at.start)}, with priority {job.priority}" if at else ""
    print(f"Job {job.id} ({job.name}) is {job.state}{' and AT RISK' * job.at_risk}{where}.")
    print(in_currency(job.reason, ledger.config.fleet.currency))
