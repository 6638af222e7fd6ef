"""The cgroups of one run. The kubelets see them as the root, so they can touch no others."""

import contextlib
import os
import signal
from pathlib import Path

from testkit.tools import wait_for

ROOT = Path("/sys/fs/cgroup")


def folders_for(name):
    """Where a run called `name` keeps its cgroups: one folder for each hierarchy."""
    if (ROOT / "cgroup.controllers").exists():
        # Under v2, a cgroup that holds processes, as ours does, cannot hand controllers to a child.
        return [ROOT / name]
    folders = []
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, current = line.split(":", 2)
        hierarchy = ROOT / (controllers.removeprefix("name=") or "unified")
        if hierarchy.is_dir():
            # A container without a cgroup namespace has its own cgroup mounted as the root.
            parent = hierarchy / current.lstrip("/")
            folders.append((parent if parent.is_dir() else hierarchy) / name)
    return folders


def create_and_join(folders):
    for folder in folders:
        folder.mkdir()
        if (folder / "tasks").exists() and (folder / "cpuset.cpus").exists():  # a v1 cpuset starts empty
            for name in ("cpuset.cpus", "cpuset.mems"):
                (folder / name).write_text((folder.parent / name).read_text())
        (folder / "cgroup.procs").write_text("0")


def remove(folders):
    """Ends whatever still runs in the cgroups, and removes them."""
    wait_for(lambda: all([_try_remove(folder) for folder in folders]), "the cgroups to empty", timeout=30)  # noqa: C419


def _try_remove(folder):
    for name, _, _ in os.walk(folder, topdown=False):
        group = Path(name)
        with contextlib.suppress(OSError):
            if (group / "freezer.state").exists():  # a frozen process cannot die
                (group / "freezer.state").write_text("THAWED")
            for pid in map(int, (group / "cgroup.procs").read_text().split()):
                if pid > 0:
                    os.kill(pid, signal.SIGKILL)
            group.rmdir()
    return not folder.exists()
