"""Keeps every test away from the developer's own Airflow, clusters and cloud."""

import atexit
import gc
import os
import shutil
import signal
import tempfile

import pytest

from testkit.postgres import postgres_server, postgres_url  # noqa: F401
from testkit.statements import shared_statements  # noqa: F401

for name in [name for name in os.environ if name.startswith(("AIRFLOW", "SLACKWATER_HOME", "SLACKWATER_STORE"))]:
    del os.environ[name]
os.environ.pop("KUBECONFIG", None)
os.environ |= {
    "AIRFLOW_HOME": tempfile.mkdtemp(prefix="airflow-"),
    "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
    "AIRFLOW__SLACKWATER__MIN_DEFER_SECONDS": "0",
    "AIRFLOW__SLACKWATER__POLL_SECONDS": "0.05",
    "AWS_EC2_METADATA_DISABLED": "true",
    "OPENBLAS_NUM_THREADS": "1",  # The tests run side by side, and idle BLAS threads spin.
}
# A shell starts a background job with SIGINT ignored, which the processes that tests interrupt would inherit.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)
gc.set_threshold(50_000)  # With Airflow and pandas imported, a full collection takes long.
atexit.register(shutil.rmtree, os.environ["AIRFLOW_HOME"], ignore_errors=True)


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.cluster)])
def store_url(request, tmp_path):
    """An empty store on each database."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'slackwater.db'}"
    return request.getfixturevalue("postgres_url")
