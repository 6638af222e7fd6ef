"""The store's side of a queue. Every method blocks, and raises `SlackwaterError` for what may work later."""

import logging
from collections.abc import Callable
from datetime import datetime, timedelta
from traceback import format_tb

from sqlalchemy import select
from sqlalchemy.exc import IntegrityError, ProgrammingError

from slackwater.batch.intake.queue.messages import DeadLetterReason, read_message
from slackwater.batch.intake.store import queues
from slackwater.batch.intake.store.submissions import SubmissionStage
from slackwater.batch.intake.submitting import accept, backlog, check_backlog, check_configuration
from slackwater.batch.ledger import Ledger
from slackwater.errors import InputError, SlackwaterError
from slackwater.store.schema.intake import submissions

log = logging.getLogger(__name__)
ANNOUNCE_AGAIN = timedelta(minutes=1)
_REST = timedelta(seconds=30)
"""How often a state that has not changed is stored again."""


class QueueIntake:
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
        """The next call reads the configuration again."""
        self._opened = None

    def room(self) -> int:
        """How many more jobs the backlog takes, under the policy as it is now. Raises if that is none."""
        self.refresh()
        with self._ledger.reading() as tx:
            check_configuration(tx)
            check_backlog(tx)
            return tx.config.policy.intake.max_backlog - backlog(tx)

    def receive(self, queue: str, body: bytes, message_id: str | None) -> DeadLetterReason | None:
        """None once the job is stored, now or earlier."""
        ledger = self._ledger  # Its `InputError` is the project's fault, and not the message's.
        try:
            key, job = read_message(body, message_id)
            accepted = accept(ledger, job, key=key, source="queue", sender=queue)
        except InputError as error:
            return DeadLetterReason.of(error)
        except Exception as error:
            if isinstance(error, SlackwaterError | ProgrammingError | IntegrityError):
                raise
            # Whatever in the message caused this would do so again, and block the queue for ever.
            log.error("A message could not be checked: %s\n%s", type(error), "".join(format_tb(error.__traceback__)))
            return DeadLetterReason("invalid", f"It could not be checked ({type(error).__name__}).")
        log.info("Message %r %s job %s.", key, "is" if accepted.is_new else "repeats", accepted.stored.id)
        return None

    def news(self) -> list[str]:
        """The stored submissions that no run has taken, but for those that this has given within the last minute.

        Events come from here alone, so one that is lost with its process is made again by the next.
        """
        c, now = submissions.c, self._ledger.clock()
        with self._ledger.store.read() as tx:
            untaken = tx.scalars(select(c.id).where(c.stage == SubmissionStage.ACCEPTED, c.source == "queue")).all()
        recent = {name: at for name, at in self._announced.items() if now - at < ANNOUNCE_AGAIN}
        news = [name for name in untaken if name not in recent]
        self._announced = recent | dict.fromkeys(news, now)
        return news

    def record(self, depths: tuple[int, int] | None) -> None:
        """For the metrics. None says that the broker could not be used."""
        state, last = queues.QueueState(self._conn_id, self._ledger.clock(), *depths or (None, None)), self._recorded
        if last and last._replace(looked_at=state.looked_at) == state and state.looked_at < last.looked_at + _REST:
            return
        with self._ledger.store.write() as tx:
            queues.save_state(tx, state)
        self._recorded = state
