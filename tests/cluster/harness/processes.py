"""Servers in the background, each with a log file that is quoted if it fails."""

import subprocess

from testkit.tools import FixtureError, wait_for


class Processes:
    def __init__(self):
        self._running = {}

    def start(self, log, *command, **flags):
        """Runs `command` in the log's folder, with `some_flag=x` as `--some-flag=x`."""
        words = [*map(str, command), *(f"--{name.replace('_', '-')}={value}" for name, value in flags.items())]
        with log.open("ab") as output:
            # A session of its own keeps Ctrl-C away, so that fixtures can still use the server as they tear down.
            self._running[log] = subprocess.Popen(
                words, cwd=log.parent, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
            )

    def wait_for(self, condition, what):
        """Waits for `condition`, and gives up as soon as a server exits."""
        try:
            return wait_for(lambda: self._all_alive() and condition(), what)
        except TimeoutError as error:
            raise FixtureError("\n".join([str(error), *map(_tail, self._running)])) from None

    def close(self):
        for process in reversed(self._running.values()):
            process.kill()
            process.wait()

    def _all_alive(self):
        for log, process in self._running.items():
            if process.poll() is not None:
                raise FixtureError(f"{log.stem} exited with {process.returncode}.\n{_tail(log)}")
        return True


def _tail(log):
    return "\n".join([f"--- {log}", *log.read_text(errors="replace").splitlines()[-15:]])
