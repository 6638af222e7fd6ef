"""Backtests on Slurm's and Airflow's records. All values are made up."""

import csv
import json
import random
import re
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from typer.testing import CliRunner

from slackwater.cli import app
from slackwater.common.times import format_instant
from slackwater.errors import InputError
from slackwater.evaluation.backtest.history.task_instances import TaskGpus
from slackwater.evaluation.backtest.jobs_file import JobOptions, read_jobs
from slackwater.evaluation.backtest.scenario import load_scenario
from tests.docs.pages import DOCS, examples
from tests.evaluation.backtest.test_backtest import backtest, stamp, write_scenario
from tests.evaluation.backtest.test_jobs_file import FLEET
from tests.planner.builders import at

HOUR = timedelta(hours=1)
ALLOCATION = {
    "JobID": "41",
    "Submit": "2026-03-02T08:00:00",
    "Start": "2026-03-02T09:00:00",
    "End": "2026-03-02T11:00:00",
    "Elapsed": "02:00:00",
    "AllocTRES": "billing=8,cpu=8,gres/gpu=2,mem=62.50G,node=1",
    "State": "COMPLETED",
}
TASK = {
    "dag_id": "nightly",
    "task_id": "embed",
    "run_id": "r1",
    "map_index": "-1",
    "queued_dttm": "2026-03-02 08:00:00.25+00",
    "start_date": "2026-03-02 09:00:00.5+00",
    "end_date": "2026-03-02 11:00:00.75+00",
    "state": "success",
}


@pytest.fixture
def read(tmp_path):
    def read(usual, *changes, zone=UTC, gpus=(), sites=()):
        """A row for each change. A column that a change sets to None is left out."""
        rows = [{name: text for name, text in (usual | change).items() if text is not None} for change in changes]
        with (tmp_path / "export").open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0], delimiter="|" if usual is ALLOCATION else ",")
            writer.writeheader()
            writer.writerows(rows)
        return read_jobs(tmp_path / "export", FLEET, JobOptions([HOUR], zone, sites, list(map(TaskGpus.parse, gpus))))

    return read


def test_sacct_gives_every_allocation_that_held_gpus_and_counts_the_other_rows(read):
    found = read(
        ALLOCATION,
        {},
        {"JobID": "41.batch"},
        {"JobID": "41.0"},
        {"Start": "2026-03-02T09:00:02", "Elapsed": "01:59:58"},
        {"JobID": "42_1", "State": "FAILED"},
        {"JobID": "42_1.extern"},
        {"JobID": "42_2", "State": "TIMEOUT"},
        {"JobID": "42_[3-9,12%2]", "State": "PENDING", "Start": "Unknown", "End": "Unknown", "AllocTRES": ""},
        {"JobID": "43+1", "State": "CANCELLED by 1007"},
        {"JobID": "44", "State": "CANCELLED by 0", "Start": "None", "Elapsed": "00:00:00", "AllocTRES": ""},
        {"JobID": "45", "State": "CANCELLED", "Elapsed": "00:00:00", "AllocTRES": ""},
        {"JobID": "46", "State": "RUNNING", "End": "Unknown"},
        {"JobID": "47", "AllocTRES": "cpu=64,node=1"},
        {"JobID": "48", "AllocTRES": "cpu=1,gres/shard=2,node=1"},
        {"JobID": "49", "Elapsed": "40-00:00:00"},
        {"JobID": "50", "AllocTRES": "gres/gpu=1024,node=128"},
        {"Submit": "2026-03-02T11:00:00", "Start": "2026-03-02T12:00:00", "End": "2026-03-02T14:00:00"},
    )
    assert [job.id for job in found.jobs] == ["41", "42_1", "42_2", "43+1", "41#2"]
    once = dict.fromkeys(("not_ended", "no_gpu", "shared_gpu", "duplicate", "too_long", "too_large"), 1)
    assert found.left_out == {"step": 3, "never_ran": 3} | once
    assert "Left out 12 of the history's 17 rows" in found.notes[0]
    assert f"{(80 * 24 + 2048) / (80 * 24 + 2048 + 20):.1%} of the GPU-hours" in found.notes[1]


