"""Pipelines through the ledger: one deadline, advance bookings, data that follows the work, and receipts."""

import random
from datetime import timedelta

import pytest

from slackwater.batch.jobs import JobState, RunOutcome
from slackwater.batch.ledger.store import jobs
from slackwater.batch.pipelines.advance import is_advance, leaked
from slackwater.reporting.scope import DagScope
from slackwater.reporting.store.jobs import problem_counts
from slackwater.reporting.views.job_detail import explain_job
from testkit.pipelines import Run, Task, run_all
from testkit.projects import HOUR, MINUTE, T0, Project, busiest, site

CHEAP_AT_SIX = [100] * 6 + [10] * 2 + [100] * 40
ANYWHERE = {"sites": ("texas", "virginia")}


@pytest.fixture
def project(tmp_path, store_url):
    return on_prices(Project(tmp_path, store_url))


@pytest.fixture
def plain(tmp_path):
    return on_prices(Project(tmp_path))


def on_prices(project, prices=CHEAP_AT_SIX):
    project.write_fleet(site("texas", 16), site("virginia", 16))
    project.prices("TEXAS", prices)
    project.carbon("TEXAS", [400] * len(prices))
    return project


def chain(**embed):
    return [
        Task("prepare", gpus=1),
        Task("embed", ("prepare",), 2 * HOUR, **{"gpus": 4, "shards": 4} | embed),
        Task("index", ("embed",), gpus=1),
    ]


def open_entries(project):
    with project.ledger.reading() as tx:
        return jobs.entries(tx, JobState.WAITING, JobState.RUNNING)


def booked(project):
    return {str(entry.request.owner): entry for entry in open_entries(project) if is_advance(entry)}


def hours(run, name):
    return {(at - T0) / HOUR for job_id, at in run.starts.items() if f"-{name}-" in job_id}


def test_the_heavy_stage_gets_the_cheap_hours_and_receipts_compare_with_the_pipeline_run_at_once(project):
    run = Run(project, chain(), 12 * HOUR)
    run.submit("prepare")
    assert {name: (one.placement.start - T0) / HOUR for name, one in booked(project).items()} == {
        **{f"dag.embed[{shard}]": 6 for shard in range(4)},
        "dag.index": 8,
    }
    with project.ledger.reading() as tx:
        view = explain_job(tx, DagScope(), run.job_id("prepare")).pipeline
    assert [(row.name, row.state, row.shards, row.critical) for row in view.stages] == [
        ("prepare", "waiting", 1, True),
        ("embed", "booked", 4, True),
        ("index", "booked", 1, True),
    ]
    saved = 16 * 2 * (100 - 10) / 1000
    assert (view.slack_seconds, view.saving_usd) == (3 * 3600, pytest.approx(saved))

    run_all(project, [run])
    project.ledger.settle()
    receipts = {job_id: project.ledger.receipt(job_id) for job_id in run.requests}
    assert (hours(run, "embed"), open_entries(project)) == ({6}, [])
    assert receipts[run.job_id("index")].baseline.lines[0].start == T0 + 3 * HOUR
    assert sum(one.saving_usd for one in receipts.values()) == pytest.approx(saved)
    assert not any(one.estimated for one in receipts.values())


def test_the_first_stage_leaves_time_for_the_rest(plain):
    run = Run(plain, [Task("a", duration=2 * HOUR, gpus=16), Task("b", ("a",), 3 * HOUR, gpus=1)], 10 * HOUR)
    run_all(plain, [run])
    assert (hours(run, "a"), max(run.ends.values())) == ({5}, run.deadline)


def test_a_pipeline_that_cannot_be_on_time_is_at_risk_from_its_first_task(plain):
    run = Run(plain, chain(shards=8), 5 * HOUR)
    entry = run.submit("prepare")
    assert (entry.at_risk, entry.placement.start) == (True, T0)
    assert "its pipeline cannot be on time, and should end 1h after" in plain.ledger.reason(entry.id)


@pytest.mark.parametrize(("real", "embed"), [(10 * MINUTE, 6), (7 * HOUR, 7)], ids=["early", "overrun"])
def test_the_rest_is_planned_again_when_a_stage_ends_early_or_overruns(plain, real, embed):
    tasks = chain()
    tasks[0].real = real
    run_all(plain, [run := Run(plain, tasks, 12 * HOUR)])
    assert hours(run, "embed") == {embed}
    assert max(run.ends.values()) <= run.deadline


