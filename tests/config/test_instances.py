"""Pools that name an instance type."""

import shutil

import jsonschema
import pytest
import yaml

from slackwater.common.files import shipped_root
from slackwater.config import Fleet, load_fleet
from slackwater.errors import InputError
from slackwater.feeds.registry import FleetFeeds


@pytest.fixture
def write(tmp_path):
    shutil.copy(shipped_root() / "include/config/instances.yaml", tmp_path)

    def write(keys):
        path = tmp_path / "fleet.yaml"
        path.write_text(
            f"version: 1\nsites:\n- name: aws\n  energy: included\n  pools:\n  - {{name: p, gpus: 16, {keys}}}\n"
        )
        return path

    return write


def only_pool(path):
    return load_fleet(path).sites[0].pools[0]


def test_an_instance_fills_in_what_the_pool_does_not_state(write):
    path = write("instance: p5.48xlarge, purchase: on-demand, watts_per_gpu: 500")
    pool, fleet = only_pool(path), load_fleet(path)
    assert (pool.gpu, pool.gpus_per_node, pool.gpu_memory_gb, pool.memory_gb_per_node) == ("H100", 8, 80, 2048)
    assert (pool.watts_per_gpu, pool.usd_per_gpu_hour) == (500, 6.88)
    assert Fleet.model_validate_json(fleet.model_dump_json()) == fleet == FleetFeeds(path).fleet


def test_the_schema_takes_an_instance_in_place_of_the_hardware(write):
    schema = jsonschema.Draft202012Validator(Fleet.model_json_schema())
    assert schema.is_valid(yaml.safe_load(write("instance: g6.xlarge, purchase: owned").read_text()))
    assert not schema.is_valid(yaml.safe_load(write("purchase: owned").read_text()))


@pytest.mark.parametrize("purchase", ["owned", "spot, market: us-east-1a"])
def test_only_an_on_demand_pool_takes_the_list_price(write, purchase):
    assert only_pool(write(f"instance: g6.xlarge, purchase: {purchase}")).usd_per_gpu_hour == 0


def test_shares_split_the_instances_power_and_price(write):
    pool = only_pool(write("instance: g6.xlarge, purchase: on-demand, gpus_per_node: 4, gpu: L4/4, gpu_memory_gb: 6"))
    assert (pool.watts_per_gpu, pool.usd_per_gpu_hour, pool.gpu_memory_gb) == (18, 0.805 / 4, 6)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("instance: p5.48xlarg", r"instance: 'p5.48xlarg' is not in .*instances.yaml.*p5.48xlarge"),
        ("instance: g6.xlarge, gpus_per_node: 4", "instance: it has 1 GPUs.*the gpu_memory_gb of one share"),
        ("instance: g6.xlarge, gpus_per_node: many", "gpus_per_node: should be a valid integer"),
        ("gpu: L4, watts_per_gpu: 72, memory_gb_per_node: 16", "gpus_per_node: is required with memory_gb_per_node"),
    ],
)
def test_a_mistake_is_reported_with_its_line(write, keys, cause):
    with pytest.raises(InputError, match=rf"fleet.yaml, line 6: sites\[0\].pools\[0\].{cause}"):
        load_fleet(write(f"purchase: on-demand, {keys}"))


def test_the_file_of_instances_is_needed_only_by_a_pool_that_names_one(write, tmp_path):
    (tmp_path / "instances.yaml").unlink()
    assert only_pool(write("gpu: L4, watts_per_gpu: 72, purchase: owned")).instance is None
    with pytest.raises(InputError, match=r"line 6.*instances.yaml, which is missing"):
        load_fleet(write("instance: g6.xlarge, purchase: owned"))
