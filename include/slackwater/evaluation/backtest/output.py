"""Write a backtest's files, all of them or none."""

import csv
import io
import json
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

from slackwater.billing.export import statement_csv
from slackwater.common.times import format_instant
from slackwater.errors import InputError
from slackwater.evaluation.backtest.report import render_report
from slackwater.evaluation.backtest.results import BacktestResults
from slackwater.evaluation.backtest.slack import SlackOutcome
from slackwater.planner.compliance import as_csv

FILES = ("schedule.csv", "summary.json", "report.html", "statement.csv")
COMPLIANCE = "compliance.csv"
"""Written only where there are power limits."""

_FORMULA = re.compile(r"'*[-=+@](?!\d+$)|'*[=@]")


def check_writable(folder: Path, names: Iterable[str] = (*FILES, COMPLIANCE)) -> None:
    """Refuse a bad output folder before the work is done, and leave no trace."""
    with _staging(folder, names):
        pass


def write_results(results: BacktestResults, folder: Path, slacks: Sequence[SlackOutcome] = ()) -> None:
    """`slacks` are the backtests to compare, of which `results` is the first."""
    of_input = {"left_out": results.scenario.left_out, "slacks": [outcome.summary() for outcome in slacks]}
    summary = json.dumps(results.summary() | of_input, indent=2, allow_nan=False) + "\n"
    statement = statement_csv(results.statements, results.scenario.fleet.currency)
    texts = dict(zip(FILES, (_schedule(results), summary, render_report(results, slacks), statement), strict=True))
    if results.compliance:
        texts[COMPLIANCE] = as_csv(results.compliance)
    write_files(folder, texts)
    if not results.compliance and _is_our_report(folder / COMPLIANCE):
        (folder / COMPLIANCE).unlink()


def write_files(folder: Path, texts: Mapping[str, str]) -> None:
    with _staging(folder, texts) as staging:
        for name, text in texts.items():
            (staging / name).write_text(text, encoding="utf-8", newline="")
        folder.mkdir(parents=True, exist_ok=True)
        for name in texts:
            (staging / name).replace(folder / name)


def _is_our_report(path: Path) -> bool:
    """Whether an earlier backtest wrote this compliance file. Left in place, it would be mistaken for this run's."""
    header = as_csv([]).encode()
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(header)) == header


@contextmanager
def _staging(folder: Path, names: Iterable[str]) -> Iterator[Path]:
    """A scratch folder on the same file system, from which files can be renamed into place."""
    try:
        for name in names:
            if (folder / name).is_dir():
                raise InputError(f"{folder / name}: is a folder, so it cannot be written. Choose another --out.")
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        with tempfile.TemporaryDirectory(prefix=".slackwater-", dir=nearest) as staging:
            yield Path(staging)
    except OSError as error:
        raise InputError(f"{folder}: cannot be written: {error.strerror}.") from None


def _schedule(results: BacktestResults) -> str:
    runs = ((name, run) for name, own in results.ours.runs.items() for run in own)
    rows = (
        (*map(as_text, (name, run.site, run.pool)), format_instant(run.start), format_instant(run.end))
        for name, run in sorted(runs, key=lambda item: (item[1].start, item[0]))
    )
    return csv_text(("job", "site", "pool", "start", "end"), rows)


def csv_text(header: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(chain([header], rows))
    return text.getvalue()


def as_text(cell: str) -> str:
    """Escape a CSV cell that a spreadsheet would run as a formula, with a leading apostrophe."""
    return f"'{cell}" if _FORMULA.match(cell.lstrip()) else cell
