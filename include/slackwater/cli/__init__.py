"""The `slackwater` command. Each command imports what it needs when it runs, so that `--help` stays quick."""

import sys

import typer

from slackwater.cli import signals
from slackwater.errors import SlackwaterError

app = typer.Typer(
    help="Run LLM work when and where it is cheapest and cleanest, and never late.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(signals.app, name="signals")


@app.callback()
def _root() -> None:
    pass


def main() -> None:
    try:
        app()
    except SlackwaterError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
