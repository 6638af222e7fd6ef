"""The readers' queries on a real Prometheus. The GPUs' series are generated."""

import json
import socket
import subprocess
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

import pytest
import requests
from sqlalchemy import func, select

from slackwater.cli.doctor.checks import examine
from slackwater.cli.doctor.context import CheckContext
from slackwater.feeds import FeedError
from slackwater.store.schema import pod_power
from testkit.tools import run, tool, wait_for
from tests.feeds.services import HOUR, MINUTE
from tests.signals.power.machine import running_agent, write_zone
from tests.signals.power.services import held_by
from tests.signals.power.test_readers import planned_watts

pytestmark = pytest.mark.cluster
END = datetime.now(UTC).replace(second=0, microsecond=0) - 4 * HOUR
POWER, LOAD = "DCGM_FI_DEV_POWER_USAGE", "DCGM_FI_DEV_GPU_UTIL"


def history():
    """45 minutes of scrapes 15 seconds apart, in OpenMetrics' format."""
    h100, node = {"modelName": "NVIDIA H100"}, {"node": "full", "model": "NVIDIA H100"}
    series = [
        (POWER, held_by("alone", UUID="a", **h100), lambda _: 300),
        (POWER, held_by("alone", UUID="a", job="second", **h100), lambda _: 300),
        (POWER, {"pod": "gone", "namespace": "batch", "UUID": "g", **h100}, lambda s: 90 if s <= 900 else None),
        *((POWER, held_by(pod, UUID="b", **h100), lambda _: 500) for pod in ("sliced-1", "sliced-2")),
        (POWER, held_by("mig", UUID="c", GPU_I_ID="1", GPU_I_PROFILE="3g.40gb", **h100), lambda _: 700),
        (POWER, {"UUID": "d", "modelName": 'Other "L4"'}, lambda _: 70),
        *((LOAD, {"UUID": card, **h100}, lambda _: 95) for card in "ab"),
        ("slackwater_gpu_energy_joules_total", {"uuid": "a", **node}, lambda s: 250 * (s if s <= 600 else s - 600)),
        ("slackwater_gpu_utilization_ratio", {"uuid": "a", **node}, lambda _: 0.9),
        *(("slackwater_cpu_energy_joules_total", {"zone": z, "node": "full"}, lambda s: 40 * s) for z in "01"),
    ]
    for name, labels, value in series:
        text = ",".join(f"{key}={json.dumps(label)}" for key, label in labels.items())
        for second in range(0, 2701, 15):
            if value(second) is not None:
                yield f"{name}{{{text}}} {value(second)} {END.timestamp() - 2700 + second}\n"
    yield "# EOF\n"


@contextmanager
def serving(folder, target):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        address = f"127.0.0.1:{spare.getsockname()[1]}"
    job = {"job_name": "agent", "scrape_interval": "1s", "static_configs": [{"targets": [target]}]}
    (folder / "config").write_text(json.dumps({"scrape_configs": [job]}))
    flags = ["--config.file=config", "--storage.tsdb.path=data", f"--web.listen-address={address}", "--log.level=error"]
    with subprocess.Popen([tool("prometheus"), *flags], cwd=folder) as process:
        try:
            yield f"http://{address}"
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prometheus")
    (folder / "history").write_text("".join(history()))
    run(tool("promtool"), "tsdb", "create-blocks-from", "openmetrics", folder / "history", folder / "data")
    write_zone(folder / "intel-rapl:0", "package-0", 5)
    with running_agent(folder) as (_, agent, _), serving(folder, agent) as url:

        def scraped():
            with suppress(requests.RequestException):
                query = {"query": "slackwater_cpu_energy_joules_total"}
                return requests.get(f"{url}/api/v1/query", query, timeout=10).json()["data"]["result"]

        wait_for(scraped, "Prometheus to scrape the agent")
        yield url


def read(project, kind, url, **options):
    project.services.now = END
    project.write(project.feed(kind, options={"base_url": url, **options}, conn_id=None))
    return project.ingest(kind)


def test_each_pod_gets_its_share_and_a_series_that_stops_is_not_carried_on(project, prometheus):
    assert read(project, "dcgm", prometheus, labels={"modelName": r".*H\d+"}) == 80
    query = select(pod_power.c.pod, func.avg(pod_power.c.watts), func.count()).group_by(pod_power.c.pod)
    with project.store.read() as tx:
        found = {pod: (round(watts), count) for pod, watts, count in tx.execute(query)}
    shared = {"sliced-1": (250, 80), "sliced-2": (250, 80), "mig": (300, 80)}
    assert found == {"alone": (300, 80), "gone": (90, 22), **shared}
    assert planned_watts(project) == [300]


def test_a_label_stays_text_and_a_bad_expression_gets_the_server_s_reason(project, prometheus):
    assert read(project, "dcgm", prometheus, labels={"modelName": 'Other "L4"'}) == 80
    with pytest.raises(FeedError, match=r"answered 400.*missing closing"):
        read(project, "dcgm", prometheus, labels={"modelName": "(H100"})


@pytest.mark.parametrize(("include_cpu", "watts"), [(False, 250), (True, 330)])
def test_the_agent_s_counters_give_watts_across_its_restart(project, prometheus, include_cpu, watts):
    assert read(project, "agent", prometheus, include_cpu=include_cpu) == 80
    assert planned_watts(project) == [watts]


def test_doctor_reports_the_sensors_of_a_real_agent(project, prometheus):
    project.write(project.feed("agent", options={"base_url": prometheus, "include_cpu": True}, conn_id=None))
    results = examine(CheckContext(project.settings, datetime.now(UTC) + MINUTE, project.credentials, project.clock))
    found = [result for result in results if result.subject == "feed agent"]
    assert not any(result.level == "problem" or "RAPL" in result.text for result in found)
    assert any("NVML is absent: 1." in result.text or "gpu_watts" in result.text for result in found)
