"""The two ways to get the regions: start them inside the runner, or borrow clusters that the user names."""

import contextlib
import functools
import os
import secrets
import tempfile
from pathlib import Path

from testkit.tools import STATE_VARIABLE, FixtureError
from tests.cluster.harness import images
from tests.cluster.harness.control_plane import ControlPlane, add_address, start_etcd
from tests.cluster.harness.node import Node
from tests.cluster.harness.processes import Processes
from tests.cluster.harness.region import REGIONS, Region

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
        planes, nodes = {}, {}
        for index, name in enumerate(REGIONS, start=1):
            (folder / name).mkdir()
            planes[name] = ControlPlane(processes, folder / name, index, f"node-{name}")
            nodes[name] = Node(processes, folder / name, index, f"node-{name}")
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
        yield regions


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
