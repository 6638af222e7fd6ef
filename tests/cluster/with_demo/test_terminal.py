"""The demo as its terminal shows it. This runs last, when its first job has had the time to end."""

import psutil

from testkit.tools import wait_for


def test_the_demo_listens_on_loopback_only_and_prints_the_receipt_of_a_job_that_moved(demo):
    wait_for(lambda: "movable: Receipt" in demo.printed, "the first receipt", 300)
    assert "away from texas" in demo.printed
    assert "GENERATED, not real" in demo.printed

    family = {process.pid for process in demo.process.children(recursive=True)}
    listening = [one.laddr for one in psutil.net_connections() if one.status == "LISTEN" and one.pid in family]
    assert {f"http://{one.ip}:{one.port}" for one in listening} == {demo.url}
