"""`slackwater backtest`."""

import gc
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from slackwater.cli.options import Home, scenario_folder
from slackwater.cli.settings import load_settings
from slackwater.errors import InputError

if TYPE_CHECKING:
    from slackwater.evaluation.backtest.jobs_file import JobOptions
    from slackwater.evaluation.backtest.requests.settings import ScalingOverrides
    from slackwater.evaluation.backtest.results import BacktestResults
    from slackwater.evaluation.backtest.scenario import Scenario
    from slackwater.evaluation.backtest.slack import SlackOutcome


def backtest(
    folder: Annotated[
        Path,
        typer.Argument(
            metavar="DIR",
            help="A folder with fleet.yaml, policy.yaml, jobs.csv and signals.csv, a project, or a file of requests.",
        ),
    ],
    out: Annotated[
        Path, typer.Option("--out", metavar="OUT", help="The folder for the CSV, summary.json and report.html.")
    ],
    jobs: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A jobs file, the output of sacct --parsable2, or Airflow's task instances."),
    ] = None,
    slack: Annotated[
        list[str] | None,
        typer.Option(metavar="TIME", help="How long a job with no deadline may wait. Repeat it to compare several."),
    ] = None,
    gpus: Annotated[
        list[str] | None,
        typer.Option(metavar="[TASK=]N", help="The GPUs of Airflow's tasks, as in 'nightly.embed_*=4'. Repeatable."),
    ] = None,
    site: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="Where a history's jobs ran. Repeat it for sites to move to. Default: the first site."
        ),
    ] = None,
    sample_jobs: Annotated[
        int | None,
        typer.Option(metavar="DAYS", min=1, max=366, help="Generate jobs for the last so many days of the signals."),
    ] = None,
    signals: Annotated[Path | None, typer.Option(metavar="FILE", help="Take the signals from this file.")] = None,
    store: Annotated[
        str | None, typer.Option(metavar="URL", help="Take the signals from a store, such as sqlite:///slackwater.db.")
    ] = None,
    power_limits: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Take demand-response power limits from this file.")
    ] = None,
    bound: Annotated[bool, typer.Option("--bound", help="Also work out the hindsight bound, which is slow.")] = False,
    trace: Annotated[str | None, typer.Option(metavar="NAME", help="Requests: only this trace of the file.")] = None,
    endpoint: Annotated[
        str | None, typer.Option(metavar="NAME", help="Requests: use this endpoint's settings, speed and cold start.")
    ] = None,
    replicas: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=1,
            max=1000,
            help="Requests: the most replicas. Default: 1 if most steps are empty, or else 10.",
        ),
    ] = None,
    requests_per_second: Annotated[
        float | None,
        typer.Option(
            metavar="R", help="Requests: what one replica serves. Default: so that the most just serve the peak."
        ),
    ] = None,
    cold_start: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Requests: from a request until a replica serves. Default: one step."),
    ] = None,
    timezone: Annotated[
        str | None,
        typer.Option(
            metavar="TZ",
            help="Of times with no offset. For requests also of the users' day, by default the endpoint's or UTC.",
        ),
    ] = None,
    wait_per_hour_saved: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Requests: try this value of the scaling setting."),
    ] = None,
    home: Home = None,
) -> None:
    """Replay past jobs on past signals, or past requests, and report what Slackwater would have saved."""
    for_requests = (trace, endpoint, replicas, requests_per_second, cold_start, wait_per_hour_saved)
    if folder.exists() and not folder.is_dir():
        from slackwater.evaluation.backtest.requests.settings import ScalingOverrides

        if jobs or sample_jobs or signals or store or bound or power_limits or slack or gpus or site:
            raise InputError(f"{folder}: is a file, so it is read as requests. The options for jobs need a folder.")
        _replay_requests(folder, out, ScalingOverrides(*for_requests, timezone), home)
        return
    if any(option is not None for option in for_requests):
        cause = "is a folder, and the options for requests need a file" if folder.exists() else "no such file"
        raise InputError(f"{folder}: {cause}.")
    if sample_jobs and (jobs or store):
        raise InputError("--sample-jobs goes with a file of signals, and with neither --jobs nor --store.")
    if sample_jobs and (slack or gpus or site or timezone):
        raise InputError("--slack, --gpus, --site and --timezone are for a file of jobs, not for --sample-jobs.")
    folder = scenario_folder(folder)
    if (folder / "fleet.yaml").exists() and not (jobs or sample_jobs or any(folder.glob("jobs.csv*"))):
        raise InputError(f"{folder}: has no jobs.csv. Add one, give --jobs, or generate some with --sample-jobs 14.")

    from slackwater.evaluation.backtest.output import check_writable
    from slackwater.evaluation.backtest.sample_jobs import sample_scenario
    from slackwater.evaluation.backtest.scenario import load_scenario

    check_writable(out)
    if sample_jobs:
        _replay_jobs(sample_scenario(folder, sample_jobs, signals, power_limits), (), out, bound)
    else:
        options = _job_options(slack or [], timezone, site or [], gpus or [])
        _replay_jobs(load_scenario(folder, jobs, signals, store, power_limits, options), options.slacks, out, bound)


