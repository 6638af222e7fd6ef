"""Files that number their hours, run them across or nest their values, with made-up values."""

import json

import pandas as pd
import pytest

from slackwater.errors import InputError
from slackwater.signals.exports import ConvertOptions, convert

AEMO = """C,NEMP.WORLD,DISPATCHPRICE,AEMO,PUBLIC
I,DISPATCH,PRICE,5,SETTLEMENTDATE,REGIONID,RRP
D,DISPATCH,PRICE,5,"2027/01/09 10:05:00",SA1,1
D,DISPATCH,PRICE,5,"2027/01/09 10:10:00",SA1,2
C,"END OF REPORT",5
"""


def isone(day, hours, market="Day-Ahead"):
    rows = (f"D,{day},{hour},4000,.H.HUB,{n},9\nD,{day},{hour},4001,.Z.MAINE,99,9\n" for n, hour in enumerate(hours))
    return (
        f'"C","{market} Energy Market Hourly LMP Report"\n'
        "H,Date,Hour Ending,Location ID,Location Name,Locational Marginal Price,Energy Component\n"
        f'H,Date,HE,String,String,Number,Number\n{"".join(rows)}"T","8 lines"'
    )


def cells(count, form="{}", first=0, sep=","):
    return sep.join(form.format(n) for n in range(first, first + count))


def miso(day, title="Day Ahead Market ExPost LMPs"):
    header = f"{title}\n{day}\n\n,,,All Hours-Ending are EST\nNode,Type,Value,{cells(24, 'HE {}', 1)}\n"
    return header + f"A.HUB,Hub,MCC,{cells(24, first=50)}\nA.HUB,Hub,LMP,{cells(24)}\n"


def omie(day, count):
    return "MARGINALPDBC;\n" + "".join(f"{day};{n + 1};{n + 500};{n};\n" for n in range(count)) + "*"


def omie_report(day, labels, unit="EUR/MWh"):
    count = labels.count(";") + 1
    return (
        f"OMIE - Mercado de electricidad;Fecha Emisión :01/01/2025 - 13:10;;{day};"
        f"Precio del mercado diario ({unit});\n\n"
        f";{labels};\nPrecio marginal en el sistema español ({unit});{cells(count, '{},00', sep=';')};\n"
        f"Precio marginal en el sistema portugués ({unit});{cells(count, '{},00', 500, ';')};\n"
        f"Energía total del mercado Ibérico (MWh);{cells(count, '30.{},5', 100, ';')};\n;;;\n"
    )


def numbered(name, day, count):
    return f"Date,{name},USD/MWh\n" + "".join(f"{day},{n + 1},{n}\n" for n in range(count))


def run_from(first, minutes, count, value=0):
    starts = pd.date_range(f"2026-{first}", periods=count, freq=f"{minutes}min")
    return [(f"{start:%m-%d %H:%M}", minutes, value + n) for n, start in enumerate(starts)]


def known(rows):
    return set(rows["known_at"].dt.strftime("%m-%d %H:%M"))


@pytest.mark.parametrize(
    ("day", "hours", "first"),
    [
        ("11/01/2026", "01 02 02X 03", "11-01 04:00"),
        ("11/01/2026", "1 2 2 3", "11-01 04:00"),
        ("03/08/2026", "01 02 04 05", "03-08 05:00"),
        ("03/08/2026", "01 03 04 05", "03-08 05:00"),
        ("02/03/2026", "21 22 23 24", "02-04 01:00"),
    ],
)
def test_isone_keeps_every_hour_of_a_clock_change(steps, day, hours, first):
    assert steps(isone(day, hours.split()), select=["4000"]) == run_from(first, 60, 4)


def test_isones_web_service(steps):
    place = {"@LocId": "4000", "$": ".H.HUB"}
    rows = [{"BeginDate": f"2026-11-01T01:00:00.000-0{4 + n}:00", "Location": place, "LmpTotal": n} for n in range(2)]
    reply = json.dumps({"HourlyLmps": {"HourlyLmp": rows}})
    assert steps(reply, select=[".H.HUB"]) == run_from("11-01 05:00", 60, 2)


