"""The loop that the stand-ins for controllers run in."""

import threading
from contextlib import contextmanager, suppress

from slackwater.kube.api import ClusterError


@contextmanager
def control_loop(step):
    """Calls `step` five times a second in a thread, until the block ends."""
    stop = threading.Event()

    def repeat():
        while not stop.wait(0.2):
            with suppress(ClusterError):  # Changed or deleted meanwhile.
                step()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
