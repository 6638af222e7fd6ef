"""Turn queue messages into submissions."""

import logging
from collections.abc import Callable
from datetime import datetime, timedelta
from traceback import format_tb

from slackwater.batch.intake.queue.messages import DeadLetterReason, read_message
from slackwater.batch.intake.store import queues, submissions
from slackwater.batch.intake.submitting import accept, backlog, check_backlog, check_configuration
from slackwater.batch.ledger import Ledger
from slackwater.errors import InputError, SlackwaterError
from slackwater.store.database import STATEMENT_ERRORS

log = logging.getLogger(__name__)
ANNOUNCE_AGAIN = timedelta(minutes=1)
_RECORD_EVERY = timedelta(seconds=30)
"""How often a state that has not changed is stored again."""


class QueueIntake:
    """Validates and stores messages. Every method blocks, and raises `SlackwaterError` for a retryable failure."""

    def __init__(self, conn_id: str, open_ledger: Callable[[], Ledger]) -> None:
        self._conn_id, self._open_ledger = conn_id, open_ledger
        self._opened: Ledger | None = None
        self._announced: dict[str, datetime] = {}
        self._recorded: queues.QueueState | None = None

    @property
    def _ledger(self) -> Ledger:
        self._opened = self._opened or self._open_ledger()
        return self._opened

    def refresh(self) -> None:
        """Make the next call reload the configuration."""
        self._opened = None

    def free_capacity(self) -> int:
        """How many more jobs fit in the backlog under the current policy. Raises if it is full."""
        self.refresh()
        with self._ledger.reading() as tx:
            check_configuration(tx)
            check_backlog(tx)
            return tx.config.policy.intake.max_backlog - backlog(tx)

    def receive(self, queue: str, body: bytes, message_id: str | None) -> DeadLetterReason | None:
        """Store a message's job, idempotently. Returns None, or the reason to dead-letter the message."""
        ledger = self._ledger  # Its `InputError` is the project's fault, and not the message's.
        try:
            key, job = read_message(body, message_id)
            accepted = accept(ledger, job, key=key, source="queue", sender=queue)
        except InputError as error:
            return DeadLetterReason.of(error)
        except Exception as error:
            if isinstance(error, (SlackwaterError, *STATEMENT_ERRORS)):
                raise
            # Whatever in the message caused this would do so again, and block the queue for ever.
            log.error("A message could not be checked: %s\n%s", type(error), "".join(format_tb(error.__traceback__)))
            return DeadLetterReason("invalid", f"It could not be checked ({type(error).__name__}).")
        log.info("Message %r %s job %s.", key, "is" if accepted.is_new else "repeats", accepted.stored.id)
        return None

    def news(self) -> list[str]:
        """The ids of queue submissions that no DAG run has taken, except those returned in the last minute.

        Trigger events come only from here, so the next triggerer repeats any that were lost in a crash.
        """
        now = self._ledger.clock()
        with self._ledger.store.read() as tx:
            untaken = submissions.untaken_ids(tx, "queue")
        recent = {name: at for name, at in self._announced.items() if now - at < ANNOUNCE_AGAIN}
        news = [name for name in untaken if name not in recent]
        self._announced = recent | dict.fromkeys(news, now)
        return news

    def record(self, depths: tuple[int, int] | None) -> None:
        """Store the depths of the queue and the dead-letter queue for metrics. None means the broker is down."""
        state, last = queues.QueueState(self._conn_id, self._ledger.clock(), *depths or (None, None)), self._recorded
        if (
            last
            and last._replace(looked_at=state.looked_at) == state
            and state.looked_at < last.looked_at + _RECORD_EVERY
        ):
            return
        with self._ledger.store.write() as tx:
            queues.save_state(tx, state)
        self._recorded = state