def _job_options(slacks: list[str], timezone: str | None, sites: list[str], gpus: list[str]) -> "JobOptions":
    from zoneinfo import ZoneInfo

    from slackwater.common.fields import check_time_zone
    from slackwater.evaluation.backtest.history.task_instances import TaskGpus
    from slackwater.evaluation.backtest.jobs_file import JobOptions
    from slackwater.evaluation.backtest.slack import parse_slacks

    try:
        zone = None if timezone is None else ZoneInfo(check_time_zone(timezone))
    except InputError as error:
        raise InputError(f"--timezone: {error}") from None
    return JobOptions(parse_slacks(slacks), zone, sites, list(map(TaskGpus.parse, gpus)))


def _replay_jobs(scenario: "Scenario", slacks: Sequence[timedelta], out: Path, bound: bool) -> None:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress
    from threadpoolctl import threadpool_limits

    from slackwater.evaluation.backtest.output import write_results
    from slackwater.evaluation.backtest.parallel import run_backtests
    from slackwater.evaluation.backtest.slack import SlackOutcome

    scenarios = [scenario.with_slack(slack) for slack in slacks] or [scenario]
    gc.freeze()  # The collector would otherwise walk the libraries again and again.
    gc.set_threshold(50_000)  # A replay makes many short-lived objects, and few cycles.
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal, refresh_per_second=4
    ) as bar:
        task = bar.add_task("Replaying jobs", total=len(scenario.jobs) * len(scenarios))
        if bound:
            bar.add_task("Hindsight bound, afterwards", total=None)
        with threadpool_limits(1):
            replays = run_backtests(scenarios, bound, lambda count: bar.advance(task, count))
    results, compared = replays[0], list(map(SlackOutcome.of, slacks, replays))
    results.notes[:0] = scenario.notes
    write_results(results, out, compared)
    _print_results(results, compared, out)


def _print_results(results: "BacktestResults", slacks: Sequence["SlackOutcome"], out: Path) -> None:
    from slackwater.batch.receipts.wording import describe_statements
    from slackwater.evaluation.html_report import amount, percent

    currency = results.scenario.fleet.currency
    if len(slacks) > 1:
        print(f"{'slack':24}{'saved':>12}{'made late':>12}{'late':>8}{'mean wait':>11}")
        for one in sorted(slacks, key=lambda one: one.slack):
            figures = f"{percent(one.saving):>12}{one.made_late:>12,}{one.late:>8,}"
            print(f"{one.label:24}{figures}{one.mean_wait_hours:>9.1f} h")
        print()
    if slacks:
        print(f"With {slacks[0].label} of slack:")
    print(f"{'':24}{f'cost, {currency.code}':>12}{'carbon, kg':>12}{'late':>8}{'mean wait':>11}")
    rows = {"run at once": results.run_now, "own best window": results.own_best_window}
    rows |= ({"cheapest spot first": results.spot_first} if results.spot_first else {}) | {"Slackwater": results.ours}
    for name, outcome in rows.items():
        totals = outcome.totals
        figures = f"{amount(currency.of(totals.cost_usd)):>12}{amount(totals.carbon_kg):>12}{totals.late:>8,}"
        print(f"{name:24}{figures}{totals.mean_wait_hours:>9.1f} h")
    share = "" if results.share_of_possible is None else f", {percent(results.share_of_possible)} of what was possible"
    print(f"\n{results.saved_name} saved: {percent(results.saving(results.objective))}{share}.")
    print(f"Jobs made late: {results.ours.totals.made_late:,}. Rescued: {results.ours.totals.rescued:,}.")
    print(
        *describe_statements(results.statements, currency), *results.notes, f"Report: {out / 'report.html'}", sep="\n"
    )


def _replay_requests(file: Path, out: Path, options: "ScalingOverrides", home: Path | None) -> None:
    from threadpoolctl import threadpool_limits

    from slackwater.evaluation.backtest.output import check_writable
    from slackwater.evaluation.backtest.requests.output import FILES, write_replays
    from slackwater.evaluation.backtest.requests.replay import TITLES
    from slackwater.evaluation.backtest.requests.settings import replay_file

    check_writable(out, FILES)
    if any(file.resolve() == (out / name).resolve() for name in FILES):
        raise InputError(f"{file}: would be overwritten. Choose another --out.")
    with threadpool_limits(1):
        replays = replay_file(file, options, load_settings(home))
    write_replays(replays, out)
    for one in replays:
        print(f"{one.trace.name}: {one.rule.least} to {one.rule.most} replicas, with each start billed")
        waits = f"{'no replica':>12}{'lost':>8}{'mean wait':>11}"
        print(f"{'':28}{'saved':>8}{waits}{'over capacity':>15}{'cold starts':>13}")
        for method, title in TITLES.items():
            got = one.outcome(method)
            waits = f"{got.cold_share:>12.2%}{got.lost_share:>8.2%}{got.mean_wait_s:>9,.0f} s"
            shares = f"{got.saved_with_starts_billed:>8.1%}{waits}{got.over_capacity_share:>15.2%}"
            print(f"  {title:26}{shares}{got.cold_starts:>13,}")
        if unknown := one.summary()["unknown_steps"]:
            print(f"  Steps with no count: {unknown:,}. They are never taken for idle: write 0 where none came.")
        print()
    print(f"Report: {out / 'report.html'}")