def test_the_margin_covers_the_chain_once(plain):
    plain.write_policy(batch={"late_penalty": 3.5})
    plain.prices("TEXAS", list(range(300, 0, -10)), known_at=T0)
    tasks = [Task("s0"), *(Task(f"s{n}", (f"s{n - 1}",)) for n in range(1, 5))]
    first = Run(plain, tasks, 24 * HOUR).submit("s0")
    spans = [
        first.placement,
        *(one.placement for one in sorted(booked(plain).values(), key=lambda e: e.placement.start)),
    ]
    assert spans[-1].end - spans[0].start == 5 * HOUR
    assert HOUR <= T0 + 24 * HOUR - spans[-1].end <= 4 * HOUR


def test_what_is_unknown_takes_half_the_slack_until_a_run_has_shown_it(plain):
    def tasks():
        return [Task("a", gpus=16), Task("b", ("a",), shards=3, gap=30 * MINUTE, unknown={"shards": None})]

    first = Run(plain, tasks(), 10 * HOUR)
    assert first.submit("a").remaining.stage.tail == 5 * HOUR
    assert first.notes == [
        "Nothing is known yet of the number of shards of b or the time of the tasks before b, so 4h is set aside."
    ]
    run_all(plain, [first])

    second = Run(plain, tasks(), 10 * HOUR, "second")
    assert (second.submit("a").remaining.stage.tail, second.notes) == (90 * MINUTE, [])
    assert len(booked(plain)) == 3


@pytest.mark.parametrize("shards", [2, 6])
def test_a_stage_with_another_number_of_shards_is_booked_anew(plain, shards):
    run = Run(plain, chain(), 12 * HOUR)
    run.submit("prepare")
    plain.start(run.job_id("prepare"))
    plain.finish(run.job_id("prepare"), HOUR)
    run.tasks["embed"].shards = shards
    run.submit("embed")
    assert booked(plain).keys() == {"dag.index", *(f"dag.embed[{shard}]" for shard in range(1, shards))}
    assert busiest(open_entries(plain)) <= 16


def test_data_follows_the_work_so_a_move_is_paid_once(plain):
    plain.prices("VIRGINIA", [5] * 48)
    plain.carbon("VIRGINIA", [400] * 48)
    fields = ANYWHERE | {"data_gb": 20}
    tasks = [Task("a", duration=HOUR, fields=fields | {"data_gb": 60}), Task("b", ("a",), 2 * HOUR, fields=fields)]
    run_all(plain, [run := Run(plain, tasks, 4 * HOUR)])
    a, b = (plain.ledger.entry(run.job_id(name)).runs[0] for name in "ab")
    assert [(one.input_site, one.placement.site) for one in (a, b)] == [("texas", "texas"), ("texas", "virginia")]

    tasks[0].fields = fields | {"data_gb": 1}
    run_all(plain, [run := Run(plain, tasks, 4 * HOUR, "second")])
    a, b = (plain.ledger.entry(run.job_id(name)).runs[0] for name in "ab")
    assert [(one.input_site, one.placement.site) for one in (a, b)] == [("texas", "virginia"), ("virginia",) * 2]
    assert [plain.ledger.receipt(run.job_id(name)).actual.egress_usd for name in "ab"] == [0.02, 0]


def test_a_retry_keeps_the_bookings_and_a_failure_frees_them(project):
    run = Run(project, chain(), 12 * HOUR)
    first = run.submit("prepare").id
    project.start(first)
    project.finish(first, 30 * MINUTE, RunOutcome.FAILED, retry=True)
    assert len(booked(project)) == 5
    project.start(first)
    project.finish(first, 30 * MINUTE, RunOutcome.FAILED)
    assert open_entries(project) == []
    assert not project.ledger.receipt(first).estimated