@pytest.mark.parametrize(
    ("cells", "gpus", "nodes"),
    [
        ({"AllocTRES": "cpu=8,gres/gpu:a100=4,gres/gpu=4,node=1"}, 4, 1),
        ({"AllocTRES": "gres/gpu:a100=2,gres/gpu:1g.10gb=1"}, 3, 1),
        ({"AllocTRES": "gres/gpumem=40G,gres/gpuutil=97,gres/gpu=1"}, 1, 1),
        ({"AllocTRES": "gres/gpu=16,node=2"}, 16, 2),
        ({"AllocTRES": "gres/gpu=8", "NNodes": "4"}, 8, 4),
        ({"AllocTRES": "gres/gpu=8", "NNodes": "1K"}, 8, 8),
        ({"AllocTRES": "gres/gpu=6,node=4"}, 6, 6),
        ({"AllocTRES": "gres/gpu=1,node=2"}, 1, 1),
        ({"AllocTRES": "gres/gpu=16,node=1"}, 16, 2),
        ({"AllocTRES": "cpu=8,node=1", "AllocGRES": "gpu:v100:2,mic:1"}, 2, 1),
        ({"AllocTRES": None, "ReqTRES": "gres/gpu=3"}, 3, 1),
        ({"ReqTRES": "gres/gpu=1"}, 2, 1),
    ],
)
def test_sacct_gpus_are_the_total_over_all_nodes(read, cells, gpus, nodes):
    (job,) = read(ALLOCATION, cells).jobs
    assert (job.gpus, job.nodes) == (gpus, nodes)


@pytest.mark.parametrize(
    ("cells", "submitted", "minutes"),
    [
        ({}, "03-02T07:00", 120),
        ({"Elapsed": "2-03:04:00"}, "03-02T07:00", 3064),
        ({"Elapsed": "45:00", "End": None}, "03-02T07:00", 45),
        ({"Elapsed": "2:00"}, "03-02T07:00", 120),
        ({"Elapsed": None, "ElapsedRaw": "600"}, "03-02T07:00", 10),
        ({"Eligible": "2026-03-02T08:30:00"}, "03-02T07:30", 120),
        ({"Eligible": "Unknown"}, "03-02T07:00", 120),
        ({"Submit": "1772400000"}, "03-01T21:20", 120),
        ({"Elapsed": None, "Start": "2026-03-29T01:00:00", "End": "2026-03-29T04:00:00"}, "03-02T07:00", 120),
        ({"Elapsed": None, "Start": "2026-10-25T02:50:00", "End": "2026-10-25T02:10:00"}, "03-02T07:00", 20),
    ],
)
def test_sacct_times_are_on_the_clock_of_the_time_zone(read, cells, submitted, minutes):
    (job,) = read(ALLOCATION, cells, zone=ZoneInfo("Europe/Berlin")).jobs
    assert (format_instant(job.submitted), job.duration) == (f"2026-{submitted}:00Z", timedelta(minutes=minutes))


@pytest.mark.parametrize(
    ("usual", "cells", "options", "message"),
    [
        (ALLOCATION, {}, {"zone": None}, "line 2, column Start: .* has no time zone. Give --timezone"),
        (ALLOCATION, {"Submit": "2026-03-08T02:30:00"}, {"zone": ZoneInfo("America/Chicago")}, "does not exist"),
        (ALLOCATION, {"AllocTRES": None}, {}, "line 1: sacct's output lacks AllocTRES. Export it with sacct"),
        (ALLOCATION, {"AllocTRES": "cpu=8"}, {}, "no job to replay.*1 used no GPU.*AccountingStorageTRES"),
        (ALLOCATION, {"AllocTRES": "cpu=8,gres+"}, {}, "line 2, column AllocTRES: .* is not a list of resources"),
        (ALLOCATION, {"Elapsed": "0.0833"}, {}, "line 2, column Elapsed: '0.0833' is not a length of time"),
        (ALLOCATION, {"JobID": "4.1E+07x y"}, {}, "line 2, column JobID"),
        (ALLOCATION, {}, {"gpus": ["2"]}, "--gpus is for Airflow"),
        (ALLOCATION, {}, {"sites": ["texsa"]}, "--site: .*Did you mean 'texas'"),
        (TASK, {}, {"gpus": ["embde=2"]}, "no task .* matches 'embde'. Did you mean 'embed'"),
        (TASK, {}, {"gpus": ["embed"]}, "--gpus: write it like"),
        (TASK, {"end_date": "2026-03-02 08:59:00+00"}, {}, "line 2, column end_date: .* is before the start"),
        (TASK, {"end_date": None}, {}, "the column 'end_date' is missing"),
        (TASK, {"state": "skipped"}, {}, "no job to replay.*1 never ran"),
    ],
)
def test_a_bad_history_is_refused_with_its_cause(read, usual, cells, options, message):
    with pytest.raises(InputError, match=message):
        read(usual, cells, **options)


def test_a_job_is_at_home_in_its_cluster_or_else_at_the_first_site_given(read):
    rows = ({"Cluster": "texas"}, {"Cluster": "hpc2"})
    assert [job.sites for job in read(ALLOCATION, *rows, sites=["ohio"]).jobs] == [("texas", "ohio"), ("ohio",)]
    assert "1 of the jobs are taken to be at texas" in read(ALLOCATION, *rows).notes[0]


