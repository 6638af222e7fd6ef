"""The backtest's bills, from the command line."""

import csv
import json

import pytest
import yaml
from typer.testing import CliRunner

from slackwater.cli import app
from tests.evaluation.backtest.test_backtest import write_scenario
from tests.planner.builders import pool, site


def rented(name, gpus, usd, node):
    return pool(name, gpus, purchase="on-demand", usd_per_gpu_hour=usd, gpus_per_node=node)


def backtest(folder, home, jobs, prices=(50,) * 48, *options, **fleet):
    """Jobs are (submitted, deadline, minutes, GPUs). With no prices there is no file of signals."""
    write_scenario(folder, [(f"j{n}", *job, "home") for n, job in enumerate(jobs)], {"home": prices or [0]})
    (folder / "fleet.yaml").write_text(yaml.safe_dump({"version": 1, "sites": [home]} | fleet))
    if not prices:
        (folder / "signals.csv").unlink()
    result = CliRunner().invoke(app, ["backtest", str(folder), "--out", str(folder / "out"), *options])
    assert result.exit_code == 0, result.exception
    return json.loads((folder / "out" / "summary.json").read_text()), result.output


@pytest.mark.parametrize(
    ("pools", "jobs", "prices", "usd"),
    [
        ([rented("burst", 8, 4, 1), pool("own")], [(0, 2, 120, 8)], [50] * 9, 0.8),
        ([pool("one"), pool("two")], [(0, 2, 120, 8)] * 2, [50, 50, 500, 500], 1.6),
        ([rented("small", 1, 4, 1), rented("big", 8, 3, 8)], [(0, 2, 120, 1)] * 2, [0] * 9, 56),
    ],
)
def test_jobs_with_no_slack_save_nothing_and_nodes_are_billed_whole(tmp_path, pools, jobs, prices, usd):
    summary, _ = backtest(tmp_path, site("home") | {"pools": pools}, jobs, prices)
    assert (summary["slackwater"]["cost_usd"], summary["saved_usd"]) == (pytest.approx(usd), 0)


def test_the_tariff_in_the_fleet_needs_no_signals_and_the_report_is_in_the_fleets_currency(tmp_path):
    options = {"zone": "home", "timezone": "UTC", "price_per_kwh": 0.07}
    options["periods"] = [{"start": "00:00", "end": "03:00", "price_per_kwh": 0.24}]
    feeds, euro = [{"name": "contract", "type": "tariff", "options": options}], {"code": "EUR", "usd_rate": 1.25}
    summary, said = backtest(tmp_path, site("home"), [(0, 9, 60, 8)], None, feeds=feeds, currency=euro)

    assert summary["saved_usd"] == pytest.approx(8 * 0.17)
    assert "Energy cost saved: 70.8%" in said
    assert "1.536 EUR without shifting" in said
    assert "Cost, EUR" in (tmp_path / "out" / "report.html").read_text()

    (tmp_path / "jobs.csv").unlink()
    result = CliRunner().invoke(app, ["backtest", str(tmp_path), "--out", str(tmp_path / "out"), "--sample-jobs", "2"])
    assert result.exit_code == 0, result.exception
    assert json.loads((tmp_path / "out" / "summary.json").read_text())["saved_usd"] > 0


def test_the_statement_has_the_whole_bill_and_the_cost_only_what_a_schedule_can_change(tmp_path):
    home = site("home", demand_charges=[{"usd_per_kw": 10}], base_kw=5) | {"pools": [pool(gpus=16, usd_per_gpu_hour=1)]}
    summary, said = backtest(tmp_path, home, [(0, 2, 60, 8)] * 2, [100] * 9, "--bound")

    assert (summary["run_now"]["peak_kw"], summary["slackwater"]["peak_kw"]) == ({"home": 21}, {"home": 13})
    assert (summary["run_now"]["cost_usd"], summary["bound"]) == pytest.approx((161.6, 81.6))
    assert summary["share_of_possible"] == pytest.approx(1)
    with (tmp_path / "out" / "statement.csv").open() as file:
        lines = {row["line"]: (float(row["baseline"]), float(row["actual"])) for row in csv.DictReader(file)}
    expected = {"energy": (2.6, 2.6), "demand": (210, 130), "rent": (0, 0), "egress": (0, 0), "fixed": (32, 32)}
    assert lines == expected | {"total": (244.6, 164.6)}
    assert "244.60 USD without shifting, and 32.7% lower with it" in said
