"""The sizing rule, on generated demand."""

from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

from slackwater.config.scaling import Scaling
from slackwater.endpoints.autoscaling.calendar import windows_at
from slackwater.endpoints.autoscaling.demand import RequestSeries, history_start, recent
from slackwater.endpoints.autoscaling.outlook import ScalingRule, next_outlook, outlooks
from slackwater.endpoints.autoscaling.records import ScalerMemory
from slackwater.endpoints.autoscaling.replicas import ScalingInputs, choose
from slackwater.evaluation.backtest.requests.replay import OURS, replay
from slackwater.evaluation.backtest.requests.traces import MONDAY, RequestTrace
from tests.endpoints.autoscaling.worlds import office_days

NIGHTS = {"replicas": 0, "start": "22:00", "end": "06:00"}


def rule(least=0, most=1, speed=None, lead=1, **scaling):
    return ScalingRule(Scaling(**scaling), least, most, speed, timedelta(minutes=lead))


def replicas(rule, requests, step=60, start=MONDAY, timezone="UTC"):
    return replay(
        RequestTrace("generated", RequestSeries(start, step, np.array(requests, float), timezone), False), rule
    ).replicas[OURS]


def choice(rule, requests, memory=None, **present):
    outlook = next_outlook(rule, RequestSeries(MONDAY, 60, np.array(requests, float)))
    return choose(rule, outlook, ScalingInputs(**present), memory or ScalerMemory())


def epoch(text):
    return int(datetime.fromisoformat(text).timestamp())


def rough_days(days, seed):
    """Counts for each 10 minutes, with a daily swing, spikes, outages and unknown stretches."""
    random, steps = np.random.default_rng(seed), days * 144
    requests = random.poisson(600 * (1.05 + np.sin(np.arange(steps) * np.pi / 72)) * random.lognormal(0, 0.2, steps))
    requests = requests.astype(float)
    for value in (0, 0, 0, 0, np.nan, np.nan, 3000):
        first = random.integers(steps)
        requests[first : first + random.integers(1, 20)] = value
    return requests


@pytest.mark.parametrize("lead", [10, 30, 90])
def test_changing_the_future_changes_no_earlier_choice(lead):
    requests, sized = rough_days(3, lead), rule(most=10, speed=0.3, lead=lead, calendar=[NIGHTS | {"end": "23:00"}])
    before = [None] * 180 + outlooks(sized, RequestSeries(MONDAY, 600, requests), 180)
    for cut in (216, 217, 323, 400):
        changed = np.append(requests[:cut], rough_days(3, cut)[cut : cut + 24] * (cut % 2))
        after = outlooks(sized, RequestSeries(MONDAY, 600, changed), cut - 36)
        np.testing.assert_allclose(np.array(after[:37], float), np.array(before[cut - 36 : cut + 1], float), atol=1e-9)
        assert after[37:] != before[cut + 1 : cut + 24]


def test_a_round_on_its_bounded_history_sees_what_the_replay_sees():
    whole, sized = RequestSeries(MONDAY, 600, rough_days(17, 0)), rule(most=10, speed=0.3, lead=20)
    first = len(whole) - 50
    replayed = outlooks(sized, whole, first)
    for step in (0, 13, 14, 15, 49):
        history = whole.between(whole.index(history_start(replayed[step].epoch)), first + step)
        assert history.start > whole.start
        np.testing.assert_allclose(np.array(next_outlook(sized, history), float), np.array(replayed[step], float))


@pytest.mark.parametrize("steps", [1, 3, 8, 99])
def test_the_least_and_the_most_of_recent_steps_pass_over_unknown_ones(steps):
    values = np.array([np.nan, 4, np.nan, np.nan, np.nan, np.nan, 9, 0, 2, 7, np.nan, 1, 5])
    window = pd.Series(values).rolling(steps, min_periods=1)
    for how in ("min", "max"):
        np.testing.assert_array_equal(recent(values, steps, how), window.agg(how).shift())


@pytest.mark.parametrize("scaling", [{}, {"idle_after": "10m"}])
def test_it_sleeps_at_night_and_is_up_a_cold_start_before_the_usual_traffic(scaling):
    day = replicas(rule(lead=8, **scaling), office_days(3))[2880:]
    assert day[540 - 8 : 1020].all()
    assert not day[:480].any()
    assert not day[1140:].any()


def test_without_warming_ahead_the_first_request_wakes_it():
    day = replicas(rule(lead=8, idle_after="20m", warm_ahead=False), office_days(3))[2880:]
    assert np.flatnonzero(day)[[0, -1]].tolist() == [541, 1039]


def test_the_usual_traffic_follows_the_local_clock_when_it_changes():
    requests = np.delete(office_days(4)[::10], range(3 * 144 + 12, 3 * 144 + 18))  # 02:00 on 10 March never comes.
    start = epoch("2030-03-07T00:00-06:00")
    counts = replicas(rule(lead=10, idle_after="10m"), requests, 600, start, "America/Chicago")
    assert start + 600 * (3 * 144 + counts[3 * 144 :].argmax()) == epoch("2030-03-10T09:00-05:00")


@pytest.mark.parametrize(("first", "hours"), [("2030-03-09", 7), ("2030-11-02", 9), ("2030-06-01", 8)])
def test_a_night_on_the_calendar_is_as_long_as_the_clock_makes_it(first, hours):
    minutes = epoch(f"{first}T18:00Z") + 60 * np.arange(1440)
    assert (windows_at(Scaling(calendar=[NIGHTS]), minutes, "America/Chicago") == 0).sum() == 60 * hours


