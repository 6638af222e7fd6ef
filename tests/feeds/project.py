"""A project folder whose feeds point at the stand-ins, on a clock that the test moves."""

import json
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache

from sqlalchemy import func, select

from slackwater.batch.jobs import JobRequest, Owner, RunOutcome
from slackwater.batch.ledger import Ledger
from slackwater.batch.ledger.configuration import load_configuration
from slackwater.common.settings import Settings
from slackwater.feeds.http import Clock
from slackwater.feeds.ingest import ingest
from slackwater.feeds.secrets import Credentials
from slackwater.feeds.store import feed_health
from slackwater.planner.model import Job
from slackwater.signals.events import condition
from slackwater.signals.kinds import PRICE, SeriesKey
from slackwater.signals.store.events import events_between
from slackwater.signals.store.series import known_curve
from slackwater.store import Database, schema
from testkit.http import Server
from tests.feeds.services import DAY, HOUR, LOGIN, SECRET, SUBSCRIPTION, Services

NOW = datetime(2026, 6, 10, 12, 2, tzinfo=UTC)
NOON = NOW.replace(minute=0)
ZONE = "Z"
POOL = {"name": "main", "gpu": "H100", "gpus": 8, "watts_per_gpu": 1000, "purchase": "owned"}
SITE = {"name": "home", "zone": ZONE, "energy": "metered", "pools": [POOL]}

_SERIES = {"zone": ZONE, "history": "2d"}
_EURO = _SERIES | {"bidding_zone": "DE-LU", "ecb_url": "{url}/rates"}
_CLOUD = {"market": ZONE, "gpus_per_instance": 2}
_POWER = {"site": "home", "history": "40m"}
OPTIONS = {
    "ercot": _SERIES | {"node": "LZ_NORTH", "token_url": "{url}/ercot/token"},
    "caiso": _SERIES | {"node": "TH_NP15_GEN-APND"},
    "pjm": _SERIES | {"node": 51288},
    "entsoe": _EURO,
    "energy_charts": _EURO,
    "ecb": {},
    "electricity_maps": _SERIES,
    "watttime": _SERIES | {"region": "CAISO_NORTH"},
    "neso": _SERIES,
    "open_meteo": _SERIES | {"points": [[50, 8], [52, 10]]},
    "ercot_condition": {"zone": ZONE},
    "pjm_postings": {"zone": ZONE},
    "openadr": {"site": "home"},
    "aws": {"market": ZONE, "region": "us-east-1", "instance_type": "g5.12xlarge", "history": "2d"},
    "azure": _CLOUD | {"region": "eastus", "instance_type": "NC48"},
    "gcp": _CLOUD | {"region": "us-east4", "gpu": "Nvidia Tesla A100", "family": "A2", "vcpus": 20, "memory_gib": 200},
    "dcgm": _POWER,
    "agent": _POWER,
    "cloudwatch": _POWER | {"region": "us-east-1"},
    "azure_monitor": _POWER
    | {"tenant": "t", "resources": ["/subscriptions/s/vm"], "token_url": "{url}/azure_monitor/token"},
}
"""Of each type that makes requests."""

stores = cache(Database)


@dataclass
class Project:
    settings: Settings
    server: Server
    services: Services
    password: str = SECRET
    slept: list = field(default_factory=list)
    _skipped: float = 0
    _epoch: float = field(default_factory=time.monotonic)

    @property
    def now(self):
        return self.services.now

    def advance(self, span):
        self.services.now += span
        self._skipped, self._epoch = 0, time.monotonic()

    @property
    def clock(self):
        return Clock(lambda: self.now.timestamp() + time.monotonic() - self._epoch + self._skipped, self._sleep)

    def _sleep(self, seconds):
        self.slept.append(seconds)
        self._skipped += seconds

    @property
    def store(self):
        return stores(self.settings.store_url)

    def feed(self, kind, name=None, options=None, **entry):
        """An entry for fleet.yaml. An option of None is left out."""
        usual = OPTIONS[kind] | {"base_url": f"{{url}}/{kind}"} if kind in OPTIONS else {}
        if kind == "open_meteo":  # Its address is in the connection.
            del usual["base_url"]
        chosen = {
            key: value.replace("{url}", self.server.url) if isinstance(value, str) else value
            for key, value in (usual | (options or {})).items()
        }
        login = {"conn_id": kind} if kind in ("aws", "cloudwatch", "dcgm", "agent") else {}
        return {"name": name or kind, "type": kind, "options": chosen, **login, **entry}

    def write(self, *feeds, sites=(SITE,), **policy):
        fleet = {"version": 1, "sites": list(sites), "feeds": list(feeds)}
        batch = {"weights": {"cost": 1}, "margins": {"resume": "0", "pod_startup": "0"}}
        self.settings.fleet_path.write_text(json.dumps(fleet, indent=1))
        self.settings.policy_path.write_text(json.dumps({"version": 1, "batch": batch} | policy))

    def credentials(self, conn_id):
        return Credentials(LOGIN, self.password, {"api_key": SUBSCRIPTION}, f"{self.server.url}/open_meteo")

    def ingest(self, name):
        return ingest(self.settings, name, self.now, self.credentials, self.clock)

    def run(self, kind, **options):
        """Set up this one feed, and fetch it."""
        self.write(self.feed(kind, options=options))
        return self.ingest(kind)

    def curve(self, signal=PRICE, zone=ZONE, known_at=None):
        with self.store.read() as tx:
            return known_curve(tx, SeriesKey(zone, signal), self.now - 900 * DAY, known_at or self.now)

    def value(self, at, signal=PRICE, known_at=None):
        found = float(self.curve(signal, known_at=known_at).at(at.timestamp()))
        return found if found == found else None

    def rows(self, table="signals"):
        with self.store.read() as tx:
            return tx.scalar(select(func.count()).select_from(getattr(schema, table)))

    def health(self, name):
        with self.store.read() as tx:
            return feed_health(tx)[name]

    def condition(self, at=None, site="home"):
        at = at or self.now
        with self.store.read() as tx:
            return condition(events_between(tx, at, at + HOUR), self.ledger.config.fleet.site(site), at)

    @property
    def ledger(self):
        return Ledger(self.store, load_configuration(self.settings, self.store), lambda: self.now)

    def submit(self, name="job", hours=1, due=6):
        job = Job(name, self.now, self.now + due * HOUR, hours * HOUR, gpus=8, home="home", sites=("home",))
        return self.ledger.submit(JobRequest(job=job, owner=Owner(dag_id="dag", run_id="run", task_id=name)))

    def complete(self, name="job"):
        """Run a job of one hour that has no slack."""
        self.submit(name, due=1)
        entry = self.ledger.claim(name)
        run = entry.open_run.model_copy(update={"started_at": self.now})
        self.advance(HOUR)
        self.ledger.report(entry.request, run.ended(RunOutcome.SUCCEEDED, self.now))