def test_every_row_of_a_shuffled_history_is_a_job_or_is_counted(read):
    rng, rows, gpu_seconds = random.Random(5), [], 0
    for number in range(200):
        gpus, seconds = rng.choice([0, 1, 3, 8]), rng.choice([0, rng.randrange(400_000)])
        elapsed = f"{seconds // 86400}-{datetime.fromtimestamp(seconds, UTC):%H:%M:%S}".removeprefix("0-")
        row = {"JobID": str(number), "Elapsed": elapsed, "AllocTRES": f"gres/gpu={gpus}"}
        rows += [row] * rng.choice([1, 2]) + [row | {"JobID": f"{number}.{step}"} for step in range(rng.randrange(3))]
        gpu_seconds += gpus * seconds
    found = read(ALLOCATION, *rng.sample(rows, len(rows)))
    assert len(found.jobs) + sum(found.left_out.values()) == len(rows)
    assert sum(job.gpus * job.duration.total_seconds() for job in found.jobs) == gpu_seconds


def test_each_task_instance_that_ran_is_a_job_of_one_gpu_unless_more_is_known(read):
    found = read(
        TASK,
        {},
        {"map_index": "0", "state": "failed"},
        {"run_id": "deferred", "queued_dttm": "2026-03-02 10:59:00+00"},
        {"run_id": "r2", "state": "upstream_failed"},
        {"run_id": "r3", "state": "NULL", "start_date": "NULL", "end_date": "NULL"},
        {"run_id": "r4", "state": "deferred", "end_date": ""},
        {"run_id": "marked", "end_date": TASK["start_date"]},
    )
    assert [(job.id, job.submitted.hour, job.duration, job.gpus) for job in found.jobs] == [
        ("nightly/embed/r1", 8, 2 * HOUR, 1),
        ("nightly/embed/r1/0", 8, 2 * HOUR, 1),
        ("nightly/embed/deferred", 9, 2 * HOUR, 1),
    ]
    assert found.left_out == {"never_ran": 3, "not_ended": 1}
    assert any("every task is taken to use one" in note for note in found.notes)


def test_shards_with_no_map_index_are_not_taken_for_duplicates(read):
    first = {"map_index": None}
    found = read(TASK, first, first | {"start_date": "2026-03-02 09:00:00.6+00"}, first)
    assert ([job.id for job in found.jobs], found.left_out) == (
        ["nightly/embed/r1", "nightly/embed/r1#2"],
        {"duplicate": 1},
    )


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], {"embed": 2}),
        (["1"], {"embed": 2, "train_a": 1, "notify": 1}),
        (["*=4", "nightly.train_*=16", "notify=0"], {"embed": 4, "train_a": 16}),
    ],
)
def test_a_tasks_gpus_come_from_the_options_and_the_export(read, options, expected):
    rows = ({"gpus": "2"}, {"task_id": "train_a", "gpus": ""}, {"task_id": "notify", "gpus": "NULL"})
    assert {job.id.split("/")[1]: job.gpus for job in read(TASK, *rows, gpus=options).jobs} == expected


def test_a_reply_of_the_rest_api_is_read_and_a_missing_page_is_noted(tmp_path):
    times = {"queued_when": "2026-03-02T08:00:00Z", "start_date": stamp(10_000), "end_date": stamp(10_001)}
    task = {"id": "0199", "dag_id": "d", "dag_run_id": "r", "map_index": -1, "state": "success"} | times
    tasks = [
        task | {"task_id": "pod", "rendered_fields": {"container_resources": {"limits": {"amd.com/gpu": 4}}}},
        task | {"task_id": "own", "executor_config": str({"pod_override": {"limits": {"nvidia.com/gpu": "2"}}})},
        task | {"task_id": "cpu", "rendered_fields": {"node_selector": {"nvidia.com/gpu.count": "8"}}},
    ]
    (tmp_path / "reply.json").write_text(json.dumps({"task_instances": tasks, "total_entries": 250}))
    found = read_jobs(tmp_path / "reply.json", FLEET, JobOptions([HOUR]))
    assert {job.id: job.gpus for job in found.jobs} == {"d/pod/r": 4, "d/own/r": 2}
    assert "only 3 of the 250 task instances" in found.notes[1]


