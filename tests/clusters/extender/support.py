"""Nodes, pods and signals as a cluster shows them, and the command as a process."""

import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from testkit.tools import wait_for

REGION = "topology.kubernetes.io/region"
SLACKWATER = Path(sys.executable).with_name("slackwater")


def node(name, region=None, gpus=8, labels=None, annotations=None, **spec):
    labels = ({REGION: region} if region else {}) | (labels or {})
    metadata = {"name": name, "labels": labels, "annotations": annotations or {}, "resourceVersion": "1"}
    return {"metadata": metadata, "spec": spec, "status": {"allocatable": {"cpu": "8", "nvidia.com/gpu": str(gpus)}}}


def pod(annotations=None, gpus=1, **metadata):
    container = {"name": "main", "image": "none", "resources": {"limits": {"nvidia.com/gpu": str(gpus)}}}
    return {"metadata": {"name": "pod", "annotations": annotations, **metadata}, "spec": {"containers": [container]}}


def signal(name, **spec):
    return {"metadata": {"name": name, "resourceVersion": "1"}, "spec": spec}


@contextmanager
def extender(kubeconfig, log, port=0):
    """Gives the process and its URL."""
    with log.open("w") as output:
        process = subprocess.Popen(
            [SLACKWATER, "extender", "--kubeconfig", kubeconfig, f"--port={port}"], stderr=output
        )

    def listening():
        assert process.poll() is None, log.read_text()
        return re.search(r"on 127\.0\.0\.1, port (\d+)\.", log.read_text())

    try:
        yield process, f"http://127.0.0.1:{wait_for(listening, 'the extender to listen')[1]}"
    finally:
        process.kill()
        process.wait()
