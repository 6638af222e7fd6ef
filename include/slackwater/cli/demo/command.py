"""`slackwater demo`."""

from pathlib import Path
from typing import Annotated

import typer

from slackwater.cli.options import Port
from slackwater.errors import InputError


def demo(
    once: Annotated[bool, typer.Option("--once", help="Exit when the quick jobs end: 0 if all were on time.")] = False,
    home: Annotated[
        Path, typer.Option(metavar="DIR", help="Each run empties it, and refuses a folder that no demo made.")
    ] = Path("slackwater-demo"),
    port: Port = None,
    scenario: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Use this folder's fleet.yaml and signals.csv.")
    ] = None,
    start: Annotated[
        str | None, typer.Option("--from", metavar="TIME", help="The scenario's time when the jobs are submitted.")
    ] = None,
    live: Annotated[
        bool, typer.Option("--live", help="Use the feeds that need no key: CAISO, Energy-Charts and NESO.")
    ] = False,
) -> None:
    """Run Airflow with sample jobs. It needs no key or cluster, and without --live no network."""
    from slackwater.cli.demo.airflow import choose_port
    from slackwater.cli.demo.run import run_demo
    from slackwater.cli.demo.scenarios import DemoScenario, GeneratedScenario, LiveScenario, ReplayedScenario
    from slackwater.common.times import parse_instant

    if (scenario is None) != (start is None):
        raise InputError("--scenario and --from go together.")
    if live and scenario:
        raise InputError("Choose --live or --scenario, not both.")
    demo_scenario: DemoScenario = LiveScenario() if live else GeneratedScenario()
    if scenario and start:
        demo_scenario = ReplayedScenario.load(scenario, parse_instant(start, "--from"))
    raise typer.Exit(run_demo(demo_scenario, home, choose_port(port), once))
