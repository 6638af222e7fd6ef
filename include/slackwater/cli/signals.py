"""`slackwater signals`: bring in the files that publishers offer for download."""

import io
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from slackwater.cli.options import Home
from slackwater.cli.settings import load_settings

if TYPE_CHECKING:
    import pandas as pd

    from slackwater.signals.exports import ConvertOptions

app = typer.Typer(help="Convert and import files of prices and carbon.", no_args_is_help=True, rich_markup_mode=None)

File = Annotated[Path, typer.Argument(metavar="FILE", help="CSV, xlsx or JSON; plain, gzip or zip.")]
Zone = Annotated[
    str | None,
    typer.Option("--zone", metavar="Z", help="The zone, or spot market, of fleet.yaml that the values are for."),
]
Select = Annotated[
    list[str] | None,
    typer.Option("--select", metavar="NAME", help="The node or column to take."),
]
Timezone = Annotated[
    str | None, typer.Option("--timezone", metavar="TZ", help="For times that state no zone, such as Europe/Berlin.")
]
Unit = Annotated[
    str | None, typer.Option("--unit", metavar="U", help="For values that state no unit, such as USD/MWh or g/kWh.")
]
UsdRate = Annotated[
    float | None,
    typer.Option(
        "--usd-rate", "--usd-per-eur", metavar="R", help="US dollars for one euro, pound or other unit of the currency."
    ),
]
DateOrder = Annotated[Literal["dmy", "mdy"] | None, typer.Option("--date-order", help="For dates such as 01/02/2026.")]
DayAhead = Annotated[
    bool, typer.Option("--day-ahead", help="The file holds day-ahead prices, known from 14:00 the day before.")
]
Stamps = Annotated[
    Literal["start", "end"] | None,
    typer.Option("--stamps", help="What a time marks of its interval, where the table does not say."),
]
Gpus = Annotated[
    float | None, typer.Option("--gpus-per-instance", metavar="N", help="For an AWS instance type that is not known.")
]


@app.command("convert")
def convert_file(
    file: File,
    zone: Zone = None,
    select: Select = None,
    timezone: Timezone = None,
    unit: Unit = None,
    usd_rate: UsdRate = None,
    date_order: DateOrder = None,
    day_ahead: DayAhead = False,
    gpus_per_instance: Gpus = None,
    stamps: Stamps = None,
) -> None:
    """Print a publisher's export, or any table of time and value, as a signals file."""
    from slackwater.signals.exports import ConvertOptions
    from slackwater.signals.file import write_signals

    hints = ConvertOptions(
        zone, select or (), timezone, unit, usd_rate, date_order, day_ahead, gpus_per_instance, stamps
    )
    table = _read(file, hints)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    write_signals(table, sys.stdout)


@app.command("import")
def import_file(
    file: File,
    zone: Zone = None,
    select: Select = None,
    timezone: Timezone = None,
    unit: Unit = None,
    usd_rate: UsdRate = None,
    date_order: DateOrder = None,
    day_ahead: DayAhead = False,
    gpus_per_instance: Gpus = None,
    stamps: Stamps = None,
    home: Home = None,
) -> None:
    """Store a signals file, or whatever `convert` reads. Importing a file twice changes nothing."""
    from slackwater.common.times import format_instant
    from slackwater.signals.exports import ConvertOptions
    from slackwater.store import Database

    hints = ConvertOptions(
        zone, select or (), timezone, unit, usd_rate, date_order, day_ahead, gpus_per_instance, stamps
    )
    table = _read(file, hints)
    from slackwater.signals.store.series import SignalStore

    changed = SignalStore(Database(load_settings(home).store_url)).add(table)
    for (name, signal), rows in table.groupby(["zone", "signal"]):
        span = f"{format_instant(rows['start'].min())} to {format_instant(rows['end'].max())}"
        typer.echo(f"{name} {signal}: {len(rows):,} rows, {span}")
    typer.echo(f"{changed:,} of {len(table):,} rows were new or corrected.")


def _read(file: Path, hints: "ConvertOptions") -> "pd.DataFrame":
    from slackwater.signals.exports import convert

    table, notes = convert(file, hints)
    for note in notes:
        typer.echo(f"note: {note}", err=True)
    return table
