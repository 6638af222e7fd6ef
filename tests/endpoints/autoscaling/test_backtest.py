"""`slackwater backtest` on a file of requests."""

import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from slackwater.cli import app
from slackwater.endpoints.store.replicas import save_cold_start
from slackwater.errors import InputError
from slackwater.evaluation.backtest.requests.traces import read_traces
from testkit.tools import CHECKOUT
from tests.endpoints.autoscaling.worlds import Scaled

REAL = CHECKOUT.parent / "shared" / "data" / "workload" / "requests.csv.gz"


@pytest.fixture
def backtest(tmp_path):
    def backtest(source, *options):
        if isinstance(source, str):
            (tmp_path / "requests.csv").write_text(source)
            source = tmp_path / "requests.csv"
        out = tmp_path / "out"
        CliRunner().invoke(app, ["backtest", str(source), "--out", str(out), *options], catch_exceptions=False)
        return pd.read_csv(out / "replicas.csv"), json.loads((out / "summary.json").read_text())["traces"]

    return backtest


def counts(values, name="chat"):
    return "trace,offset_s,requests\n" + "".join(f"{name},{60 * at},{count}\n" for at, count in enumerate(values))


@pytest.mark.skipif(not REAL.exists(), reason="needs the real traces")
@pytest.mark.parametrize(
    ("name", "most", "saved", "missed"),
    [
        ("alibaba_genai_images", 1, 0.50, 0.01),
        ("servegen_m-small", 10, 0.60, 0.006),
    ],
)
def test_the_real_traces_meet_their_targets_as_recomputed_from_the_steps(backtest, name, most, saved, missed):
    """The two cases with the smallest margin. benchmarks/scaling.py checks the others too."""
    steps, summary = backtest(REAL, "--trace", name)
    over = (steps.requests - steps.replicas * steps.requests.max() / most).clip(lower=0).sum() / steps.requests.sum()
    ours = summary[name]["slackwater"]
    assert saved <= 1 - steps.replicas.mean() / most == pytest.approx(ours["saved"])
    assert missed >= over == pytest.approx(ours["over_capacity_share"])


def test_a_long_cold_start_is_billed_and_serves_nothing(backtest):
    steps, summary = backtest(counts([0] * 100 + [2] * 10), "--cold-start", "3m")
    assert (steps.replicas[100:105].tolist(), steps.serving[100:105].tolist()) == ([0, 1, 1, 1, 1], [0, 0, 0, 1, 1])
    ours = summary["chat"]["slackwater"]
    assert (ours["cold_share"], ours["cold_starts"]) == (0.3, 1)
    assert ours["gpu_hours"] == pytest.approx(steps.replicas.sum() / 60)
    assert ours["saved_with_starts_billed"] == pytest.approx(ours["saved"] - 1 / 110)
    assert (steps.billed[99:102].tolist(), ours["billed_gpu_hours"]) == ([0, 1, 1], steps.billed.sum() / 60)
    assert (steps.held[100:104].tolist(), steps.wait_s[100:104].tolist()) == ([2, 2, 2, 0], [180, 120, 60, 0])
    assert (ours["lost_share"], ours["mean_wait_s"], ours["longest_wait_s"]) == (0, 120, 180)


@pytest.mark.parametrize(
    ("requests", "cold_start", "lost"), [([1] * 40, "20m", 5 / 40), ([400] * 5, "2m", 300 / 2000)], ids=["late", "many"]
)
def test_requests_past_the_proxy_s_limits_are_lost(backtest, requests, cold_start, lost):
    _, summary = backtest(counts([0] * 100 + requests), "--cold-start", cold_start, "--replicas", "1")
    assert summary["chat"]["slackwater"]["lost_share"] == pytest.approx(lost)


@pytest.mark.parametrize("cold_start", ["1m", "8m"])
def test_more_accepted_waiting_saves_more_and_is_not_exceeded(backtest, cold_start):
    """Generated sessions of about 15 minutes, an hour apart."""
    random, saved = np.random.default_rng(0), []
    lengths = random.geometric([1 / 60, 1 / 15] * 40)
    trace = counts(random.poisson(np.repeat([0.01, 0.8] * 40, lengths)))
    for minutes in (5, 120):
        steps, summary = backtest(trace, "--cold-start", cold_start, "--wait-per-hour-saved", f"{minutes}m")
        assert (steps.held * steps.wait_s).sum() / 60 <= minutes * (steps.billed == 0).sum() / 60
        assert summary["chat"]["slackwater"]["lost_share"] == 0
        saved.append(summary["chat"]["slackwater"]["saved_with_starts_billed"])
    assert saved[1] > saved[0] + 0.1


