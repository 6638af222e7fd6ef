"""A project in which something of every kind has happened, so that every metric has a value."""

from datetime import timedelta

import pandas as pd
from prometheus_client.parser import text_string_to_metric_families

from slackwater.batch.intake.store import queues
from slackwater.batch.intake.submitting import accept
from slackwater.batch.jobs import Owner, RunOutcome
from slackwater.batch.spec import Submission
from slackwater.endpoints.autoscaling import store as demand
from slackwater.endpoints.autoscaling.records import ColdStart, TrafficMinute
from slackwater.endpoints.migration.records import MigrationState
from slackwater.endpoints.placement.messages import MoveOrder
from slackwater.endpoints.store import replicas
from slackwater.signals.kinds import CARBON, PRICE, SPOT_AVAILABLE, SPOT_PRICE, SeriesKey
from slackwater.signals.store.forecast_errors import score_forecasts
from slackwater.signals.store.forecasts import OWN, save_forecast
from slackwater.signals.store.series import known_curve
from slackwater.store.schema import feeds
from testkit.projects import HOUR, MINUTE
from tests.endpoints.watching import endpoint, three_sites

HOSTILE = 'a"} 1\nslackwater_store_up{x="\\n\r<script>{{ .Labels }}é'
SHOWN = HOSTILE.replace("\n", "\\n").replace("\r", "\\r")
ALLOW = {"images": ["embed"], "namespaces": ["jobs"], "service_accounts": ["default"], "sites": ["texas"]}
ALLOW |= {"max_gpu_hours": 10}


class Scraped(dict):
    """`scraped("jobs", state="waiting")` is the sum of the matching series, or None if there is none."""

    def __init__(self, text):
        for family in text_string_to_metric_families(text):
            self[family.name.removeprefix("slackwater_")] = family.samples

    def __call__(self, name, **labels):
        values = [one.value for one in self.get(name, []) if labels.items() <= one.labels.items()]
        return sum(values) if values else None


def serve_minutes(project, name, count, requests=120, **figures):
    minutes = [TrafficMinute(project.now - MINUTE * (n + 1), requests, **figures) for n in range(count)]
    with project.store.write() as tx:
        demand.save_minutes(tx, name, minutes)


def begin_move(project, name="chat", source="texas", target="virginia"):
    return project.begin(MoveOrder(endpoint=name, source=source, target=target, reason="", made_at=project.now))


def busy(project):
    """`project` is a `Watching`. Its clock moves on by 10 hours."""
    spot = {"pool": {"purchase": "spot", "market": "west"}, "energy": "included"}
    entries = [endpoint(moving={"data_gb": 50}), endpoint("search", replicas=1), endpoint("pinned", sites=())]
    project.set_up(*entries, sites=three_sites(california=spot), feeds=[{"name": "made-up", "type": "generated"}])
    project.write_policy(endpoints={"mode": "act"}, allow=ALLOW)
    _signals(project)
    _jobs(project)
    _endpoints(project)
    body = Submission.read({"image": "embed", "duration": "1h", "deadline": "9h"})
    accept(project.ledger, body, key="1", source="queue", sender="jobs")
    with project.store.write() as tx:
        queues.save_state(tx, queues.QueueState("slackwater_rabbitmq", project.now, 7, 2))
        row = {"name": "made-up", "tried_at": project.now, "succeeded_at": project.now - HOUR, "error": "down"}
        tx.execute(feeds.insert().values(row))
        for key in (SeriesKey("TEXAS", PRICE), SeriesKey("TEXAS", CARBON)):
            score_forecasts(tx, key, known_curve(tx, key, project.now - 10 * HOUR, project.now), project.now)
    return project


def _signals(project):
    project.day_ahead(texas=[90] * 7 + [10])
    project.carbon("TEXAS", [400] * 7 + [100] * 30)
    project.signal("west", SPOT_PRICE, [1.5] * 30)
    project.signal("west", SPOT_AVAILABLE, [1] * 30)
    starts = pd.date_range(project.now + 7 * HOUR, periods=2, freq=HOUR)
    frame = pd.DataFrame({"start": starts, "end": starts + HOUR, "mean": 14.0, "p10": 5.0, "p50": 14.0, "p90": 20.0})
    with project.store.write() as tx:
        for signal in (PRICE, CARBON):
            save_forecast(tx, SeriesKey("TEXAS", signal), OWN, project.now, frame)


def _jobs(project):
    project.submit("shifted", gpus=2, slack=8 * HOUR)
    project.start("shifted")
    project.finish("shifted", 2 * HOUR + 20 * MINUTE)
    project.submit("evicted", gpus=1, slack=timedelta(0), home="california", sites=("california",), allow_spot=True)
    project.start("evicted")
    project.finish("evicted", 10 * MINUTE, RunOutcome.PREEMPTED)
    project.submit("firm", gpus=1, duration=5 * HOUR, slack=timedelta(0))
    project.start("firm")
    request = project.request("hostile", gpus=1, slack=-30 * MINUTE)
    owner = Owner(dag_id=HOSTILE, run_id="run", task_id=HOSTILE)
    project.ledger.submit(request.model_copy(update={"owner": owner}))
    project.ledger.replan()


def _endpoints(project):
    project.end(begin_move(project), took=10 * MINUTE)
    project.end(begin_move(project, "search"), MigrationState.ROLLED_BACK, took=10 * MINUTE)
    begin_move(project, "search")
    project.now += 10 * MINUTE
    serve_minutes(project, "chat", 60, queued=3, errors=6, p95_ms=800, p99_ms=1500)
    with project.store.write() as tx:
        demand.add_cold_start(tx, ColdStart("chat", "virginia", "pod", project.now - 25 * MINUTE, 90))
        replicas.save_seen(tx, "chat", "virginia", 2, 1, project.now)
    project.event(limit_kw=1, stress="high")
    project.event("later", after=3 * HOUR, limit_kw=2)
    project.watch()
