"""python -m tests.cluster.harness COMMAND...: runs COMMAND in namespaces of its own, and leaves nothing behind.

The runner forks the first process of a new PID namespace, which starts COMMAND. When that process ends, the kernel
ends every other one, and the mounts and network go with them. Only the cgroups and a small folder that lists them
need removing. A runner that is killed outright leaves those two to the next one.
"""

import contextlib
import ctypes
import fcntl
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from testkit.tools import STATE_VARIABLE, TOOLS, FixtureError, run, tool
from tests.cluster.harness import cgroups

# Not TMPDIR: containerd's socket goes below this, and a socket's path is limited to 107 bytes.
RUNS = Path("/tmp")
PREFIX = "slackwater-cluster-"
GRACE_SECONDS = 10

STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}
WATCHED_SIGNALS = {*STOP_SIGNALS, signal.SIGCHLD, signal.SIGALRM}

NEW_PID = 0x20000000
NEW_MOUNT, NEW_CGROUP, NEW_UTS, NEW_IPC, NEW_NET = 0x20000, 0x2000000, 0x4000000, 0x8000000, 0x40000000
PR_SET_PDEATHSIG = 1
SI_KERNEL = 0x80


def main(command):
    if not command:
        raise FixtureError("usage: python -m tests.cluster.harness COMMAND...")
    if os.environ.get(STATE_VARIABLE) or os.environ.get("SLACKWATER_TEST_KUBECONFIGS"):
        os.execvp(command[0], command)
    if sys.platform != "linux" or os.geteuid() != 0:
        raise FixtureError("The test clusters need root on Linux. To use your own, set SLACKWATER_TEST_KUBECONFIGS.")
    tool("busybox")
    signal.pthread_sigmask(signal.SIG_BLOCK, WATCHED_SIGNALS)
    remove_stale_runs()
    with claim_folder() as (folder, groups):
        unshare(NEW_PID)
        first = os.fork()
        if first == 0:
            os._exit(reporting_errors(be_first_process, command, folder / "state", groups))
        return supervise(first)


@contextlib.contextmanager
def claim_folder():
    """A folder with the list of this run's cgroups, which stays locked for as long as the run lives."""
    folder = Path(tempfile.mkdtemp(prefix=PREFIX, dir=RUNS))
    folder.chmod(0o711)  # PostgreSQL runs below it as another user
    (folder / "state").mkdir()
    groups = cgroups.folders_for(folder.name)
    with (folder / "cgroups.new").open("w") as record:
        fcntl.flock(record, fcntl.LOCK_EX)
        print(*groups, sep="\n", file=record, flush=True)
        (folder / "cgroups.new").rename(folder / "cgroups")
        try:
            yield folder, groups
        finally:
            remove_run(folder)


def remove_run(folder):
    listed = map(Path, (folder / "cgroups").read_text().splitlines())
    cgroups.remove([group for group in listed if group.name == folder.name])
    (folder / "state").rmdir()
    (folder / "cgroups").unlink()
    folder.rmdir()


def remove_stale_runs():
    for folder in RUNS.glob(f"{PREFIX}*"):
        with contextlib.suppress(BlockingIOError, FileNotFoundError, NotADirectoryError):
            if folder.lstat().st_uid == 0:
                with (folder / "cgroups").open() as record:
                    fcntl.flock(record, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    remove_run(folder)


def be_first_process(command, state, groups):
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    cgroups.create_and_join(groups)
    unshare(NEW_MOUNT | NEW_CGROUP | NEW_UTS | NEW_IPC | NEW_NET)
    run("bash", Path(__file__).with_name("isolate.sh"), "run", tool("busybox"), state)
    # Nothing outside can be reached, so a proxy would only break requests to the servers inside.
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    environment.pop("KUBECONFIG", None)
    environment[STATE_VARIABLE] = str(state)
    environment["PATH"] = f"{os.environ.get('PATH', os.defpath)}:{TOOLS / 'bin'}"
    child = subprocess.Popen(
        command, env=environment, preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, [])
    )
    return supervise(child.pid)


def supervise(child):
    """Reaps children until `child` ends, and returns its exit code. Passes on a request to stop, then insists."""
    stopping = False
    while True:
        received = signal.sigwaitinfo(WATCHED_SIGNALS)
        if received.si_signo == signal.SIGALRM:
            os.kill(child, signal.SIGKILL)
        elif received.si_signo in STOP_SIGNALS and not stopping:
            stopping = True
            signal.alarm(GRACE_SECONDS)
            if received.si_code != SI_KERNEL:  # the terminal has already sent Ctrl-C to the whole group
                os.kill(child, received.si_signo)
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                code = os.waitstatus_to_exitcode(ended[1])
                return code if code >= 0 else 128 - code


def unshare(flags):
    if ctypes.CDLL(None, use_errno=True).unshare(flags):
        raise FixtureError(f"Cannot create namespaces: {os.strerror(ctypes.get_errno())}. This needs CAP_SYS_ADMIN.")


def reporting_errors(function, *arguments):
    try:
        return function(*arguments)
    except (FixtureError, OSError) as error:
        print(f"test cluster: {error}", file=sys.stderr, flush=True)
        return 125


if __name__ == "__main__":
    sys.exit(reporting_errors(main, sys.argv[1:]))
