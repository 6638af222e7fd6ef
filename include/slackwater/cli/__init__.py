"""The `slackwater` command. Each command imports what it needs when it runs, so that `--help` stays quick."""

import sys

import typer

from slackwater.cli import agent, backtest, batch_infer, demo, doctor, drill, init, inspect, profile, signals
from slackwater.errors import SlackwaterError

app = typer.Typer(
    help="Run LLM work when and where it is cheapest and cleanest, and never late.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(agent.agent)
app.command()(backtest.backtest)
app.command()(demo.demo)
app.command()(init.init)
app.command()(doctor.doctor)
app.command()(inspect.status)
app.command()(inspect.explain)
app.add_typer(drill.app, name="drill")
app.add_typer(signals.app, name="signals")
app.command("batch-infer")(batch_infer.batch_infer)
app.command("profile")(profile.profile)


def main() -> None:
    try:
        app()
    except SlackwaterError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
