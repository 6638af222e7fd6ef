import numpy as np

from slackwater.forecast.direct import corrected
from slackwater.forecast.grid import HOUR, Grid
from slackwater.forecast.taming import Tamed

DAY_SHAPE = np.sin(2 * np.pi * np.arange(24) / 24)


def days(count):
    values = np.tile(DAY_SHAPE, count) + np.random.default_rng(0).normal(0, 0.02, 24 * count)
    return Tamed(Grid(values, HOUR, 24 * count * HOUR), 24)


def test_a_wrong_path_is_moved_half_way_and_the_move_fades_after_a_day():
    truth = np.tile(DAY_SHAPE, 3)
    error = corrected(days(60), truth + 1) - truth
    assert error[0] > 0.9
    np.testing.assert_allclose(error[8:24], 0.5, atol=0.05)
    assert error[-1] > 0.95


def test_a_month_of_history_leaves_the_path_alone():
    assert (corrected(days(30), np.ones(72)) == 1).all()
