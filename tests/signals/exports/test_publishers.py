"""Each publisher's layout, with made-up values."""

import json
from datetime import datetime, time, timedelta

import openpyxl
import pandas as pd
import pytest

from slackwater.errors import InputError
from slackwater.signals import kinds
from slackwater.signals.exports import ConvertOptions, convert

ERCOT_DAY_AHEAD = """DeliveryDate,HourEnding,SettlementPoint,SettlementPointPrice,DSTFlag
11/01/2026,02:00,HB_WEST, 3,Y
11/01/2026,02:00,HB_WEST, 2,N
11/01/2026,02:00,HB_NORTH, 9,N
11/01/2026,24:00,HB_WEST, 4,N
03/08/2026,02:00,HB_WEST, 0,N
03/08/2026,04:00,HB_WEST, -1,N
"""
ERCOT_REAL_TIME = """DeliveryDate,DeliveryHour,DeliveryInterval,SettlementPointName,SettlementPointType,SettlementPointPrice,DSTFlag
07/02/2026,1,4,LZ_WEST,LZEW,11,N
07/02/2026,1,4,LZ_WEST,LZ,10,N
"""  # noqa: E501
ENTSOE = """"MTU (CET/CEST)","Day-ahead Price [EUR/MWh]","Currency","BZN|NL"
"29.03.2026 01:00 - 29.03.2026 02:00","1.00","EUR"
"29.03.2026 02:00 - 29.03.2026 03:00","",""
"29.03.2026 03:00 - 29.03.2026 04:00","2.00","EUR"
"25.10.2026 01:00 - 25.10.2026 02:00","3.00","EUR"
"25.10.2026 02:00 - 25.10.2026 03:00","4.00","EUR"
"25.10.2026 02:00 - 25.10.2026 03:00","5.00","EUR"
"25.10.2026 03:00 - 25.10.2026 04:00","-",""
"""
SMARD = (
    "\ufeffDatum von;Datum bis;Deutschland/Luxemburg [€/MWh] Originalauflösungen;Belgien [€/MWh] Originalauflösungen\n"
)
CAISO = """INTERVALSTARTTIME_GMT,INTERVALENDTIME_GMT,NODE,MARKET_RUN_ID,LMP_TYPE,MW
2026-07-02T07:00:00-00:00,2026-07-02T08:00:00-00:00,N1,DAM,LMP,31
2026-07-02T06:00:00-00:00,2026-07-02T07:00:00-00:00,N1,DAM,MCC,-2
2026-07-02T06:00:00-00:00,2026-07-02T07:00:00-00:00,N1,DAM,LMP,30
"""
PJM = """datetime_beginning_utc,datetime_beginning_ept,pnode_id,pnode_name,total_lmp_da,row_is_current
11/1/2026 5:00:00 AM,11/1/2026 1:00:00 AM,7,A HUB,99,False
11/1/2026 5:00:00 AM,11/1/2026 1:00:00 AM,7,A HUB,21,True
11/1/2026 5:00:00 AM,11/1/2026 1:00:00 AM,8,B HUB,50,True
11/1/2026 6:00:00 AM,11/1/2026 1:00:00 AM,7,A HUB,22,True
"""
MAPS = """Datetime (UTC),Zone Id,Carbon intensity gCO₂eq/kWh (direct),Carbon intensity gCO₂eq/kWh (Life cycle)
2026-07-02 00:00:00,NL,100,140
2026-07-02 01:00:00,NL,,
2026-07-02 02:00:00,NL,110,150
"""


def known(rows):
    return [f"{moment:%m-%d %H:%M}" for moment in rows["known_at"]]


def test_ercot_hours_end_on_the_central_clock_and_the_flag_marks_the_second_pass(steps):
    assert steps(ERCOT_DAY_AHEAD, select=["hb_west"]) == [
        ("03-08 07:00", 60, 0),
        ("03-08 08:00", 60, -1),
        ("11-01 06:00", 60, 2),
        ("11-01 07:00", 60, 3),
        ("11-02 05:00", 60, 4),
    ]


def test_day_ahead_prices_are_known_the_afternoon_before_their_market_day(table):
    assert known(table(ERCOT_DAY_AHEAD, select=["HB_WEST"])) == ["03-07 20:00"] * 2 + ["10-31 19:00"] * 3
    assert known(table(CAISO)) == ["06-30 21:00", "07-01 21:00"]
    assert known(table(PJM, select=["7"])) == ["10-31 18:00"] * 2
    assert known(table(ENTSOE, usd_rate=1)) == ["03-28 13:00"] * 2 + ["10-24 12:00"] * 3


