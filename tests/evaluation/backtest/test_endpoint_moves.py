import csv
import json

import pandas as pd
import pytest
import yaml

from slackwater.signals.file import write_signals
from slackwater.signals.kinds import GENERATED, PRICE
from testkit.projects import HOUR, T0
from testkit.real_prices import replay_real
from testkit.tools import CHECKOUT
from tests.endpoints import command
from tests.endpoints.watching import endpoint, three_sites

SHARED = CHECKOUT.parent / "shared"
DAY = [50] * 2 + [1000] * 3 + [50] * 3


@pytest.fixture
def replay(tmp_path, monkeypatch, capsys):
    def replay(*arguments, day_ahead=True, zones=("TEXAS", "VIRGINIA"), entries=None):
        fleet = {"version": 1, "sites": three_sites(), "endpoints": [endpoint()] if entries is None else entries}
        (tmp_path / "fleet.yaml").write_text(yaml.safe_dump(fleet))
        (tmp_path / "policy.yaml").write_text("version: 1")
        starts = pd.date_range(T0, periods=len(DAY), freq=HOUR)
        rows = {"start": starts, "end": starts + HOUR, "signal": PRICE, "source": GENERATED}
        rows["known_at"] = T0 if day_ahead else starts + HOUR
        frames = [pd.DataFrame(rows | {"zone": zone, "value": DAY if zone == "TEXAS" else 40}) for zone in zones]
        write_signals(pd.concat(frames), tmp_path / "signals.csv")
        return command.run(monkeypatch, capsys, "backtest-moves", tmp_path, "--out", tmp_path / "out", *arguments)

    return replay


def table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_the_replay_writes_each_step_and_its_bill_can_be_checked_from_them(replay, tmp_path):
    code, printed = replay()
    places = table(tmp_path / "out/places.csv")
    figures = json.loads((tmp_path / "out/summary.json").read_text())["endpoints"]["chat"]

    def usd(column):
        prices = [{"texas": DAY[index // 12], "virginia": 40, "": 0}[row[column]] for index, row in enumerate(places)]
        return 2 * sum(prices) / 1000 / 12

    assert (code, "GENERATED" in printed, len(places)) == (0, True, 96)
    assert (figures["moves"], figures["hours_above"], figures["hours_above_away"]) == (2, 3, 3)
    assert figures["staying_usd"] == pytest.approx(2 * sum(DAY) / 1000)
    assert figures["moving_usd"] == pytest.approx(usd("site") + figures["penalty_usd"], abs=1e-3)
    assert usd("moving_to") < figures["penalty_usd"] < usd("moving_to") + 0.01


def test_the_replay_does_not_see_a_price_before_it_was_known(replay, tmp_path):
    replay(day_ahead=False)
    assert table(tmp_path / "out/moves.csv")[0]["start"] == "2030-01-07T03:00:00Z"


@pytest.mark.parametrize(
    ("arguments", "changes", "cause"),
    [
        ((), {"entries": []}, "fleet.yaml: has no endpoints"),
        ((), {"zones": ["TEXAS"]}, "has no price for VIRGINIA"),
        (("--from", "2031-01-01T00:00Z"), {}, "has prices from 2030-01-07T00:00:00Z"),
        (("--to", "2040-01-01T00:00Z"), {}, "400 days"),
    ],
)
def test_a_replay_that_cannot_be_made_writes_nothing(replay, tmp_path, arguments, changes, cause):
    code, printed = replay(*arguments, **changes)
    assert (code, cause in printed, (tmp_path / "out").exists()) == (1, True, False)


@pytest.mark.skipif(not (SHARED / "data").exists(), reason="needs the shared data")
def test_two_days_of_the_2023_heat_wave_are_spent_away_from_the_peaks():
    replayed = replay_real(
        SHARED, ("US-TEX-ERCO", "day_ahead"), ("US-CAL-CISO", "day_ahead"), "2023-08-24T12:00", days=2
    )
    hours, away = replayed.hours_above(500)
    assert away >= 0.9 * hours > 0
    assert replayed.running_usd + replayed.penalty_usd < replayed.staying_usd
    assert replayed.max_daily_moves <= 2
