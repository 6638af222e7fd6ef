import json
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slackwater.errors import InputError
from slackwater.forecast import Model, fit, predict

HOUR = timedelta(hours=1)
DAY = timedelta(days=1)


def generated(days, step=HOUR, noise=3.0, seed=0):
    """A daily wave around 50 with noise that fades over hours."""
    rng = np.random.default_rng(seed)
    index = pd.date_range("2024-03-01", periods=int(days * DAY / step), freq=step, tz="UTC")
    kept = 0.8 ** (step / HOUR)
    drift = np.convolve(rng.normal(0, noise * np.sqrt(1 - kept**2), len(index)), kept ** np.arange(400))
    return pd.Series(wave(index) + drift[: len(index)], index)


def wave(index):
    return np.asarray(50 + 20 * np.sin(2 * np.pi * (index.hour + index.minute / 60) / 24))


def assert_sane(frame):
    assert np.isfinite(frame.to_numpy()).all()
    assert (frame["p10"] <= frame["p50"]).all()
    assert (frame["p50"] <= frame["p90"]).all()


@pytest.fixture(scope="module")
def series():
    return generated(70)


@pytest.fixture(scope="module")
def model(series):
    return fit(series[: 40 * 24], 3 * DAY)


def test_a_forecast_has_three_quantiles_for_the_steps_that_follow(series):
    frame = predict(series.tz_convert("Europe/Berlin"), 3 * DAY)
    assert list(frame.columns) == ["p10", "p50", "p90"]
    assert list(frame.index) == list(pd.date_range(series.index[-1] + HOUR, periods=72, freq="h"))
    assert str(frame.index.tz) == "UTC"
    assert frame.attrs["fallback"] is None
    assert set(frame.attrs["method"].split("+")) <= {"ets", "arima", "ridge"}
    assert np.abs(frame["p50"] - wave(frame.index)).mean() < 2


def test_predict_is_fit_then_update_without_the_mean(series, model):
    history = series[: 40 * 24]
    pd.testing.assert_frame_equal(
        predict(history, DAY), model.predict(history, DAY).drop(columns="mean"), check_exact=True
    )


def test_the_band_holds_about_four_in_five_later_values(series, model):
    inside = []
    for origin in range(40 * 24, 68 * 24, 7):
        frame = model.predict(series[:origin], DAY)
        inside.append(series[frame.index].between(frame["p10"], frame["p90"]))
    assert 0.72 < np.mean(inside) < 0.88


def test_an_update_follows_the_latest_values(series, model):
    history = series[: 41 * 24 + 5]
    raised = history.copy()
    raised.iloc[-3:] += 15
    lift = model.predict(raised, DAY)["p50"] - model.predict(history, DAY)["p50"]
    assert lift.iloc[0] > 8
    assert lift.iloc[0] > lift.iloc[-1]


def test_a_horizon_beyond_the_fitted_one_keeps_the_daily_shape_and_widens(series, model):
    frame = model.predict(series, 60 * DAY)
    assert_sane(frame)
    assert np.abs(frame["p50"] - wave(frame.index)).mean() < 4
    width = frame["p90"] - frame["p10"]
    assert width[-24:].mean() > width[48:72].mean()


def test_cheap_weekends_are_learnt():
    history = generated(85, noise=1.0)
    history[history.index.day_of_week >= 5] -= 20
    frame = predict(history[:"2024-05-23"], 3 * DAY)
    assert frame.loc["2024-05-24", "p50"].mean() - frame.loc["2024-05-26", "p50"].mean() > 12


def test_spikes_raise_the_mean_at_their_hours_and_leave_the_median():
    history = generated(60)
    evening = (history.index.hour >= 17) & (history.index.hour <= 19)
    history[evening & (np.random.default_rng(1).random(len(history)) < 0.15)] = 3000
    frame = fit(history, DAY).predict(history, DAY)
    assert np.abs(frame["p50"] - wave(frame.index)).max() < 45  # a tenth of what spikes add on average
    lift = frame["mean"] - frame["p50"]
    assert lift.iloc[18] > max(10, 3 * lift.iloc[6])


