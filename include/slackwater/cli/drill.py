"""`slackwater drill`."""

from typing import TYPE_CHECKING, Annotated

import typer

from slackwater.cli.options import Home
from slackwater.times import format_duration, format_instant

if TYPE_CHECKING:
    from slackwater.ledger.drills import Eviction

app = typer.Typer(help="Rehearse a grid or spot event.", no_args_is_help=True)


@app.command("spot-eviction")
def spot_eviction(
    home: Home = None,
    site: Annotated[str | None, typer.Option(metavar="NAME", help="Only this site's spot pools.")] = None,
    pool: Annotated[str | None, typer.Option(metavar="NAME", help="Only spot pools of this name.")] = None,
) -> None:
    """Report what would happen if spot nodes were taken now. Changes nothing; exits 1 if a job would suffer."""
    from slackwater.ledger import Ledger, drills
    from slackwater.settings import Settings

    drill = drills.spot_eviction(Ledger.open(Settings.load(home)), site, pool)
    print(f"Drill: every node of {', '.join('/'.join(where) for where in drill.pools)} is taken now.")
    if drill.evictions[0].is_sample:
        print("No job runs there, so each pool is given a sample job.")
    for eviction in drill.evictions:
        print(f"\n{_describe(eviction)}")
    for entry in drill.newly_at_risk:
        print(f"\n{entry.request.owner} (job {entry.id}), which is waiting, would be AT RISK.")
    survivors = sum(eviction.survives for eviction in drill.evictions)
    print(f"\n{survivors} of {len(drill.evictions)} evicted jobs would end on time. Nothing was changed.")
    raise typer.Exit(survivors < len(drill.evictions) or bool(drill.newly_at_risk))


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