@pytest.mark.parametrize(
    ("embed", "index", "begun", "is_running", "freed"),
    [
        ("none", "none", ["prepare"], True, set()),
        ("none", "skipped", ["prepare"], True, {"index"}),
        ("skipped", "none", ["prepare"], True, {"embed", "index"}),
        ("none", "none", ["prepare"], False, {"embed", "index"}),
        ("none", "none", [], True, {"embed", "index"}),
        ("queued", "none", [], True, set()),
    ],
    ids=["under way", "a branch", "skipped", "run over", "cleared", "about to start"],
)
def test_bookings_whose_tasks_will_not_come_are_found(plain, embed, index, begun, is_running, freed):
    Run(plain, chain(), 12 * HOUR).submit("prepare")
    entries = list(booked(plain).values())
    states = {entry.id: {"embed": embed, "index": index}[entry.request.owner.task_id] for entry in entries}
    ids = leaked(entries, states, begun, is_running)
    assert {entry.request.owner.task_id for entry in entries if entry.id in ids} == freed


def test_a_cleared_shard_books_the_later_stages_again(plain):
    run = Run(plain, [Task("a", shards=2), Task("b", ("a",))], 12 * HOUR)
    first, _ = (run.submit("a", shard) for shard in range(2))
    plain.ledger.close(first.id, "The task was cleared.")
    assert not booked(plain)
    run.job_id = lambda name, shard=0: f"again-{name}-{shard}"
    run.submit("a")
    assert booked(plain)["dag.b"].placement.start >= plain.placement("again-a-0").end


def test_in_the_baseline_no_stage_starts_before_its_not_before(plain):
    tasks = [Task("a", gpus=16), Task("b", ("a",), fields={"not_before": T0 + 9 * HOUR})]
    run_all(plain, [run := Run(plain, tasks, 12 * HOUR)])
    assert (hours(run, "a"), plain.ledger.receipt(run.job_id("b")).baseline.lines[0].start) == ({6}, T0 + 9 * HOUR)


def test_a_booking_is_never_an_overdue_start(plain):
    run = Run(plain, [Task("a"), Task("b", ("a",))], 2 * HOUR)
    plain.start(run.submit("a").id)
    with plain.ledger.reading() as tx:
        assert problem_counts(tx, DagScope(), T0 + 5 * HOUR, T0)[1] == 0


def test_a_booking_whose_task_is_overdue_gives_up_the_present(plain):
    run = Run(plain, [Task("a"), Task("b", ("a",), gpus=16)], 30 * HOUR)
    plain.prices("TEXAS", [50] * 48, known_at=T0)
    plain.start(run.submit("a").id)
    plain.finish(run.job_id("a"), HOUR)
    plain.now += 4 * HOUR
    plain.ledger.replan()
    assert plain.submit("other", gpus=16).placement.start == plain.now


def random_tasks(rng):
    tasks = []
    for number in range(rng.randint(2, 5)):
        after = tuple(task.name for task in rng.sample(tasks, min(len(tasks), rng.choice([1, 1, 2]))))
        fields = ANYWHERE | {"data_gb": rng.choice([0, 5])} if rng.random() < 0.5 else {}
        duration = rng.choice([20, 60, 100]) * MINUTE
        tasks.append(Task(f"t{number}", after, duration, rng.choice([1, 4, 8]), rng.choice([1, 1, 3]), fields=fields))
    return tasks


@pytest.mark.parametrize("seed", range(4))
def test_an_admitted_pipeline_that_keeps_to_its_durations_is_on_time(tmp_path, seed):
    rng = random.Random(seed)
    project = on_prices(Project(tmp_path), [rng.randint(5, 200) for _ in range(72)])
    project.prices("VIRGINIA", [rng.randint(5, 200) for _ in range(72)])
    runs, admitted = [], []
    for number in range(3):
        runs.append(run := Run(project, random_tasks(rng), rng.choice([5, 8, 14]) * HOUR, f"r{number}"))
        for shard in range(run.tasks["t0"].shards):
            run.submit("t0", shard)
        own = [entry for entry in open_entries(project) if entry.request.owner.run_id == run.run_id]
        admitted += [run] * (not any(entry.at_risk for entry in own))
        placed = {entry.id: (entry.remaining.stage, entry.placement) for entry in own}
        for stage, at in placed.values():
            assert all(before.end <= at.start for other, before in placed.values() if other.name in stage.after)
        run_all(project, runs, until=project.now + timedelta(minutes=rng.choice([10, 45])))
    run_all(project, runs)

    assert admitted
    assert [run.run_id for run in admitted if max(run.ends.values()) > run.deadline] == []
    assert open_entries(project) == []