def test_an_endpoint_brings_its_settings_and_its_measured_cold_start(backtest, tmp_path):
    entry = {"name": "chat", "home": "texas", "slo": {"p95_ms": 900}, "gpus": 2, "replicas": {"min": 1, "max": 6}}
    project = Scaled(tmp_path, {}, entry | {"scaling": {"requests_per_second": 0.5}})
    with project.store.write() as tx:
        save_cold_start(tx, "chat", "texas", 170)
    steps, summary = backtest(counts([80] * 60), "--endpoint", "chat", "--home", str(tmp_path))
    assert (steps.replicas.iloc[-1], steps.capacity.iloc[-1]) == (3, 90)
    assert (summary["chat"]["cold_start_steps"], summary["chat"]["always_on_gpu_hours"]) == (4, 12)


def test_a_trace_s_name_stays_text(backtest, tmp_path):
    steps, _ = backtest(counts([1, 2], "=<script>"))
    assert steps.trace[0] == "'=<script>"
    assert "<script>" not in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.parametrize(
    ("text", "requests"),
    [
        (
            "\ufeffStart;Requests\r\n2030-01-07 01:03;4\r\n2030-01-07 01:00;1,5\r\n2030-01-07 01:01;0\r\n",
            [1.5, 0, np.nan, 4],
        ),
        ("timestamp,path\n2030-01-07T00:00:10Z,/\n2030-01-07T00:00:10Z,/\n2030-01-07T00:02:59Z,/\n", [2, 0, 1]),
        ("start,requests\n2030-01-07T00:00:00Z,1\n2030-01-07T00:00:30Z,2\n2030-01-07T00:01:00Z,4\n", [3, 4]),
    ],
)
def test_counts_logs_and_short_steps_all_become_minutes(tmp_path, text, requests):
    (tmp_path / "file.csv").write_text(text, newline="")
    (trace,) = read_traces(tmp_path / "file.csv", "Europe/Berlin")
    assert (trace.demand.start, trace.demand.step) == (pd.Timestamp("2030-01-07T00:00Z").timestamp(), 60)
    np.testing.assert_array_equal(trace.demand.requests, requests)


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (counts([1, -1]), [], "line 3, column requests: '-1' is not between"),
        (counts([1, 1]) + "chat,60,1\n", [], "line 4, column offset_s: '60' is there twice"),
        (counts([1, 1, 1]) + "chat,170,1\n", [], "line 5.*60-second steps"),
        (counts([1, 1]) + "chat,600000000,1\n", [], "line 4.*limit of 600,000 steps"),
        ("offset_s,requests\n0,1\n7200,1\n", [], "must divide a minute or an hour"),
        ("start,requests\n2030-01-07 00:00,1\n", [], "has no time zone"),
        ("timestamp,reqests\n2030-01-07T00:00Z,5\n", [], "Did you mean 'requests'"),
        ("id,gpus\n1,2\n", [], "no header was found"),
        (counts([1, 1]) + "Chat,120,1\n", [], "line 4.*looks like 'chat'"),
        ("time,hits\n" + "".join(f"2030-01-07T00:0{n}Z,5\n" for n in range(3)), [], "'requests' is missing"),
        (counts([0, 0]), [], "has no request"),
        (counts([1]), ["--trace", "chta"], "Did you mean 'chat'"),
        (counts([1]), ["--timezone", "Mars"], "--timezone: 'Mars' is not a time zone"),
        (counts([1]), ["--requests-per-second", "nan"], "--requests-per-second"),
        (counts([1]), ["--wait-per-hour-saved", "0s"], "--wait-per-hour-saved: Input should be greater"),
        (counts([1]), ["--bound"], "need a folder"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(backtest, tmp_path, text, options, cause):
    with pytest.raises(InputError, match=cause):
        backtest(text, *options)
    assert not (tmp_path / "out").exists()
