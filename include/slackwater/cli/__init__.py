"""The `slackwater` command. Each command imports what it needs when it runs, so that `--help` stays quick."""

import sys
from typing import Annotated

import typer

from slackwater.cli import (
    agent,
    backtest,
    backtest_moves,
    batch_infer,
    controls,
    curtailment,
    draft_site,
    drill,
    extender,
    health,
    hold,
    init,
    inspect,
    profile,
    render,
    review,
    rollout,
    savings,
    signals,
    standalone,
    step,
    store,
)
from slackwater.cli.demo import command as demo
from slackwater.cli.doctor import command as doctor
from slackwater.errors import SlackwaterError

app = typer.Typer(
    help="Run LLM work when and where it is cheapest and cleanest, by its deadline.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"max_content_width": 120},
)
app.command()(agent.agent)
app.command()(backtest.backtest)
app.command("backtest-moves")(backtest_moves.backtest_moves)
app.command()(demo.demo)
app.command("draft-site")(draft_site.draft_site)
app.command()(extender.extender)
app.command()(health.health)
app.command()(hold.hold)
app.command()(init.init)
app.command()(render.render)
app.command()(doctor.doctor)
app.command()(inspect.status)
app.command()(inspect.explain)
app.add_typer(controls.app, name="jobs")
app.command()(controls.pause)
app.command()(controls.resume)
app.command()(savings.savings)
app.command()(standalone.standalone)
app.command()(review.review)
app.command()(rollout.rollout)
app.command()(step.step)
app.add_typer(curtailment.app, name="curtailment")
app.add_typer(drill.app, name="drill")
app.add_typer(signals.app, name="signals")
app.add_typer(store.app, name="store")
app.command("batch-infer")(batch_infer.batch_infer)
app.command("profile")(profile.profile)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"slackwater {version('slackwater')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the release.")] = False,
) -> None:
    pass


def main() -> None:
    try:
        app()
    except SlackwaterError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
