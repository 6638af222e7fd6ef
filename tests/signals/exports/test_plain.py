import random
from contextlib import suppress

import pytest

from slackwater.errors import InputError
from slackwater.signals import kinds
from slackwater.signals.exports import ConvertOptions, convert

TWO_HOURS = [("07-14 00:00", 60, 10.5), ("07-14 01:00", 60, 20)]
BARE = "time,value\n2026-07-14T00:00Z,10.5\n2026-07-14T01:00Z,20\n"
BERLIN = {"timezone": "europe/berlin", "unit": "USD/MWh"}
OVERLAP = "from,to,USD/MWh\n2026-07-13T23:00Z,2026-07-14T01:00Z,1\n2026-07-14T00:15Z,2026-07-14T00:30Z,2\n"
LAYOUTS = {
    "no header": BARE.partition("\n")[2],
    "title and details": "My prices\nExported,2026-08-01\n\n" + BARE,
    "row of units": BARE.replace("value\n", "value\nUTC,USD/MWh\n").replace("Z", ""),
    "index column": ",time,value\n0,2026-07-14T00:00Z,10.5\n1,2026-07-14T01:00Z,20\n",
    "unnamed time": BARE.removeprefix("time"),
    "newest first": "Zeit;Preis\n14.07.2026 03:00;20\n14.07.2026 02:00;10,5\n",
    "start and end": "p,to,from\n10.5,2026-07-14 03:00,2026-07-14 02:00\n20,2026-07-14 04:00,2026-07-14 03:00\n",
    "end only": "IntervalEnding,p\n2026-07-14 03:00,10.5\n2026-07-14 04:00,20\n",
    "date and time": "Date,Time,p\n7/14/2026,2:00 AM,10.5\n7/14/2026,3:00 AM,20\n",
    "hour ending": "Date,Hour Ending,p\n7/14/2026,3,10.5\n7/14/2026,4,20\n",
    "local and utc": "local,time_utc,p\n2026-07-14 09:00,2026-07-14 00:00,10.5\n2026-07-14 10:00,2026-07-14 01:00,20\n",
    "epoch": "t,p\n1783987200,10.5\n1783990800,20\n",
    "json": '[{"t": "2026-07-14T00:00Z", "p": 10.5}, {"t": "2026-07-14T01:00Z", "p": 20}]',
    "nested json": '{"a": {"b": [{"t": 1783987200, "p": {"x": 10.5}}, {"t": 1783990800, "p": {"x": 20}}]}}',
    "hours across": "Date,HE3,HE4\n2026-07-14,10.5,20\n",
    "record types": "C,Report\nH,Date,Hour Ending,p\nH,Date,HE,Number\nD,7/14/2026,3,10.5\nD,7/14/2026,4,20\nT,2 lines",
    "several zones": "t,zone,p\n2026-07-14T00:00Z,Z,10.5\n2026-07-14T01:00Z,Z,20\n2026-07-14T02:00Z,Y,9\n",
    "a remark": "t,p,remark\n2026-07-14T00:00Z,10.5,estimated\n2026-07-14T01:00Z,20,\n",
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_of_time_and_value_is_read(steps, layout):
    assert steps(LAYOUTS[layout], **BERLIN) == TWO_HOURS


@pytest.mark.parametrize(
    ("name", "signal", "value"),
    [
        ("Price ($/MWh)", kinds.PRICE, 20),
        ("usd_per_kwh", kinds.PRICE, 20_000),
        ("Preis [ct/kWh]", kinds.PRICE, 400),
        ("PriceEurPerMWh", kinds.PRICE, 40),
        ("$/MWHr", kinds.PRICE, 20),
        ("USD/MW-hr", kinds.PRICE, 20),
        ("US cents per kilowatt-hour", kinds.PRICE, 400),
        ("price_eur_mwh", kinds.PRICE, 40),
        ("gCO₂eq/kWh", kinds.CARBON, 20),
        ("kg CO2e per MWh", kinds.CARBON, 20),
        ("t/MWh", kinds.CARBON, 20_000),
        ("marginal lbs/MWh", kinds.MARGINAL_CARBON, 9.0718474),
        ("USD/GPU-hour", kinds.SPOT_PRICE, 20),
        *((signal, signal, 20) for signal in kinds.SIGNALS),
    ],
)
def test_a_unit_in_the_header_or_the_option_settles_the_signal(table, name, signal, value):
    for rows in (table(BARE.replace("value", name), usd_rate=2), table(BARE, unit=name, usd_rate=2)):
        assert rows.loc[1, ["signal", "value"]].tolist() == [signal, value]


@pytest.mark.parametrize(
    ("name", "unit", "rate", "value", "note"),
    [
        ("£/MWh", None, 1.25, 25, ""),
        ("value", "p/kWh", 1.25, 250, ""),
        ("Unit rate (pence per kWh)", None, 1.25, 250, ""),
        ("Pris (øre/kWh)", None, 0.1, 20, ""),
        ("öre/kWh", "SEK öre/kWh", 0.1, 20, ""),
        ("kr/kWh", "NOK/kWh", 0.1, 2000, ""),
        ("Rp./kWh", None, 1.1, 220, ""),
        ("SpotPriceDKK", "DKK/MWh", 0.15, 3, ""),
        ("rate_p_kwh", None, 1.25, 250, ""),
        ("KES/kWh", "KES/kWh", 0.008, 160, ""),
        ("CT", "USD/MWh", None, 20, ""),
        ("JPY/kWh", None, 0.0065, 130, ""),
        ("$/MWh", "AUD/MWh", 0.65, 13, ""),
        ("AUD/MWh", "$/MWh", 0.65, 13, ""),
        ("Price in CAD ($/MWh)", None, 0.7, 14, ""),
        ("GBP/GPU-hour", None, 1.25, 25, ""),
        ("c/kWh", None, 1.1, 220, ""),
        ("c/kWh", None, None, 200, "taken as US cents"),
        ("$/MWh", None, 0.65, 20, "--usd-rate was not used. The prices are in USD. For another dollar"),
    ],
)
def test_the_rate_is_for_a_whole_unit_of_the_stated_currency(saved, name, unit, rate, value, note):
    rows, notes = convert(
        saved(BARE.replace("value", name)), ConvertOptions("Z", unit=unit, usd_rate=rate, stamps="start")
    )
    assert rows.loc[1, "value"] == value
    assert [note in each for each in notes] == [True] * bool(note)


@pytest.mark.parametrize("name", ["HourUTC", "HOURUTC", "utctimestamp", "GMTIntervalStart", "startUtc"])
def test_utc_in_a_camel_case_name_wins_over_the_time_zone(steps, name):
    assert steps(f"{name},value\n2026-07-14 00:00,10.5\n2026-07-14 01:00,20\n", **BERLIN) == TWO_HOURS


def test_an_offset_in_a_name_wins_over_the_time_zone(steps):
    assert steps("time (UTC+1),value\n2026-07-14 01:00,10.5\n2026-07-14 02:00,20\n", **BERLIN) == TWO_HOURS


def test_a_title_gives_the_unit_of_the_only_column_of_numbers(table):
    assert table("Prices in c/kWh\n" + BARE)["value"].tolist() == [105, 200]


def test_a_day_that_is_taken_from_the_title_is_noted(saved):
    _, notes = convert(saved("2026-07-14\nHE3,HE4\n10.5,20\n"), ConvertOptions("Z", **BERLIN))
    assert "'2026-07-14', above the header, was taken as the day" in notes[0]


def test_a_later_revision_may_overlap(steps):
    text = "from,to,known_at,USD/MWh\n{0}00:00Z,{0}01:00Z,{0}00:00Z,1\n{0}00:15Z,{0}00:30Z,{0}02:00Z,2\n"
    assert steps(text.format("2026-07-14T")) == [("07-14 00:00", 60, 1), ("07-14 00:15", 15, 2)]


def test_a_gap_is_not_filled(steps):
    found = steps(BARE + "2026-07-14T02:00Z,\n2026-07-14T05:00Z,30\n", unit="g/kWh")
    assert found == [*TWO_HOURS, ("07-14 05:00", 60, 30)]


@pytest.mark.parametrize(
    ("name", "day", "hours"),
    [
        ("time", "10-25", [1, 2, 2, 3, 4]),
        ("hour ending", "10-25", [2, 3, 3, 4, 5]),
        ("hour ending", "10-25", [2, 2, 3, 4, 5]),
        ("time", "03-29", [0, 1, 3, 4, 5]),
        ("hour ending", "03-29", [1, 2, 4, 5, 6]),
        ("hour ending", "03-29", [1, 3, 4, 5, 6]),
    ],
)
def test_a_clock_change_loses_no_hour(table, name, day, hours):
    rows = table(f"{name},p\n" + "".join(f"2026-{day} 0{hour}:00,{n}\n" for n, hour in enumerate(hours)), **BERLIN)
    assert [(row.start.hour, row.end.hour, row.value) for row in rows.itertuples()] == [
        ((23 + n) % 24, n, n) for n in range(5)
    ]


def test_a_repeated_hour_given_once_is_noted(saved):
    text = "t,p\n" + "".join(f"2026-10-25 0{hour}:00,1\n" for hour in range(5))
    rows, notes = convert(saved(text), ConvertOptions("Z", **BERLIN))
    assert rows["start"].dt.hour.tolist() == [22, 23, 0, 2, 3]
    assert "line 4: '2026-10-25 02:00' happened twice" in notes[0]


def test_values_are_known_at_their_end_unless_they_are_day_ahead(table):
    assert table(BARE, **BERLIN)["known_at"].dt.strftime("%d %H").tolist() == ["14 01", "14 02"]
    assert table(BARE, day_ahead=True, **BERLIN)["known_at"].dt.strftime("%d %H").tolist() == ["13 12"] * 2


def test_the_order_of_day_and_month_can_be_given(steps):
    assert steps("t,p\n01/02/2026 1:00,1\n01/02/2026 2:00,2\n", date_order="dmy", **BERLIN)[0][0] == "02-01 00:00"


@pytest.mark.parametrize(
    ("text", "hints", "message"),
    [
        (BARE, {}, "states no unit. Give one of these with --unit: USD/MWh"),
        (BARE, {"unit": "watts"}, "--unit: 'watts' is not a unit"),
        (BARE.replace("value", "£/MWh"), {}, "prices are in GBP"),
        (BARE.replace("value", "A$/MWh"), {}, "prices are in AUD"),
        (BARE.replace("value", "HK$/MWh"), {}, "states no unit"),
        (BARE.replace("value", "øre/kWh"), {}, "prices are in crowns. Give --usd-rate"),
        (BARE.replace("value", "p/kWh"), {"usd_rate": 0.0127}, "too low for GBP. Give .* one whole unit"),
        (BARE.replace("value", "JPY/kWh"), {"usd_rate": 150}, "--usd-rate: 150 is not between"),
        (BARE.replace("value", "c/kWh"), {"unit": "USD/kWh"}, "states another unit"),
        (BARE.replace("value", "$/MWh"), {"unit": "EUR/MWh", "usd_rate": 1}, "states another unit"),
        (BARE.replace("value", "SpotPriceDKK"), {"unit": "EUR/MWh", "usd_rate": 1}, "states another unit"),
        (BARE.replace("value", "Price (cents)"), {"unit": "USD/kWh"}, "states another unit"),
        (BARE.replace("value", "price per kWh"), {"unit": "USD/MWh"}, "states another unit"),
        ("Prices in c/kWh\n" + BARE, {"unit": "USD/kWh"}, "states another unit"),
        (BARE.replace("time", "start"), {"stamps": "end"}, "says that its times are starts"),
        (OVERLAP, {}, "line 3: .* overlaps the one at line 2"),
        (OVERLAP, {"day_ahead": True, "timezone": "UTC"}, "line 3: .* overlaps the one at line 2"),
        (BARE.replace("Z", ""), {}, "line 2, column time: .* --timezone"),
        (BARE, {"timezone": "Europe/Berln"}, "Did you mean 'Europe/Berlin'"),
        (BARE, {"day_ahead": True}, "needs the market's time zone"),
        (BARE.replace("2026-07-14T00", "yesterday "), BERLIN, "line 2, column time: .* is not a time"),
        (BARE + "2026-07-14T01:00Z,21\n", BERLIN, "line 4: .* also given at line 3"),
        ("t,a,b\n2026-07-14T00:00Z,1,2\n", {}, "--select: 'a', 'b'"),
        ("t,kind,p\n2026-07-14T00:00Z,x,1\n2026-07-14T00:00Z,y,2\n", {}, "--select: 'x', 'y'"),
        ("t,p\n01/02/2026 1:00,1\n", BERLIN, "--date-order"),
        ("t,p\n2026-07-14T00:00Z,1\n", BERLIN, "how long its value holds"),
        ("t,p\n2026-03-29 01:00,1\n2026-03-29 02:00,2\n", BERLIN, "line 3.* does not exist in Europe/Berlin"),
        ("date,hour,p\n2026-07-14,1,5\n2026-07-14,2,6\n", BERLIN, "from 0 or from 1"),
        ("H,Local Time,LMP\nH,Time,Number\nD,00:00:00,3\nD,00:05:00,4\n", {}, "line 1: no column holds dates"),
        ("Dear reader,\nhello\n", {}, "needs a column of times"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_what_the_table_does_not_say_is_asked_for(table, text, hints, message):
    with pytest.raises(InputError, match=message):
        table(text, **hints)


def test_a_damaged_table_is_converted_or_refused_but_never_crashes(table):
    draw, converted = random.Random(0), 0
    for _ in range(300):
        text = draw.choice(list(LAYOUTS.values()))
        at = draw.randrange(len(text))
        with suppress(InputError):
            rows = table(text[:at] + draw.choice(["", *',;"\n0-\0é']) + text[at + draw.choice([0, 1, 9]) :], **BERLIN)
            assert (rows["end"] > rows["start"]).all()
            converted += 1
    assert converted > 50
