"""A saving is the difference between two bills."""

import random
from collections import Counter

import pytest

from slackwater.batch.ledger import settlement
from slackwater.batch.ledger.statements import statements
from slackwater.batch.receipts.store import totals
from slackwater.batch.receipts.wording import describe_statements
from slackwater.billing.rates import Charges
from slackwater.errors import InputError
from testkit.projects import HOUR, MINUTE, T0, Project, site
from testkit.simulation import arrival, project_with, saved, simulate, spent

MONTH = ["2030-01"]


def pool(name, gpus=8, **more):
    return {"name": name, "gpu": "H100", "gpus": gpus, "watts_per_gpu": 800, "purchase": "owned"} | more


def rented(name, gpus, usd, node):
    return pool(name, gpus, purchase="on-demand", usd_per_gpu_hour=usd, gpus_per_node=node)


def of_the_month(project):
    with project.ledger.reading() as tx:
        return statements(tx, MONTH)


@pytest.mark.parametrize(("paused", "saving"), [(False, 8 * (2000 - 50) / 1000), (True, 0)])
def test_only_the_job_that_would_have_met_a_spike_saves_it_and_not_those_that_would_have_queued(
    tmp_path, paused, saving
):
    project = project_with(tmp_path, site("texas"), default_policy=True, paused=paused)
    project.prices("TEXAS", [2000] + [50] * 47)
    assert saved(simulate(project, [arrival(f"j{n}", slack=23 * HOUR) for n in range(8)])) == pytest.approx(saving)


@pytest.mark.parametrize("order", [1, -1])
def test_the_order_of_pools_never_matters(tmp_path, order):
    project = project_with(tmp_path, site("texas", pools=[rented("burst", 8, 4, 1), pool("own")][::order]))
    project.prices("TEXAS", [50] * 9)
    receipt = simulate(project, [arrival("a", duration=2 * HOUR, slack=HOUR)])["a"]
    assert (receipt.baseline.lines[0].pool, receipt.actual.cost_usd, receipt.saving_usd) == (
        "own",
        pytest.approx(0.8),
        0,
    )


def test_a_rented_node_is_billed_whole_in_the_decision_and_in_the_receipt(tmp_path):
    project = project_with(
        tmp_path, site("texas", energy="included", pools=[rented("small", 1, 4, 1), rented("big", 8, 3, 8)])
    )
    receipts = simulate(project, [arrival(name, duration=2 * HOUR, slack=HOUR, gpus=1) for name in "abc"])

    bills = [(one.actual.cost_usd, one.baseline.cost_usd) for one in receipts.values()]
    decided = [project.decisions(name)[0].options for name in "abc"]
    assert bills == [(one.chosen.cost_usd, one.baseline.cost_usd) for one in decided] == [(8, 8), (48, 48), (0, 0)]


def test_an_on_demand_pool_with_no_price_is_refused(project):
    project.write_fleet(site("texas", pool={"purchase": "on-demand"}))
    with pytest.raises(InputError, match=r"line \d+: sites\[0\].pools\[0\].usd_per_gpu_hour: is required"):
        project.submit("a")


def test_a_renter_saves_the_rent_avoided_and_the_contract_rate_is_only_shown(tmp_path):
    pools = [rented("burst", 8, 2.4, 8), pool("prepaid", purchase="reserved", usd_per_gpu_hour=3)]
    project = project_with(tmp_path, site("texas", energy="included", pools=pools))
    receipts = simulate(project, [arrival("a"), arrival("b")])

    assert [(one.actual.lines[0].pool, one.actual.cost_usd) for one in receipts.values()] == [("prepaid", 0)] * 2
    assert saved(receipts) == pytest.approx(8 * 2.4)
    project.now = T0.replace(day=11)
    (bill,) = of_the_month(project)
    assert bill.actual.whole.fixed_usd == bill.baseline.whole.fixed_usd == pytest.approx(240 * 8 * 3)
    said = " ".join(describe_statements([bill], project.ledger.config.fleet.currency))
    assert "Rent avoided by waiting for reserved GPUs: 19.20 USD" in said
    assert "texas/prepaid 0% to 1%" in said


def test_a_receipt_is_an_estimate_until_the_jobs_ahead_of_it_have_ended(project):
    project.prices("TEXAS", [100, 200, 300, 400, 10, 10, 10, 10])
    project.submit("ahead", not_before=T0)
    project.submit("behind", slack=0 * HOUR)
    project.start("behind")
    first = project.finish("behind", HOUR)
    assert (first.estimated, first.baseline.lines[0].start, project.ledger.settle()) == (True, T0 + HOUR, 0)

    project.start("ahead")
    project.finish("ahead", 3 * HOUR)
    assert project.ledger.settle() == 1
    final = project.ledger.receipt("behind")
    assert (final.estimated, final.saving_usd) == (False, pytest.approx(8 * (400 - 100) / 1000))


