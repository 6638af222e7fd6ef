"""Load is expected in proportion to the evidence for it."""

from dataclasses import replace

import numpy as np
import pytest

from slackwater.planner.arrivals import Arrivals, repeats
from slackwater.planner.planner import replan
from tests.planner.builders import NOW, Ledger, at, job, pool, site, snapshot


def came(times, count=1, **terms):
    """`count` jobs at each of these hours, which are before now."""
    made = [
        job(f"{hour}-{n}", submitted=at(hour), **{"due": hour + 24} | terms) for hour in times for n in range(count)
    ]
    return sorted(made, key=lambda one: one.submitted)


def expected(jobs):
    """How many jobs are expected in each hour from now."""
    past = Arrivals.of(jobs)
    index, shift, share = repeats(past, int(NOW.timestamp()))
    hours = (past.submitted[index] + shift - NOW.timestamp()) // 3600
    return {hour: round(count, 2) for hour, count in enumerate(np.bincount(hours.astype(int), share)) if count}


@pytest.mark.parametrize("ago", [0, 3, 30, 150])
def test_a_batch_that_came_once_is_not_expected_again(ago):
    assert expected(came([-ago], 80)) == {}


def test_a_nightly_batch_is_expected_each_night_and_a_weekly_one_only_on_its_day():
    assert expected(came([-4, -28, -52], 80)) == {20: 80, 44: 80}
    assert expected(came([-150, -318], 80)) == {18: 80}
    assert expected(came([-50, -218], 80)) == {}


@pytest.mark.parametrize("hours", [6, 30, 300])
def test_a_stream_is_expected_at_its_rate_and_a_batch_within_it_adds_little(hours):
    stream = came(np.arange(-hours, 0) + 0.5, 2)
    assert sum(expected(stream).values()) == pytest.approx(96, rel=0.2)
    per_hour = expected(stream + came([-2], 80))
    assert max(per_hour.values()) <= 10  # Not 80.


def test_long_jobs_leave_capacity_in_the_cheap_hours_where_urgent_jobs_have_come():
    world = snapshot(site("home", pool(gpus=16)), price=[60, 60, 60, 50, 50, 50] + [60] * 70, batch={"late_penalty": 3})
    world = replace(world, risk=replace(world.risk, overrun_chance=0))

    def in_the_cheap_hours(slack):
        past = [replace(one, deadline=one.submitted + one.duration + slack) for one in came(range(-160, 0, 4), hours=3)]
        ledger = Ledger()
        for name in "ab":
            ledger.submit(world, job(name, hours=3, due=30))
        ledger.apply(replan(world, ledger.bookings(), past).decisions)
        return [ledger.start(name) for name in "ab"].count(3)

    assert in_the_cheap_hours(at(0.5) - NOW) < 2
