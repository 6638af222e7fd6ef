"""Runs a real controller beside a test cluster. Its variable names a folder with the program and its `config/`."""

import base64
import json
import os
import shutil
import socket
from contextlib import closing, contextmanager
from pathlib import Path

import yaml

from slackwater.kube.objects import Kind
from tests.cluster.crds import create_crds
from tests.cluster.harness.processes import Processes

KUEUE_VARIABLE, JOBSET_VARIABLE = "SLACKWATER_TEST_KUEUE", "SLACKWATER_TEST_JOBSET"
_SERVED = ("-batch-v1-job", "--v1-pod", "-kueue-x-k8s-io-", "-jobset-x-k8s-io-")
# Kueue reads its certificate for metrics from a fixed path, so it gets an /etc of its own.
_WITH_CERTIFICATE = (
    'mount -n -t tmpfs tmpfs /etc && mkdir -p /etc/kueue/metrics && cp -r "$0" /etc/kueue/metrics/certs && exec "$@"'
)


def folder_of(variable):
    return Path(os.environ[variable]) if os.environ.get(variable) else None


class Webhooks:
    """Where a controller serves its webhooks: on the API server's address, with the API server's certificate."""

    def __init__(self, region, name, port):
        self.region, self.name, self.port, plane = region, name, port, region.kubeconfig.parent
        self.host = region.cluster().client.configuration.host.removeprefix("https://").partition(":")[0]
        self.certificates, self._authority = plane / f"{name}-certificates", (plane / "ca.crt").read_bytes()
        self.certificates.mkdir(exist_ok=True)
        for suffix in ("crt", "key"):
            shutil.copy(plane / f"server.{suffix}", self.certificates / f"tls.{suffix}")

    def is_up(self):
        with closing(socket.socket()) as probe:
            return probe.connect_ex((self.host, self.port)) == 0

    @contextmanager
    def registered(self, kind, hooks):
        """`hooks` are the webhooks by their paths. They apply to the tests' namespace alone."""
        here = {"matchLabels": {"kubernetes.io/metadata.name": self.region.namespace}}
        trust = {"caBundle": base64.b64encode(self._authority).decode()}
        listed = [
            hook
            | {"namespaceSelector": here, "clientConfig": trust | {"url": f"https://{self.host}:{self.port}{path}"}}
            for path, hook in hooks.items()
        ]
        resource, cluster = Kind("admissionregistration.k8s.io/v1", kind, f"{kind.lower()}s"), self.region.cluster()
        cluster.create(resource, {"metadata": {"name": self.name}, "webhooks": listed})
        try:
            yield
        finally:
            cluster.delete(resource, self.name)


@contextmanager
def _controller(region, name, folder, port, settings, served):
    create_crds(region, (folder / "config/components/crd/bases").glob("*.yaml"))
    hooks, plane = Webhooks(region, name, port), region.kubeconfig.parent
    shipped = yaml.safe_load((folder / "config/components/manager/controller_manager_config.yaml").read_text())
    shipped |= {
        "health": {"healthProbeBindAddress": f"127.0.0.1:{port + 1}"},
        "metrics": {"bindAddress": "0"},
        "webhook": {"host": hooks.host, "port": port, "certDir": str(hooks.certificates)},
        "leaderElection": {"leaderElect": False},
        "internalCertManagement": {"enable": False},
    }
    (plane / f"{name}.json").write_text(json.dumps(shipped | settings))
    mutating, validating = (
        (
            one["kind"],
            {path: hook for hook in one["webhooks"] if served(path := hook["clientConfig"]["service"]["path"])},
        )
        for one in yaml.safe_load_all((folder / "config/components/webhook/manifests.yaml").read_text())
        if one
    )
    with closing(Processes()) as processes:
        command = ("unshare", "--mount", "sh", "-c", _WITH_CERTIFICATE, hooks.certificates, folder / name)
        processes.start(plane / f"{name}.log", *command, kubeconfig=region.kubeconfig, config=f"{name}.json")
        processes.wait_for(hooks.is_up, name)
        with hooks.registered(*mutating), hooks.registered(*validating):
            yield


def real_kueue(region):
    """With its shipped settings, but without its visibility server, which needs to run in the cluster."""
    settings = {"featureGates": {"VisibilityOnDemand": False}}
    return _controller(
        region, "kueue", folder_of(KUEUE_VARIABLE), 9443, settings, lambda path: any(one in path for one in _SERVED)
    )


def real_jobset(region):
    return _controller(region, "jobset", folder_of(JOBSET_VARIABLE), 9445, {}, lambda path: "jobset" in path)
