"""A real Prometheus that scrapes twice a second. The interval is also the time limit, so it is no shorter."""

import json
from contextlib import closing, contextmanager, suppress

import urllib3

from testkit.tools import tool
from tests.cluster.harness.processes import Processes
from tests.cluster.serving.gateway import free_port


@contextmanager
def prometheus(folder, targets):
    """`targets` are pairs of a base URL and its labels. Yields the server's URL once it has scraped them all."""
    address = f"127.0.0.1:{free_port()}"
    static = [{"targets": [url.removeprefix("http://")], "labels": labels} for url, labels in targets]
    job = {"job_name": "pods", "scrape_interval": "500ms", "static_configs": static}
    (folder / "prometheus.json").write_text(json.dumps({"scrape_configs": [job]}))

    def scraped():
        with suppress(urllib3.exceptions.HTTPError, ValueError):
            reply = urllib3.request("GET", f"http://{address}/api/v1/query?query=up", timeout=30).json()
            return len(reply["data"]["result"]) == len(targets)

    with closing(Processes()) as processes:
        flags = ["--config.file=prometheus.json", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
        processes.start(folder / "prometheus.log", tool("prometheus"), *flags)
        processes.wait_for(scraped, "Prometheus to scrape")
        yield f"http://{address}"
