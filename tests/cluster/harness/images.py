"""Builds container images from programs on this machine, as archives that containerd imports."""

import hashlib
import io
import json
import os
import platform
import re
import sys
import sysconfig
import tarfile
from pathlib import Path

from testkit.tools import CHECKOUT, TOOLS, run, tool

PAUSE = "localhost/pause:test"
SHELL = "localhost/shell:test"
SLACKWATER = "localhost/slackwater:test"

# Copying these into an image would take a gigabyte for each node. The nodes' runtime mounts them read-only
# below PYTHON_HOME in every container instead, so a pod needs no volume and always runs the current code.
PYTHON_HOME = "/opt/slackwater"
STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
PYTHON_FOLDERS = {
    f"{sys.platlibdir}/{STANDARD_LIBRARY.name}": STANDARD_LIBRARY,
    "packages": Path(sysconfig.get_path("purelib")),
    "include": CHECKOUT / "include",
    "plugins": CHECKOUT / "plugins",
}

# Compiled wheels may count on these, whether or not the interpreter needs them.
WHEEL_LIBRARIES = ("libgcc_s.so.1", "libstdc++.so.6", "librt.so.1", "libpthread.so.0", "libdl.so.2", "libutil.so.1")

COMMAND = """#!/bin/python
import sys
from slackwater.cli import main
sys.exit(main())
"""


def write_pause(archive):
    _write(archive, PAUSE, {"bin/sleep": tool("busybox")}, {}, {"Cmd": ["/bin/sleep", str(2**31 - 1)]})


def write_shell(archive):
    _write(archive, SHELL, _shell_files(), _shell_links(), {"Env": ["PATH=/bin"], "Cmd": ["sh"]})


def write_slackwater(archive):
    interpreter = Path(sys.executable).resolve()
    files = _shell_files() | _libraries(interpreter, *STANDARD_LIBRARY.glob("lib-dynload/*.so"))
    system = files["lib/libc.so.6"].parent
    files |= {f"lib/{name}": system / name for name in WHEEL_LIBRARIES if (system / name).exists()}
    files |= {"bin/python": interpreter, "bin/slackwater": COMMAND.encode()}
    files["bin/bash"] = b'#!/bin/sh\nexec sh "$@"\n'  # For the command of a decorated function.
    environment = [
        "PATH=/bin",
        f"PYTHONHOME={PYTHON_HOME}",
        f"PYTHONPATH={PYTHON_HOME}/include:{PYTHON_HOME}/plugins:{PYTHON_HOME}/packages",
        "PYTHONUNBUFFERED=1",
        "LANG=C.UTF-8",
    ]
    links = _shell_links() | {"bin/python3": "python"}
    _write(archive, SLACKWATER, files, links, {"Env": environment, "Entrypoint": ["slackwater"]})


def write_program(archive, name, program, files=None):
    """A shell and the program's system libraries. The program itself is among `files`, or is mounted by the pod."""
    libraries = {path: source for path, source in _libraries(program).items() if TOOLS not in source.resolve().parents}
    config = {"Env": ["PATH=/bin"], "Entrypoint": [str(program)]}
    _write(archive, name, _shell_files() | libraries | (files or {}), _shell_links(), config)


def _shell_files():
    # Airflow stops its XCom sidecar with pgrep, which Debian's busybox lacks.
    return _libraries(tool("pgrep")) | {
        "bin/busybox": tool("busybox"),
        "bin/pgrep": tool("pgrep"),
        "etc/passwd": b"root:x:0:0::/tmp:/bin/sh\nnobody:x:65534:65534::/tmp:/bin/sh\n",
    }


def _shell_links():
    applets = set(run(tool("busybox"), "--list").split()) - {"busybox", "pgrep"}
    return {f"bin/{name}": "busybox" for name in sorted(applets)} | {"usr/bin": "../bin"}


def _libraries(*programs):
    """The shared libraries and the loader that the programs need, by their paths in an image."""
    unpacked = [str(folder) for folder in (TOOLS / "debian").glob("**/lib/*-linux-gnu")]
    search = ":".join(filter(None, [*unpacked, os.environ.get("LD_LIBRARY_PATH")]))
    listing = run("ldd", *programs, env={**os.environ, "LD_LIBRARY_PATH": search})
    found = {f"lib/{Path(name).name}": Path(path) for name, path in re.findall(r"\t(\S+) => (/.+) \(0x", listing)}
    return found | {path.lstrip("/"): Path(path) for path in re.findall(r"\t(/\S+) \(0x", listing)}


def _write(archive, name, files, links, config):
    layer = _tar(files, links, writable=["tmp"])
    description = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "os": "linux",
        "config": config,
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]
    documents = {"config.json": json.dumps(description).encode(), "manifest.json": json.dumps(manifest).encode()}
    archive.write_bytes(_tar({"layer.tar": layer, **documents}, {}))


def _tar(files, links, writable=()):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name in sorted({str(Path(name).parent) for name in [*files, *links]} - {"."} | set(writable)):
            tar.addfile(_entry(name, type=tarfile.DIRTYPE, mode=0o1777 if name in writable else 0o755))
        for name, source in files.items():
            content = source if isinstance(source, bytes) else source.read_bytes()
            tar.addfile(_entry(name, size=len(content), mode=0o755), io.BytesIO(content))
        for name, target in links.items():
            tar.addfile(_entry(name, type=tarfile.SYMTYPE, linkname=target))
    return buffer.getvalue()


def _entry(name, **fields):
    entry = tarfile.TarInfo(name)
    for field, value in fields.items():
        setattr(entry, field, value)
    return entry
