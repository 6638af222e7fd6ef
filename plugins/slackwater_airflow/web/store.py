"""Reads and writes in Airflow's metadata database, which the API server may use and tasks may not."""

import logging

from airflow.api.common.trigger_dag import trigger_dag
from airflow.exceptions import DagRunAlreadyExists
from airflow.models.dag import DagModel
from airflow.models.taskinstance import TaskInstance
from airflow.utils.session import create_session
from airflow.utils.state import State, TaskInstanceState
from airflow.utils.types import DagRunTriggeredByType
from sqlalchemy import select
from sqlalchemy.exc import IntegrityError

from slackwater.batch.intake.store.submissions import StoredSubmission
from slackwater.batch.jobs import Owner
from slackwater.batch.spec import SUBMIT_DAG

log = logging.getLogger(__name__)


def all_dag_ids() -> list[str]:
    with create_session() as session:
        return list(session.scalars(select(DagModel.dag_id)))


def submit_dag_problem() -> str:
    """Why the DAG that runs submissions cannot start a run, or "" if it can."""
    with create_session() as session:
        dag = session.get(DagModel, SUBMIT_DAG)
        if dag is None or dag.is_stale or dag.has_import_errors:
            return f"Airflow has not loaded the DAG {SUBMIT_DAG}, which runs submitted jobs."
        return f"The DAG {SUBMIT_DAG}, which runs submitted jobs, is paused. Unpause it." if dag.is_paused else ""


def trigger_run(stored: StoredSubmission) -> None:
    """Trigger a submission's DAG run as its sender. It is already stored, so the sweep retries a failure."""
    by = DagRunTriggeredByType.REST_API
    try:
        trigger_dag(
            SUBMIT_DAG, triggered_by=by, triggering_user_name=stored.sender, run_id=stored.own_run_id, conf=stored.conf
        )
    except (DagRunAlreadyExists, IntegrityError):
        log.debug("A repeat has started the run of submission %s.", stored.id)
    except Exception:
        log.exception("The run of submission %s is left to the sweep to start.", stored.id)


def fail_task(owner: Owner) -> None:
    """Mark the task as failed, as Airflow's own button does. It is then killed, and not retried."""
    names = owner.model_dump(include={"dag_id", "run_id", "task_id", "map_index"})
    with create_session() as session:
        task = session.scalar(select(TaskInstance).filter_by(**names).with_for_update(of=TaskInstance))
        if task is not None and task.state not in State.finished:
            task.set_state(TaskInstanceState.FAILED, session=session)
