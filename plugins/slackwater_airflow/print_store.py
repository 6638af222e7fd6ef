"""For the `slackwater` command, which runs outside any task: prints the store's URL as Airflow resolves it."""

from airflow.models.connection import Connection
from airflow.sdk.exceptions import AirflowNotFoundException

from slackwater_airflow.execution.runtime import store_url

if __name__ == "__main__":
    try:
        line = f"store: {store_url(Connection.get_connection_from_secrets) or ''}"
    except AirflowNotFoundException as error:
        line = f"problem: {error}."
    # Past Airflow's wrappers of stdout, which would mask the password.
    with open(1, "w", closefd=False) as out:
        print(f"\n{line}", file=out)
