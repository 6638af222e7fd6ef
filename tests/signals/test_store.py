import pandas as pd
import pytest

from slackwater.errors import StoreUnavailableError
from slackwater.signals.kinds import PRICE, SeriesKey
from slackwater.signals.store import series
from testkit.projects import HOUR, T0, Project


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(series, "_CHUNK", 10)
    monkeypatch.setattr("slackwater.store.database.WAIT_SECONDS", 1)
    return Project(tmp_path, f"sqlite:///{tmp_path}/slackwater.db")


def stored(project):
    return series.SignalStore(project.store).table([SeriesKey("TEXAS", PRICE)], T0, T0 + 99 * HOUR)


def test_jobs_are_submitted_between_the_parts_of_a_large_import(project, monkeypatch):
    seen = []

    def submit(seconds):
        project.submit(f"job-{len(seen)}")
        seen.append(len(stored(project)))

    monkeypatch.setattr(series, "sleep", submit)
    assert project.prices("TEXAS", list(range(25))) == 25
    assert seen == [0, 10, 20]


def test_an_import_that_fails_half_way_says_so_and_is_completed_by_the_next(project, monkeypatch):
    def lose_the_store(seconds):
        if len(stored(project)) == 10:
            patch.setattr(series, "_ADD_ROWS", series._ADD_ROWS.replace("INTO signals", "INTO gone"))

    with monkeypatch.context() as patch:
        patch.setattr(series, "sleep", lose_the_store)
        with pytest.raises(StoreUnavailableError, match="10 of 25 rows were stored"):
            project.prices("TEXAS", list(range(25)))
    assert project.prices("TEXAS", list(range(25))) == 15
    assert pd.Series(range(25), dtype=float).equals(stored(project)["value"])
