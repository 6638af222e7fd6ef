"""What is wrong just now, and what to do about it. Code stands between backticks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Literal

from slackwater.batch.jobs import Record
from slackwater.batch.ledger.curtailment import Shortfall, shortfalls
from slackwater.batch.ledger.steps import PLAN_OVERDUE
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.common.times import format_duration, format_instant
from slackwater.planner import power
from slackwater.planner.model import Obstacle
from slackwater.reporting.scope import DagScope
from slackwater.reporting.store.jobs import last_planned_at, problem_counts
from slackwater.reporting.store.risks import obstacles
from slackwater.reporting.views.feeds import feed_rows, series_states
from slackwater.reporting.views.sites import unshed_loads
from slackwater.signals.kinds import SPOT_AVAILABLE

_START_OVERDUE = timedelta(minutes=10)
_REMEDIES = {
    Obstacle.CAPACITY: "Too few GPUs are free: free some, or allow more sites.",
    Obstacle.POWER_LIMIT: "A power limit is in the way: allow more sites, or lift the limit if it no longer holds.",
    Obstacle.MAINTENANCE: "A pool is closed for maintenance: allow more sites, or shorten the window.",
    Obstacle.QUOTA: "A team's quota is used up: raise its `max_gpus`, or cancel another of its jobs.",
    Obstacle.HARDWARE: "No pool can hold a job: allow more sites, or check `fleet.yaml`.",
    Obstacle.DEADLINE: "Too little time is left, even with every GPU free: only a later deadline would help.",
}


class Notice(Record):
    level: Literal["error", "warning", "info"]
    title: str
    text: str
    view: Literal["at_risk", "waiting", "feeds", "endpoints", "sites"] | None = None
    """The view of the page that has the details."""


def rollout_notice(tx: LedgerTransaction) -> Notice | None:
    """An informational notice if the rollout setting keeps some or all jobs from being shifted."""
    rollout = tx.config.policy.rollout
    if rollout.shadow:
        text = "New jobs run at once, and nothing is saved yet. Set `rollout: 10%` in `policy.yaml` to begin."
        return Notice(level="info", title="Shadow mode.", text=text)
    if rollout.has_two_groups:
        text = "The other jobs are the control, and run at once. `slackwater rollout` compares the two groups."
        return Notice(level="info", title=f"{rollout} of jobs are shifted.", text=text)
    if not rollout.share:
        text = "New jobs run at once, and nothing is saved. Raise `rollout` in `policy.yaml` to shift them."
        return Notice(level="info", title="The rollout is 0%.", text=text)
    return None


def notices(tx: LedgerTransaction, scope: DagScope) -> list[Notice]:
    found = [*_power(tx), *_configuration(tx), *_jobs(tx, scope), *_unshed(tx), *_signals(tx)]
    return sorted(found, key=lambda notice: notice.level != "error")


def _power(tx: LedgerTransaction) -> Iterator[Notice]:
    """The sites that are over a limit now, and then those that will be although their interruptible jobs stop."""
    limits = [*tx.power_limits, *power.standing_limits(tx.config.fleet, tx.now)]
    if not limits:
        return
    snapshot, lasting = replace(tx.capacity(), rated_watts=tx.rated_watts), shortfalls(tx)
    in_force = sorted((one for one in limits if one.start <= tx.now < one.end), key=lambda one: -one.kw)
    strictest = {one.site: one for one in in_force}
    over = {site: one for site, one in sorted(strictest.items()) if power.excess_watts(snapshot, one, tx.now) > 0}
    for site, limit in over.items():
        kw = power.site_watts(snapshot, site, tx.now) / 1000
        until = "as its `max_kw`" if limit.standing else f"until {format_instant(limit.end)}"
        left = next((one for one in lasting if one.site == site and one.start <= tx.now), None)
        step = "Shed load by hand, or raise `max_kw`." if limit.standing else "Its interruptible jobs are to stop."
        text = f"It counts {kw:,.1f} kW against {limit.kw:,.6g} kW {until}. {_what_remains(left) if left else step}"
        yield Notice(level="error", title=f"{site} is over its power limit.", text=text, view="sites")
    for site, first in {one.site: one for one in reversed(lasting) if one.site not in over}.items():
        text = f"The limit is {first.limit_kw:,.6g} kW from {format_instant(first.start)}. {_what_remains(first)}"
        yield Notice(level="warning", title=f"{site} will be over its power limit.", text=text, view="sites")


def _what_remains(left: Shortfall) -> str:
    other_kw = left.limit_kw + left.over_kw - left.batch_kw - left.endpoints_kw
    loads = {"jobs that cannot be interrupted": left.batch_kw, "endpoints": left.endpoints_kw, "other load": other_kw}
    parts = ", ".join(f"{kw:,.1f} kW of {name}" for name, kw in loads.items() if kw >= 0.05)
    return f"No pause brings it under, with {parts}. Cancel jobs, move endpoints or shed load by hand."


def _configuration(tx: LedgerTransaction) -> Iterator[Notice]:
    if problem := tx.config.problem:
        text = f"The last good one is in use until you mend this: {problem}"
        yield Notice(level="error", title="The configuration is broken.", text=text)


def _jobs(tx: LedgerTransaction, scope: DagScope) -> Iterator[Notice]:
    at_risk, unstarted, long_waiting = problem_counts(tx, scope, tx.now - _START_OVERDUE, tx.now - PLAN_OVERDUE)
    if at_risk:
        title = _count(at_risk, "job may miss its deadline.", "jobs may miss their deadlines.")
        text = (
            " ".join(_REMEDIES[one] for one in obstacles(tx, scope) if one in _REMEDIES) or "Each job's page says why."
        )
        yield Notice(level="error", title=title, text=text, view="at_risk")
    if unstarted:
        title = _count(unstarted, "job has", "jobs have") + f" been due for over {format_duration(_START_OVERDUE)}."
        text = "Check that Airflow's triggerer and workers are running, and that the DAGs are not paused."
        yield Notice(level="error", title=title, text=text, view="waiting")
    planned_at = last_planned_at(tx)
    if long_waiting and (planned_at is None or tx.now - planned_at > PLAN_OVERDUE):
        title = f"No planning round since {format_instant(planned_at)}." if planned_at else "No planning round has run."
        text = "Jobs keep their reservations. Check that `slackwater_plan` is unpaused and running."
        yield Notice(level="warning", title=title, text=text)


def _unshed(tx: LedgerTransaction) -> Iterator[Notice]:
    for load in unshed_loads(tx):
        title = f"Load at {load.site} cannot be shed{' in this drill' if load.drill else ''}."
        text = f"{load} Allow its endpoints another site, or shed the load by hand."
        yield Notice(level="error" if load.over_limit_kw else "warning", title=title, text=text, view="endpoints")


def _signals(tx: LedgerTransaction) -> Iterator[Notice]:
    states = {key: state for key, (state, _) in series_states(tx).items() if key.signal != SPOT_AVAILABLE}
    if states and set(states.values()) == {"missing"}:
        step = "Unpause `slackwater_ingest`" if tx.config.fleet.feeds else "Add a feed to `fleet.yaml`"
        text = f"Jobs take the earliest room, and nothing is saved. {step}, or run `slackwater signals import FILE`."
        yield Notice(level="warning", title="There are no signals yet.", text=text, view="feeds")
    elif unusable := sorted({key.zone for key, state in states.items() if state != "ok"}):
        title = f"Signals are stale or missing for {_count(len(unusable), 'zone', 'zones')}."
        text = f"Jobs are planned without them. Check the feeds of {_listed(unusable)}."
        yield Notice(level="warning", title=title, text=text, view="feeds")
    if broken := [feed.name for feed in feed_rows(tx) if feed.state in ("failing", "overdue")]:
        title = _count(len(broken), "feed is", "feeds are") + " failing or overdue."
        yield Notice(
            level="warning",
            title=title,
            text=f"Run `slackwater doctor` to try {_listed([f'`{name}`' for name in broken])}.",
            view="feeds",
        )


def _count(number: int, one: str, many: str) -> str:
    return f"{number:,} {one if number == 1 else many}"


def _listed(names: Sequence[str], limit: int = 3) -> str:
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")
