"""Publishers' own files, against series that were prepared from other copies."""

from functools import cache
from pathlib import Path

import pandas as pd
import pytest

from slackwater.errors import InputError
from slackwater.signals.exports import ConvertOptions, convert

DATA = Path(__file__).parents[4] / "shared" / "data"
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="the publishers' files in ../shared/data are absent")


def converted(name, zone, *select, **hints):
    rows, notes = convert(DATA / "exports" / name, ConvertOptions(zone, select, usd_rate=1, **hints))
    assert not notes
    assert (rows["start"].to_numpy()[1:] >= rows["end"].to_numpy()[:-1]).all()
    return rows


@cache
def grid(name):
    table = pd.read_csv(DATA / "grid" / f"{name}.csv.gz", dtype={"zone": "category", "market": "category"})
    return table[table["market"] == "day_ahead"] if name == "price" else table


@cache
def grid_series(name, zone):
    rows = grid(name)[grid(name)["zone"] == zone]
    values = rows["price_per_mwh" if name == "price" else "g_per_kwh"]
    return values.set_axis(pd.to_datetime(rows["time"], utc=True))


@pytest.mark.parametrize(
    ("name", "zone", "select", "hours"),
    [
        ("ercot_dam_hub_zone_2021_from_xlsx.csv", "US-TEX-ERCO", ["HB_HUBAVG"], 24 + 23 + 25),
        ("entsoe_day_ahead_FR_2022.csv", "FR", [], 248),
        ("entsoe_day_ahead_DE-LU_2024.csv", "DE", [], 223),
        ("smard_day_ahead_2024_hourly.csv", "DE", ["Deutschland/Luxemburg"], 250),
        ("smard_day_ahead_2024_hourly.csv", "FR", ["Frankreich"], 250),
        ("smard_day_ahead_2024_quarter_hourly.csv", "DE", ["DE"], 98),
        ("electricitymaps_DE_2024_hourly.csv", "DE", [], 248),
    ],
)
def test_an_export_equals_the_grid_series_hour_for_hour(name, zone, select, hours):
    rows = converted(name, zone, *select)
    truth = grid_series("carbon" if "maps" in name else "price", zone)
    assert (rows["end"] - rows["start"]).tolist() == [pd.Timedelta(hours=1)] * hours
    assert rows["value"].tolist() == pytest.approx(truth[rows["start"]].tolist(), abs=1e-9)


@pytest.mark.parametrize(
    ("name", "select", "count", "first", "minutes"),
    [
        ("electricitymaps_US-CAL-CISO_2023_hourly.csv", [], 248, "2023-01-01T00:00Z", 60),
        ("ercot_dam_spp_np4-190.csv", ["HB_NORTH"], 2, "2026-09-29T05:00Z", 60),
        ("ercot_rt_spp_np6-905.csv", ["LZ_WEST"], 1, "2026-09-29T16:00Z", 15),
        ("caiso_oasis_dam_lmp.csv", [], 8, "2020-01-02T00:00Z", 60),
        ("caiso_oasis_hasp_lmp_resaved.csv", [], 100, "2024-01-01T07:00Z", 15),
        ("pjm_da_hrl_lmps.csv", ["WESTERN HUB"], 24, "2025-05-01T04:00Z", 60),
        ("pjm_rt_hrl_lmps.csv", ["WESTERN HUB"], 24, "2025-05-01T04:00Z", 60),
        ("watttime_sgip_moer.json", [], 289, "2020-01-01T00:00Z", 5),
    ],
)
def test_the_other_exports_keep_all_their_intervals(name, select, count, first, minutes):
    rows = converted(name, "Z", *select, unit="kg/kWh" if "watttime" in name else None)
    assert (rows["end"] - rows["start"]).tolist() == [pd.Timedelta(minutes=minutes)] * count
    assert rows["start"][0] == pd.Timestamp(first)


def test_spot_history_gives_the_linux_prices_of_the_zone():
    rows = converted("aws_describe_spot_price_history.json", "eu-central-1a")
    assert rows["start"].dt.strftime("%T").tolist() == ["02:47:02", "02:50:13", "02:55:13"]


@pytest.mark.parametrize(
    ("name", "message"),
    [("aws_describe_spot_price_history_truncated.json", "cut off"), ("watttime_sgip_moer.json", "--unit")],
)
def test_a_cut_off_file_and_one_with_no_unit_are_refused(name, message):
    with pytest.raises(InputError, match=message):
        converted(name, "Z")