def test_the_first_window_counts_and_a_night_belongs_to_the_day_that_it_starts_on():
    calendar = [{"replicas": 2, "days": ["holiday"]}, NIGHTS | {"days": ["fri"]}, {"replicas": 1, "days": ["sat"]}]
    scaling = Scaling(calendar=calendar, holidays=["2030-01-18"])
    times = ["11T05:00", "11T22:00", "12T05:59", "12T06:00", "18T23:00", "19T03:00"]
    moments = np.array([epoch(f"2030-01-{time}+09:00") for time in times])
    assert windows_at(scaling, moments, "Asia/Tokyo").tolist() == [-1, 1, 1, 2, 0, 2]


def test_with_no_metrics_the_calendar_alone_sleeps_it_and_restores_its_count_ahead_of_time():
    calendar = [NIGHTS, {"replicas": 5, "start": "12:00", "end": "13:00"}]
    sized, memory, counts = rule(most=8, lead=5, calendar=calendar), ScalerMemory(earlier=3, by_demand=0), []
    for outlook in outlooks(sized, RequestSeries(MONDAY, 60, np.full(1440, np.nan))):
        made = choose(sized, outlook, ScalingInputs(), memory)
        memory = made.memory
        counts.append(made.replicas)
    assert counts == [0] * 356 + [3] * 360 + [5] * 64 + [3] * 540 + [0] * 120


@pytest.mark.parametrize(("wakes", "count"), [(False, 0), (True, 1)])
def test_requests_end_a_sleep_on_the_calendar_only_where_it_says_so(wakes, count):
    asleep = rule(calendar=[NIGHTS | {"wake_on_requests": wakes}])
    assert choice(asleep, [0] * 60, busy=True).replicas == count
    assert choice(asleep, [0] * 60).replicas == 0
    assert choice(asleep, [0] * 60, woken=0).replicas == 1


def test_missing_metrics_are_never_idle():
    idle, running = [0] * 60, ScalerMemory(earlier=3, by_demand=3)
    assert choice(rule(most=4), idle, running).replicas == 0
    for history in ([], [np.nan] * 60, [*idle, np.nan]):
        assert choice(rule(most=4), history, running)[:2] == (3, "no_metrics")
    assert choice(rule(most=4), [0] * 3, running).replicas == 3


def test_a_gateway_that_stays_unheard_wakes_it():
    at_zero, behind = ScalerMemory(earlier=2, by_demand=0), rule(most=4, gateway={"type": "istio"})
    assert [choice(behind, [0] * 60 + [np.nan] * gap, at_zero).replicas for gap in (1, 3)] == [0, 2]
    assert choice(rule(most=4), [0] * 60 + [np.nan] * 3, at_zero).replicas == 0


def test_a_queue_adds_replicas_to_those_that_are_ready_within_the_limit():
    def wanted(ready, queued):
        return choice(rule(least=1, most=6, speed=1), [50] * 60, ready=ready, queued=queued).replicas

    assert [wanted(2, 3), wanted(2, 4), wanted(2, 400), wanted(5, 400)] == [1, 3, 4, 6]


def test_it_scales_down_only_after_the_load_has_stayed_low():
    counts = replicas(rule(least=1, most=10, speed=1, scale_down_after="20m"), [290] * 60 + [50] * 60)
    assert set(counts[45:80]) == {5}
    assert counts[-1] < 3


def test_a_sudden_stop_is_waited_out_until_it_has_proved_to_be_closing_time():
    days = replicas(rule(most=10, speed=0.01, lead=10), office_days(2)[::10], 600).reshape(2, 144)
    assert days[0, 103:113].min() > 3
    assert days[1, 108:].max() <= 1


def test_a_smaller_overload_share_buys_a_larger_margin():
    trace = RequestTrace("generated", RequestSeries(MONDAY, 600, rough_days(4, 3)), False)
    loose = rule(least=1, most=20, speed=0.3, lead=10, overload_share=0.1)
    tight = replace(loose, scaling=Scaling(overload_share=0.001))
    one, other = (replay(trace, each).outcome(OURS) for each in (loose, tight))
    assert other.over_capacity_share < one.over_capacity_share
    assert other.saved < one.saved


@pytest.mark.parametrize("seed", range(4))
def test_any_demand_gives_counts_within_the_limits(seed):
    random = np.random.default_rng(seed)
    least, most = sorted(random.integers(1, 8, 2).tolist())
    sized = rule(least * (seed % 2), most, 0.2, 10 * seed + 1, calendar=[NIGHTS, {"replicas": 99, "start": "21:00"}])
    counts = replicas(sized, rough_days(2, seed) * random.integers(0, 2, 288), 600)
    assert (counts.min(), counts.max()) == (sized.least, most)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"calendar": [NIGHTS | {"end": "24:30"}]}, "is not a time"),
        ({"calendar": [NIGHTS | {"end": "22:00"}]}, "same as start"),
        ({"timezone": "Europe/Berln"}, "Europe/Berlin"),
        ({"gateway": {"type": "query"}}, "go together"),
        ({"patience": "0"}, "at least 1m"),
        ({"labels": {'a="b"}': "c"}}, "should match pattern"),
    ],
)
def test_bad_settings_are_refused(settings, cause):
    with pytest.raises(ValidationError, match=cause):
        Scaling(**settings)