def test_the_title_tells_day_ahead_prices_from_real_time_ones(table):
    assert known(table(isone("02/03/2026", ["01"]), select=[".H.HUB"])) == {"02-02 19:00"}
    assert known(table(isone("02/03/2026", ["01"], "Real-Time"), select=[".H.HUB"])) == {"02-03 06:00"}
    assert known(table(miso("07/02/2026"))) == {"07-01 19:00"}
    assert len(known(table(miso("07/02/2026", "Real-Time Market LMPs")))) == 24


@pytest.mark.parametrize("day", ["03/08", "07/02", "11/01"])
def test_miso_has_no_summer_time(steps, day):
    assert steps(miso(f"{day}/2026"), timezone="America/Chicago") == run_from(f"{day.replace('/', '-')} 05:00", 60, 24)


def test_misos_history_and_five_minute_files(steps):
    days = "".join(f"7/{2 + n}/2026,A,Hub,LMP,{cells(24, first=24 * n)}\n" for n in range(2))
    assert steps(f"MARKET_DAY,NODE,TYPE,VALUE,{cells(24, 'HE{}', 1)}\n{days}") == run_from("07-02 05:00", 60, 48)
    minutes = "MKTHOUR_EST,PNODENAME,LMP,CON_LMP\n07/02/2026 00:00,A,0,7\n07/02/2026 00:05,A,1,7\n"
    assert steps(minutes) == run_from("07-02 05:00", 5, 2)


@pytest.mark.parametrize(
    ("day", "count", "first", "minutes"),
    [
        ("2025;03;30", 23, "03-29 23:00", 60),
        ("2024;10;27", 25, "10-26 22:00", 60),
        ("2025;09;30", 4, "09-29 22:00", 60),
        ("2025;10;01", 4, "09-30 22:00", 15),
        ("2025;10;26", 100, "10-25 22:00", 15),
        ("2026;03;29", 92, "03-28 23:00", 15),
    ],
)
def test_omies_periods_count_from_midnight_in_madrid(steps, day, count, first, minutes):
    assert steps(omie(day, count), zone="ES", usd_rate=1) == run_from(first, minutes, count)
    assert steps(omie(day, count), select=["Portugal"], usd_rate=1) == run_from(first, minutes, count, 500)


def test_omies_joined_files_change_from_hours_to_quarters(steps):
    rows = steps(omie("2025;09;30", 24) + "\n" + omie("2025;10;01", 96), zone="ES", usd_rate=1)
    assert rows == run_from("09-29 22:00", 60, 24) + run_from("09-30 22:00", 15, 96)


def test_omies_report_has_its_periods_across(steps):
    hours, quarters = cells(25, first=1, sep=";"), ";".join(f"H{n // 4 + 1}Q{n % 4 + 1}" for n in range(96))
    assert steps(omie_report("27/10/2024", hours), zone="PT", usd_rate=1) == run_from("10-26 22:00", 60, 25, 500)
    assert steps(omie_report("02/11/2025", quarters), zone="ES", usd_rate=1) == run_from("11-01 23:00", 15, 96)
    assert steps(omie_report("25/10/2009", hours, "Cent/kWh"), zone="ES", usd_rate=1)[2][2] == 20


def test_octopus_is_in_pence_and_known_the_afternoon_before(saved):
    span = {"valid_from": "2026-07-02T22:00:00Z", "valid_to": "2026-07-02T22:30:00Z"}
    reply = {"next": "https://example.org/2", "results": [{"value_exc_vat": 20, "value_inc_vat": 21} | span]}
    rows, notes = convert(saved(json.dumps(reply)), ConvertOptions("GB", ["value_inc_vat"], usd_rate=1.5))
    assert (rows["value"].tolist(), known(rows)) == ([315], {"07-02 15:00"})
    assert "one page of a longer reply" in notes[0]