@pytest.mark.parametrize("text", [ERCOT_REAL_TIME, CAISO.replace("DAM", "RTPD"), PJM.replace("_da", "_rt"), MAPS])
def test_other_values_are_known_when_their_interval_ends(table, text):
    rows = table(text, select=["7"] if "pnode" in text else [])
    assert rows["known_at"].tolist() == rows["end"].tolist()


def test_ercot_real_time_takes_a_load_zone_as_settled(steps):
    assert steps(ERCOT_REAL_TIME) == [("07-02 05:45", 15, 10)]
    assert steps(ERCOT_REAL_TIME, select=["LZ_WEST", "LZEW"]) == [("07-02 05:45", 15, 11)]


def test_an_ercot_workbook_has_a_sheet_for_each_month(tmp_path):
    tx = openpyxl.Workbook()
    for month, hour in {1: "01:00", 2: time(2), 3: timedelta(hours=24)}.items():
        sheet = tx.create_sheet()
        sheet.append(
            ["Delivery Date", "Hour Ending", "Repeated Hour Flag", "Settlement Point", "Settlement Point Price"]
        )
        sheet.append([datetime(2026, month, 2), hour, "N", "HB_WEST", 1.125])  # noqa: DTZ001
    tx.save(tmp_path / "prices.xlsx")
    rows = convert(tmp_path / "prices.xlsx", ConvertOptions("Z")).table
    assert [f"{start:%m-%d %H}" for start in rows["start"]] == ["01-02 06", "02-02 07", "03-03 05"]
    assert set(rows["value"]) == {1.125}


def test_entsoe_keeps_every_hour_of_both_clock_changes_and_no_unpublished_price(steps):
    starts = ["03-29 00:00", "03-29 01:00", "10-24 23:00", "10-25 00:00", "10-25 01:00"]
    assert steps(ENTSOE, usd_rate=1.1) == list(zip(starts, [60] * 5, [1.1, 2.2, 3.3, 4.4, 5.5], strict=True))


def test_entsoe_quarters_come_from_the_main_auction(steps):
    text = """MTU (CET/CEST),Area,Sequence,Day-ahead Price (EUR/MWh)
25/10/2026 02:45:00 (CEST) - 25/10/2026 02:00:00 (CET),BZN|AT,Sequence 2,9
25/10/2026 02:45:00 (CEST) - 25/10/2026 02:00:00 (CET),BZN|AT,Sequence 1,4
"""
    assert steps(text, usd_rate=1) == [("10-25 00:45", 15, 4)]


def test_smard_reads_german_numbers_and_the_misdated_end_before_the_spring_change(steps):
    text = SMARD + "29.03.2026 01:00;28.03.2026 02:00;1.050,5;-\n29.03.2026 03:00;29.03.2026 04:00;-0,5;7\n"
    assert steps(text, select=["DE"], usd_rate=1) == [("03-29 00:00", 60, 1050.5), ("03-29 01:00", 60, -0.5)]
    assert steps(text, select=["Belgien"], usd_rate=1) == [("03-29 01:00", 60, 7)]


def test_smard_stretches_an_hourly_price_over_its_quarters_but_not_a_quarters_price(steps):
    rows = ["00:00;{0} 00:15;1;1", "00:15;{0} 00:30;-;2", "00:30;{0} 00:45;-;-", "00:45;{0} 01:00;-;-"]
    text = SMARD + "".join(f"{{0}} {row}\n" for row in rows).format("02.01.2026")
    assert steps(text, select=["DE"], usd_rate=1) == [("01-01 23:00", 60, 1)]
    assert steps(text, select=["BE"], usd_rate=1) == [("01-01 23:00", 15, 1), ("01-01 23:15", 15, 2)]


def test_smard_in_english(steps):
    text = "Start date;End date;France [€/MWh] Original resolutions\nJan 2, 2026 12:00 AM;Jan 2, 2026 1:00 AM;1,050.5\n"
    assert steps(text, usd_rate=1) == [("01-01 23:00", 60, 1050.5)]


def test_a_node_spelt_with_other_case_or_spaces_is_the_same_node(steps):
    assert steps(CAISO.replace("N1,DAM,LMP,30", "n1 ,DAM ,LMP,30")) == steps(CAISO)


def test_caiso_is_sorted_and_leaves_out_the_components(steps):
    assert steps(CAISO) == [("07-02 06:00", 60, 30), ("07-02 07:00", 60, 31)]


@pytest.mark.parametrize("node", ["A HUB", "a_hub", "7"])
def test_pjm_takes_the_current_rows_of_a_node_named_or_numbered(steps, node):
    assert steps(PJM, select=[node]) == [("11-01 05:00", 60, 21), ("11-01 06:00", 60, 22)]


