"""A crowd against a model of Airflow: one queue, first come first served, that resumes a task every few seconds."""

import random
from dataclasses import replace

import pytest

from slackwater.batch.estimates import learned, wakeup_rate_of
from slackwater.batch.jobs import JobState, RunOutcome
from slackwater.batch.ledger.store import jobs
from slackwater.config import Policy
from slackwater.planner.model import CAUTIOUS
from slackwater.planner.wakeups import WakeupRate, WakeupSchedule
from testkit.projects import HOUR, MINUTE, SECOND, T0, busiest, site

EACH = 20 * SECOND
"""So slow that a few jobs are a crowd: the policy's margin covers six."""


@pytest.fixture
def crowded(project):
    project.write_fleet(site("texas", gpus=64))
    project.write_policy(slot="5m", batch={"margins": {"resume_each": "20s"}, "min_saving": 0})
    return project


def falling(project, **more):
    project.prices("TEXAS", list(range(900, 0, -10)), step=5 * MINUTE, **more)


def submit(project, name, **more):
    return project.submit(str(name), **{"gpus": 1, "starts_pod": False, "slack": 3 * HOUR} | more)


def waiting(project):
    with project.store.read() as tx:
        return jobs.entries(tx, JobState.WAITING)


def turn(entry):
    return entry.placement.start + entry.remaining.stagger_seconds * SECOND


def late(entries, woken=turn):
    """Those that start after their latest safe time. Of jobs woken together, the most urgent is served last."""
    free, found = T0, set()
    for entry in sorted(entries, key=lambda entry: (woken(entry), T0 - entry.remaining.deadline)):
        free = max(free, woken(entry)) + EACH
        if free + entry.remaining.duration > entry.remaining.deadline:
            found.add(entry.id)
    return found


def test_jobs_that_share_a_deadline_and_all_want_the_last_moment_are_woken_in_time(crowded):
    falling(crowded)
    entries = [submit(crowded, number) for number in range(18)]

    assert not late(entries)
    assert not any(entry.at_risk for entry in entries)
    assert entries[0].placement.start == T0 + 175 * MINUTE
    assert min(entry.placement.start for entry in entries) >= T0 + 160 * MINUTE
    assert all(turn(entry) + HOUR + 2 * MINUTE <= entry.placement.end for entry in entries)
    assert late(entries, woken=lambda _: entries[0].placement.start)
    crowded.ledger.replan()
    assert crowded.ledger.replan().moved == 0
    assert not late(waiting(crowded))


def test_a_hold_that_grows_for_its_turn_never_takes_the_slot_of_another_job(crowded):
    crowded.write_fleet(site("texas", gpus=18))
    due = T0 + HOUR
    following = submit(crowded, "following", gpus=18, not_before=due + 65 * MINUTE, slack=2 * HOUR + 7 * MINUTE)
    entries = [submit(crowded, number, not_before=due, slack=6 * HOUR) for number in range(18)]

    beside = [entry.placement.end for entry in entries if entry.placement.start == due]
    assert sorted(set(beside)) == [due + minutes * MINUTE for minutes in (62, 63, 64, 65)]
    assert len(beside) < len(entries)
    assert crowded.placement("following") == following.placement
    assert busiest(waiting(crowded)) == 18


def test_a_round_that_moves_a_crowd_to_its_deadline_keeps_time_to_wake_it(crowded):
    for number in range(18):
        submit(crowded, number, not_before=T0 + (number + 2) * MINUTE)
    falling(crowded)

    done = crowded.ledger.replan()
    assert (done.moved, done.at_risk) == (18, 0)
    assert not late(waiting(crowded))
    assert min(map(turn, waiting(crowded))) > T0 + 2 * HOUR


def test_those_with_most_slack_give_their_turns_to_those_with_least(crowded):
    due = T0 + HOUR
    for number in range(12):
        submit(crowded, number, not_before=due, slack=(3 + number) * HOUR)
    urgent = submit(crowded, "urgent", not_before=due, slack=HOUR + 2 * MINUTE)

    assert (turn(urgent), urgent.at_risk) == (due, False)
    assert turn(crowded.ledger.entry("2")) == due + 4 * MINUTE
    crowded.ledger.replan()
    order = sorted(waiting(crowded), key=lambda entry: entry.remaining.deadline)
    assert [turn(entry) for entry in order] == sorted(map(turn, order))


def test_jobs_for_which_no_turn_is_left_are_told_at_once_and_stay_told(crowded):
    entries = [submit(crowded, number, not_before=T0 + HOUR, slack=HOUR + 3 * MINUTE) for number in range(10)]

    assert [entry.at_risk for entry in entries] == [False] * 6 + [True] * 4
    assert "may not wake this one in time" in crowded.ledger.reason("9")
    assert crowded.ledger.replan().at_risk == 4
    assert not submit(crowded, "now", slack=2 * MINUTE).at_risk


