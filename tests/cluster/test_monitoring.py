"""A real Prometheus scrapes the app with the shipped configuration, and promtool checks what is shipped."""

import json
import re
import shutil
import socket
import threading
from contextlib import closing, contextmanager, suppress

import pytest
import requests
import uvicorn
import yaml

from testkit.projects import store_down
from testkit.tools import CHECKOUT, run, tool, wait_for
from testkit.web import api_server, client_of, serve
from tests.cluster.harness.processes import Processes
from tests.cluster.serving.gateway import free_port
from tests.endpoints.watching import Watching
from tests.reporting.metrics.scene import SHOWN, busy

SHIPPED = CHECKOUT / "include" / "deploy" / "monitoring"
RULES = [rule for group in yaml.safe_load((SHIPPED / "alerts.yml").read_text())["groups"] for rule in group["rules"]]
TOKEN = "0123456789abcdef" * 2

# For each alert: a series, a value at which it is quiet and one at which it fires, and any other series that it needs.
CASES = {
    "NotScraped": ("store_up", 1, None),
    "StoreDown": ("store_up", 1, 0),
    "MetricsIncomplete": ('metrics_part_up{part="costs"}', 1, 0),
    "ConfigBroken": ("config_ok", 1, 0),
    "JobAtRisk": ('task_jobs_at_risk{dag_id="d",task_id="t"}', None, 1),
    "JobsLate": ('jobs_late{window="1h"}', 0, 1, {'jobs_late{window="24h"}': 3}),
    "JobsNotStarting": ("start_overdue_seconds", 120, 900),
    "PlanStale": ("plan_age_seconds", 300, None, {'jobs{state="waiting"}': 2}),
    "ShiftingPaused": ("shifting_paused", 0, 1),
    "ManyPreemptions": ('preemptions{window="1h"}', 4, 5),
    "BacklogFull": ("intake_backlog", 499, 500, {"intake_backlog_limit": 500}),
    "SubmissionsNotStarting": ("intake_untaken_seconds", 60, 900),
    "QueueNotRead": ("queue_look_age_seconds", 40, 400, {"queue_up": 1}),
    "DeadLetters": ("queue_dead_letters", 0, 1),
    "SignalUnusable": (
        'signal_usable{signal="price_usd_per_mwh"}',
        1,
        0,
        {'signal_usable{signal="spot_available"}': 0},
    ),
    "FeedFailing": ('feed_state{state="overdue"}', 0, 1, {'feed_state{state="standby"}': 1}),
    "ForecastOff": ('forecast_coverage_ratio{source="slackwater",lead="24h"}', 0.7, 0.3),
    "OverPowerLimit": ('power_shortfall_watts{when="now"}', 0, 800),
    "PowerShortfallAhead": ('power_shortfall_watts{when="ahead"}', 0, 800),
    "LoadNotShed": ("unshed_load_watts", None, 2000),
    "EndpointSlow": ("endpoint_p95_seconds", None, 1.2, {"endpoint_slo_p95_seconds": 1}),
    "EndpointErrors": ("endpoint_error_ratio", 0.01, 0.02, {"endpoint_slo_error_ratio": 0.01}),
    "EndpointNotReady": (
        'endpoint_replicas{state="wanted"}',
        0,
        2,
        {'endpoint_replicas{state="ready"}': 0, "endpoint_serving": 1},
    ),
    "MigrationStuck": ("migration_open_seconds", 1800, 8000),
    "MigrationRolledBack": ('migrations_ended{outcome="rolled_back",window="1h"}', 0, 1),
    "MigrationLeftovers": ("migration_leftovers", 0, 1),
}


