import json

import numpy as np
import pandas as pd
import pytest

from slackwater.errors import InputError
from slackwater.forecast import Model, fit, predict
from tests.forecast.test_model import DAY, HOUR, assert_sane, generated, wave

FITTED = 50 * 24


def windy(days, seed=0):
    """A generated series that falls with the wind, and a frame of that wind and of noise."""
    index = generated(days).index
    wind, noise = (generated(days, noise=10, seed=seed + each) - wave(index) for each in (1, 2))
    return generated(days, noise=1, seed=seed) + 50 - wind, pd.DataFrame({"wind": wind, "noise": noise})


@pytest.fixture(scope="module")
def world():
    return windy(70)


@pytest.fixture(scope="module")
def model(world):
    return fit(world[0][:FITTED], DAY, world[1])


def test_a_covariate_that_explains_the_series_cuts_the_error_and_narrows_the_band(world, model):
    (series, known), errors, widths, inside = world, [], [], []
    for origin in range(FITTED, 69 * 24, 11):
        frames = [model.predict(series[:origin], DAY, given) for given in (known, None)]
        actual = series[frames[0].index]
        errors.append([np.abs(frame["p50"] - actual).mean() for frame in frames])
        widths.append([(frame["p90"] - frame["p10"]).mean() for frame in frames])
        inside.append(actual.between(frames[0]["p10"], frames[0]["p90"]).mean())
    assert np.divide(*np.mean(errors, axis=0)) < 0.5
    assert np.divide(*np.mean(widths, axis=0)) < 0.6
    assert 0.7 < np.mean(inside) < 0.92
    assert model.covariates["wind"] == 1
    assert "wind" in frames[0].attrs["covariates"]


@pytest.mark.parametrize("seed", range(3))
def test_a_covariate_that_did_not_help_in_the_trials_changes_nothing(seed):
    series, known = windy(45, 10 * seed)
    frame = predict(series[:-24], DAY, known[["noise"]])
    assert frame.attrs["covariates"] == []
    pd.testing.assert_frame_equal(frame, predict(series[:-24], DAY), check_exact=True)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda known: known[:FITTED],
        lambda known: known[FITTED - 24 :],
        lambda known: known[:0],
        lambda known: known * np.nan,
        lambda known: known.drop(columns=["wind", "noise"]),
        lambda known: pd.DataFrame(),
    ],
    ids=["late", "short", "no rows", "no values", "missing", "empty"],
)
def test_a_covariate_that_is_missing_late_or_short_falls_back_to_history_alone(world, model, spoil):
    history, known = world[0][:FITTED], spoil(world[1])
    alone = fit(history, DAY).predict(history, DAY)
    pd.testing.assert_frame_equal(model.predict(history, DAY, known), alone, check_exact=True)
    pd.testing.assert_frame_equal(predict(history, DAY, known), alone.drop(columns="mean"), check_exact=True)


def test_where_a_covariate_ends_the_forecast_joins_on_without_a_jump_and_the_band_widens(world, model):
    history, known = world[0][:FITTED], world[1][: FITTED + 20].copy()
    known.iloc[FITTED:, 0] = np.minimum(3 * np.arange(20), 25)
    frame, alone = model.predict(history, 10 * DAY, known), model.predict(history, 10 * DAY)
    assert_sane(frame)
    apart = (frame["p50"] - alone["p50"]).to_numpy()
    assert apart[19] < -15
    assert np.abs(np.diff(apart[15:30])).max() < 0.2 * -apart[19]
    assert abs(apart[144:168].mean()) < 0.25 * -apart[19]
    width = frame["p90"] - frame["p10"]
    assert width[48:72].mean() > 1.5 * width[:20].mean()


def test_fitting_reads_no_covariate_beyond_the_history(world, model):
    assert fit(world[0][:FITTED], DAY, world[1][:FITTED]).to_json() == model.to_json()


def test_order_time_zone_and_step_of_the_covariates_make_no_difference(world, model):
    history, known = world[0][:FITTED], world[1]
    finer = known.resample("15min").ffill().tz_convert("Asia/Kolkata").sample(frac=1, axis=0, random_state=0)
    pd.testing.assert_frame_equal(
        model.predict(history, DAY, finer[["noise", "wind"]]), model.predict(history, DAY, known)
    )


def test_a_series_of_quarter_hours_is_helped_too(world):
    series, known = world[0].resample("15min").interpolate(), world[1]
    history = series[: 30 * 96 + 1]
    errors = [(predict(history, DAY, given)["p50"] - series).abs().mean() for given in (known, None)]
    assert errors[0] < 0.7 * errors[1]


def test_a_stored_model_keeps_its_covariates_and_one_from_before_them_is_fitted_again(world, model):
    history, known = world[0][:FITTED], world[1]
    again = Model.from_json(model.to_json())
    pd.testing.assert_frame_equal(
        again.predict(history, DAY, known), model.predict(history, DAY, known), check_exact=True
    )
    assert not again.is_stale(history, DAY, known)
    stored = json.loads(model.to_json())
    del stored["tried"], stored["far"]["regression"]
    older = Model.from_json(json.dumps(stored))
    assert_sane(older.predict(history, DAY, known))
    assert older.is_stale(history, DAY, known)
    assert not older.is_stale(history, DAY, known[FITTED - 48 :])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("odd", ["constant", "one blip", "huge", "gaps", "copy"])
def test_an_odd_covariate_gives_a_sane_forecast(world, odd):
    series, wind = world[0][: 22 * 24], world[1]["wind"][: 22 * 24]
    place = np.arange(len(wind))
    values = {
        "constant": 0 * wind + 4,
        "one blip": 0 * wind + (place == 505),
        "huge": wind.mask(place > 510, 1e90),
        "gaps": wind.mask(place % 24 < 6),
        "copy": series,
    }[odd]
    frame = predict(series[:-24], 30 * HOUR, values.to_frame("x"))
    assert_sane(frame)
    assert frame["p50"].between(0, 2 * series.max()).all()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda known: known["wind"], "expected a pandas DataFrame"),
        (lambda known: known.tz_localize(None), "'wind': the index has no time zone"),
        (lambda known: known.assign(wind="calm"), "'wind': the values must be numbers"),
        (lambda known: known[["wind", "wind"]], "two columns are called 'wind'"),
        (lambda known: known.reindex(columns=range(21)), "the limit is 20"),
    ],
)
def test_bad_covariates_are_refused_with_the_cause(world, model, spoil, cause):
    with pytest.raises(InputError, match=cause):
        model.predict(world[0], DAY, spoil(world[1]))
