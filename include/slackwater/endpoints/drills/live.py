"""A live drill: its event is stored, the running DAGs react to it, and the report says what they did."""

from datetime import datetime, timedelta

from pydantic import BaseModel

from slackwater.batch.jobs import JobState
from slackwater.batch.ledger import Ledger, compliance
from slackwater.batch.ledger.store import jobs
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.common.times import format_duration, format_instant
from slackwater.endpoints.drills.plan import LONGEST, Drill, DrillReport, DrillRequest, drill_for
from slackwater.endpoints.migration import store as moves
from slackwater.endpoints.migration.records import Migration, MigrationState
from slackwater.endpoints.placement import store as watch
from slackwater.endpoints.placement.grid_stress import DRILL
from slackwater.endpoints.placement.messages import UnshedLoad
from slackwater.endpoints.placement.survey import endpoint_state
from slackwater.endpoints.placement.watch import TOPIC
from slackwater.endpoints.records import EndpointDecision
from slackwater.endpoints.store import replicas
from slackwater.errors import InputError
from slackwater.feeds.manual import ManualEvents
from slackwater.planner.compliance import periods, verdict
from slackwater.signals.store.events import events_between, replace_events

_STORED_WITHIN = timedelta(seconds=2)
"""A round of the watch that began later than this after the drill has seen its event."""


class LiveDrill(BaseModel, frozen=True):
    """A drill in progress."""

    drill: Drill
    began_at: datetime
    until: datetime
    """It is followed no longer than this."""
    at_risk: frozenset[str]
    """The jobs that were at risk before."""


def check_follow(follow: timedelta) -> None:
    if not timedelta(0) < follow <= LONGEST:
        raise InputError(f"A drill is followed for between 1s and {format_duration(LONGEST)}.")


def begin(ledger: Ledger, request: DrillRequest, follow: timedelta) -> LiveDrill | None:
    """Store the drill's event. Returns None, and stores nothing, if the drill can only be rehearsed."""
    check_follow(follow)
    if request.dry_run or not ledger.config.policy.endpoints.acts:
        return None
    with ledger.reading() as tx:
        if (drill := drill_for(tx, request)) is None:
            return None
        for event in events_between(tx, tx.now, tx.now + LONGEST):
            if event.source == DRILL:
                raise InputError(
                    f"The drill {event.id.split()[0]} lasts until {format_instant(event.end)}. Wait for it."
                )
        at_risk = _at_risk(tx)
    ManualEvents(ledger.store, ledger.config.fleet, DRILL).enter(tx.now, **drill.event.model_dump())
    return LiveDrill(drill=drill, began_at=tx.now, until=min(tx.now + follow, drill.event.end), at_risk=at_risk)


def is_over(ledger: Ledger, live: LiveDrill) -> bool:
    """A curtailment drill runs until `until`. Any other is also over once each endpoint has been dealt with."""
    drill = live.drill
    with ledger.reading() as tx:
        if tx.now >= live.until:
            return True
        known = replicas.known_endpoints(tx, tx.config.fleet)
        return drill.kind != "curtailment" and all(
            (decision := _decision(tx, live, name))
            and decision.action != "queued"
            and not endpoint_state(tx, known[name]).moving
            for name in known.keys() & drill.endpoints
        )


def end(ledger: Ledger, live: LiveDrill) -> None:
    """Withdraw the drill's event. Idempotent."""
    with ledger.store.write() as tx:
        replace_events(tx, DRILL, [], ledger.clock(), only=live.drill.event.id)


def report_on(ledger: Ledger, live: LiveDrill) -> DrillReport:
    drill, report = live.drill, DrillReport()
    with ledger.reading() as tx:
        report.add(f"Drill {drill.name} was followed for {format_duration(tx.now - live.began_at)}, and has ended.")
        for name in drill.endpoints:
            _endpoint(tx, live, name, report)
        for load, _ in watch.loads_since(tx, live.began_at):
            if load.drill == drill.name:
                _load(tx, load, report)
        if drill.kind == "curtailment":
            _compliance(tx, live, report)
    return report


def _endpoint(tx: LedgerTransaction, live: LiveDrill, name: str, report: DrillReport) -> None:
    drill = live.drill
    own = [one for one in moves.recent_migrations(tx, name, live.began_at) if one.drill == drill.name]
    if own:
        report.add(f"\n{name}: {_describe(own[-1], live.began_at)}", good=_went_well(drill, own[-1]))
    elif decision := _decision(tx, live, name):
        ordered = decision.action in ("move", "moving")
        note = "\n  Its migration has not begun. Is slackwater_migrate_endpoint unpaused?" * ordered
        good = drill.kind == "curtailment" or (
            drill.kind == "grid-stress" and decision.action in ("stay", "cannot-move")
        )
        report.add(f"\n{name} did not move. {decision.reason}{note}", good)
    else:
        report.add(f"\n{name}: the watch has not looked. Is slackwater_watch_grid unpaused?", good=False)


def _describe(migration: Migration, began_at: datetime) -> str:
    took = f" in {format_duration(migration.ended_at - migration.started_at)}" if migration.ended_at else ""
    head = (
        f"its move to {migration.target} began after {format_duration(migration.started_at - began_at)}, "
        f"and is {migration.state.replace('_', ' ')}{took}."
    )
    back = " It comes home once its site has been calm." * (migration.state is MigrationState.MOVED)
    marks = {True: "done", False: "FAILED", None: "not over"}
    steps = [f"{line.step} in {line.site}: {marks[line.ok]}. {line.detail}".strip() for line in migration.journal]
    return "\n  ".join([head + back, *steps])


def _went_well(drill: Drill, migration: Migration) -> bool:
    """A bad canary must be rolled back by the judge, and not by an earlier step that failed."""
    if drill.kind != "bad-canary":
        return migration.state is MigrationState.MOVED
    judged = any(line.judgement and line.judgement.verdict == "fail" for line in migration.journal)
    return judged and migration.state is MigrationState.ROLLED_BACK


def _load(tx: LedgerTransaction, load: UnshedLoad, report: DrillReport) -> None:
    hook = tx.config.policy.endpoints.watch.hook_conn_id
    called = watch.is_reported(tx, load, "hooked_at")
    told = (
        f"The hook {hook} was {'called' if called else 'NOT called'}." if hook else "policy.yaml names no hook to call."
    )
    report.add(f"\n{load} {told}", good=called or not hook)


def _compliance(tx: LedgerTransaction, live: LiveDrill, report: DrillReport) -> None:
    event = live.drill.event
    until = min(tx.now, event.end)
    found = periods(compliance.report(tx, event.start, until, event.site)) if event.start < until else []
    for period in found:
        report.add(f"\n{verdict(period)}", good=not period.minutes_over)
    if not found:
        report.add(f"\nThe limit was to begin at {format_instant(event.start)}. Follow it for longer.", good=False)
    for job in sorted(_at_risk(tx) - live.at_risk):
        report.add(f"Job {job} is now AT RISK.", good=False)


def _decision(tx: LedgerTransaction, live: LiveDrill, name: str) -> EndpointDecision | None:
    """The watch's latest decision on the endpoint, if it was made with knowledge of the drill."""
    for decision in replicas.decisions_on(tx, name, TOPIC, limit=1):
        is_later = (decision.confirmed_at or decision.made_at) > live.began_at + _STORED_WITHIN
        if is_later or decision.figures.get("drill") == live.drill.name:
            return decision
    return None


def _at_risk(tx: LedgerTransaction) -> frozenset[str]:
    return frozenset(entry.id for entry in jobs.entries(tx, JobState.WAITING) if entry.at_risk)