def test_spikes_on_one_recent_day_raise_the_mean_less_than_spikes_on_two():
    history = generated(60)
    evening = (history.index.hour >= 17) & (history.index.hour <= 19)
    history[evening & (np.random.default_rng(1).random(len(history)) < 0.15)] = 3000
    model, lifts = fit(history, DAY), []
    for spiky_days in ([8], [8, 9]):
        history.iloc[-240:] = generated(60).iloc[-240:]
        history.iloc[[18 - 24 * day for day in spiky_days]] = 3000
        frame = model.predict(history, DAY)
        lifts.append((frame["mean"] - frame["p50"]).iloc[18])
    assert 0 < 2 * lifts[0] < lifts[1]


def test_negative_prices_are_forecast_as_negative(series):
    frame = predict(series - 50, DAY)
    assert frame["p50"].min() < -15


def test_a_series_that_was_never_negative_is_not_forecast_below_zero(series):
    assert (predict((series - 50).clip(lower=0), DAY) >= 0).all(axis=None)


def test_gaps_do_not_shift_the_daily_shape(series):
    gappy = series.sample(frac=0.8, random_state=0).sort_index().drop(series.index[-200:-100], errors="ignore")
    frame = predict(gappy, DAY)
    assert frame.attrs["fallback"] is None
    assert np.abs(frame["p50"] - wave(frame.index)).mean() < 2.5


def test_missing_values_at_the_end_are_forecast_across(series, model):
    history = series.copy()
    history.iloc[-6:] = np.nan
    pd.testing.assert_frame_equal(model.predict(history, 18 * HOUR), model.predict(series[:-6], DAY)[6:])


def test_five_minute_data_is_forecast_minutes_and_days_ahead():
    step = timedelta(minutes=5)
    series = generated(16, step)
    model = fit(series[: 12 * 288], 3 * DAY)
    ours, last_value, inside = [], [], []
    for origin in range(12 * 288, 16 * 288 - 12, 17):
        frame = model.predict(series[:origin], HOUR)
        actual = series[frame.index]
        ours.append(np.abs(frame["p50"] - actual).mean())
        last_value.append(np.abs(series.iloc[origin - 1] - actual).mean())
        inside.append(actual.between(frame["p10"], frame["p90"]))
    assert np.mean(ours) < 0.7 * np.mean(last_value)
    assert 0.68 < np.mean(inside) < 0.92
    frame = model.predict(series, 3 * DAY)
    assert len(frame) == 864
    assert np.abs(frame["p50"] - wave(frame.index)).mean() < 3


@pytest.mark.parametrize("value", [0.0, -4.5, 120.0])
def test_a_constant_series_stays_constant_and_says_so(series, value):
    frame = predict(series * 0 + value, DAY)
    assert frame.attrs == {"method": "profile", "fallback": "constant"}
    assert np.allclose(frame, value)


@pytest.mark.parametrize("hours", [1, 2, 5, 23, 24, 60, 95])
def test_a_short_history_gets_a_stated_fallback_within_its_range(series, hours):
    history = series[:hours]
    frame = predict(history, 2 * DAY)
    assert frame.attrs == {"method": "profile", "fallback": "short_history"}
    assert frame["p50"].between(history.min() - 1e-9, history.max() + 1e-9).all()
    assert frame["p90"].iloc[-1] > frame["p10"].iloc[-1]


def test_two_days_are_enough_for_the_daily_shape(series):
    frame = predict(series[:48], DAY)
    assert np.abs(frame["p50"] - wave(frame.index)).mean() < 5


def test_a_model_given_another_step_or_too_little_says_so(series, model):
    finer = model.predict(generated(5, timedelta(minutes=15)), HOUR)
    assert (len(finer), finer.attrs["fallback"]) == (4, "step_changed")
    assert model.predict(series[:3], HOUR).attrs["fallback"] == "short_history"


