"""Running a migration's steps one after another: record the intent, act, record the answer."""

import logging
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import NamedTuple

from opentelemetry import trace

from slackwater.batch.ledger import Ledger
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.config import Site
from slackwater.endpoints import STAGES
from slackwater.endpoints.migration import journal
from slackwater.endpoints.migration import store as moves
from slackwater.endpoints.migration.orders import order_for, time_allowed
from slackwater.endpoints.migration.protocol import StepOrder, StepResult
from slackwater.endpoints.migration.records import Migration, MigrationState
from slackwater.endpoints.migration.state_machine import MigrationStep, next_step, tries_of
from slackwater.endpoints.workload import EndpointWorkload
from slackwater.errors import SlackwaterError
from slackwater.kube.objects import Cluster

log = logging.getLogger(__name__)
_tracer = trace.get_tracer("slackwater")
_MAX_ROLL_FORWARDS = 3

Clusters = Callable[[Site], Cluster]


class StepAttempt(NamedTuple):
    """One try of one step."""

    migration_id: str
    step: MigrationStep
    order: StepOrder
    time_allowed: timedelta
    is_wanted: Callable[[], bool]
    """False once another process has taken the migration over."""


StepRunner = Callable[[StepAttempt], StepResult]
"""Runs a step's pod, after deleting the migration's earlier pods in that cluster. Returns `error` if it dies."""


class StuckError(SlackwaterError):
    """The traffic could not be put back. Nothing is scaled down, and the sweep tries again."""


class MigrationDriver:
    """Drives one stored migration forward or back. Any process can resume it from the store."""

    def __init__(
        self, ledger: Ledger, migration_id: str, run: StepRunner, clusters: Clusters, pause_at: datetime | None = None
    ) -> None:
        """No step is begun, and no drain goes on, after `pause_at`."""
        self.ledger, self.id = ledger, migration_id
        self._run, self._clusters, self._pause_at = run, clusters, pause_at

    def read(self) -> Migration:
        with self.ledger.reading() as tx:
            return self._read(tx)

    def exists(self) -> bool:
        with self.ledger.reading() as tx:
            return moves.migration_of(tx, self.id) is not None

    def advance(self, stage: str) -> Migration:
        """Run the steps up to the end of this stage, unless the migration starts to roll back."""
        if not self.ledger.config.policy.endpoints.acts:
            self._give_up("endpoints.mode in policy.yaml is no longer act.")
        reached, tried = STAGES[: STAGES.index(stage) + 1], False
        while (step := self._next()) and step.stage in reached:
            self._try(step)
            tried = True
        if tried and step and step.action == "restore":
            self._try(step)  # Users are meeting a bad canary, so this does not wait for another task.
        return self.read()

    def settle(self, cause: str) -> Migration:
        """Finish the migration: roll it back for this cause, or complete it if it can no longer be rolled back."""
        migration, failures = self._give_up(cause), 0
        while (step := self._next()) and not (self._pause_at and self.ledger.clock() >= self._pause_at):
            answer = self._try(step)
            failures += step.action == "restore" and answer.status != "done"
            if failures > migration.settings.policy.retries:
                raise StuckError(f"The traffic of {migration.endpoint} could not be put back. {answer.detail}")
        return self.read()

    def uncordon(self) -> StepResult:
        migration = self.read()
        step = MigrationStep("uncordon", "uncordon", migration.source)
        with self.ledger.reading() as tx:
            order = order_for(tx, migration, step, None)
        answer = self._run(StepAttempt(self.id, step, order, time_allowed(migration, step), lambda: True))
        if answer.status == "done":
            self.change(lambda _, now: journal.changed(now, cordoned=False))
        return answer

    def change(self, edit: Callable[[LedgerTransaction, Migration], Migration]) -> Migration:
        with self.ledger.locked() as tx:
            migration = journal.advanced(tx, edit(tx, self._read(tx)))
            moves.save_migration(tx, migration)
        return migration

    def _give_up(self, cause: str) -> Migration:
        return self.change(lambda _, now: now if now.pressed_on else journal.rolling_back(now, cause))

    def _next(self) -> MigrationStep | None:
        step = next_step(migration := self.read())
        if step and step.action == "restore" and self._only_the_target_serves(migration):
            return next_step(self.change(lambda _, now: journal.rolling_forward(now)))
        return step

    def _only_the_target_serves(self, migration: Migration) -> bool:
        """An unreachable source is assumed to be serving, unless the move is urgent because that source is failing."""
        # After a restore was begun, the weights are no longer those that the forward steps left.
        if migration.pressed_on >= _MAX_ROLL_FORWARDS or any(line.step == "restore" for line in migration.journal):
            return False
        source = self._ready(migration, migration.source)
        is_lost = source == 0 or (source is None and migration.settings.urgent)
        return is_lost and bool(self._ready(migration, migration.target))

    def _ready(self, migration: Migration, site: str) -> int | None:
        try:
            cluster = self._clusters(self.ledger.config.fleet.site(site))
            return EndpointWorkload(cluster, migration.settings.endpoint).size().ready
        except SlackwaterError:
            return None

    def _read(self, tx: LedgerTransaction) -> Migration:
        if migration := moves.migration_of(tx, self.id):
            return migration
        raise SlackwaterError(f"Migration {self.id} is not in the store.")

    def _try(self, step: MigrationStep) -> StepResult:
        with self.ledger.locked() as tx:
            migration = self._read(tx)
            if next_step(migration) != step:
                return StepResult(status="error", detail="Another process has taken the migration over.")
            order, number = order_for(tx, migration, step, self._pause_at), len(migration.journal)
            moves.save_migration(tx, journal.begun(tx, migration, step))

        def is_wanted() -> bool:
            now = self.read()
            return len(now.journal) == number + 1 and next_step(now) == step

        log.info("%s in %s, try %d.", step.name, step.site, len(tries_of(migration, step)) + 1)
        labels = {"endpoint": migration.endpoint, "migration": self.id, "step": step.name, "site": step.site}
        attributes = {f"slackwater.{name}": value for name, value in labels.items()}
        with _tracer.start_as_current_span(f"slackwater.migration.{step.action}", attributes=attributes) as span:
            answer = self._run(StepAttempt(self.id, step, order, time_allowed(migration, step), is_wanted))
            span.set_attribute("slackwater.status", answer.status)
        log.info("%s: %s. %s", step.name, answer.status, answer.detail)
        self.change(lambda tx, now: journal.answered(tx, now, step, number, answer))
        return answer


def has_turned_back(migration: Migration) -> bool:
    return migration.state in (MigrationState.ROLLING_BACK, MigrationState.ROLLED_BACK)


def summary_of(migration: Migration) -> str:
    site = migration.source if has_turned_back(migration) else migration.target
    left = " The sweep removes the replicas that are left over." if migration.leftover else ""
    state = migration.state.replace("_", " ").capitalize()
    return f"{state}: {migration.endpoint} serves from {site}. {migration.outcome}".strip() + left
