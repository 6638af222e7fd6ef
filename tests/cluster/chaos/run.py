"""Plays a scenario on the stage, and gathers the evidence."""

import sys
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime

from sqlalchemy import select

from slackwater.batch.jobs import JobState
from slackwater.cli.demo.airflow import AirflowError
from slackwater.store import Database, schema
from testkit.tools import FixtureError
from tests.cluster.chaos.invariants import Evidence
from tests.cluster.chaos.scenario import WAVE_SECONDS
from tests.cluster.chaos.stage import SHIPPED, dag_of

RUN_ID = "chaos"
OVERTIME_SECONDS = 120
"""A job that has not ended this long after the last deadline is lost."""
TIDY_SECONDS = 300
"""What is left this long after the last job has leaked. The sweep gives a task 2 minutes, and runs every minute."""


class Run:
    def __init__(self, scenario, stage):
        self._scenario, self._stage, self._airflow = scenario, stage, stage.airflow
        self._store = Database(stage.airflow.store_url)
        self._submitted, self._happened, self._began = {}, [], time.time()
        self._database_is_down = False
        self._asks = []
        """The DAG runs that Airflow has yet to accept, as it cannot while its database is down."""

    def play(self):
        self._learn_prices()
        self._began = time.time()
        self._stage.prices.cheapest_at = self._began + self._scenario.cheapest_at
        self._ask("slackwater_ingest")
        self._follow_timetable()
        last_deadline = max(self._submitted[job.name] + job.seconds + job.slack for job in self._scenario.jobs)
        self._wait(self._all_ended, last_deadline + OVERTIME_SECONDS)
        self._say("waiting for pods and reservations to be removed")
        self._wait(lambda: not (self._pods() or self._reservations()), time.time() + TIDY_SECONDS)
        return self._evidence()

    def _say(self, news):
        print(f"{time.strftime('%T')} {time.time() - self._began:5.0f} s  {news}", file=sys.stderr, flush=True)

    def _learn_prices(self):
        def zones():
            with self._store.read() as tx:
                return len(tx.execute(select(schema.feeds.c.name).filter_by(error=None)).all())

        self._stage.prices.cheapest_at = time.time() + self._scenario.cheapest_at + 30
        for dag_id in SHIPPED:
            self._airflow.unpause(dag_id)
        self._airflow.trigger("slackwater_ingest")
        self._airflow.wait_for(lambda: zones() == len(self._stage.clusters), "the first prices")

    def _follow_timetable(self):
        """One thread does it all, so a component that is down on purpose is never revived."""
        waves = sorted({job.wave for job in self._scenario.jobs})
        events = [(wave * WAVE_SECONDS, self._submit, wave) for wave in waves]
        for fault in self._scenario.faults:
            undo = ExitStack()
            events.append((fault.start, undo.enter_context, self._suffering(fault)))
            events.append((fault.end, ExitStack.close, undo))
        for at, action, argument in sorted(events, key=lambda event: event[0]):
            self._wait(lambda: False, self._began + at, pause=0.5)
            action(argument)

    def _wait(self, condition, until, pause=5):
        while time.time() < until:
            if self._stage.witness.failure:
                raise FixtureError(self._stage.witness.failure)
            revived = len(self._airflow.revived)
            self._airflow.check()
            for name in self._airflow.revived[revived:]:
                self._say(f"{name} exited, and was started again")
            self._send_asks()
            if condition():
                return
            time.sleep(pause)

    def _submit(self, wave):
        jobs, now = [job for job in self._scenario.jobs if job.wave == wave], int(time.time())
        self._submitted |= {job.name: now for job in jobs}
        due = {job.name: datetime.fromtimestamp(now + job.seconds + job.slack, UTC).isoformat() for job in jobs}
        self._ask(dag_of(wave), RUN_ID, due)

    def _ask(self, dag_id, run_id=None, conf=None):
        """Airflow serves a backlog by logical date. Without one, a task can be passed over until it is gone."""
        date = datetime.now(UTC).isoformat()
        body = {"dag_run_id": run_id or f"at_{time.time_ns()}", "logical_date": date, "conf": conf or {}}
        self._asks.append((f"dags/{dag_id}/dagRuns", body))

    def _send_asks(self):
        while self._asks and not self._database_is_down:
            try:
                self._airflow.api("POST", *self._asks[0])
            except AirflowError as error:
                if ": 409 " not in str(error):  # An earlier request went through after all.
                    return
            del self._asks[0]

    @contextmanager
    def _suffering(self, fault):
        self._say(f"{fault.kind} {fault.target} for {fault.end - fault.start} s")
        start = time.time()
        if fault.kind.startswith("feed"):
            with self._stage.prices.failing(fault.target, lying=fault.kind == "feed-lies"):
                self._ask("slackwater_ingest")
                yield
        elif fault.kind in ("refuse", "black-hole"):
            relay = self._stage.relays[fault.target]
            with relay.refusing() if fault.kind == "refuse" else relay.black_hole():
                yield
        else:
            with self._killed("postgres" if fault.target == "database" else fault.target):
                yield
        self._happened.append(replace(fault, start=start, end=time.time()))

    @contextmanager
    def _killed(self, name):
        self._database_is_down |= name == "postgres"
        self._airflow.stop(name, grace=0)
        yield
        self._airflow.start_component(name)
        self._database_is_down &= name != "postgres"

    def _waves(self):
        return sorted({dag_of(job.wave) for job in self._scenario.jobs})

    def _all_ended(self):
        with suppress(AirflowError):
            runs = self._airflow.api("GET", f"dags/~/dagRuns?run_id_pattern={RUN_ID}&state=success&state=failed")
            return runs["total_entries"] == len(self._waves())
        return False

    def _pods(self):
        return [
            f"{name}/{pod.metadata.name} ({pod.status.phase})"
            for name, region in self._stage.clusters.items()
            for pod in region.core.list_namespaced_pod(region.namespace).items
        ]

    def _reservations(self):
        jobs = schema.jobs.c
        held = jobs.id.in_(select(schema.reservations.c.job_id)) | jobs.state.in_([JobState.WAITING, JobState.RUNNING])
        with self._store.read() as tx:
            return list(tx.scalars(select(jobs.task_id).where(held)))

    def _evidence(self):
        states, xcoms, entries = {}, {}, defaultdict(list)
        for dag_id in self._waves():
            with suppress(AirflowError):  # Its jobs then count as lost.
                tasks = self._airflow.api("GET", f"dags/{dag_id}/dagRuns/{RUN_ID}/taskInstances")["task_instances"]
                states |= {task["task_id"]: task["state"] for task in tasks}
        for job in (job for job in self._scenario.jobs if job.kind == "xcom"):
            with suppress(AirflowError):
                path = f"dags/{dag_of(job.wave)}/dagRuns/{RUN_ID}/taskInstances/{job.name}/xcomEntries/return_value"
                xcoms[job.name] = self._airflow.api("GET", path)["value"]
        with self._store.read() as tx:
            for task_id, state in tx.execute(select(schema.jobs.c.task_id, schema.jobs.c.state)):
                entries[task_id.removesuffix("-wait")].append(state)
        scenario, (copies, holds) = self._scenario, self._stage.witness.seen()
        return Evidence(
            *(scenario.jobs, scenario.pools, self._submitted, self._happened, copies, holds, states, xcoms),
            ledger_states=dict(entries),
            pods_left=self._pods(),
            reservations_left=self._reservations(),
        )
