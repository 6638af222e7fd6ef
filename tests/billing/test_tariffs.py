"""Tariffs, from fleet.yaml to the cent."""

import json
import random
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
import yaml

from slackwater.billing.calendar import month_at, months_between
from slackwater.billing.meter import Meter, Usage, priced
from slackwater.billing.rates import Charges, Rates
from slackwater.billing.tariffs import tariff_prices
from slackwater.config import Fleet, Policy, Site, load_fleet
from slackwater.config.tariffs import Tariff
from slackwater.errors import InputError
from slackwater.evaluation.backtest.tariffs import tariffs_in
from slackwater.signals.curve import Curve
from slackwater.signals.kinds import PRICE, SeriesKey

SHARED = Path(__file__).parents[3] / "shared" / "data" / "tariffs"
POOL = {"name": "own", "gpu": "L4", "gpus": 8, "watts_per_gpu": 1000, "purchase": "owned"}
MILL = {"name": "mill", "zone": "mill", "energy": "metered", "pools": [POOL]}
POLICY = Policy(version=1)
ALL_YEAR = [[0] * 24] * 12
AFTERNOONS = [[0] * 12 + [1] * 6 + [0] * 6] * 12
RATE = {
    "energyratestructure": [[{"rate": 0.05, "adj": 0.01}], [{"rate": 0.2}]],
    "energyweekdayschedule": AFTERNOONS,
    "energyweekendschedule": ALL_YEAR,
    "flatdemandstructure": [[{"rate": 10, "max": 100}, {"rate": 7}]],
    "demandratestructure": [[{"rate": 0}], [{"rate": 5}]],
    "demandweekdayschedule": AFTERNOONS,
    "demandweekendschedule": ALL_YEAR,
    "fixedchargefirstmeter": 12,
    "fixedchargeunits": "$/day",
}


def at(text, zone="UTC"):
    return int(datetime.fromisoformat(text).replace(tzinfo=ZoneInfo(zone)).timestamp())


def fleet_on(folder, rate, site=(), **options):
    (folder / "rate.json").write_text(rate if isinstance(rate, str) else json.dumps(rate), "utf-8-sig")
    feed = {
        "name": "contract",
        "type": "tariff",
        "options": {"zone": "mill", "timezone": "UTC", "urdb": "rate.json"} | options,
    }
    (folder / "fleet.yaml").write_text(yaml.safe_dump({"version": 1, "sites": [MILL | dict(site)], "feeds": [feed]}))
    return load_fleet(folder / "fleet.yaml")


