"""The page's addresses, and the button that leads from a task to its job."""

from typing import TYPE_CHECKING
from urllib.parse import urlencode, urlsplit

from airflow.sdk import BaseOperatorLink, conf

if TYPE_CHECKING:
    from airflow.sdk import BaseOperator
    from airflow.sdk.types import TaskInstanceKey

NAME = "slackwater"
PREFIX = f"/{NAME}"


def airflow_path() -> str:
    """Where Airflow is on its host, with no closing slash."""
    return urlsplit(conf.get("api", "base_url", fallback="") or "").path.rstrip("/")


def page_path() -> str:
    """The path of Slackwater's page, without Airflow's navigation around it."""
    return f"{airflow_path()}{PREFIX}/"


class WhyLink(BaseOperatorLink):
    """Links a task to its job's page by task instance, so that it needs no store and survives a clear."""

    name = "Why here, why then"

    def get_link(self, operator: "BaseOperator", *, ti_key: "TaskInstanceKey") -> str:
        index = -1 if ti_key.map_index is None else ti_key.map_index
        task = {"dag_id": ti_key.dag_id, "run_id": ti_key.run_id, "task_id": ti_key.task_id, "map_index": index}
        # Airflow opens in its frame whatever follows the plugin's own path.
        return f"{airflow_path()}/plugin/{NAME}{page_path()}#/task?{urlencode(task)}"
