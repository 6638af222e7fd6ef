from types import SimpleNamespace

import pytest

from slackwater.cli.doctor.capacity import check_pools
from slackwater.config import Site
from testkit.projects import site


def node(name, ready="True"):
    status = {"allocatable": {"nvidia.com/gpu": "4"}, "conditions": [{"type": "Ready", "status": ready}]}
    return {"metadata": {"name": name, "labels": {"gpu": "h100"}}, "status": status}


@pytest.mark.parametrize(
    ("pool", "expected"),
    [
        ({"gpus": 4}, ("ok", "")),
        ({"gpus": 8}, ("note", "pool-short-of-nodes")),
        ({"node_selector": {"gpu": "H100"}}, ("problem", "pool-has-no-nodes")),
        ({"node_selector": {"gpu": "H100"}, "autoscaled": True}, ("ok", "")),
    ],
)
def test_a_pool_is_held_against_the_nodes_that_its_selector_picks(pool, expected):
    cluster = SimpleNamespace(list=lambda kind: [node("up"), node("down", ready="False")])
    (found,) = check_pools(Site.model_validate(site("texas", pool=pool)), cluster)
    assert (found.level, found.name or "") == expected
