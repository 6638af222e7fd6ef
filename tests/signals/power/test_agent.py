"""No GPU is involved: NVML is either the real library without a driver, or a fake."""

import re
import subprocess
import sys
from types import SimpleNamespace

import pynvml
import pytest
import requests

from slackwater.clusters.agent import PowerAgent
from slackwater.signals.power.readings import CPU_ENERGY, GPU_ENERGY, GPU_POWER, SENSOR_STATE
from tests.signals.power.machine import running_agent, write_zone


def values(agent, name):
    return [sample.value for family in agent.collect() for sample in family.samples if sample.name == name]


def states(agent):
    found = (sample.labels for family in agent.collect() for sample in family.samples if sample.name == SENSOR_STATE)
    return {labels["sensor"]: labels["state"] for labels in found}


@pytest.fixture
def card(monkeypatch):
    card = SimpleNamespace(driver=1, milliwatts=200_000, millijoules=9_000_000, load=SimpleNamespace(gpu=80))

    def reading(name, error):
        def read(*_):
            if (value := getattr(card, name)) is None:
                raise pynvml.NVMLError(error)
            return value

        return read

    for call, name in {"PowerUsage": "milliwatts", "TotalEnergyConsumption": "millijoules"}.items():
        monkeypatch.setattr(pynvml, f"nvmlDeviceGet{call}", reading(name, pynvml.NVML_ERROR_NOT_SUPPORTED))
    for call in ("Init", "Shutdown", "DeviceGetCount", "DeviceGetHandleByIndex"):
        monkeypatch.setattr(pynvml, f"nvml{call}", reading("driver", pynvml.NVML_ERROR_DRIVER_NOT_LOADED))
    for call, value in {"UUID": "GPU-0", "Name": "NVIDIA L4", "UtilizationRates": card.load}.items():
        monkeypatch.setattr(pynvml, f"nvmlDeviceGet{call}", lambda _, value=value: value)
    return card


def test_gpu_energy_follows_the_card_and_keeps_rising_across_a_driver_reload(card, tmp_path):
    agent, seen = PowerAgent("n", tmp_path), []
    for now, card.driver, card.millijoules in ((0, 1, 9e6), (5, 1, 10.5e6), (10, None, 0), (15, 1, 1e5), (20, 1, 6e5)):
        agent.sample(now)
        seen.append((states(agent)["nvml"], *values(agent, GPU_ENERGY)))
    assert seen == [("ok", 0), ("ok", 1500), ("absent",), ("ok", 1500 + 10 * 200), ("ok", 4000)]
    assert values(agent, GPU_POWER) == [200]


def test_a_card_without_a_counter_is_sampled_and_one_without_any_sensor_is_not_zero(card, tmp_path):
    agent, card.millijoules = PowerAgent("n", tmp_path), None
    for now, card.milliwatts in ((0, 100_000), (5, 300_000)):
        agent.sample(now)
    assert values(agent, GPU_ENERGY) == [1000]
    card.milliwatts = None
    agent.sample(10)
    assert values(agent, GPU_ENERGY) == values(agent, GPU_POWER) == []


def test_a_rapl_wrap_adds_the_range_and_a_reset_does_not(card, tmp_path):
    agent, seen = PowerAgent("n", tmp_path), []
    for now, joules in enumerate((261_900, 100, 300, 50)):
        write_zone(tmp_path / "intel-rapl:0", "package-0", joules)
        agent.sample(now)
        seen += values(agent, CPU_ENERGY)
    assert seen == [0, 200, 400, 450]


def test_only_rapl_zones_that_add_up_are_read(card, tmp_path):
    zones = {"0": "package-0", "0/intel-rapl:0:0": "core", "0/intel-rapl:0:1": "dram", "1": "psys"}
    for path, name in zones.items():
        write_zone(tmp_path / f"intel-rapl/intel-rapl:{path}", name, 5)
    (agent := PowerAgent("n", tmp_path)).sample(0)
    assert [sample.labels["name"] for sample in agent.collect()[-1].samples] == ["package-0", "dram"]


def test_a_rapl_file_that_makes_no_sense_is_a_state(card, tmp_path):
    write_zone(tmp_path / "intel-rapl:0", "package-0", 5)
    (tmp_path / "intel-rapl:0/energy_uj").write_text("")
    (agent := PowerAgent("n", tmp_path)).sample(0)
    assert states(agent) == {"nvml": "ok", "rapl": "failed"}


def test_the_command_serves_on_loopback_with_no_sensors_and_light_imports_and_stops_cleanly(tmp_path):
    with running_agent(tmp_path, "-X", "importtime") as (process, address, log):
        page = requests.get(f"http://{address}/metrics", timeout=30).text
        command = [sys.executable, "-c", "from slackwater.cli import main; main()", "agent", "--port"]
        second = subprocess.run([*command, address.split(":")[1]], capture_output=True, text=True, timeout=60)
    assert address.startswith("127.0.0.1:")
    assert 'slackwater_sensor_state{node="n",sensor="rapl",state="absent"} 1.0' in page
    assert ('sensor="nvml",state="ok"' in page) == ("slackwater_gpu_power_watts{" in page)
    assert re.search("nvml is (ok|absent)", log)
    assert re.search(r"\| +prometheus_client$", log, re.M)
    assert not re.search(r"\| +(pandas|numpy|airflow|sqlalchemy)$", log, re.M)
    assert process.returncode == 0
    assert (second.returncode, "Traceback" in second.stderr) == (1, False)
    assert "error: Cannot listen on 127.0.0.1" in second.stderr
