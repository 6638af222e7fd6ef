from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from slackwater.config import Fleet
from slackwater.errors import InputError
from slackwater.evaluation.backtest.jobs_file import read_jobs
from slackwater.planner.model import Job

POOL = {"name": "main", "gpu": "H100", "gpus": 16, "watts_per_gpu": 700, "purchase": "owned"}
FLEET = Fleet(
    version=1,
    sites=[
        {"name": "texas", "energy": "included", "pools": [POOL | {"gpus_per_node": 8}]},
        {"name": "ohio", "energy": "included", "pools": [POOL]},
    ],
)
CELLS = {
    "id": "007",
    "submitted": "2026-03-01T01:00:00+01:00",
    "deadline": "2026-03-02T00:00:00Z",
    "duration_minutes": "90",
    "gpus": "4",
    "home": "texas",
}
DAY = datetime(2026, 3, 1, tzinfo=UTC)
JOB = Job("007", DAY, DAY + timedelta(days=1), timedelta(minutes=90), 4, "texas", ("texas",))


@pytest.fixture
def read(tmp_path):
    def read(*changes):
        rows = [CELLS | change for change in changes]
        lines = [list(rows[0]), *(row.values() for row in rows)]
        (tmp_path / "jobs.csv").write_text("".join(";".join(cells) + "\n" for cells in lines))
        return read_jobs(tmp_path / "jobs.csv", FLEET)[0]

    return read


def test_a_job_stays_at_home_unless_it_lists_sites(read):
    assert read({}) == read({"sites": "", "data_gb": "", "team": "", "not_before": ""}) == [JOB]


def test_every_optional_column_reaches_the_job(read):
    cells = {"Sites": "ohio  texas, ohio", "Data GB": "1,5", "interruptible": "TRUE", "Startup (minutes)": "0,5"}
    cells |= {"priority": "-2", "team": "speech", "not_before": "2026-03-01T06:00Z", "remark": "ignored"}
    assert read(cells) == [
        replace(
            JOB,
            sites=("ohio", "texas"),
            data_gb=1.5,
            interruptible=True,
            startup=timedelta(seconds=30),
            priority=-2,
            team="speech",
            not_before=DAY + timedelta(hours=6),
        )
    ]


def test_a_job_that_cannot_be_on_time_is_kept(read):
    assert read({"duration_minutes": "3000"})[0].duration == timedelta(hours=50)


def test_a_job_too_large_for_home_may_fit_elsewhere(read):
    assert read({"gpus": "16.0", "sites": "texas ohio"})[0].gpus == 16


@pytest.mark.parametrize(
    ("column", "text", "cause"),
    [
        ("id", "", "is empty"),
        ("home", "texsa", "Did you mean 'texas'"),
        ("sites", "ohio mars", "'mars' is not a site"),
        ("submitted", "2026-03-01 00:00", "no time zone"),
        ("deadline", "2026-02-28T00:00Z", "not after the job was submitted"),
        ("deadline", "2026-04-01T00:00:01Z", "more than 31 days"),
        ("not_before", "2026-03-02T00:00Z", "not before the deadline"),
        ("duration_minutes", "0", "more than 0"),
        ("duration_minutes", "", "is empty"),
        ("duration_minutes", "1e30", "not between"),
        ("gpus", "-1", "not between"),
        ("gpus", "1.5", "not a whole number"),
        ("gpus", "9", "no pool at texas can hold 9 GPUs. The most for one job is 8"),
        ("data_gb", "n/a", "not a number"),
        ("startup_minutes", "-1", "not between"),
        ("interruptible", "maybe", "neither true nor false"),
    ],
)
def test_a_bad_cell_is_refused_with_its_line_and_column(read, column, text, cause):
    with pytest.raises(InputError, match=f"jobs.csv, line 2, column {column}: .*{cause}"):
        read({column: text})


def test_an_id_used_twice_names_both_lines(read):
    with pytest.raises(InputError, match="line 4, column id: '007' is also used at line 2"):
        read({}, {"id": "7"}, {})


def test_a_misspelt_optional_column_is_not_ignored(read):
    with pytest.raises(InputError, match="Did you mean 'interruptible'"):
        read({"interuptible": "true"})


@pytest.mark.parametrize("speeds", ["H100=1 L4=0.2", "H100 = 1, L4 = 0,2", "H100=1|L4=.2"])
def test_the_fields_of_the_job_spec_are_columns(read, speeds):
    found = read({"speeds": speeds, "allow_spot": "yes"}, {"id": "plain", "speeds": "", "allow_spot": ""})
    assert found == [replace(JOB, speeds=(("H100", 1), ("L4", 0.2)), allow_spot=True), replace(JOB, id="plain")]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ({"speeds": "H100"}, "line 2, column speeds: 'H100' is not a list such as"),
        ({"speeds": "H100=0"}, "line 2, column speeds: speeds.H100: should be greater"),
        ({"speeds": "L4=1"}, "line 2.*no pool can hold the job"),
        ({"gpu_memory_gb": "-1"}, "column gpu_memory_gb: '-1' is not between 0"),
    ],
)
def test_a_field_of_the_job_spec_is_checked_as_everywhere(read, cells, cause):
    with pytest.raises(InputError, match=cause):
        read(cells)
