"""A crowd of sensors on a real Airflow and PostgreSQL: what they cost while they wait, and whether all start in time.

python benchmarks/waiting.py [--tasks 1000] [--prices flat|falling] [--lead SECONDS]

No job may start before one instant, and nine in ten share a deadline that leaves `resume_each` for each task. The
others have a tenth of that. With flat prices all are due at that instant, and with falling ones as late as they can
be. The prices are generated, and no resume has been measured beforehand. Exits with 1 if a target is missed.
"""

import argparse
import re
import signal
import statistics
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing, suppress
from datetime import timedelta
from pathlib import Path

import psutil
import psycopg

sys.path.insert(0, str(Path(__file__).parents[1]))

from slackwater.batch.jobs import JobState
from slackwater.batch.ledger.store import jobs
from slackwater.cli.demo.airflow import LocalAirflow, free_port
from slackwater.common.times import format_instant, utcnow
from testkit.postgres import running_postgres
from testkit.projects import HOUR, MINUTE, SECOND, Project, site

MAX_MB, MAX_QUERIES = 200, 5
WATCH_SECONDS, ROUND_SECONDS, TRIAL_TASKS = 30, 120, 24
DAG = """
from airflow.sdk import DAG

from slackwater_airflow import CheapWindowSensor

with DAG("NAME", schedule=None, max_active_tasks=10_000):
    CheapWindowSensor.partial(
        task_id="wait",
        duration="1h",
        not_before="{{ dag_run.conf.not_before }}",
        deadline="{{ dag_run.conf.urgent if ti.map_index % 10 == 9 else dag_run.conf.deadline }}",
    ).expand(priority=[0] * TASKS)
"""


def say(text):
    print(f"{format_instant(utcnow())} {text}", file=sys.stderr, flush=True)


def sql(url, statement):
    with closing(psycopg.connect(url.replace("+psycopg", ""), autocommit=True)) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


