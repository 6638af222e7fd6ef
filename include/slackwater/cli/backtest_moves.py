"""`slackwater backtest-moves`."""

from pathlib import Path
from typing import Annotated

import typer

from slackwater.cli.options import scenario_folder


def backtest_moves(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="A folder with fleet.yaml, policy.yaml and signals.csv, or a project.")
    ],
    out: Annotated[
        Path, typer.Option("--out", metavar="OUT", help="The folder for places.csv, moves.csv and summary.json.")
    ],
    signals: Annotated[Path | None, typer.Option(metavar="FILE", help="Take the signals from this file.")] = None,
    start: Annotated[str | None, typer.Option("--from", metavar="TIME", help="Default: the first price.")] = None,
    end: Annotated[str | None, typer.Option("--to", metavar="TIME", help="Default: the end of the last price.")] = None,
    above: Annotated[
        float, typer.Option(metavar="USD", help="Report the hours in which a MWh at home cost more than this.")
    ] = 500,
) -> None:
    """Replay the grid watch for the fleet's endpoints on past prices, and report where each would have been."""
    from rich.console import Console
    from rich.progress import Progress
    from threadpoolctl import threadpool_limits

    from slackwater.evaluation.backtest import endpoint_moves_files as files
    from slackwater.evaluation.backtest.endpoint_moves import STEP, replay_moves
    from slackwater.evaluation.backtest.output import check_writable

    check_writable(out, files.FILES)
    scenario = files.load(scenario_folder(folder), signals)
    first, last = files.span(scenario, start, end)
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar, threadpool_limits(1):
        task = bar.add_task("Replaying", total=(last - first) // STEP)
        trails = replay_moves(scenario, first, last, lambda: bar.advance(task))
    summary = files.summary(scenario, trails, above)
    files.write(out, trails, summary)
    for name, figures in summary["endpoints"].items():
        print(files.describe(name, figures, above))
    if summary["generated"]:
        print("The signals are GENERATED, not real.")
    print(f"Costs are modelled at the actual prices. Each move and its reason: {out / 'moves.csv'}")
