from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slackwater.errors import InputError
from slackwater.signals.tables.clock import lengths, resolve
from slackwater.signals.tables.instants import instants, local_times, parse_time
from slackwater.signals.tables.reader import frame_of, make_table
from slackwater.signals.tables.table import CellError

seeded = settings(derandomize=True, deadline=None, max_examples=100, database=None)
MOMENT = int(datetime(2026, 3, 15, tzinfo=UTC).timestamp())
BERLIN = ZoneInfo("Europe/Berlin")


def column(*texts, name="time"):
    rows = frame_of((["1", text] for text in texts), 2, 2)
    return make_table("f.csv", ["number", name], "line 1", {"line": rows}, ",").columns[1]


@pytest.mark.parametrize(
    "text",
    [
        "2026-03-15T00:00:00.750Z",
        "2026-03-15 05:30+0530",
        "2026-03-14T24:00:00Z",
        "20260315T000000Z",
        "2026/03/15 0:00 UTC",
        "15.03.2026 01:00 (CET)",
        "3/15/2026 12:00:00 AM GMT",
        "14/03/26 7:00 pm -05:00",
        "Sun, 15 Mar 2026 00:00:00 GMT",
        "March 14, 2026 8 PM EDT",
        "15-Mar-2026 02:00 UTC+2",
        str(MOMENT),
        f"{MOMENT}000",
    ],
)
def test_every_spelling_gives_the_same_instant(text):
    assert instants(column(text)).tolist() == [MOMENT]


@pytest.mark.parametrize(
    ("text", "cause"),
    {
        "2026-03-15 00:00": "has no time zone",
        "2026-03-15": "has no time zone",
        "2026-02-30T00:00Z": "is not a time",
        "3/15/2026 13:00 PM UTC": "is not a time",
        "46096.5": "is not a time",
        "0001-01-01T00:00Z": "outside the years",
        "2026-03-15 00:00 CST": "unknown or ambiguous",
        "01/02/2026 00:00 UTC": "day or month may come first",
        "26-03-15 00:00 UTC": "year may come first or last",
        "": "is empty",
    }.items(),
)
def test_a_doubtful_time_is_refused_with_its_line(text, cause):
    with pytest.raises(InputError, match=f"f.csv, line 3, column time: .*{cause}"):
        instants(column("2026-01-01T00:00Z", text))


def test_the_name_of_a_column_can_say_utc_but_not_an_offset_from_it():
    assert instants(column("2026-03-15", name="start (UTC)")).tolist() == [MOMENT]
    with pytest.raises(InputError, match="has no time zone"):
        instants(column("2026-03-15", name="start (UTC+1)"))


def test_another_row_settles_whether_day_or_month_comes_first():
    assert instants(column("03/04/2026", "03/15/2026"), zone=UTC)[0] == MOMENT - 11 * 86400
    assert instants(column("03/04/2026", "15/03/2026"), zone=UTC)[0] == MOMENT + 19 * 86400


@pytest.mark.parametrize(
    ("text", "cause"), [("2026-03-29 02:30", "does not exist"), ("2026-10-25 02:30", "happened twice")]
)
def test_a_lone_local_time_in_a_clock_change_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        instants(column(text), zone=BERLIN)


@seeded
@given(
    st.integers(10**8, 4 * 10**9),
    st.integers(-48, 56),
    st.sampled_from(
        ["%Y-%m-%dT%H:%M:%S%z", "%d.%m.%Y %H:%M:%S %z", "%b %d, %Y %I:%M:%S %p %z", "%Y/%m/%d %H:%M:%S UTC%z"]
    ),
)
def test_any_instant_at_any_offset_reads_back(seconds, quarters, form):
    text = datetime.fromtimestamp(seconds, timezone(timedelta(minutes=15 * quarters))).strftime(form)
    assert parse_time(text) == (seconds + 900 * quarters, 900 * quarters)


@settings(seeded, max_examples=300)
@given(
    st.sampled_from(["2026-03-15T10:00:00+01:00", "15 Mar 2026 1:00 PM UTC"]),
    st.integers(0, 24),
    st.text("019:-+/. TZa\u0663", max_size=3),
)
def test_a_damaged_time_is_read_or_refused_but_never_crashes(text, at, typo):
    try:
        wall, _ = parse_time(text[:at] + typo + text[at + 1 :])
    except CellError:
        return
    assert wall > 0


@seeded
@given(
    st.sampled_from(
        [("Europe/Berlin", "2026-10-25"), ("America/Chicago", "2026-11-01"), ("America/Chicago", "2026-03-08")]
    ),
    st.sampled_from([300, 900, 1800, 3600]),
    st.sampled_from(["oldest first", "newest first", "sorted by text"]),
)
def test_local_rows_across_a_clock_change_get_their_true_instants(change, step, order):
    zone = ZoneInfo(change[0])
    first = int(datetime.fromisoformat(change[1]).replace(tzinfo=zone).timestamp())
    rows = [(f"{datetime.fromtimestamp(t, zone):%F %R}", t) for t in range(first - 7200, first + 6 * 3600, step)]
    rows = {"oldest first": rows, "newest first": rows[::-1], "sorted by text": sorted(rows)}[order]
    times = column(*(text for text, _ in rows))
    found, lone = resolve(times, local_times(times), zone)
    assert (found.tolist(), lone) == ([instant for _, instant in rows], [])


def test_shuffled_rows_in_a_repeated_hour_are_refused():
    times = column(*(f"2026-10-25 0{hour}:00" for hour in (2, 5, 0, 2, 4, 1)))
    with pytest.raises(InputError, match="order of the rows"):
        resolve(times, local_times(times), BERLIN)


def test_lengths_follow_a_change_of_step_and_leave_gaps_open():
    minutes = np.array([0, 60, 120, 180, 240, 360, 420, 435, 450, 465, 480, 540])
    assert (lengths(minutes * 60) // 60).tolist() == [60] * 6 + [15] * 6
