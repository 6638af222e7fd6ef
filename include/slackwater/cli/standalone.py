"""`slackwater standalone`."""

import os
import time
from contextlib import suppress

from slackwater.cli.options import Home, Port
from slackwater.cli.settings import load_settings
from slackwater.common.settings import sqlite_url
from slackwater.errors import InputError

_PASSED_ON = ("AIRFLOW_CONN_", "AIRFLOW_VAR_", "KUBECONFIG")


def standalone(home: Home = None, port: Port = None) -> None:
    """Run a project on a local Airflow, for a trial. It uses SQLite, and listens on loopback only.

    Airflow keeps its files in the project's `airflow` folder, and the four required DAGs are unpaused.
    """
    from slackwater.cli.demo.airflow import REQUIRED_DAGS, LocalAirflow, choose_port, exclusive, interruptible
    from slackwater.config import load_fleet, load_policy

    settings = load_settings(home)
    load_policy(settings.policy_path, load_fleet(settings.fleet_path))
    if settings.store_url != sqlite_url(settings.home / "slackwater.db"):
        raise InputError(
            "Another store is set for this project. A second Airflow on it would cancel the first one's jobs. "
            "Unset SLACKWATER_STORE_URL and Airflow's [slackwater] store options for the trial."
        )
    if missing := [name for name in REQUIRED_DAGS if not (settings.home / "dags" / f"{name}.py").exists()]:
        raise InputError(f"{settings.home / 'dags'} lacks {missing[0]}.py, which `slackwater init` writes.")
    own = {name: value for name, value in os.environ.items() if name.startswith(_PASSED_ON)}
    own["AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL"] = "60"
    airflow = LocalAirflow(settings.home, choose_port(port), own)
    with exclusive(airflow.home), interruptible(), airflow, suppress(KeyboardInterrupt):
        print(f"Starting Airflow in {airflow.home} ...", flush=True)
        airflow.start()
        airflow.wait_for_dags(set(REQUIRED_DAGS))
        for dag_id in REQUIRED_DAGS:
            airflow.unpause(dag_id)
        print(airflow.greeting, "Press Ctrl-C to stop.", sep="\n", flush=True)
        while True:
            airflow.check()
            time.sleep(1)
