import json

from typer.testing import CliRunner

from slackwater.cli import app
from slackwater.config import load_fleet
from testkit.http import Response, serve
from testkit.tools import CHECKOUT


def test_a_drafted_site_can_be_pasted_into_the_shipped_fleet(tmp_path):
    labels = {"nvidia.com/gpu.product": "NVIDIA-L4"}
    node = {"metadata": {"name": "a", "labels": labels}, "status": {"allocatable": {"nvidia.com/gpu": "4"}}}
    with serve(lambda _: Response({"items": [node, node], "metadata": {}})) as server:
        contexts = [{"name": name, "context": {"cluster": "a", "user": "a"}} for name in ("other", "Ohio")]
        kubeconfig = {"clusters": [{"name": "a", "cluster": {"server": server.url}}], "contexts": contexts}
        kubeconfig |= {"current-context": "other", "users": [{"name": "a", "user": {}}]}
        (tmp_path / "config").write_text(json.dumps(kubeconfig))
        result = CliRunner().invoke(app, ["draft-site", "--kubeconfig", str(tmp_path / "config"), "--context", "Ohio"])

    shipped = (CHECKOUT / "include/config/fleet.yaml").read_text()
    (tmp_path / "fleet.yaml").write_text(shipped.replace("\nsites:\n", f"\nsites:\n{result.stdout}"))
    (pool,) = load_fleet(tmp_path / "fleet.yaml").site("ohio").pools
    assert (pool.gpus, pool.gpus_per_node, pool.watts_per_gpu, pool.node_selector) == (8, 4, 72, labels)
