import numpy as np

from slackwater.forecast.direct import corrected
from slackwater.forecast.grid import HOUR, RegularSeries
from slackwater.forecast.transform import TransformedSeries

DAY_SHAPE = np.sin(2 * np.pi * np.arange(24) / 24)


def days(count):
    values = np.tile(DAY_SHAPE, count) + np.random.default_rng(0).normal(0, 0.02, 24 * count)
    return TransformedSeries(RegularSeries(values, HOUR, 24 * count * HOUR), 24)


def test_a_wrong_path_is_moved_half_way_and_the_move_fades_after_a_day():
    truth = np.tile(DAY_SHAPE, 3)
    error = corrected(days(60), truth + 1) - truth
    assert error[0] > 0.8
    np.testing.assert_allclose(error[2:24], 0.5, atol=0.05)
    assert error[-1] > 0.95


def test_a_month_of_history_leaves_the_path_alone():
    assert (corrected(days(30), np.ones(72)) == 1).all()


def test_a_smooth_series_is_forecast_to_keep_the_direction_of_its_last_step():
    rng = np.random.default_rng(0)
    levels = rng.normal(0, 1, 91)
    values = np.repeat(levels[:-1], 24)
    values[23::24] += 0.02 * np.diff(levels)  # each day's last step is a faint sign of the next day's level
    moves = []
    for step in (-0.03, 0.03):
        values[-1] = values[-2] + step
        moves.append(
            corrected(
                TransformedSeries(RegularSeries(values.copy(), HOUR, len(values) * HOUR), 24), np.zeros(24)
            ).mean()
        )
    assert moves[1] - moves[0] > 0.5
