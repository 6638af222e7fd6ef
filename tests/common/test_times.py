from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slackwater.common.times import format_duration, parse_duration, parse_instant
from slackwater.errors import InputError


@settings(derandomize=True)
@given(st.integers(0, 10**8))
def test_a_duration_reads_back_as_it_was_written(seconds):
    assert parse_duration(format_duration(timedelta(seconds=seconds))).total_seconds() == seconds


@pytest.mark.parametrize("text", ["90m", "1h30m", "1.5 hours", " 1H 30min "])
def test_durations_may_be_spelt_several_ways(text):
    assert parse_duration(text) == timedelta(minutes=90)


@pytest.mark.parametrize("text", ["", "90", "-5m", "1 month", "1h and then", "999999999d"])
def test_what_is_not_a_duration_is_refused(text):
    with pytest.raises(InputError, match="duration"):
        parse_duration(text)


def test_an_offset_becomes_utc_and_a_time_without_one_is_refused():
    assert parse_instant("2030-01-01 10:00:00+02:00") == datetime(2030, 1, 1, 8, tzinfo=UTC)
    with pytest.raises(InputError, match="no time zone"):
        parse_instant("2030-01-01T10:00")
