"""Time the admission of a pipeline with many shards, and a planning round over many pipelines, on SQLite.

    python benchmarks/pipelines.py

Times are CPU seconds on one core. Exits with 1 if the largest admission takes over 5 s, or the largest round over 10 s.
"""

import os
import random
import sys
import tempfile
import time
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import numpy as np

from slackwater.batch.jobs import JobState
from slackwater.batch.ledger.store import jobs
from slackwater.batch.pipelines import store
from slackwater.batch.pipelines.outline import shard_requests
from testkit.pipelines import Run, Task
from testkit.projects import HOUR, Project, site


def project_with(folder, gpus):
    project = Project(Path(folder))
    project.write_fleet(site("texas", gpus), site("virginia", gpus))
    project.settings.policy_path.write_text("version: 1")
    for zone, shift in (("TEXAS", 0), ("VIRGINIA", 7)):
        project.prices(zone, (100 + 60 * np.cos((np.arange(72) + shift) * np.pi / 12)).tolist())
        project.carbon(zone, [400] * 72)
    return project


def stages(shards, rng):
    fields = {"sites": ("texas", "virginia"), "data_gb": 2}
    return [
        Task("prepare", gpus=1, fields=fields),
        Task("embed", ("prepare",), rng.choice([1, 2, 3]) * HOUR, 1, shards, fields=fields),
        Task("index", ("embed",), gpus=4, fields=fields),
    ]


def admission(shards):
    with tempfile.TemporaryDirectory() as folder:
        run = Run(project_with(folder, 128), stages(shards, random.Random(0)), 24 * HOUR)
        began = time.process_time()
        entry = run.submit("prepare")
        seconds = time.process_time() - began
    print(f"Admitting a run of {shards:,} shards: {seconds:.1f} s, {'at risk' if entry.at_risk else 'on time'}")
    return seconds


def planning_round(count):
    """The pipelines are stored unplanned and placed by a first round. The second has new prices."""
    rng = random.Random(1)
    with tempfile.TemporaryDirectory() as folder:
        project = project_with(folder, count)
        with project.ledger.locked() as tx:
            for number in range(count):
                run = Run(project, stages(4, rng), rng.randint(12, 36) * HOUR, f"r{number}")
                first, *later = run.tasks.values()
                requests = [run.request(first)]
                requests += [one for task in later for one in shard_requests(run.request(task), task.shards, True)]
                jobs.save_jobs(tx, [(one, one.job) for one in requests], JobState.WAITING)
                store.save_shards(tx, requests, 1)
        project.ledger.replan()
        project.prices("TEXAS", [rng.randint(20, 200) for _ in range(72)], known_at=project.now)
        began = time.process_time()
        done = project.ledger.replan()
        seconds = time.process_time() - began
    print(f"A round over {count:,} pipelines: {seconds:.1f} s. {done}")
    return seconds


if __name__ == "__main__":
    admitted, planned = [admission(shards) for shards in (100, 1000)], [planning_round(count) for count in (50, 500)]
    sys.exit(admitted[-1] > 5 or planned[-1] > 10)
