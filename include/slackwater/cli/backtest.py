"""`slackwater backtest`."""

import gc
from pathlib import Path
from typing import Annotated

import typer


def backtest(
    folder: Annotated[
        Path,
        typer.Argument(metavar="DIR", help="A folder with fleet.yaml, policy.yaml, jobs.csv and signals.csv[.gz]."),
    ],
    out: Annotated[
        Path, typer.Option("--out", metavar="OUT", help="The folder for schedule.csv, summary.json and report.html.")
    ],
    jobs: Annotated[Path | None, typer.Option(metavar="FILE", help="Take the jobs from this file.")] = None,
    signals: Annotated[Path | None, typer.Option(metavar="FILE", help="Take the signals from this file.")] = None,
    store: Annotated[str | None, typer.Option(metavar="URL", help="Take the signals from this store.")] = None,
    bound: Annotated[bool, typer.Option("--bound", help="Also work out the hindsight bound, which is slow.")] = False,
) -> None:
    """Replay past jobs on past signals, and report what Slackwater would have saved."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress
    from threadpoolctl import threadpool_limits

    from slackwater.backtest.output import check_writable, write_results
    from slackwater.backtest.report import amount, percent
    from slackwater.backtest.results import run_backtest
    from slackwater.backtest.scenario import load_scenario

    check_writable(out)
    scenario = load_scenario(folder, jobs, signals, store)
    gc.freeze()  # The collector would otherwise walk the libraries again and again.
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal, refresh_per_second=4
    ) as bar:
        task = bar.add_task("Replaying jobs", total=len(scenario.jobs))
        if bound:
            bar.add_task("Hindsight bound, afterwards", total=None)
        with threadpool_limits(1):
            results = run_backtest(scenario, bound, lambda count: bar.advance(task, count))
    write_results(results, out)

    print(f"{'':24}{'cost, USD':>12}{'carbon, kg':>12}{'late':>8}{'mean wait':>11}")
    rows = {"run at once": results.run_now, "own best window": results.own_best_window}
    rows |= ({"cheapest spot first": results.spot_first} if results.spot_first else {}) | {"Slackwater": results.ours}
    for name, outcome in rows.items():
        totals = outcome.totals
        figures = f"{amount(totals.cost_usd):>12}{amount(totals.carbon_kg):>12}{totals.late:>8,}"
        print(f"{name:24}{figures}{totals.mean_wait_hours:>9.1f} h")
    share = "" if results.share_of_possible is None else f", {percent(results.share_of_possible)} of what was possible"
    print(f"\n{results.objective.capitalize()} saved: {percent(results.saving(results.objective))}{share}.")
    print(*results.notes, f"Report: {out / 'report.html'}", sep="\n")
