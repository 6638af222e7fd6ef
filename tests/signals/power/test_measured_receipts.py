import pytest

from slackwater.batch.jobs import WorkloadRef
from slackwater.batch.ledger.store.pod_power import prune_power
from slackwater.batch.receipts.wording import describe_receipt
from slackwater.config.tariffs import USD
from slackwater.signals.power.readings import PodName, PoolReadings, PowerReading
from slackwater.signals.store.power import save_power
from testkit.projects import HOUR, MINUTE, SECOND, T0, Project, site


@pytest.fixture
def project(tmp_path, store_url):
    project = Project(tmp_path, store_url)
    project.prices("TEXAS", [100, 110, 120, 130])
    return project


def start(project, name="a", **job):
    project.submit(name, **{"gpus": 1} | job)
    project.now = max(project.now, project.placement(name).start)
    entry, pod = project.ledger.claim(name), WorkloadRef(conn_id=None, namespace="batch", name=name)
    project.ledger.report(entry.request, entry.open_run.model_copy(update={"started_at": project.now, "pod": pod}))


def minutes(watts, pod="a", first=T0, device="card"):
    steps = ((first + n * MINUTE, value) for n, value in enumerate(watts) if value)
    return [PowerReading(at, at + MINUTE, device, value, 1, PodName("batch", pod)) for at, value in steps]


def store(project, readings, at="texas", source="dcgm/power"):
    with project.store.write() as tx:
        save_power(tx, source, PoolReadings(at, "h100", "H100", readings, project.now))


def energy(bill):
    return [(line.energy_basis, pytest.approx(line.kwh)) for line in bill.lines]


def test_gaps_are_modelled_and_said_so_and_a_job_that_was_never_shifted_still_saves_nothing(project):
    project.now += 7 * SECOND
    start(project)
    store(project, minutes([333.3] * 20 + [None] * 20 + [200, 400] * 15))
    receipt = project.finish("a", after=70 * MINUTE - 7 * SECOND)

    assert energy(receipt.actual) == [
        ("measured", 0.3333 * 1.25 * 1193 / 3600),
        ("modelled", 1 / 3),
        ("measured", 0.3 * 1.25 / 3),
        ("measured", 0.3 * 1.25 / 6),
    ]
    assert (receipt.saving_usd, receipt.energy_basis) == (0, "partly measured")
    assert receipt.baseline.lines == receipt.actual.lines
    text = describe_receipt(receipt, USD)
    assert all(words in text for words in ("for 71% of the time", "at a modelled 1.000 kW", "at a measured 0.3750 kW"))


def test_a_shifted_job_is_compared_with_the_same_power_at_its_first_hour(project):
    project.now += SECOND
    project.prices("TEXAS", [500, 10])
    start(project)
    store(project, minutes([400] * 60, first=T0 + HOUR))
    receipt = project.finish("a", after=HOUR)

    assert sum(line.kwh for line in receipt.baseline.lines) == pytest.approx(0.5)
    assert (receipt.energy_basis, receipt.saving_usd) == ("measured", pytest.approx(0.5 * 0.49, rel=1e-3))


def test_the_baseline_on_other_gpus_is_scaled_from_the_readings_and_called_modelled(project):
    project.write_fleet(site("texas"), site("virginia", pool={"watts_per_gpu": 400}))
    project.prices("VIRGINIA", [10] * 4)
    start(project, sites=("virginia",))
    store(project, minutes([200] * 60), at="virginia")
    receipt = project.finish("a", after=30 * MINUTE)

    assert (energy(receipt.actual), energy(receipt.baseline)) == ([("measured", 0.125)], [("modelled", 0.25)])


def test_readings_that_come_late_are_settled(project):
    start(project)
    store(project, [])
    assert project.finish("a", after=HOUR).energy_basis == "modelled"
    assert project.ledger.settle() == 0
    project.now += 10 * MINUTE
    store(project, minutes([400] * 60))

    assert project.ledger.settle() == 1
    assert energy(project.ledger.receipt("a").actual) == [("measured", 0.5)]


def test_a_receipt_stops_waiting_for_a_feed_that_is_down(project):
    start(project)
    store(project, [])
    project.finish("a", after=HOUR)
    project.now += 7 * HOUR
    assert project.ledger.settle() == 1


def test_receipts_on_a_time_sliced_card_add_up_to_the_card_even_if_a_pod_shows_up_late(project):
    for name in "ab":
        start(project, name)
    store(project, minutes([400] * 60))
    for source in ("dcgm/power", "dcgm/again"):
        store(project, minutes([400] * 60) + minutes([400] * 60, "b"), source=source)
    receipts = project.finish("a", after=HOUR), project.finish("b")

    assert [energy(receipt.actual) for receipt in receipts] == [[("measured", 0.25)]] * 2


def test_a_pod_with_a_silent_card_is_modelled_on_its_own_watts(project):
    start(project, gpus=2, watts=(("H100", 600),))
    store(project, minutes([400] * 60) + minutes([400] * 30, device="second"))

    assert energy(project.finish("a", after=HOUR).actual) == [("measured", 0.5), ("modelled", 0.75)]


def test_a_long_job_keeps_its_readings_until_its_receipt_is_settled(project):
    start(project)
    store(project, minutes([400] * 60) + minutes([400] * 60, "foreign", device="second"))
    project.now += 48 * HOUR

    assert prune_power(project.store, project.ledger.config.fleet, project.now)["pod_power"] == 60
    assert energy(project.finish("a").actual)[0] == ("measured", 0.5)
