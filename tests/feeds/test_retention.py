import pytest

from slackwater.batch.receipts.store import receipt_of
from slackwater.config import load_policy
from slackwater.errors import InputError
from slackwater.retention import store as retention
from tests.feeds.project import NOON, NOW, ZONE
from tests.feeds.services import DAY, HOUR, MINUTE

FLAT = {"zone": ZONE, "timezone": "UTC", "price_per_kwh": 0.1, "history": "20d"}
SHORT = {"signals": "14d", "decisions": "2d", "jobs": "30d"}


def prune(project):
    config = project.ledger.config
    return retention.prune_if_due(project.store, config.fleet, config.policy, project.now)


def test_old_signals_go_in_batches_and_at_most_once_an_hour(project, monkeypatch):
    monkeypatch.setattr(retention, "_BATCH", 50)
    project.write(project.feed("tariff", options=FLAT), retention=SHORT)
    project.ingest("tariff")
    assert prune(project) == {"signals": 6 * 24}
    assert [project.value(NOON - 14 * DAY + n * HOUR) for n in (-1, 0)] == [None, 100]
    project.advance(59 * MINUTE)
    assert prune(project) == {}
    project.advance(MINUTE)
    assert prune(project) == {"signals": 1}


def test_a_closed_job_loses_its_decisions_first_and_an_open_one_loses_nothing(project):
    project.write(retention=SHORT)
    project.complete("done")
    project.write(retention=SHORT, slot="5m")
    project.submit("waiting")
    project.advance(3 * DAY)
    assert prune(project) == {"decisions": 3}
    with project.store.read() as tx:
        assert receipt_of(tx, "done").actual.lines
    project.advance(30 * DAY)
    of_the_job = {"jobs": 1, "runs": 1, "receipts": 1, "baseline_queue": 1, "experience": 1, "usages": 2}
    assert prune(project) == of_the_job | {"configs": 1}
    assert project.ledger.entry("done") is None
    assert project.ledger.reason("waiting").startswith("Run now")


def test_a_feed_that_leaves_the_fleet_takes_its_events_and_forecasts_with_it(project):
    endless = {"start": "0001-01-01", "duration": "P9999Y"}
    payloads = [{"type": "SIMPLE", "values": [3]}]
    project.services.events = [{"id": "e", "intervalPeriod": endless, "intervals": [{"payloads": payloads}]}]
    project.run("neso")
    project.run("openadr")
    prune(project)
    assert project.condition(NOW + 9 * DAY).stress == "high"
    project.write()
    project.advance(8 * DAY)
    prune(project)
    assert [project.condition(NOW + n * DAY).stress for n in (1, 9)] == ["high", None]
    assert [project.rows(table) for table in ("feeds", "feed_series", "forecasts")] == [0, 0, 0]


def test_a_retention_too_short_for_forecasts_is_refused(project):
    project.write(retention={"signals": "1d"})
    with pytest.raises(InputError, match=r"retention\.signals: must be at least 14d"):
        load_policy(project.settings.policy_path)