def test_nothing_is_priced_again_until_a_value_that_it_waits_for_has_come(project, monkeypatch):
    project.prices("TEXAS", [50], start=T0 - 2 * HOUR)
    for name in "abc":
        project.submit(name, slack=0 * HOUR)
        project.start(name)
        project.finish(name, HOUR)
    issued, issue = [], settlement.issue
    monkeypatch.setattr(settlement, "issue", lambda tx, ids: (issued.extend(ids), issue(tx, ids)))

    project.prices("VIRGINIA", [70] * 3, start=T0)
    assert (project.ledger.settle(), issued) == (0, [])
    project.prices("TEXAS", [70], start=T0 + 2 * HOUR)
    assert (project.ledger.settle(), issued) == (3, ["a", "b", "c"])  # The value before fills a gap of 3 hours.
    assert (project.ledger.settle(), len(issued)) == (0, 3)


def test_a_receipt_whose_price_never_comes_stops_waiting(project):
    project.submit("a")
    project.start("a")
    project.finish("a", HOUR)
    project.now += settlement.SETTLE_WITHIN
    assert (project.ledger.settle(), project.ledger.receipt("a").saving_usd) == (1, None)


def test_a_higher_peak_is_charged_to_the_saving(tmp_path):
    """Both jobs were booked for the cheap hour before the fleet stated its demand charge."""
    project = project_with(tmp_path, site("texas", gpus=16))
    project.prices("TEXAS", [100, 100, 10, 100])
    project.submit("a", slack=3 * HOUR)
    project.now += HOUR
    project.submit("b", slack=2 * HOUR)
    project.write_fleet(site("texas", gpus=16, demand_charges=[{"usd_per_kw": 18}]))
    project.start("a"), project.start("b")
    project.finish("a", HOUR), project.finish("b")

    with project.store.read() as tx:
        assert totals(tx).saving_usd == pytest.approx(16 * 0.09 - 8 * 18)


def test_without_a_demand_charge_the_saving_is_of_energy_and_the_charge_that_would_cancel_it_is_given(tmp_path):
    project = project_with(tmp_path, site("texas", gpus=16), currency={"code": "eur", "usd_rate": 1.2})
    project.prices("TEXAS", [100, 100, 10, 100])
    simulate(project, [arrival("a", slack=3 * HOUR), arrival("b", at=HOUR, slack=2 * HOUR)])

    said = " ".join(describe_statements(of_the_month(project), project.ledger.config.fleet.currency))
    assert "texas 8.0 to 16.0 kW" in said
    assert "one of the energy charge. A demand charge of 0.1500 EUR per kW would cancel it." in said


def test_the_planner_knows_the_peak_that_the_month_has_reached(tmp_path):
    project = project_with(tmp_path, site("texas", gpus=16, demand_charges=[{"usd_per_kw": 18}]))
    project.prices("TEXAS", [100, 100, 10, 100] * 2)

    def starts(*names):
        receipts = simulate(project, [arrival(name, slack=2 * HOUR) for name in names])
        return {one.actual.lines[0].start for one in receipts.values()}

    assert len(starts("a", "b")) == 2
    project.now = T0 + 3 * HOUR
    simulate(project, [arrival(name, slack=0 * HOUR) for name in ("urgent", "also urgent")])
    assert starts("c", "d") == {T0 + 6 * HOUR}


def random_site(rng, name):
    metered = rng.random() < 0.7
    paid = pool("paid", 8, purchase=rng.choice(["owned", "reserved"]), usd_per_gpu_hour=rng.choice([0, 3]))
    pools = [paid | {"idle_watts_per_gpu": rng.choice([0, 160])}]
    pools += [rented("burst", 16, rng.choice([1, 4]), rng.choice([1, 4, 8]))] * (not metered or rng.random() < 0.5)
    bill = {
        "demand_charges": [{"usd_per_kw": rng.choice([0.2, 15])}] * (rng.random() < 0.6),
        "base_kw": rng.choice([0, 5]),
    }
    bill["energy_charges"] = [{"usd_per_kwh": 0.04, "start": "03:00", "end": "09:00"}] * (rng.random() < 0.5)
    return site(name, pools=rng.sample(pools, len(pools)), **(bill if metered else {"energy": "included"}))