@contextmanager
def listening():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(api_server(), log_config=None, access_log=False))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def scraping(folder, target):
    """Yields a function that answers a query, or with none, gives the rules."""
    shutil.copytree(SHIPPED, folder)
    (folder / "slackwater-token").write_text(TOKEN + "\n")
    run(tool("promtool"), "check", "config", folder / "prometheus.yml")
    config = yaml.safe_load((folder / "prometheus.yml").read_text()) | {"global": {"evaluation_interval": "1s"}}
    local = {"scheme": "http", "scrape_interval": "2s", "scrape_timeout": "2s"}
    config["scrape_configs"][0] |= local | {"static_configs": [{"targets": [target]}]}
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"

    def ask(query=None):
        with suppress(requests.ConnectionError, requests.JSONDecodeError):
            url = f"http://{address}/api/v1/{'query' if query else 'rules'}"
            data = requests.get(url, {"query": query}, timeout=60).json()["data"]
            return data["result"] if query else [rule for group in data["groups"] for rule in group["rules"]]

    with closing(Processes()) as processes:
        files = f"--config.file={folder / 'prometheus.yml'}", f"--storage.tsdb.path={folder / 'data'}"
        processes.start(folder / "prometheus.log", tool("prometheus"), *files, f"--web.listen-address={address}")
        processes.wait_for(lambda: ask("slackwater_store_up == 1"), "Prometheus to scrape")
        yield ask


@pytest.fixture
def scene(tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_SLACKWATER_METRICS", json.dumps({"conn_type": "generic", "password": TOKEN}))
    project = busy(Watching(tmp_path))
    serve(project, monkeypatch)
    return project


def test_prometheus_scrapes_the_app_and_every_query_has_data(scene, tmp_path):
    run(tool("promtool"), "check", "metrics", input=client_of("viewer").get("/metrics").raise_for_status().text)
    dashboard = json.loads((SHIPPED / "dashboard.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", [])]
    queries += re.findall(
        r"label_values\((.*?), \w+\)", "".join(one["query"] for one in dashboard["templating"]["list"])
    )
    queries = [query.replace("$job", "slackwater").replace("$endpoint", ".+") for query in queries]
    inputs = [found for rule in RULES for found in re.findall(r"slackwater_\w+(?:\{.*?\})?", rule["expr"])]
    assert min(len(queries), len(inputs)) > 30

    with listening() as target, scraping(tmp_path / "prometheus", target) as ask:
        assert [query for query in queries + inputs if not ask(query)] == []
        assert [one["metric"]["dag_id"] for one in ask("slackwater_task_jobs_at_risk")] == [SHOWN]

        wait_for(lambda: all(rule["health"] == "ok" for rule in ask()), "every rule to be evaluated")
        at_risk = wait_for(lambda: next(r["alerts"] for r in ask() if r["name"].endswith("AtRisk")), "an alert")
        assert SHOWN in at_risk[0]["annotations"]["summary"]
        assert "error expanding" not in json.dumps(ask())

        with store_down(scene):
            wait_for(lambda: ask("slackwater_store_up == 0 and on() up == 1"), "the store to show as down")
            assert ask("slackwater_jobs") == []


def case(alert, value, fires):
    series, _, _, *others = CASES[alert]
    values = {series: value, **(others[0] if others else {})}
    two_servers = [
        {"series": f'slackwater_{metric}{{instance="{server}",{labels or "}"}', "values": f"{figure}+0x100"}
        for name, figure in values.items()
        for metric, _, labels in [name.partition("{")]
        for server in "ab"
        if figure is not None
    ]
    firing = f'count(ALERTS{{alertname="Slackwater{alert}", alertstate="firing"}}) or vector(0)'
    check = {"expr": firing, "eval_time": "400m", "exp_samples": [{"labels": "{}", "value": int(fires)}]}
    return {"interval": "4m", "input_series": two_servers, "promql_expr_test": [check]}


def test_each_alert_fires_once_when_it_should_and_says_what_to_do(tmp_path):
    assert [rule["alert"] for rule in RULES] == [f"Slackwater{name}" for name in CASES]
    assert all(rule["annotations"].keys() == {"summary", "runbook"} and rule["labels"]["severity"] for rule in RULES)
    tests = [case(name, one[1 + fires], fires) for name, one in CASES.items() for fires in (False, True)]
    suite = {"rule_files": [str(SHIPPED / "alerts.yml")], "evaluation_interval": "20m", "tests": tests}
    (tmp_path / "cases.yml").write_text(yaml.safe_dump(suite))
    run(tool("promtool"), "test", "rules", tmp_path / "cases.yml")