def test_the_guides_query_runs_on_airflows_tables_and_finds_the_gpus_of_the_dag(tmp_path, store_url):
    import sqlalchemy as sa
    from airflow.models.renderedtifields import RenderedTaskInstanceFields, get_serialized_template_fields
    from airflow.models.taskinstance import TaskInstance
    from airflow.models.taskinstancehistory import TaskInstanceHistory
    from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
    from kubernetes.client import V1ResourceRequirements

    resources = V1ResourceRequirements(limits={"nvidia.com/gpu": "4"})
    rendered = get_serialized_template_fields(KubernetesPodOperator(task_id="t", container_resources=resources))
    latest, earlier, fields = (  # Airflow's columns, without the keys into its other tables.
        sa.Table(model.__tablename__, sa.MetaData(), *(sa.Column(c.name, c.type) for c in model.__table__.columns))
        for model in (TaskInstance, TaskInstanceHistory, RenderedTaskInstanceFields)
    )
    day, key = datetime(2026, 3, 3, tzinfo=UTC), {"dag_id": "d", "task_id": "t", "run_id": "new", "map_index": -1}

    def ran(hour, state):
        return key | {"state": state, "start_date": day + hour * HOUR, "end_date": day + (hour + 1) * HOUR}

    engine = sa.create_engine(store_url, poolclass=sa.NullPool)
    with engine.begin() as database, (tmp_path / "tasks.csv").open("w", newline="") as file:
        for table, rows in (
            (latest, [ran(0, "success") | {"run_id": "old"}, ran(5, "success"), ran(6, "success") | {"task_id": "x"}]),
            (earlier, [ran(3, "failed")]),
            (fields, [key | {"rendered_fields": rendered}]),
        ):
            table.create(database)
            database.execute(table.insert(), rows)
        result = database.exec_driver_sql(examples("sql", pages=[DOCS / "guides/backtest.md"])[0].text)
        csv.writer(file).writerows([result.keys(), *result])

    found = read_jobs(tmp_path / "tasks.csv", FLEET, JobOptions([HOUR], UTC))
    assert [(job.id, job.submitted.hour, job.gpus) for job in found.jobs] == [
        ("d/t/old", 0, 4),
        ("d/t/new", 3, 4),
        ("d/t/new#2", 5, 4),
    ]
    assert found.left_out == {"no_gpu": 1}


def test_several_slacks_are_compared_in_one_report(tmp_path):
    folder = write_scenario(tmp_path, [])
    (folder / "sacct.txt").write_text(
        f"JobID|Submit|Elapsed|AllocTRES\n1|{stamp(0)[:-1]}|01:00:00|gres/gpu=8\n2|{stamp(0)[:-1]}|01:00:00|cpu=1\n"
    )
    options = ["--jobs", str(folder / "sacct.txt"), "--timezone", "UTC", "--slack=1h", "--slack=2h", "--slack=0"]
    rows, summary, report = backtest(folder, *options)

    savings = {one["slack_hours"]: one["saving"] for one in summary["slacks"]}
    assert savings == pytest.approx({0: 0, 1: 1 - 80 / 90, 2: 1 - 10 / 90})
    assert (rows[0]["start"], summary["saving"], summary["left_out"]) == (stamp(1), savings[1], {"no_gpu": 1})
    assert "1 used no GPU" in report
    bars = re.findall(r"M[\d.]+ ([\d.]+)V([\d.]+)H", re.search(r'class="saving" d="(.*?)"', report)[1])
    heights = [float(foot) - float(top) for foot, top in bars]
    assert heights == pytest.approx([0, heights[2] / 8, heights[2]], abs=0.1)
    assert heights[2] > 0


def test_slack_dates_only_the_jobs_of_a_jobs_file_that_have_no_deadline(tmp_path):
    folder = write_scenario(tmp_path, [])
    (folder / "jobs.csv").write_text(
        "id,submitted,deadline,duration_minutes,gpus,home,after\n"
        f"dated,{stamp(0)},{stamp(9)},60,1,home,\nfirst,{stamp(0)},,60,1,home,\nsecond,{stamp(0)},,120,1,home,first\n"
    )
    scenario = load_scenario(folder, options=JobOptions([HOUR])).with_slack(4 * HOUR)
    assert [job.deadline for job in scenario.jobs] == [at(9), at(5), at(7)]
    with pytest.raises(InputError, match=r"line 3, column deadline: is empty\. Fill it in, or give --slack"):
        load_scenario(folder)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--jobs sacct.txt", "a history has no deadlines.*--slack 12h"),
        ("--jobs sacct.txt --slack 24", "--slack: '24' is not a duration"),
        ("--jobs sacct.txt --slack 40d", "up to 31 days"),
        ("--jobs sacct.txt --slack 1h --timezone Berlin", "--timezone: .*Europe/Berlin"),
        ("--slack 1h", "every job has a deadline"),
        ("--sample-jobs 1 --slack 1h", "not for --sample-jobs"),
    ],
)
def test_options_that_cannot_apply_are_refused_and_nothing_is_written(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(write_scenario(tmp_path, [("a", 0, 3, 60, 8, "home")]))
    (tmp_path / "sacct.txt").write_text("\n".join(map("|".join, (ALLOCATION, ALLOCATION.values()))))
    with pytest.raises(InputError, match=message):
        CliRunner().invoke(app, ["backtest", ".", "--out", "out", *options.split()], catch_exceptions=False)
    assert not (tmp_path / "out").exists()
