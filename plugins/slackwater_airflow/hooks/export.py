"""For `slackwater doctor`, which runs outside any task: prints the named connections as one line of JSON."""

import json
import sys


def main(conn_ids: list[str]) -> None:
    from airflow.models.connection import Connection
    from airflow.sdk.exceptions import AirflowNotFoundException

    found = {}
    for conn_id in conn_ids:
        try:
            connection = Connection.get_connection_from_secrets(conn_id)
        except AirflowNotFoundException:
            continue
        parts = {"login": connection.login, "password": connection.password, "extra": connection.extra}
        found[conn_id] = json.dumps(parts)
    # Past Airflow's wrappers of stdout, which would mask the passwords.
    with open(1, "w", closefd=False) as out:
        print(f"\nconnections: {json.dumps(found)}", file=out)


if __name__ == "__main__":
    main(sys.argv[1:])