def test_electricity_maps_gives_the_life_cycle_column_unless_asked(steps, table):
    assert steps(MAPS) == [("07-02 00:00", 60, 140), ("07-02 02:00", 60, 150)]
    assert table(MAPS, select=["direct"])[["signal", "value"]].values.tolist() == [
        [kinds.CARBON, 100],
        [kinds.CARBON, 110],
    ]


def watttime(**meta):
    data = [{"point_time": f"2026-07-02T00:{minute}:00+00:00", "value": 1000} for minute in ("05", "00")]
    return json.dumps({"data": data, "meta": {"region": "R", "data_point_period_seconds": 300, **meta}})


@pytest.mark.parametrize(("kind", "signal"), [("co2_moer", kinds.MARGINAL_CARBON), ("co2_aoer", kinds.CARBON)])
def test_watttime_keeps_marginal_and_average_apart(table, kind, signal):
    rows = table(watttime(signal_type=kind, units="lbs_co2_per_mwh"))
    assert rows[["signal", "value"]].values.tolist() == [[signal, 453.59237]] * 2
    assert set(rows["end"] - rows["start"]) == {pd.Timedelta(minutes=5)}


def test_watttime_without_a_unit_stays_marginal(table):
    rows = table("timestamp,MOER,frequency\n2026-07-02T00:00:00+00:00,0.25,300\n", unit="kg/kWh")
    assert rows[["signal", "value"]].values.tolist() == [[kinds.MARGINAL_CARBON, 250]]


def spot(instance="p4d.24xlarge"):
    changes = [("a", "Linux/UNIX", "03:00", "16"), ("a", "Windows", "02:00", "40"), ("a", "Linux/UNIX", "01:00", "8")]
    fields = ("AvailabilityZone", "ProductDescription", "Timestamp", "SpotPrice", "InstanceType")
    records = [
        dict(zip(fields, (zone, product, f"2026-07-02T{at}:00Z", price, instance), strict=True))
        for zone, product, at, price in [("b", "Linux/UNIX", "06:00", "80"), *changes]
    ]
    return json.dumps({"SpotPriceHistory": records, "NextToken": ""})


def test_a_spot_price_is_per_gpu_and_holds_until_the_next_change(steps, table):
    assert steps(spot(), zone="a") == [("07-02 01:00", 120, 1), ("07-02 03:00", 180, 2)]
    assert steps(spot("x1.huge"), select=["b"], gpus_per_instance=4) == [("07-02 06:00", 60, 20)]
    assert known(table(spot(), zone="a")) == ["07-02 01:00", "07-02 03:00"]


@pytest.mark.parametrize(
    ("text", "hints", "message"),
    [
        (ERCOT_DAY_AHEAD, {}, "2 settlement points. Name one with --select: 'HB_NORTH', 'HB_WEST'"),
        (ERCOT_DAY_AHEAD, {"select": ["HB_WSET"]}, "Did you mean 'HB_WEST'"),
        (ERCOT_DAY_AHEAD, {"select": ["HB_WEST", "HB_NORTH"]}, "one at a time"),
        (ERCOT_DAY_AHEAD.replace(",Y", ",N"), {"select": ["HB_WEST"]}, "line 3: .* also given at line 2"),
        (ERCOT_DAY_AHEAD.replace("04:00", "03:00"), {"select": ["HB_WEST"]}, "line 7.* does not exist"),
        (CAISO, {"select": ["N2"]}, "'N2' is not in the file"),
        (CAISO, {"unit": "USD/kWh"}, "states another unit"),
        (CAISO, {"zone": None}, "give --zone"),
        (CAISO.replace("DAM,LMP", "DAM,MCE"), {}, "only components"),
        (ENTSOE, {}, "prices are in EUR. Give --usd-rate"),
        (ENTSOE, {"usd_rate": float("nan")}, "--usd-rate: nan is not between"),
        (ENTSOE.replace('"EUR"', '"PLN"'), {}, "prices are in PLN"),
        (MAPS, {"unit": "marginal g/kWh"}, "average carbon, not marginal"),
        (watttime(), {}, "--unit: g/kWh, kg/kWh"),
        (watttime(units="percentile"), {}, "not the unit of an emission rate"),
        (watttime(signal_type="health_damage"), {}, "not an emission rate"),
        (watttime(generated_at="2026-07-01T00:00Z"), {}, "is a forecast"),
        (spot(), {}, "2 availability zones"),
        (spot("x1.huge"), {"zone": "a"}, "--gpus-per-instance"),
        (spot()[:-30], {}, "line 1, column .* cut off"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_what_is_missing_or_wrong_is_named(table, text, hints, message):
    with pytest.raises(InputError, match=message):
        table(text, **hints)
