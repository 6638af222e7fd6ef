from datetime import timedelta

import pandas as pd
import pytest

from slackwater.config import Fleet, Policy
from slackwater.errors import InputError
from slackwater.evaluation.backtest.sample_jobs import LOAD, sample_jobs

POOL = {"name": "main", "gpu": "H100", "gpus": 32, "gpus_per_node": 4, "watts_per_gpu": 700, "purchase": "owned"}
FLEET = Fleet(version=1, sites=[{"name": name, "zone": name, "energy": "metered", "pools": [POOL]} for name in "ab"])
START, DAY = pd.Timestamp("2026-03-01T00:00Z"), timedelta(days=1)


def prices(zone, first_day, days):
    start = pd.date_range(START + first_day * DAY, periods=24 * days, freq="h")
    times = {"start": start, "end": start + timedelta(hours=1), "known_at": start - DAY}
    return pd.DataFrame(times | {"zone": zone, "signal": "price_usd_per_mwh", "value": 50.0})


def jobs_for(days, *parts):
    return sample_jobs(FLEET, Policy(version=1), pd.concat(parts), days, "prices.csv")


def test_jobs_fill_the_stated_share_of_the_last_days_at_the_sites_that_have_signals():
    jobs = jobs_for(20, prices("a", 0, 40))

    assert jobs == jobs_for(20, prices("a", 0, 40))
    assert ({job.sites for job in jobs}, {job.gpus for job in jobs}) == ({("a",)}, {1, 2, 4})
    assert START + 19 * DAY <= jobs[0].submitted < jobs[-1].deadline <= START + 40 * DAY
    assert sum(job.gpus * job.duration / DAY for job in jobs) / (32 * 20) == pytest.approx(LOAD, rel=0.1)


def test_no_job_could_run_in_a_gap_of_any_site():
    jobs = jobs_for(30, prices("a", 0, 20), prices("b", 0, 5), prices("b", 15, 5))

    assert {job.submitted < START + 10 * DAY for job in jobs} == {True, False}
    assert all(job.deadline <= START + 5 * DAY or job.submitted >= START + 15 * DAY for job in jobs)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ([("DE", 0, 9)], "Zones of the signals: DE. Zones of fleet.yaml: a, b."),
        ([("a", 0, 1)], "no site has 25 unbroken hours"),
        ([("a", 0, 0)], "Zones of the signals: none"),
        ([("a", 0, 3), ("b", 5, 3)], "have no day in common"),
    ],
)
def test_signals_that_cover_no_job_are_refused(parts, message):
    with pytest.raises(InputError, match=message):
        jobs_for(14, *(prices(*part) for part in parts))
