import csv
import json
import shlex
import sys
from pathlib import Path

import pytest

from slackwater.cli import main
from slackwater.common.settings import STORE_VARIABLE

CASES = Path(__file__).parents[4] / "shared" / "cases" / "signals"
PLAIN = "start,€/MWh\n2026-07-14 02:00,10\n2026-07-14 03:00,20\n"
HINTS = ("--zone", "DE", "--timezone", "Europe/Berlin", "--usd-rate", "1.1")
SIGNALS = """start,end,zone,signal,value,known_at,source
2026-07-14T00:00:00Z,2026-07-14T01:00:00Z,DE,price_usd_per_mwh,11,2026-07-14T01:00:00Z,file
2026-07-14T01:00:00Z,2026-07-14T02:00:00Z,DE,price_usd_per_mwh,22,2026-07-14T02:00:00Z,file
"""


@pytest.fixture
def run(saved, tmp_path, monkeypatch, capsys):
    monkeypatch.delenv(STORE_VARIABLE, raising=False)

    def run(command, text, *options):
        home = ["--home", str(tmp_path)] if command == "import" else []
        monkeypatch.setattr(sys, "argv", ["slackwater", "signals", command, str(saved(text)), *options, *home])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


def test_convert_prints_a_signals_file_and_passes_one_through(run):
    assert run("convert", PLAIN, *HINTS) == run("convert", SIGNALS) == (0, SIGNALS, "")


@pytest.mark.parametrize("option", ["--usd-rate", "--usd-per-eur"])
def test_the_rate_has_two_spellings(run, option):
    pounds, hints = PLAIN.replace("€", "£"), (*HINTS[:4], option, "1.1")
    assert run("convert", pounds, *hints) == (0, SIGNALS, "")
    assert "2 of 2 rows were new" in run("import", pounds, *hints)[1]
    assert "0 of 2 rows were new" in run("import", SIGNALS)[1]


def test_the_reading_of_an_unnamed_time_is_told_and_can_be_changed(run):
    unnamed = PLAIN.replace("start", "time")
    _, output, note = run("convert", unnamed, *HINTS)
    assert output == SIGNALS
    assert "line 1: the column 'time' was read as the start of each interval" in note
    assert "give --stamps end" in note
    assert run("convert", unnamed, *HINTS, "--stamps", "start") == (0, SIGNALS, "")
    assert "2026-07-13T23:00:00Z to 2026-07-14T01:00:00Z" in run("import", unnamed, *HINTS, "--stamps", "end")[1]


@pytest.mark.skipif(not CASES.is_dir(), reason="../shared/cases is absent")
def test_the_shared_cases_give_their_expected_values(run):
    for name, case in json.loads((CASES / "expected.json").read_text()).items():
        _, output, _ = run("convert", (CASES / name).read_text(), *shlex.split(case["options"]))
        rows = csv.DictReader(output.splitlines())
        assert [[row["start"], float(row["value"])] for row in rows] == case["expected"], name


def test_rows_of_a_signals_file_may_overlap_only_as_revisions(run):
    inside = "2026-07-14T00:15:00Z,2026-07-14T00:30:00Z,DE,price_usd_per_mwh,5,{},file\n"
    assert "overlaps the one at line 2" in run("convert", SIGNALS + inside.format(""))[2]
    assert run("convert", SIGNALS + inside.format("2026-07-15T00:00:00Z"))[0] == 0


def test_zone_picks_rows_from_a_signals_file(run):
    assert run("convert", SIGNALS.replace("DE", "FR", 1), "--zone", "FR")[1].count("price") == 1
    assert "no rows for --zone NL" in run("convert", SIGNALS, "--zone", "NL")[2]


def test_importing_twice_changes_nothing_and_a_correction_replaces_its_row(run):
    assert "2 of 2 rows were new" in run("import", PLAIN, *HINTS)[1]
    assert "0 of 2 rows were new" in run("import", PLAIN, *HINTS)[1]
    assert "0 of 2 rows were new" in run("import", SIGNALS)[1]
    assert "1 of 2 rows were new" in run("import", SIGNALS.replace(",22,", ",23,"))[1]


@pytest.mark.parametrize("command", ["convert", "import"])
def test_a_bad_last_row_leaves_no_output_and_no_store(run, tmp_path, command):
    code, output, errors = run(command, PLAIN + "2026-07-14 04:00,high\n", *HINTS)
    assert (code, output) == (1, "")
    assert "export, line 4, column €/MWh: 'high' is not a number" in errors
    assert [path.name for path in tmp_path.iterdir()] == ["export"]
