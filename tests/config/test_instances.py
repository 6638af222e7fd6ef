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


@pytest.mark.parametrize(
    ("name", "hardware"),
    [
        ("p4d.24xlarge", ("A100", 8, 40, 400)),
        ("p4de.24xlarge", ("A100", 8, 80, 400)),
        ("g6f.2xlarge", ("L4-1of4", 1, 6, 18)),
        ("a3-ultragpu-8g", ("H200", 8, 141, 700)),
        ("Standard_NC80adis_H100_v5", ("H100-NVL", 2, 94, 400)),
    ],
)
def test_the_catalogue_needs_no_file(write, tmp_path, name, hardware):
    (tmp_path / "instances.yaml").unlink()
    pool = only_pool(write(f"instance: {name}, purchase: on-demand"))
    assert (pool.gpu, pool.gpus_per_node, pool.gpu_memory_gb, pool.watts_per_gpu) == hardware


def test_the_file_changes_a_listed_type_and_adds_others(write, tmp_path):
    assert only_pool(write("instance: dgx-h100, purchase: owned")).gpus_per_node == 8
    (tmp_path / "instances.yaml").write_text("version: 1\ninstances:\n  p5.48xlarge: {usd_per_hour: 40}\n")
    pool = only_pool(write("instance: p5.48xlarge, purchase: on-demand"))
    assert (pool.usd_per_gpu_hour, pool.watts_per_gpu) == (5, 700)


def test_a_type_without_a_list_price_is_not_free(write):
    with pytest.raises(InputError, match="usd_per_gpu_hour: is required"):
        load_fleet(write("instance: p6e-gb200.36xlarge, purchase: on-demand"))


def test_a_mistake_in_an_instance_names_its_line(write, tmp_path):
    (tmp_path / "instances.yaml").write_text("version: 1\ninstances:\n  g5.xlarge:\n    vcpu: 4\n")
    with pytest.raises(InputError, match=r"line 4: instances.g5.xlarge.vcpu: .*Did you mean 'vcpus'"):
        load_fleet(write("instance: g5.xlarge, purchase: owned"))
