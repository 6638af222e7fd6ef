from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from slackwater.errors import InputError
from slackwater.forecast import predict
from slackwater.forecast.grid import HOUR, MINUTE, to_grid


def at(minutes, values=None):
    index = pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(minutes, unit="min")
    return pd.Series(range(len(index)) if values is None else values, index)


def test_rows_are_sorted_and_the_last_value_for_a_time_wins():
    grid = to_grid(at([120, 0, 60, 60, 60], [3, 1, 9, 2, np.nan]))
    assert grid.values.tolist() == [1, 2, 3]


def test_missing_rows_and_infinite_values_are_gaps_and_not_zeros():
    grid = to_grid(at([0, 60, 120, 180, 360], [1, np.inf, 3, 4, 7]))
    assert grid.step == HOUR
    np.testing.assert_array_equal(grid.values, [1, np.nan, 3, 4, np.nan, np.nan, 7])


def test_hourly_rows_are_held_once_the_series_turns_quarter_hourly():
    grid = to_grid(at([0, 60, 120, 180, 240, 255, 270]))
    assert grid.step == 15 * MINUTE
    assert grid.values.tolist() == [0] * 4 + [1] * 4 + [2] * 4 + [3] * 4 + [4, 5, 6]


def test_quarter_hourly_rows_are_averaged_once_the_series_has_turned_hourly():
    grid = to_grid(at([0, 15, 30, 45, *range(60, 3600, 60)]))
    assert (grid.step, grid.values[0], grid.values[1]) == (HOUR, 1.5, 4)


def test_stamps_that_jitter_by_seconds_keep_their_step():
    grid = to_grid(at(np.arange(40) * 5 + np.random.default_rng(0).uniform(-0.05, 0.05, 40)))
    assert grid.step == 5 * MINUTE
    assert grid.values.tolist() == list(range(40))


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_a_forecast_continues_an_offset_grid_in_any_unit(unit):
    history = at([23, 83, 143])
    frame = predict(history.set_axis(history.index.as_unit(unit)), timedelta(minutes=90))
    assert list(frame.index) == list(at([203, 263]).index)


def test_a_clock_change_leaves_no_gap():
    index = pd.date_range("2024-10-26", periods=60, freq="h", tz="Europe/Berlin")
    assert to_grid(pd.Series(range(60), index)).values.tolist() == list(range(60))


def test_a_stray_row_from_long_ago_is_ignored():
    assert to_grid(at([-50 * 525_600, 0, 1, 2, 3])).values.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("history", "cause"),
    [
        (at([0, 60]).tz_localize(None), "no time zone"),
        (pd.Series([1.0, 2.0]), "DatetimeIndex"),
        (at([0, 60]).to_frame(), "pandas Series"),
        (at([0, 60])[:0], "empty"),
        (at([0, 60], [np.nan, np.nan]), "no finite value"),
        (at([0, 60], ["cheap", "dear"]), "must be numbers"),
        (at([0, 60], [1.0, 1e200]), "limit"),
    ],
)
def test_a_bad_history_is_refused_with_its_cause(history, cause):
    with pytest.raises(InputError, match=cause):
        predict(history, timedelta(hours=1))


@pytest.mark.parametrize("horizon", [timedelta(0), timedelta(hours=-1), timedelta(days=400), timedelta(days=100), 24])
def test_a_bad_horizon_is_refused(horizon):
    with pytest.raises(InputError, match="horizon"):
        predict(at([0, 1, 2]), horizon)
