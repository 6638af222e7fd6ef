"""The GPUs that pods take on a node."""

import pytest

from slackwater.config import Site
from slackwater.kube.api import ClusterError
from slackwater.kube.claims import claims_of
from slackwater.kube.nodes import is_usable, pool_states

GPU = "nvidia.com/gpu"
POOL = {"name": "p", "gpu": "H100", "gpus": 8, "watts_per_gpu": 700, "purchase": "owned"}
NODE = {
    "metadata": {"name": "n"},
    "status": {"allocatable": {GPU: "8"}, "conditions": [{"type": "Ready", "status": "True"}]},
}


def pod(name, claim=None, template=None, gpus=0):
    claims = [{"name": "gpu"} | ({"resourceClaimName": claim} if claim else {"resourceClaimTemplateName": "t"})]
    spec = {"nodeName": "n", "containers": [{"resources": {"limits": {GPU: gpus}}}], "resourceClaims": claims}
    status = {"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": template}]} if template else {}
    return {"metadata": {"name": name, "namespace": "ml"}, "spec": spec, "status": status}


def claim(name, *devices, driver="gpu.nvidia.com", **more):
    results = [{"driver": driver, "pool": "n", "device": f"gpu-{one}", **more} for one in devices]
    return {"metadata": {"name": name, "namespace": "ml"}, "status": {"allocation": {"devices": {"results": results}}}}


@pytest.mark.parametrize(
    ("pods", "claims", "taken"),
    [
        ([pod("a", "c"), pod("b", template="b-x")], [claim("c", 0, 1), claim("b-x", 2, 3, 4)], 5),
        ([pod("a", "c"), pod("b", "c")], [claim("c", 0, 1)], 2),
        ([pod("a", "c", gpus=4)], [claim("c", 0, driver="compute-domain.nvidia.com")], 4),
        ([pod("a", "c")], [claim("c", 0, 1, adminAccess=True)], 0),
        ([pod("a", "c"), pod("b", "c"), pod("d"), pod("e", "f", gpus=2)], [], 4),
    ],
    ids=["named and templated", "shared", "no GPU", "monitoring", "unread"],
)
def test_claimed_gpus_are_taken(pods, claims, taken):
    site = Site(name="s", energy="included", pools=[POOL])
    assert pool_states(site, [NODE], pods, (), claims=claims)["p"].nodes[0].foreign == taken


def test_the_sweep_goes_on_without_the_right_to_list_claims(caplog):
    class Refusing:
        def list(self, kind):
            raise ClusterError("Forbidden", 403)

    assert (claims_of(Refusing(), [{"spec": {}}]), caplog.text) == ([], "")
    assert claims_of(Refusing(), [pod("a", "c")]) == []
    assert "may not be listed" in caplog.text


@pytest.mark.parametrize(("key", "usable"), [(GPU, True), ("aws-node-termination-handler/spot-itn", False)])
def test_a_node_that_is_leaving_is_not_usable(key, usable):
    assert is_usable(NODE | {"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}}) is usable
