import pytest

from slackwater.batch.jobs import JobState, RunOutcome
from slackwater.batch.receipts.wording import describe_receipt
from slackwater.config.tariffs import USD
from slackwater.signals.kinds import GENERATED, MARGINAL_CARBON
from testkit.projects import HOUR, MINUTE, SECOND, T0, site


def test_a_receipt_prices_each_stretch_and_adds_egress(project):
    project.prices("TEXAS", [300] * 4)
    project.prices("VIRGINIA", [40, 60, 900, 900])
    project.carbon("TEXAS", [500] * 4)
    project.carbon("VIRGINIA", [200, 300, 300, 300])
    project.submit("a", duration=90 * MINUTE, sites=("texas", "virginia"), data_gb=10)
    project.start("a")
    receipt = project.finish("a", after=90 * MINUTE)

    assert [(line.site, line.kwh, line.usd_per_mwh) for line in receipt.actual.lines] == [
        ("virginia", 8, 40),
        ("virginia", 4, 60),
    ]
    assert receipt.actual.cost_usd == pytest.approx(0.32 + 0.24 + 0.20)
    assert receipt.saving_usd == pytest.approx(12 * 0.3 - 0.76)
    assert receipt.saving_kg == pytest.approx(12 * 0.5 - (1.6 + 1.2))
    assert "8.000 kWh\n      x 40.00 USD/MWh = 0.3200 USD" in describe_receipt(receipt, USD)


def test_a_job_that_was_never_shifted_saves_nothing_even_if_it_started_slowly_and_was_retried(project):
    project.prices("TEXAS", [50, 70, 400, 500])
    request = project.request("a")
    project.now += 5 * SECOND
    project.ledger.submit(request)
    project.now += 4 * MINUTE
    project.start("a")
    project.finish("a", after=20 * MINUTE, outcome=RunOutcome.FAILED, retry=True)
    project.now += 5 * MINUTE
    project.start("a")

    assert project.finish("a", after=HOUR).saving_usd == 0


def test_a_saving_is_negative_when_the_price_that_was_waited_for_did_not_come(project):
    project.prices("TEXAS", [100, 10])
    project.submit("a")
    project.start("a")
    project.prices("TEXAS", [250], start=T0 + HOUR)

    assert project.finish("a", after=HOUR).saving_usd == pytest.approx(8 * (100 - 250) / 1000)


def test_a_renter_pays_for_instances_and_not_for_power(project):
    project.write_fleet(site("texas", pool={"purchase": "on-demand", "usd_per_gpu_hour": 3}, energy="included"))
    project.prices("TEXAS", [900] * 3)
    project.submit("a")
    project.start("a")

    assert project.finish("a", after=30 * MINUTE).actual.cost_usd == 12


def test_a_receipt_is_an_estimate_until_its_prices_are_published(project):
    project.prices("TEXAS", [40], start=T0 - HOUR)
    project.submit("a")
    project.start("a")
    first = project.finish("a", after=30 * MINUTE)
    assert (first.estimated, first.actual.cost_usd, project.ledger.settle()) == (True, pytest.approx(0.16), 0)

    project.now = T0 + HOUR
    project.prices("TEXAS", [80], start=T0)
    assert project.ledger.settle() == 1
    final = project.ledger.receipt("a")
    assert (final.estimated, final.actual.cost_usd) == (False, pytest.approx(0.32))


def test_a_missing_signal_gives_an_unknown_saving_and_not_zero(project):
    project.submit("a")
    project.start("a")
    receipt = project.finish("a", after=HOUR)

    assert (receipt.saving_usd, receipt.saving_kg) == (None, None)
    assert "Saving: unknown USD" in describe_receipt(receipt, USD)


def test_marginal_carbon_never_stands_in_for_average(project):
    project.signal("TEXAS", MARGINAL_CARBON, [900] * 3)
    project.submit("a")
    project.start("a")
    assert project.finish("a", after=HOUR).actual.carbon_kg is None


def test_a_receipt_uses_the_fleet_that_was_in_force_when_the_run_began(project):
    project.prices("TEXAS", [100] * 3)
    project.submit("a")
    project.start("a")
    project.write_fleet(site("virginia"))

    assert project.finish("a", after=HOUR).actual.cost_usd == pytest.approx(0.8)


def test_generated_signals_are_named_on_the_receipt(project):
    project.prices("TEXAS", [100] * 3, source=GENERATED)
    project.submit("a")
    project.start("a")
    assert "GENERATED" in describe_receipt(project.finish("a", after=HOUR), USD)


def test_a_cancelled_job_frees_its_room_and_leaves_a_receipt_of_nothing(project):
    project.submit("a")
    assert project.ledger.close("a", "The task was cleared.")

    receipt = project.ledger.receipt("a")
    assert (receipt.state, receipt.on_time, receipt.saving_usd) == (JobState.CANCELLED, None, 0)
    assert project.submit("b").placement.start == T0


def test_the_baseline_is_a_home_pool_that_could_have_run_the_job_at_its_speed_there(project):
    texas = site("texas", pool={"name": "small", "gpu": "T4", "gpu_memory_gb": 16})
    texas["pools"].append(texas["pools"][0] | {"name": "large", "gpu": "A100", "gpu_memory_gb": 80})
    project.write_fleet(texas, site("virginia", pool={"gpu_memory_gb": 80}))
    for zone in ("TEXAS", "VIRGINIA"):
        project.prices(zone, [100] * 3)
    speeds = (("T4", 1), ("A100", 1), ("H100", 2))
    project.submit("a", sites=("texas", "virginia"), gpu_memory_gb=40, speeds=speeds)
    project.start("a")

    receipt = project.finish("a", after=30 * MINUTE)
    assert [(line.pool, line.end - line.start) for line in receipt.baseline.lines] == [("large", HOUR)]
    assert receipt.saving_usd == pytest.approx(0.4)
