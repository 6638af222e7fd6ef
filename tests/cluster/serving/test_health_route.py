"""`slackwater health` for both clusters, each with the rights that are shipped for it."""

import json
import sys
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import urllib3
import yaml

from slackwater.clusters.manifests.energy_signal import energy_signal_crd
from slackwater.clusters.manifests.rights import HEALTH_ACCOUNT
from slackwater.common.times import utcnow
from slackwater.config import load_fleet
from slackwater.kube.energy_signals import EnergySignal
from slackwater.kube.objects import ENERGY_SIGNAL
from testkit.projects import site
from testkit.tools import wait_for
from tests.cluster.harness.access import shipped_accounts
from tests.cluster.harness.processes import Processes
from tests.cluster.serving.gateway import free_port


def test_a_stressed_site_is_degraded_only_while_the_other_serves(clusters, deploy, tmp_path):
    chat, ports = deploy(routed=False, wait=False), {name: free_port() for name in clusters}
    sites = [site(name, health_url=f"http://127.0.0.1:{port}") for name, port in ports.items()]
    (path := tmp_path / "fleet.yaml").write_text(
        yaml.safe_dump({"version": 1, "sites": sites, "endpoints": [chat.entry()]})
    )

    def status(name, route):
        with suppress(urllib3.exceptions.HTTPError):
            reply = urllib3.request("GET", f"http://127.0.0.1:{ports[name]}{route}", timeout=30)
            return reply.status, reply.json().get("status")

    def expect(texas, virginia):
        wanted = [(200 if one == "ok" else 503, one) for one in (texas, virginia)]
        processes.wait_for(lambda: [status(name, f"/health/{chat.name}") for name in ports] == wanted, str(wanted))

    with ExitStack() as undo:
        processes = undo.enter_context(closing(Processes()))
        for name, region in clusters.items():
            api = chat.api[name]
            region.kubectl("apply", "-f", "-", stdin=json.dumps(energy_signal_crd()))
            wait_for(lambda api=api: api.snapshot(ENERGY_SIGNAL)[1], "EnergySignals to be served")
            for other, level in (("texas", "high"), ("virginia", "low")):
                spec = EnergySignal(site=other, stress_level=level, timestamp=utcnow()).spec()
                api.create(ENERGY_SIGNAL, {"metadata": {"name": other}, "spec": spec})
                undo.callback(api.delete, ENERGY_SIGNAL, other)
            kubeconfig = undo.enter_context(shipped_accounts(region, load_fleet(path)))(HEALTH_ACCOUNT)
            command = (Path(sys.executable).with_name("slackwater"), "health")
            processes.start(
                tmp_path / f"{name}.log", *command, site=name, fleet=path, kubeconfig=kubeconfig, port=ports[name]
            )

        expect("ok", "down")
        chat.scale("virginia", 1, wait=False)
        expect("degraded", "ok")
        assert [status("texas", route)[0] for route in ("/health", "/healthz", "/health/other")] == [503, 200, 404]

        # Only Virginia's own cluster has heard that its grid is stressed too.
        chat.api["virginia"].patch(ENERGY_SIGNAL, "virginia", {"spec": {"stressLevel": "high"}})
        expect("ok", "ok")
