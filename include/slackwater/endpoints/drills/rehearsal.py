"""A dry-run drill: the real planner, watch and judge, in a transaction that is rolled back."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from slackwater.batch.ledger import Ledger, drills
from slackwater.batch.ledger.drills import sample_job
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.common.times import format_instant
from slackwater.config import Fleet
from slackwater.config.endpoints import Endpoint
from slackwater.endpoints.bookings import book_endpoint
from slackwater.endpoints.canary.evidence import LatencyEvidence
from slackwater.endpoints.canary.judge import judge
from slackwater.endpoints.drills.plan import Drill, DrillReport, DrillRequest, drill_for
from slackwater.endpoints.geography import site_rtt_ms
from slackwater.endpoints.placement.choices import MoveChoice
from slackwater.endpoints.placement.grid_stress import DRILL
from slackwater.endpoints.placement.moves import decide
from slackwater.endpoints.placement.survey import survey
from slackwater.endpoints.placement.watch import load_of
from slackwater.endpoints.store import replicas
from slackwater.errors import InputError
from slackwater.signals.store.events import replace_events

_SAMPLES = {"sample-chat": {}, "sample-sessions": {"stateful": True}, "sample-search": {"local_data": True}}
_SAMPLE_REPLICAS, _SAMPLE_SLO_MS, _SAMPLE_RTT_MS = 2, 2000, 40
_MAX_REQUESTS = 1000
_LISTED_JOBS = 20


class _Sandbox(Ledger):
    """A ledger that stays inside one transaction."""

    def __init__(self, ledger: Ledger, tx: LedgerTransaction) -> None:
        super().__init__(ledger.store, tx.config, lambda: tx.now)
        self._tx = tx

    @contextmanager
    def reading(self) -> Iterator[LedgerTransaction]:
        yield LedgerTransaction(self._tx, self.config, self.clock())

    locked = reading

    @contextmanager
    def dry_run(self) -> Iterator[LedgerTransaction]:
        with self._tx.savepoint(keep=False), self.reading() as tx:
            yield tx


def rehearse(ledger: Ledger, request: DrillRequest) -> DrillReport:
    """Run the drill without changing anything. If it would affect nothing, sample endpoints and jobs are added."""
    with ledger.dry_run() as tx:
        if drill := drill_for(tx, request):
            return _run(_Sandbox(ledger, tx), drill, DrillReport([str(drill)]))
    fleet = ledger.config.fleet
    home = fleet.site(request.site) if request.site else fleet.sites[0]
    samples = [_sample(fleet, home.name, name) for name in _SAMPLES]
    config = replace(ledger.config, fleet=fleet.model_copy(update={"endpoints": (*samples, *fleet.endpoints)}))
    with Ledger(ledger.store, config, ledger.clock).dry_run() as tx:
        for sample in samples:
            book_endpoint(tx, sample, home.name, _SAMPLE_REPLICAS, seen=True)
        if request.kind == "curtailment":
            sample_job(tx, home.name, home.usual_pool(1).name)
        if (drill := drill_for(tx, replace(request, site=home.name))) is None:
            raise InputError("No endpoint could move, not even a sample. A canary needs a second site with a GPU.")
        note = (
            f"The project has nothing at {home.name} that this bears on, so it is given samples. "
            f"A round trip that fleet.yaml does not give is taken to be {_SAMPLE_RTT_MS} ms."
        )
        return _run(_Sandbox(ledger, tx), drill, DrillReport([str(drill), note]))


def _sample(fleet: Fleet, home: str, name: str) -> Endpoint:
    trips = {site.name: site_rtt_ms(fleet.site(home), site) for site in fleet.sites}
    users = {"rtt_ms": {site: _SAMPLE_RTT_MS if trip is None else trip for site, trip in trips.items()}}
    router = {"type": "httproute", "site": home, "name": name, "backends": {site: site for site in trips}}
    places = {"home": home, "sites": list(trips), "users": [users], "router": router}
    size = {"slo": {"p95_ms": _SAMPLE_SLO_MS}, "replicas": {"min": _SAMPLE_REPLICAS}}
    return Endpoint.model_validate({"name": name, "moving": _SAMPLES[name]} | places | size)


def _run(ledger: _Sandbox, drill: Drill, report: DrillReport) -> DrillReport:
    if drill.kind == "curtailment":
        _batch(ledger, drill, report)
    with ledger.locked() as tx:
        replace_events(tx, DRILL, [drill.event], tx.now, only=drill.event.id)
    if snapshot := survey(ledger):
        choices, unshed = decide(snapshot)
        for choice in choices:
            if choice.endpoint in drill.endpoints:
                _endpoint(ledger, drill, choice, report)
        for load in map(load_of, unshed):
            if load.site == drill.site and drill.kind != "bad-canary":
                hook = ledger.config.policy.endpoints.watch.hook_conn_id
                told = f"The hook {hook} would be called." if hook else "policy.yaml names no hook to call."
                report.add(f"\n{load} {told}", good=not load.over_limit_kw)
    if drill.kind == "curtailment" and report.passed:
        report.add("\nThe limit would hold.")
    report.add("\nNothing was changed.")
    return report


def _endpoint(ledger: Ledger, drill: Drill, choice: MoveChoice, report: DrillReport) -> None:
    if choice.action == "stay" and drill.kind == "curtailment":
        report.add(f"\n{choice.endpoint} would stay, since the limit is met without it.")
        return
    outcome = {"queued": "move when its turn comes", "moving": "go on with its migration", "stay": "stay"}
    what = f"move to {choice.target}" if choice.target else outcome.get(choice.action, "NOT move")
    lines = [
        f"\n{choice.endpoint} would {what}. Its class is {choice.figures['class']}. {choice.figures['class_reason']}",
        choice.reason,
        *([f"Runner-up: {choice.runner_up}"] if choice.runner_up else []),
    ]
    report.add("\n  ".join(lines), good=choice.action != "hold" or drill.kind == "curtailment")
    if choice.fault:
        with ledger.reading() as tx:
            _canary(tx, replicas.endpoint_named(tx, ledger.config.fleet, choice.endpoint), choice, report)


def _canary(tx: LedgerTransaction, endpoint: Endpoint, choice: MoveChoice, report: DrillReport) -> None:
    """Give the judge one generated request after another, until it is sure."""
    policy = tx.config.policy.endpoints.migration
    for count in range(1, _MAX_REQUESTS + 1):
        slow = [1.5 * endpoint.slo.p95_ms] * count
        evidence = (
            LatencyEvidence.of_requests(slow) if choice.fault == "slow" else LatencyEvidence.of_requests([], count)
        )
        if (judged := judge(evidence, endpoint.slo, policy.canary)).verdict != "inconclusive":
            break
    report.add(f"  On generated requests, the judge's verdict is {judged.verdict}. {judged.reason}")
    if judged.verdict == "pass":
        report.add("  The bad canary would be PROMOTED.", good=False)
    else:
        report.add(f"  The move would be rolled back, and {choice.source} would stay warm throughout.")


def _batch(ledger: Ledger, drill: Drill, report: DrillReport) -> None:
    event = drill.event
    found = drills.curtailment(ledger, drill.site, event.limit_kw or 0, event.start, event.end)
    report.add(f"With no limit, {drill.site} would draw {found.load_kw:,.1f} kW.")
    groups = {"paused": found.paused, "moved": found.moved, "deferred": found.deferred}
    report.add(f"\nBatch jobs: {', '.join(f'{len(changes)} {verb}' for verb, changes in groups.items())}.")
    for verb, change in [(verb, one) for verb, changes in groups.items() for one in changes][:_LISTED_JOBS]:
        at = change.after.placement
        where = f"to {at.site}/{at.pool} at {format_instant(at.start)}" if at else "with no room for now"
        report.add(f"  {change.before.request.owner} (job {change.before.id}) would be {verb}, {where}.")
    for entry in found.newly_at_risk:
        report.add(f"  {entry.request.owner} (job {entry.id}) would be AT RISK.", good=False)
    if found.shortfalls and not drill.endpoints:
        over = max(one.over_kw for one in found.shortfalls)
        report.add(f"  Jobs that cannot be interrupted would keep the site {over:,.1f} kW OVER its limit.", good=False)
