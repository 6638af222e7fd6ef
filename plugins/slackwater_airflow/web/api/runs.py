"""What the API does to Airflow's own records. The API server may use Airflow's database, as no task may."""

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


def hitch() -> str:
    """Why a submission's run would not start, if that is so."""
    with create_session() as session:
        dag = session.get(DagModel, SUBMIT_DAG)
        if dag is None or dag.is_stale or dag.has_import_errors:
            return f"Airflow has not loaded the DAG {SUBMIT_DAG}, which runs submitted jobs."
        return f"The DAG {SUBMIT_DAG}, which runs submitted jobs, is paused. Unpause it." if dag.is_paused else ""


def start(stored: StoredSubmission) -> None:
    """As its sender. It is stored by now, so if this fails the sweep starts it."""
    by = DagRunTriggeredByType.REST_API
    try:
        trigger_dag(
            SUBMIT_DAG, triggered_by=by, triggering_user_name=stored.sender, run_id=stored.own_run_id, conf=stored.conf
        )
    except (DagRunAlreadyExists, IntegrityError):
        log.debug("A repeat has started the run of submission %s.", stored.id)
    except Exception:
        log.exception("The run of submission %s is left to the sweep to start.", stored.id)


def stop(owner: Owner) -> None:
    """Mark the task as failed, as Airflow's own button does. It is then killed, and not retried."""
    names = owner.model_dump(include={"dag_id", "run_id", "task_id", "map_index"})
    with create_session() as session:
        task = session.scalar(select(TaskInstance).filter_by(**names).with_for_update(of=TaskInstance))
        if task is not None and task.state not in State.finished:
            task.set_state(TaskInstanceState.FAILED, session=session)
