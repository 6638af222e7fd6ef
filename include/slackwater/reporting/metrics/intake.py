"""Work from the API and from queues: the backlog, and how each queue stands."""

from collections.abc import Iterator

from slackwater.batch.intake.store.queues import states_since
from slackwater.batch.intake.submitting import backlog
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.reporting.metrics.gauges import WINDOWS, Gauge, Sample, seconds_since
from slackwater.reporting.store.jobs import oldest_untaken_at

BACKLOG = Gauge("intake_backlog", "Jobs from the API and from queues that have not started.")
LIMIT = Gauge("intake_backlog_limit", "The backlog at which no more is taken: intake.max_backlog in policy.yaml.")
UNTAKEN = Gauge("intake_untaken_seconds", "For how long the oldest submission has waited for its DAG run.")

QUEUE_UP = Gauge("queue_up", "Whether the watcher could use the broker when it last looked.", "conn_id")
QUEUE_AGE = Gauge("queue_look_age_seconds", "The time since the watcher last looked at the queue.", "conn_id")
MESSAGES = Gauge("queue_messages", "Messages that wait in the queue.", "conn_id")
DEAD_LETTERS = Gauge("queue_dead_letters", "Messages in the dead-letter queue.", "conn_id")


def samples(tx: LedgerTransaction) -> Iterator[Sample]:
    yield from (BACKLOG(backlog(tx)), LIMIT(tx.config.policy.intake.max_backlog))
    yield UNTAKEN(seconds_since(oldest_untaken_at(tx) or tx.now, tx.now))
    for state in states_since(tx, tx.now - WINDOWS["24h"]):
        yield QUEUE_UP(state.ready is not None, state.conn_id)
        yield QUEUE_AGE(seconds_since(state.looked_at, tx.now), state.conn_id)
        yield from (MESSAGES(state.ready, state.conn_id), DEAD_LETTERS(state.dead, state.conn_id))
