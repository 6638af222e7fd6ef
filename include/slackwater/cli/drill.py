"""`slackwater drill`."""

import signal
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from slackwater.cli.options import Home, Json, print_json
from slackwater.cli.settings import load_settings
from slackwater.common.times import format_duration, format_instant, parse_duration
from slackwater.errors import InputError

if TYPE_CHECKING:
    from slackwater.batch.ledger.drills import Eviction
    from slackwater.endpoints.drills.plan import DrillRequest

app = typer.Typer(help="Rehearse a grid or spot event.", no_args_is_help=True)

AtSite = Annotated[
    str | None,
    typer.Option("--site", metavar="NAME", help="Default: the one with most endpoints or, for a limit, most load."),
]
Lasts = Annotated[str, typer.Option("--for", metavar="DURATION", help="When the event expires by itself: 1m to 6h.")]
Follow = Annotated[str, typer.Option(metavar="DURATION", help="In act mode, the longest wait for the outcome.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only report what would happen, even in act mode.")]
_POLL_SECONDS = 2


@app.command("grid-stress")
def grid_stress(
    home: Home = None,
    site: AtSite = None,
    lasts: Lasts = "1h",
    follow: Follow = "30m",
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Put a site's grid under high stress. Exits 1 if an endpoint that can move does not."""
    from slackwater.endpoints.drills.plan import DrillRequest

    _drill(
        home, DrillRequest("grid-stress", site, lasts=parse_duration(lasts, "--for"), dry_run=dry_run), follow, as_json
    )


@app.command("bad-canary")
def bad_canary(
    home: Home = None,
    endpoint: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the first that can move.")] = None,
    fault: Annotated[Literal["slow", "errors"], typer.Option(help="What the judge is made to see.")] = "slow",
    follow: Follow = "30m",
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Move an endpoint onto a canary that looks bad. Exits 1 unless the judge has it rolled back."""
    from slackwater.endpoints.drills.plan import DrillRequest

    _drill(home, DrillRequest("bad-canary", endpoint=endpoint, fault=fault, dry_run=dry_run), follow, as_json)


@app.command()
def curtailment(
    home: Home = None,
    site: AtSite = None,
    limit_kw: Annotated[float | None, typer.Option(metavar="KW", help="Default: 75% of the site's load.")] = None,
    lasts: Lasts = "1h",
    follow: Follow = "30m",
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Give a site a power limit. Exits 1 if the limit is exceeded, or a job is put at risk."""
    from slackwater.endpoints.drills.plan import DrillRequest

    request = DrillRequest(
        "curtailment", site, lasts=parse_duration(lasts, "--for"), limit_kw=limit_kw, dry_run=dry_run
    )
    _drill(home, request, follow, as_json)


def _drill(home: Path | None, request: "DrillRequest", follow: str, as_json: bool) -> None:
    from slackwater.batch.ledger import Ledger
    from slackwater.endpoints.drills import live
    from slackwater.endpoints.drills.rehearsal import rehearse

    ledger = Ledger.open(load_settings(home))
    if ledger.config.problem:
        raise InputError(ledger.config.problem)
    if (underway := live.begin(ledger, request, parse_duration(follow, "--follow"))) is None:
        report = rehearse(ledger, request)
    else:
        before = signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
        try:
            until = f"It is followed until {format_instant(underway.until)} at most. Ctrl-C ends it."
            typer.echo(f"{underway.drill}\n{until}\n", err=as_json)
            while not live.is_over(ledger, underway):
                time.sleep(_POLL_SECONDS)
        finally:
            live.end(ledger, underway)
            signal.signal(signal.SIGTERM, before)
        report = live.report_on(ledger, underway)
    (print_json if as_json else print)(report)
    raise typer.Exit(not report.passed)


@app.command("spot-eviction")
def spot_eviction(
    home: Home = None,
    site: Annotated[str | None, typer.Option(metavar="NAME", help="Only this site's spot pools.")] = None,
    pool: Annotated[str | None, typer.Option(metavar="NAME", help="Only spot pools of this name.")] = None,
    as_json: Json = False,
) -> None:
    """Report what would happen if spot nodes were taken now. Changes nothing; exits 1 if a job would suffer."""
    from slackwater.batch.ledger import Ledger, drills

    drill = drills.spot_eviction(Ledger.open(load_settings(home)), site, pool)
    lines = [f"Drill: every node of {', '.join('/'.join(where) for where in drill.pools)} is taken now."]
    if drill.evictions[0].is_sample:
        lines[0] += "\nNo job runs there, so each pool is given a sample job."
    lines += map(_describe, drill.evictions)
    lines += [f"{one.request.owner} (job {one.id}), which is waiting, would be AT RISK." for one in drill.newly_at_risk]
    survivors = sum(eviction.survives for eviction in drill.evictions)
    lines.append(f"{survivors} of {len(drill.evictions)} evicted jobs would end on time. Nothing was changed.")
    passed = survivors == len(drill.evictions) and not drill.newly_at_risk
    if as_json:
        print_json({"lines": lines, "passed": passed})
    else:
        print(*lines, sep="\n\n")
    raise typer.Exit(not passed)


def _describe(eviction: "Eviction") -> str:
    before, after = eviction.before, eviction.after
    assert before.placement is not None
    head = (
        f"{before.request.owner} (job {before.id}) on {before.placement.site}/{before.placement.pool} would lose "
        f"{format_duration(eviction.lost)} of work."
    )
    if not after.state.is_open:
        return f"{head}\n  Its try would FAIL, because it is neither interruptible nor has allow_spot."
    verdict = "be on time" if eviction.survives else "be AT RISK"
    return (
        f"{head}\n  With {format_duration(after.remaining.duration)} left and a deadline of "
        f"{format_instant(after.request.job.deadline)}, it would {verdict}.\n  {eviction.reason}"
    )
