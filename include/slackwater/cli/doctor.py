"""`slackwater doctor`."""

import typer

from slackwater.cli.options import Home

_COLOURS = {"ok": "green", "note": "yellow", "problem": "red"}


def doctor(home: Home = None) -> None:
    """Check the fleet, the policy and the store, and try each feed. Exits with 1 if anything is wrong."""
    from slackwater.doctor import Subject, examine
    from slackwater.settings import Settings
    from slackwater.times import utcnow

    problems = 0
    for result in examine(Subject(Settings.load(home), utcnow())):
        problems += result.level == "problem"
        text = result.text.replace("\n", "\n" + " " * 8)
        typer.echo(f"{typer.style(f'{result.level:8}', fg=_COLOURS[result.level])}{result.subject}: {text}")
    typer.echo(f"Problems: {problems}." if problems else "No problems found.")
    raise typer.Exit(1 if problems else 0)
