"""The task of the slackwater_queue_intake DAG."""

import logging

from slackwater_airflow.execution import runtime
from slackwater_airflow.tasks import submissions

log = logging.getLogger(__name__)


def start_queued_jobs() -> int:
    """Start a run for each stored submission that none has taken, and count those that had none yet.

    It needs no retry: the watcher announces again what stays untaken.
    """
    from slackwater.batch.intake.store.submissions import untaken
    from slackwater.store import Database

    with Database(runtime.settings().store_url).read() as tx:
        waiting = [stored for stored in untaken(tx) if stored.source == "queue"]
    started = sum(submissions.start(stored) for stored in waiting)
    log.info("Started %d runs. Another %d had been started.", started, len(waiting) - started)
    return started