def test_a_model_goes_stale_after_a_day_or_a_change_of_kind(series, model):
    assert not model.is_stale(series[: 40 * 24], 3 * DAY)
    assert not model.is_stale(series[23 : 40 * 24 + 23], HOUR)
    assert model.is_stale(series[: 41 * 24], DAY)
    assert model.is_stale(series[: 39 * 24], DAY)
    assert model.is_stale(series[: 40 * 24], 5 * DAY)
    assert model.is_stale(generated(40, timedelta(minutes=15)), DAY)


def test_a_fallback_goes_stale_as_soon_as_it_can_be_lifted(series):
    assert fit(series[:95], DAY).is_stale(series[:96], DAY)
    flat = series * 0 + 5
    model = fit(flat[:-1], DAY)
    assert not model.is_stale(flat, DAY)
    flat.iloc[-1] = 6
    assert model.is_stale(flat, DAY)


def test_a_stored_model_forecasts_exactly_as_the_original(series, model):
    again = Model.from_json(model.to_json())
    assert (again.method, again.fallback) == (model.method, model.fallback)
    pd.testing.assert_frame_equal(again.predict(series, DAY), model.predict(series, DAY), check_exact=True)


def test_fitting_twice_gives_the_same_model(series, model):
    assert fit(series[: 40 * 24], 3 * DAY).to_json() == model.to_json()


@pytest.mark.parametrize(
    ("text", "cause"),
    [('{"version": 99}', "version 99"), ("[]", "version None"), ("{", "not JSON"), ('{"version": 1}', "step")],
)
def test_a_stored_model_that_cannot_be_read_asks_for_a_new_fit(text, cause):
    with pytest.raises(InputError, match=f"{cause}.*fit it again"):
        Model.from_json(text)


def test_a_stored_model_with_missing_coefficients_is_refused(model):
    stored = json.loads(model.to_json())
    stored["far"]["members"]["ridge"]["coefficients"].pop()
    with pytest.raises(InputError, match=r"far\.members\.ridge"):
        Model.from_json(json.dumps(stored))


SHAPES = {
    "noise": lambda rng, n: rng.normal(size=n),
    "walk": lambda rng, n: rng.normal(size=n).cumsum(),
    "spikes": lambda rng, n: rng.standard_cauchy(n),
    "ramp": lambda rng, n: np.arange(n, dtype=float),
    "alternating": lambda rng, n: np.arange(n) % 2.0,
    "rare changes": lambda rng, n: (rng.random(n) < 0.01).cumsum() + 3.0,
    "one blip": lambda rng, n: (np.arange(n) == rng.integers(n)) * 1.0,
}


@pytest.mark.filterwarnings("error")
@settings(max_examples=70, derandomize=True, deadline=None, database=None)
@given(
    shape=st.sampled_from(sorted(SHAPES)),
    rows=st.sampled_from([1, 2, 7, 30, 96, 97, 130, 400, 1500]),
    minutes=st.sampled_from([1, 5, 7, 15, 45, 60, 60, 90, 180, 720, 1440]),
    size=st.sampled_from([1e-6, 1.0, 1e9]),
    missing=st.sampled_from([0.0, 0.1, 0.7]),
    hours=st.sampled_from([1, 72, 400]),
    seed=st.integers(0, 1000),
)
def test_any_history_gives_a_finite_ordered_forecast_near_its_range(shape, rows, minutes, size, missing, hours, seed):
    rng = np.random.default_rng(seed)
    index = pd.date_range("2024-01-01 00:23", periods=rows, freq=f"{minutes}min", tz="UTC")
    history = pd.Series(size * SHAPES[shape](rng, rows), index)
    history.iloc[:-1] = history.iloc[:-1].mask(rng.random(rows - 1) < missing)
    model = Model.from_json(fit(history, hours * HOUR).to_json())
    frame = model.predict(history, hours * HOUR)
    assert_sane(frame)
    assert not model.is_stale(history, hours * HOUR)
    margin = 2 * (history.max() - history.min()) + 1e-6 * size
    assert frame[["p50", "mean"]].stack().between(history.min() - margin, history.max() + margin).all()