class Bench:
    def __init__(self, folder, server, options):
        self.server, self.options = server, options
        self.airflow_url, self.store_url = server.create_database(), server.create_database()
        self.project = Project(folder, self.store_url, now=None)
        self.project.write_fleet(site("texas", gpus=2 * options.tasks + TRIAL_TASKS))
        self.project.write_policy(slot="1m", batch={"margins": {"resume_each": options.resume_each}})
        (folder / "dags").mkdir()
        for name, tasks in (("trial", TRIAL_TASKS), ("crowd", options.tasks)):
            (folder / "dags" / f"{name}.py").write_text(DAG.replace("NAME", name).replace("TASKS", str(tasks)))
        settings = {
            "SLACKWATER_STORE_URL": self.store_url,
            "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": self.airflow_url,
            "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN_ASYNC": self.airflow_url,
            "AIRFLOW__SLACKWATER__POLL_SECONDS": "5",
            "AIRFLOW__TRIGGERER__CAPACITY": str(options.tasks + 100),
            "AIRFLOW__CORE__PARALLELISM": str(options.parallelism),
        }
        self.airflow = LocalAirflow(folder, free_port(), settings)

    def states(self, dag_id="crowd"):
        query = f"SELECT state, count(*) FROM task_instance WHERE dag_id = '{dag_id}' GROUP BY 1"
        return Counter(dict(sql(self.airflow_url, query)))

    def until(self, dag_id, state, count, seconds, meanwhile=lambda: None):
        give_up, said = time.monotonic() + seconds, 0
        while (states := self.states(dag_id))[state] + states["failed"] < count and time.monotonic() < give_up:
            self.airflow.check()
            meanwhile()
            if time.monotonic() - said > 30:
                say(f"{dag_id}: {dict(states)}")
                said = time.monotonic()
            time.sleep(2)

    def trial(self):
        """The seconds that Airflow takes for a task, from a few that do not wait."""
        self.airflow.trigger("trial", {"not_before": "0", "deadline": "63m", "urgent": "63m"})
        self.until("trial", "success", TRIAL_TASKS, 600)
        query = "SELECT max(end_date) - min(start_date) FROM task_instance WHERE dag_id = 'trial'"
        return sql(self.airflow_url, query)[0][0].total_seconds() / TRIAL_TASKS

    def triggerer(self):
        """Its processes' resident MB and CPU seconds."""
        first = psutil.Process(self.airflow.pid("triggerer"))
        megabytes = seconds = 0
        for process in (first, *first.children(recursive=True)):
            with suppress(psutil.Error):
                megabytes, seconds = megabytes + process.memory_info().rss / 1e6, seconds + sum(process.cpu_times()[:2])
        return megabytes, seconds

    def watch(self):
        """While all wait: the most worker slots held, statements a second in the store's log, the triggerer's CPU."""
        database = self.store_url.rpartition("/")[2]
        sql(self.airflow_url, f"ALTER DATABASE {database} SET log_statement = 'all'")
        began, offset, cpu, slots = time.monotonic(), self.server.log.stat().st_size, self.triggerer()[1], 0
        while time.monotonic() - began < WATCH_SECONDS:
            slots = max(slots, self.airflow.api("GET", "pools/default_pool")["occupied_slots"])
            time.sleep(3)
        logged, seconds = self.server.log.read_bytes()[offset:], time.monotonic() - began
        cpu = self.triggerer()[1] - cpu
        sql(self.airflow_url, f"ALTER DATABASE {database} RESET log_statement")
        return slots, len(re.findall(rb"LOG:  (?:statement|execute)", logged)) / seconds, cpu / seconds

    def rounds(self):
        last = time.monotonic()

        def plan():
            nonlocal last
            if time.monotonic() - last > ROUND_SECONDS:
                say(self.project.ledger.replan())
                last = time.monotonic()

        return plan

    def run(self):
        options, tasks = self.options, self.options.tasks
        self.airflow.start()
        self.airflow.wait_for_dags({"trial", "crowd"})
        self.airflow.unpause("trial")
        self.airflow.unpause("crowd")
        each = self.trial()
        lead = options.lead or 1.2 * each * tasks + WATCH_SECONDS + 30
        say(f"A task takes {each:.2f} s. The crowd is due in {lead:.0f} s.")
        idle, policy = self.triggerer()[0], self.project.ledger.config.policy
        due = (utcnow() + timedelta(seconds=lead) + MINUTE).replace(second=0, microsecond=0)
        span, tail = tasks * policy.batch.margins.resume_each, policy.batch.margins.resume + HOUR
        minutes = (due + span + tail - utcnow()) // MINUTE + 60
        prices = [100.0 + (options.prices == "falling") * 10 * (minutes - at) for at in range(minutes)]
        self.project.prices("TEXAS", prices, start=utcnow().replace(second=0), step=MINUTE, source="generated")
        times = {"not_before": due, "deadline": due + span + tail, "urgent": due + span / 10 + tail}
        self.airflow.trigger("crowd", {name: format_instant(moment) for name, moment in times.items()})

        self.until("crowd", "deferred", tasks, (due - utcnow()) / SECOND - WATCH_SECONDS - 5)
        waiting = self.states()["deferred"]
        time.sleep(min(20, max((due - utcnow()) / SECOND - WATCH_SECONDS - 5, 0)))  # The last triggers begin to poll.
        slots, queries, cpu = self.watch()
        growth = self.triggerer()[0] - idle
        print(
            f"{waiting:,} of {tasks:,} tasks waiting at once: {slots} worker slots held; the triggerer grew by "
            f"{growth:.0f} MB and used {cpu:.1%} of a core; the store saw {queries:.1f} queries a second",
            flush=True,
        )
        say(self.project.ledger.replan())
        self.until("crowd", "success", tasks, (times["deadline"] - HOUR - utcnow()) / SECOND + 60, self.rounds())
        on_time = self.report(due)
        return waiting == on_time == tasks and not slots and growth <= MAX_MB and queries <= MAX_QUERIES

    def report(self, due):
        with self.project.store.read() as tx:
            crowd = [one for one in jobs.entries(tx, *JobState) if one.request.job.not_before == due]
        runs = [(one.request.job, run) for one in crowd for run in one.runs if run.started_at]
        spare = [(job.deadline - job.duration - run.started_at) / SECOND for job, run in runs]
        on_time, failed = sum(seconds >= 0 for seconds in spare), self.states()["failed"]
        if runs:
            starts = sorted(run.started_at for _, run in runs)
            delays = [(run.claimed_at - run.woken_at) / SECOND for _, run in runs if run.woken_at] or [0]
            print(
                f"{on_time:,} of {self.options.tasks:,} started by their latest safe time, the closest with "
                f"{min(spare):.0f} s in hand, and {failed} failed. "
                f"The starts took {(starts[-1] - starts[0]) / SECOND:.0f} s; "
                f"from trigger to claim, median {statistics.median(delays):.0f} s and at most {max(delays):.0f} s. "
                f"Load {psutil.getloadavg()[2]:.1f} on {psutil.cpu_count()} cores"
            )
        return on_time - failed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", type=int, default=1000)
    parser.add_argument("--prices", choices=["flat", "falling"], default="flat")
    parser.add_argument("--lead", type=float, help="seconds for submitting them; default: from a trial")
    parser.add_argument("--resume-each", default="2s", help="the policy's margins.resume_each")
    parser.add_argument("--parallelism", type=int, default=8, help="Airflow's worker slots")
    parser.add_argument("--keep", type=Path, help="a new folder for the project and Airflow's logs")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as folder, running_postgres() as server:
        bench = Bench(options.keep or Path(folder), server, options)
        with bench.airflow:
            return 0 if bench.run() else 1


if __name__ == "__main__":
    sys.exit(main())