def test_a_round_amid_a_crowd_does_not_count_the_wait_twice_and_crowd_out_the_next_job(crowded):
    crowded.write_fleet(site("texas", gpus=1))
    crowded.write_policy(slot="1m", batch={"margins": {"resume_each": "10m"}})
    due = T0 + HOUR
    submit(crowded, "first", gpus=0, not_before=due, slack=HOUR + 2 * MINUTE)
    second = submit(crowded, "second", not_before=due, slack=HOUR + 12 * MINUTE)
    after = submit(crowded, "after", not_before=second.placement.end, slack=2 * HOUR + 14 * MINUTE)
    crowded.start("first")
    crowded.now += 9 * MINUTE

    assert (turn(second), after.at_risk) == (due + 10 * MINUTE, False)
    assert crowded.ledger.replan().at_risk == 0
    assert crowded.placement("after") == after.placement


@pytest.mark.parametrize("seed", range(2))
def test_no_job_is_woken_late_without_having_been_told(crowded, seed):
    rng = random.Random(seed)
    crowded.write_fleet(site("texas", gpus=rng.choice([12, 64])))
    crowded.prices("TEXAS", [rng.choice([10, 500, 500, 500]) for _ in range(30)], step=15 * MINUTE)
    for number in range(18):
        start = rng.choice([30, 30, 60]) * MINUTE
        submit(crowded, number, not_before=T0 + start, slack=start + rng.choice([3, 5, 10, 120]) * MINUTE)
    for _ in range(2):
        entries = waiting(crowded)
        assert late(entries) <= {entry.id for entry in entries if entry.at_risk}
        assert busiest(entries) <= crowded.ledger.config.fleet.sites[0].pools[0].gpus
        crowded.ledger.replan()


def test_margins_follow_what_resumes_have_taken_and_a_claim_gives_back_what_it_did_not_need(crowded):
    due = T0 + 5 * MINUTE
    entries = [submit(crowded, number, not_before=due) for number in range(11)]
    crowded.now = due
    assert crowded.ledger.claim("10").placement.end == due + HOUR + 2 * MINUTE < entries[10].placement.end
    for number in range(10):
        crowded.now = due + 4 * MINUTE + number * SECOND
        crowded.ledger.claim(str(number), woken_at=due)

    slow = submit(crowded, "next", not_before=due + HOUR).placement
    assert slow.end - slow.start == HOUR + 7 * MINUTE
    crowded.now += 8 * 24 * HOUR
    forgotten = submit(crowded, "later", not_before=crowded.now + HOUR).placement
    assert forgotten.end - forgotten.start == HOUR + 2 * MINUTE


@pytest.mark.parametrize(("verified", "margin"), [(True, 6), (False, 2)])
def test_slow_reports_of_ended_runs_show_a_backlog_until_quick_ones_follow(crowded, verified, margin):
    def margin_after(names, delay):
        for name in names:
            submit(crowded, name, slack=0 * HOUR)
        entries = [crowded.start(str(name)) for name in names]
        ended, crowded.now = crowded.now + HOUR, crowded.now + HOUR + delay
        for entry in entries:
            crowded.ledger.report(entry.request, entry.open_run.ended(RunOutcome.SUCCEEDED, ended, verified=verified))
        at = submit(crowded, f"after {names}", not_before=crowded.now + HOUR).placement
        return at.end - at.start - HOUR

    assert margin_after(range(10), 4 * MINUTE) == margin * MINUTE
    assert margin_after(range(10, 30), 5 * SECOND) == 2 * MINUTE


def test_the_pace_is_measured_only_on_tasks_that_queued_and_an_outage_counts_for_little():
    policy = Policy(version=1)
    alone = [(T0 + n * HOUR, T0 + n * HOUR + 3 * SECOND) for n in range(50)]
    queued = [(T0 - HOUR, T0 - HOUR + n * 4 * SECOND) for n in range(1, 22)]
    after_outage = [(T0, T0 + 9 * HOUR + n * SECOND) for n in range(30)]

    assert (
        wakeup_rate_of([], policy)
        == wakeup_rate_of(alone, policy)
        == wakeup_rate_of(queued[:5], policy)
        == WakeupRate(2, 120, 0)
    )
    assert wakeup_rate_of(alone + queued, policy).each == 6
    assert wakeup_rate_of([(T0, T0 + SECOND), *after_outage], policy) == WakeupRate(pytest.approx(2.95), 120, 780)


def test_a_wait_in_the_queue_is_not_also_learned_as_the_tasks_own_start_up(crowded):
    for number in range(3):
        submit(crowded, number, task="same")
        woken, crowded.now = crowded.now, crowded.now + 10 * MINUTE
        entry = crowded.ledger.claim(str(number), woken_at=woken)
        crowded.ledger.report(entry.request, entry.open_run.model_copy(update={"started_at": crowded.now}))
        crowded.finish(str(number), after=HOUR)
    earlier, config = [crowded.ledger.entry(str(number)) for number in range(3)], crowded.ledger.config
    request = crowded.request("next", gpus=1, starts_pod=False)
    unmeasured = [replace(one, runs=(one.runs[0].model_copy(update={"woken_at": None}),)) for one in earlier]

    assert not learned(request, earlier, config.fleet, config.policy, CAUTIOUS).startup
    assert learned(request, unmeasured, config.fleet, config.policy, CAUTIOUS).startup == 8 * MINUTE


def test_overdue_turns_come_first_and_push_the_later_ones_back():
    turns = WakeupSchedule(WakeupRate(each=2, margin=120), now=6000, taken=[(100, 45), (6060, 30)])

    assert (turns.first_free(6010), turns.first_free(6150), turns.last_free(6100)) == (6120, 6150, 5999)