def test_neso_gives_actual_values_and_a_regions_estimates(steps):
    span = {"from": "2026-07-02T10:00Z", "to": "2026-07-02T10:30Z"}
    national = json.dumps({"data": [span | {"intensity": {"forecast": 9, "actual": 7, "index": "low"}}]})
    assert steps(national) == [("07-02 10:00", 30, 7)]
    assert steps(national, select=["forecast"]) == [("07-02 10:00", 30, 9)]
    london = {"regionid": 13, "shortname": "London"}
    value = {"intensity": {"forecast": 5}, "generationmix": [{"fuel": "gas", "perc": 1}]}
    wales = {"regionid": 17, "shortname": "Wales", "intensity": {"forecast": 300}}
    one = london | {"data": [span | value]}
    for data in (one, [one], [span | {"regions": [wales, london | value]}]):
        assert steps(json.dumps({"data": data}), select=["13"]) == [("07-02 10:00", 30, 5)]


def test_nesos_download_stamps_the_end(steps):
    header = "Datetime (UTC),Actual Carbon Intensity (gCO2/kWh),Forecast Carbon Intensity (gCO2/kWh),Index\n"
    assert steps(header + "2026-07-02T00:00Z,0,9,low\n2026-07-02T00:30Z,1,9,low\n") == run_from("07-01 23:30", 30, 2)


def test_aemos_archive_has_comments_around_its_table(steps):
    assert steps(AEMO, usd_rate=1) == run_from("01-09 00:00", 5, 2, 1)


@pytest.mark.parametrize(
    ("text", "first", "minutes", "count"),
    [
        (numbered("Settlement Period", "2026-10-25", 50), "10-24 23:00", 30, 50),
        (numbered("Period", "2026-03-29", 92), "03-29 00:00", 15, 92),
        (numbered("Hour", "2026-10-25", 25), "10-24 23:00", 60, 25),
        (numbered("Hour", "2026-03-29", 23), "03-29 00:00", 60, 23),
        (f"Day,{cells(24, first=1)}\n2026-07-02,{cells(24)}\n", "07-01 23:00", 60, 24),
        (f"2026-07-02\nZone,{cells(24, '{:02}:00')}\nY,{cells(24, first=70)}\nZ,{cells(24)}\n", "07-01 23:00", 60, 24),
        (f"Day,{cells(48, first=1)}\n2026-07-02,{cells(48)}\n", "07-01 23:00", 30, 48),
    ],
    ids=range(7),
)
def test_an_unknown_table_may_number_its_periods_or_run_them_across(steps, text, first, minutes, count):
    assert steps(text, timezone="Europe/London", unit="USD/MWh") == run_from(first, minutes, count)


def test_half_a_day_of_half_hours_is_not_taken_for_hours(steps):
    text = numbered("Period", "2026-01-05", 48) + numbered("Period", "2026-01-06", 24)
    assert steps(text, timezone="UTC")[48:] == run_from("01-06 00:00", 30, 24)


@pytest.mark.parametrize(
    ("text", "hints", "message"),
    [
        (isone("07/02/2026", ["01"]), {}, "2 locations. Name one with --select: '.H.HUB', '.Z.MAINE'"),
        (isone("07/02/2026", ["02X"]), {"select": ["4000"]}, "line 4, column Hour Ending: '02X' is marked as repeated"),
        (miso(""), {}, "line 5: the hours run across, but no column .* gives their day"),
        (miso("07/02/2026").replace(",7,", ",seven,"), {}, "line 7.* 'seven' is not a number"),
        (miso("07/02/2026").replace(",LMP,", ",MLC,"), {}, "only components"),
        (miso("07/02/2026"), {"stamps": "start"}, "Leave --stamps out"),
        (omie("2025;03;30", 24), {"zone": "ES"}, "line 25, column period: '24' is past the end of that day"),
        (omie("2025;05;01", 24), {}, "2 countries. Name one with --select: 'ES', 'PT'"),
        (omie("2025;05;01", 24), {"zone": "ES", "unit": "USD/MWh"}, "states another unit"),
        (AEMO + "I,DISPATCH,REGIONSUM,9,SETTLEMENTDATE\n", {}, "line 6: a second table starts here"),
        (numbered("Period", "2026-01-05", 7), {"timezone": "UTC"}, "their length is unknown"),
    ],
    ids=range(11),
)
def test_what_is_in_the_way_is_named(table, text, hints, message):
    with pytest.raises(InputError, match=message):
        table(text, **hints)