def monthly_bills(folder, rate, kw_at_hour, year=2018):
    site, start, end = fleet_on(folder, rate).sites[0], at(f"{year}-01-01"), at(f"{year + 1}-01-01")
    prices = tariff_prices(tariffs_in(folder / "fleet.yaml")["mill"], start, end)
    meter, rates, bills = Meter(), Rates({SeriesKey("mill", PRICE): prices}, POLICY), []
    for month in months_between("UTC", start, end):
        hours = range(month.start, month.end, 3600)
        runs = [Usage("mill", "own", hour, hour + 3600, 1, 1, kw_at_hour(hour // 3600 % 24)) for hour in hours]
        meter.note(runs)
        energy = sum(priced(site, site.pools[0], run, rates).charges.energy_usd for run in runs)
        bills.append((energy, meter.load(site, month).demand_usd()))
    return bills


@pytest.mark.skipif(not SHARED.exists(), reason="the shared tariffs are absent")
@pytest.mark.parametrize("number", range(6))
def test_real_tariffs_give_the_reference_bills_to_the_cent(tmp_path, number):
    expected = json.loads((SHARED / "bills.json").read_text())["bills"][number]
    loads = {"flat": lambda hour: 500, "night": lambda hour: 800 if hour >= 22 or hour < 6 else 200}
    energy, demand = zip(
        *monthly_bills(tmp_path, (SHARED / expected["tariff"]).read_text(), loads[expected["load"]]), strict=True
    )

    assert energy == pytest.approx(expected["energy_usd"], abs=0.00501)
    both = zip(expected["tou_demand_usd"], expected["flat_demand_usd"], strict=True)
    assert demand == pytest.approx([tou + flat for tou, flat in both], abs=0.00501)


def test_a_urdb_file_gives_energy_demand_tiers_and_the_fixed_charge(tmp_path):
    energy, demand = monthly_bills(tmp_path, {"items": [RATE]}, lambda hour: 150 if hour < 12 else 50)[1]
    assert energy == pytest.approx(28 * 2400 * 0.06 + 20 * 6 * 50 * 0.14)
    assert demand == pytest.approx(100 * 10 + 50 * 7 + 50 * 5)
    fleet = load_fleet(tmp_path / "fleet.yaml")
    assert fleet.sites[0].fixed_usd_per_month == pytest.approx(365)
    assert Fleet.model_validate_json(fleet.model_dump_json()) == fleet


@pytest.mark.parametrize(
    ("rate", "more", "cause"),
    [
        ("<html>", {}, "it is not JSON"),
        ({"items": [RATE, RATE]}, {}, "it holds 2 rates"),
        ({"name": "no prices"}, {}, "energyratestructure is required"),
        (RATE | {"energyweekendschedule": [[0] * 23] * 12}, {}, "energyweekendschedule.0 is too short"),
        (RATE | {"energyweekendschedule": [[7] * 24] * 12}, {}, "names period 7"),
        (RATE | {"energyratestructure": [[{"rate": 0.1, "max": 9}, {"rate": 0.2}]] * 2}, {}, "tiers by monthly use"),
        (RATE | {"lookbackpercent": 0.8}, {}, "looks back on earlier months"),
        (RATE | {"flatdemandunit": "kVA"}, {}, "flatdemandunit 'kVA' is not a choice"),
        (RATE, {"price_per_kwh": 1}, "comes from the urdb file"),
        (RATE, {"urdb": "absent.json"}, "it cannot be read"),
        (RATE, {"site": {"timezone": "Europe/Paris"}}, "must be that of its tariff"),
    ],
)
def test_a_urdb_file_that_cannot_be_billed_right_is_refused_with_the_cause(tmp_path, rate, more, cause):
    with pytest.raises(InputError, match=rf"fleet.yaml, line \d+: .*{cause}"):
        fleet_on(tmp_path, rate, **more)


@pytest.mark.parametrize(
    ("season", "dear"),
    [
        ({"from": "05-15", "to": "10-14"}, ["05-15", "10-14"]),
        ({"from": "10-15", "to": "5-14"}, ["01-01", "05-14", "10-15"]),
    ],
)
def test_a_season_begins_on_any_date_and_may_pass_the_new_year(season, dear):
    zone, period = "America/Phoenix", {"start": "14:00", "end": "20:00", "price_per_kwh": 0.22}
    tariff = Tariff.model_validate({"timezone": zone, "price_per_kwh": 0.06, "periods": [period | season]})
    prices = tariff_prices(tariff, at("2027-01-01"), at("2028-01-01"))
    days = ["01-01", "05-14", "05-15", "10-14", "10-15"]
    assert [day for day in days if prices.at(at(f"2027-{day}T19:59", zone)) == 220] == dear


def test_fees_are_added_to_a_market_price_by_the_sites_clock():
    fees = [{"usd_per_kwh": 0.01}, {"usd_per_kwh": 0.1, "start": "17:00", "end": "19:00", "days": ["mon"]}]
    site = Site.model_validate(MILL | {"timezone": "Europe/Berlin", "energy_charges": fees})
    market = Curve.from_intervals([at("2027-03-01")], [at("2027-03-03")], [40])
    power = Rates({SeriesKey("mill", PRICE): market}, POLICY).power(site)
    hours = [at(f"2027-03-{moment}") for moment in ("01T15:00", "01T16:00", "02T16:00", "03T16:00")]
    assert [power.mean(hour, hour + 3600) for hour in hours] == pytest.approx([50, 150, 50, float("nan")], nan_ok=True)


def test_a_peak_is_a_quarter_hours_mean_within_the_charges_hours_and_the_sites_month():
    charges = [{"usd_per_kw": 10}, {"usd_per_kw": 100, "start": "08:00", "end": "18:00"}]
    site = Site.model_validate(MILL | {"timezone": "America/New_York", "demand_charges": charges})
    meter = Meter()

    def add(start, minutes, kw):
        run = Usage("mill", "own", at(start, site.timezone), at(start, site.timezone) + 60 * minutes, 1, 1, kw)
        return [piece.charges.demand_usd for piece in meter.add(site, site.pools[0], run)]

    assert add("2027-03-31T09:00", 5, 9) == [pytest.approx(3 * 110)]
    assert add("2027-03-31T23:00", 120, 5) == pytest.approx([2 * 10, 5 * 10])
    assert add("2027-03-15T20:00", 60, 5) == [0]


@pytest.mark.parametrize("seed", range(20))
def test_the_charges_of_all_runs_add_up_to_the_same_bill_in_any_order(seed):
    rng = random.Random(seed)
    nodes = POOL | {"gpus": 64, "purchase": "on-demand", "usd_per_gpu_hour": 2, "gpus_per_node": 8}
    site = Site.model_validate(MILL | {"pools": [nodes], "demand_charges": [{"usd_per_kw": 7}], "base_kw": 3})
    first = at("2027-01-31T20:00")
    starts, sizes = [first + 60 * rng.randrange(400) for _ in range(15)], rng.choices([1, 2, 3, 5, 8], k=15)
    runs = [Usage("mill", "own", s, s + 60 * rng.randint(1, 200), n, n, n) for s, n in zip(starts, sizes, strict=True)]
    rates = Rates({SeriesKey("mill", PRICE): Curve.from_intervals([first], [first + 86400], [100])}, POLICY)

    minutes = [[run.gpus for run in runs if run.start <= first + 60 * m < run.end] for m in range(600)]
    rent = sum(max(-(-sum(each) // 8), sum(gpus > 4 for gpus in each)) for each in minutes) * 8 * 2 / 60
    quarters = [sum(map(sum, minutes[m : m + 15])) / 15 for m in range(0, 600, 15)]
    in_january = (month_at("UTC", first).end - first) // 900
    expected = (sum(quarters) / 4 * 0.1, 7 * (max(quarters[:in_january]) + max(quarters[in_january:])), rent)
    for order in (runs, rng.sample(runs, len(runs))):
        meter, pool = Meter(), site.pools[0]
        pieces = [priced(site, pool, piece, rates) for run in order for piece in meter.add(site, pool, run)]
        assert Charges.sum([piece.charges for piece in pieces])[:3] == pytest.approx(expected)