def invoice(sites, prices, arrivals, receipts):
    """What a schedule can change, worked out quarter-hour by quarter-hour from where and when the jobs ran."""
    gpus, usd = Counter(), 0
    for one in arrivals:
        lines = receipts[one.name].actual.lines
        usd += 0.02 * one.terms["data_gb"] * (lines[0].site != one.terms["home"])
        for quarter in range((lines[0].start - T0) // (15 * MINUTE), (lines[-1].end - T0) // (15 * MINUTE)):
            gpus[lines[0].site, lines[0].pool, quarter] += one.terms["gpus"]
    for each in sites:
        kw = Counter()
        for own in each["pools"]:
            for quarter in range(4 * len(prices[each["name"]])):
                used, node = gpus[each["name"], own["name"], quarter], own.get("gpus_per_node", 1)
                kw[quarter] += used * (800 - own.get("idle_watts_per_gpu", 0)) * 1.25 / 1000
                usd += -(-used // node) * node * own["usd_per_gpu_hour"] / 4 * (own["purchase"] == "on-demand")
        if each["energy"] == "metered":
            fee = 0.04 * len(each["energy_charges"])
            usd += sum(kw[at] / 4 * (prices[each["name"]][at // 4] / 1000 + fee * (12 <= at % 96 < 36)) for at in kw)
            usd += sum(charge["usd_per_kw"] for charge in each["demand_charges"]) * max(kw.values())
    return usd


@pytest.mark.parametrize("seed", range(4))
def test_settled_savings_add_up_to_the_paused_bill_less_the_shifted_one(tmp_path, seed):
    rng = random.Random(seed)
    sites = [random_site(rng, name) for name in ("texas", "virginia")[: rng.randint(1, 2)]]
    prices = {each["name"]: [rng.choice([-5, 20, 60, 300]) for _ in range(60)] for each in sites}
    arrivals = [
        arrival(
            f"j{number}",
            at=rng.randrange(24) * 15 * MINUTE,
            duration=rng.randint(1, 8) * 15 * MINUTE,
            slack=rng.randint(12, 16) * HOUR,
            gpus=rng.choice([1, 2, 4, 8]),
            home=rng.choice(list(prices)),
            sites=tuple(prices),
            data_gb=rng.choice([0, 5]),
        )
        for number in range(12)
    ]
    bills, savings = {}, {}
    for paused in (False, True):
        project = project_with(tmp_path, *sites, paused=paused)
        for name, values in prices.items():
            project.prices(name.upper(), values)
        receipts = simulate(project, arrivals, rounds=HOUR)
        bills[paused], savings[paused] = invoice(sites, prices, arrivals, receipts), saved(receipts)

        assert not any(one.estimated for one in receipts.values())
        assert spent(receipts) == pytest.approx(bills[paused])
        month = of_the_month(project)
        assert Charges.sum([one.actual.jobs for one in month]).cost_usd == pytest.approx(spent(receipts))
        assert sum(one.saving.cost_usd for one in month) == pytest.approx(savings[paused], abs=1e-6)

    assert savings[True] == pytest.approx(0, abs=1e-9)
    assert savings[False] == pytest.approx(bills[True] - bills[False], rel=0.005, abs=1e-9)


def test_while_paused_jobs_that_overrun_and_queue_under_the_default_margins_save_nothing(tmp_path):
    rng, project = random.Random(1), project_with(tmp_path, site("texas"), default_policy=True, paused=True)
    project.prices("TEXAS", [rng.uniform(10, 300) for _ in range(48)])
    arrivals = [arrival(f"j{n}", real=rng.randint(2, 8) * 15 * MINUTE, gpus=rng.choice([2, 4, 8])) for n in range(8)]
    assert {one.saving_usd for one in simulate(project, arrivals).values()} == {0}


def test_a_statement_has_the_load_that_belongs_to_no_job(tmp_path, store_url):
    project = Project(tmp_path, store_url, now=T0.replace(day=1))
    charges = {"demand_charges": [{"usd_per_kw": 10}], "base_kw": 20, "fixed_usd_per_month": 310}
    project.write_fleet(site("texas", pool={"idle_watts_per_gpu": 200, "usd_per_gpu_hour": 1}, **charges))
    project.prices("TEXAS", [100] * 48)
    receipt = simulate(project, [arrival("a")])["a"]
    project.now = T0.replace(day=2)

    (bill,) = of_the_month(project)
    assert receipt.actual.cost_usd == pytest.approx(6 * 0.1 + 6 * 10)
    assert bill.actual.peak_kw == 20 + 2 + 6
    assert bill.actual.whole[:5] == pytest.approx((22 * 24 * 0.1 + 0.6, 280, 0, 0, 8 * 24 + 10))
