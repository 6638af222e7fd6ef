"""The two ways to get the regions: start them inside the runner, or borrow clusters that the user names."""

import contextlib
import functools
import itertools
import os
import secrets
import shutil
import tempfile
from pathlib import Path

from testkit.tools import STATE_VARIABLE, FixtureError
from tests.cluster.harness import images
from tests.cluster.harness.control_plane import ControlPlane, add_address, start_etcd
from tests.cluster.harness.dns import serve_dns
from tests.cluster.harness.node import Node
from tests.cluster.harness.processes import Processes
from tests.cluster.harness.region import GPU, GPUS_PER_NODE, REGION_LABEL, REGIONS, Region

KUBECONFIGS_VARIABLE = "SLACKWATER_TEST_KUBECONFIGS"
HOST_ADDRESS = "10.200.0.100"


def open_clusters():
    """A context manager that gives the regions by name."""
    if os.environ.get(KUBECONFIGS_VARIABLE):
        return borrow_clusters(os.environ)
    if os.environ.get(STATE_VARIABLE):
        return start_clusters(Path(os.environ[STATE_VARIABLE]))
    raise FixtureError(
        f"These tests need clusters. Run `python -m tests.cluster.harness pytest ...`, or set {KUBECONFIGS_VARIABLE}."
    )


@contextlib.contextmanager
def start_clusters(state):
    folder = Path(tempfile.mkdtemp(prefix="clusters-", dir=state))
    with contextlib.closing(Processes()) as processes, contextlib.ExitStack() as undo:
        add_address(HOST_ADDRESS)
        start_etcd(processes, folder)
        planes, nodes, numbers = {}, {}, itertools.count(len(REGIONS) + 1)
        for index, name in enumerate(REGIONS, start=1):
            (folder / name).mkdir()
            planes[name] = ControlPlane(processes, folder / name, index, f"node-{name}")
            nodes[name] = Node(processes, folder / name, index, f"node-{name}", planes[name].dns_address)
            planes[name].start_api_server()
        for name in REGIONS:
            planes[name].start_controllers()
            nodes[name].start()

        def load(write):
            archive = folder / "image.tar"
            write(archive)
            for node in nodes.values():
                node.load(archive)
            archive.unlink()

        @functools.cache
        def slackwater_image():
            load(images.write_slackwater)
            return images.SLACKWATER

        load(images.write_pause)
        load(images.write_shell)
        kubeconfigs = [plane.kubeconfig for plane in planes.values()]
        regions = _regions(kubeconfigs, folder, images.SHELL, slackwater_image, HOST_ADDRESS)
        for region in regions.values():
            processes.wait_for(region.usable_nodes, f"the node of {region.name}")
            region.prepare(undo)
            undo.enter_context(serve_dns(region.cluster(), planes[region.name].dns_address))
            region.real_node = functools.partial(_real_node, region, planes[region.name].dns_address, numbers)
        yield regions


@contextlib.contextmanager
def _real_node(region, dns, numbers):
    """A node with a kubelet, the usual GPUs and the shell image. Gives its name, and a function that kills it."""
    number = next(numbers)
    name, folder = f"node-{number}", region.kubeconfig.parents[1] / str(number)
    folder.mkdir()
    for file in ("ca.crt", "server.crt", "server.key"):
        shutil.copy(region.kubeconfig.with_name(file), folder)
    shutil.copy(region.kubeconfig, folder / "kubelet.kubeconfig")
    with contextlib.ExitStack() as undo:
        undo.callback(region.forget_node, name)
        processes = undo.enter_context(contextlib.closing(Processes()))
        node = Node(processes, folder, number, name, dns)
        node.start()
        for write in (images.write_pause, images.write_shell):
            write(folder / "image.tar")
            node.load(folder / "image.tar")
        processes.wait_for(lambda: name in [one.metadata.name for one in region.usable_nodes()], name)
        gpus = {GPU: str(GPUS_PER_NODE)}
        region.core.patch_node_status(name, {"status": {"capacity": gpus, "allocatable": gpus}})
        region.core.patch_node(name, {"metadata": {"labels": {REGION_LABEL: region.name}}})
        yield name, processes.close


@contextlib.contextmanager
def borrow_clusters(environment):
    def required(variable):
        if not environment.get(variable):
            raise FixtureError(f"With {KUBECONFIGS_VARIABLE}, set {variable} to an image that both clusters can run.")
        return environment[variable]

    kubeconfigs = [Path(path).resolve() for path in environment[KUBECONFIGS_VARIABLE].split(os.pathsep)]
    if len(kubeconfigs) != len(REGIONS) or len(set(kubeconfigs)) != len(REGIONS):
        raise FixtureError(f"{KUBECONFIGS_VARIABLE} must name two different files, as first{os.pathsep}second.")
    for path in kubeconfigs:
        if not path.is_file():
            raise FixtureError(f"{KUBECONFIGS_VARIABLE} names {path}, which is not a file.")
    with tempfile.TemporaryDirectory(prefix="slackwater-access-") as folder, contextlib.ExitStack() as undo:
        regions = _regions(
            kubeconfigs,
            Path(folder),
            required("SLACKWATER_TEST_SHELL_IMAGE"),
            functools.partial(required, "SLACKWATER_TEST_IMAGE"),
            environment.get("SLACKWATER_TEST_HOST_ADDRESS"),
        )
        for region in regions.values():
            region.prepare(undo)
        yield regions


def _regions(kubeconfigs, folder, shell_image, slackwater_image, host_address):
    namespace = f"slackwater-test-{secrets.token_hex(3)}"
    return {
        name: Region(
            name, path, folder / f"airflow-{name}.kubeconfig", namespace, shell_image, slackwater_image, host_address
        )
        for name, path in zip(REGIONS, kubeconfigs, strict=True)
    }
