"""Times that mark an interval's end, and steps that change, with made-up values."""

import pytest

from slackwater.errors import InputError
from slackwater.signals.exports import ConvertOptions, convert

NYISO = "Time Stamp,Name,PTID,LBMP ($/MWHr),Marginal Cost Losses ($/MWHr)"


def text(header, row, times):
    return "\n".join([header, *(row.format(time, value) for value, time in enumerate(times, 1))]) + "\n"


def plain(name, times):
    return text(f"{name},USD/MWh", "2026-05-04T{}Z,{}", times.split())


@pytest.mark.parametrize("timezone", [None, "Australia/Sydney"])
def test_aemo_times_are_ends_in_market_time(steps, timezone):
    file = text("REGION,SETTLEMENTDATE,TOTALDEMAND,RRP", "NSW1,2027/01/09 {}:00,7000,{}0", ["12:30", "13:00"])
    assert steps(file, usd_rate=0.5, timezone=timezone) == [("01-09 02:00", 30, 5), ("01-09 02:30", 30, 10)]


def test_nyiso_real_time_stamps_are_ends_also_when_the_clocks_go_back(steps):
    hour = [f"01:{minute:02}" for minute in range(0, 60, 5)]
    rows = steps(text(NYISO, "11/01/2026 {}:00,NORTH,1,{},0", ["00:55", *hour, *hour, "02:00"]))
    assert (rows[0], rows[13], rows[-1]) == (("11-01 04:50", 5, 1), ("11-01 05:55", 5, 14), ("11-01 06:55", 5, 26))


def test_nyiso_hourly_stamps_are_starts(steps):
    file = text(NYISO, "05/04/2026 {},NORTH,1,{},0", ["00:00", "01:00"])
    assert steps(file, select=["LBMP"]) == [("05-04 04:00", 60, 1), ("05-04 05:00", 60, 2)]


@pytest.mark.parametrize("header", [NYISO, "GMTIntervalEnd,Settlement Location,MLC,LMP,MCC"])
def test_day_ahead_counts_where_the_file_does_not_show_its_market(saved, header):
    file = saved(text(header, "05/04/2026 {},NORTH,1,{},0", ["12:00", "13:00"]))
    table, notes = convert(file, ConvertOptions("Z", day_ahead=True))
    assert (set(table["known_at"].dt.day), notes) == ({3}, [])
    table, _ = convert(file, ConvertOptions("Z"))
    assert table["known_at"].equals(table["end"])


@pytest.mark.parametrize("timezone", [None, "UTC", "America/Chicago"])
@pytest.mark.parametrize("name", ["GMTIntervalEnd", "GMT Interval"])
def test_both_of_spps_times_are_ends(steps, timezone, name):
    row = "05/04/2026 10:{0}:00,05/04/2026 15:{0}:00,HUB,{1}"
    file = text(f"Interval,{name},Settlement Location,LMP", row, ["05", "10"])
    assert steps(file, timezone=timezone) == [("05-04 15:00", 5, 1), ("05-04 15:05", 5, 2)]


@pytest.mark.parametrize("name", ["INTERVALENDING", "endtime", "periodend", "ENDDATETIMEUTC", "Period ended"])
def test_an_end_is_known_by_its_name_without_spaces(steps, name):
    assert steps(plain(name, "09:00 10:00")) == [("05-04 08:00", 60, 1), ("05-04 09:00", 60, 2)]


@pytest.mark.parametrize("name", ["calendar time", "weekend", "time"])
def test_other_names_are_starts(steps, name):
    assert steps(plain(name, "01:00 02:00"))[0] == ("05-04 01:00", 60, 1)


@pytest.mark.parametrize(
    "file",
    [
        plain("time", "00:15 00:30 00:45"),
        plain("time", " ".join(f"{hour:02}:00" for hour in range(1, 24))) + "2026-05-05T00:00Z,24\n",
        text("date,time,USD/MWh", "2026-05-04,{},{}", ["00:30", "01:00"]),
    ],
)
def test_times_that_run_like_ends_must_be_named(steps, file):
    with pytest.raises(InputError, match=r"line 2.* may be the end of its interval\. Give --stamps"):
        steps(file, timezone="UTC")
    assert steps(file.replace("time", "interval start"), timezone="UTC")[0][0] != "05-04 00:00"
    assert steps(file.replace("time", "interval end"), timezone="UTC")[0][0] == "05-04 00:00"
    assert steps(file, timezone="UTC", stamps="end")[0][0] == "05-04 00:00"


@pytest.mark.parametrize(
    ("name", "times", "minutes"),
    [
        ("time", "06:00 07:00 08:00 08:15 08:30 08:45 09:00", [60, 60, 15, 15, 15, 15, 15]),
        ("end", "07:00 08:00 09:00 09:15 09:30 09:45 10:00", [60, 60, 60, 15, 15, 15, 15]),
        ("time", "04:00 05:00 06:00 07:00 08:00 08:15", [60, 60, 60, 60, 15, 15]),
        ("time", "08:00 08:15 08:30 08:45 09:00 10:00 11:00", [15, 15, 15, 15, 60, 60, 60]),
        ("time", "07:00 08:00 08:15 08:30 08:45 09:00", [15] * 6),
    ],
)
def test_the_step_may_change_near_either_end_of_a_file(steps, name, times, minutes):
    assert [row[1] for row in steps(plain(name, times))] == minutes
