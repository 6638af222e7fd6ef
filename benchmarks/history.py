"""Time and peak memory of reading a generated history of 100,000 GPU jobs, as Slurm and as Airflow export it.

    python benchmarks/history.py [--jobs N]

Each is read in a new process, imports included, up to the jobs with their deadlines. Slurm's has three steps for each
job. Exits 1 if one takes over 20 s of CPU or 500 MB.
"""

import argparse
import csv
import json
import random
import resource
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

LIMIT_SECONDS, LIMIT_BYTES = 20, 500e6
FIRST = datetime(2025, 1, 1, tzinfo=UTC)


def runs(count: int) -> Iterator[tuple[int, int, list[datetime]]]:
    """Each job's number, its GPUs, and its submission, start and end. Nearly every time differs."""
    rng = random.Random(0)
    for number in range(count):
        submitted = FIRST + timedelta(days=365 * number / count)
        start = submitted + timedelta(seconds=rng.uniform(1, 3600))
        yield number, rng.choice([1, 2, 4, 8, 32]), [submitted, start, start + timedelta(seconds=rng.uniform(9, 2e5))]


def sacct_rows(count: int) -> Iterator[list[object]]:
    yield ["JobID", "JobName", "Submit", "Eligible", "Start", "End", "Elapsed", "AllocTRES", "NNodes", "State"]
    for number, gpus, times in runs(count):
        submitted, start, end = (f"{time:%Y-%m-%dT%H:%M:%S}" for time in times)
        length, nodes = times[2] - times[1], max(gpus // 8, 1)
        elapsed = f"{length.days}-{FIRST + length:%H:%M:%S}".removeprefix("0-")
        tres = f"cpu={8 * gpus},gres/gpu:h100={gpus},gres/gpu={gpus},mem={number % 500 + 1}G,node={nodes}"
        for step in ("", ".batch", ".extern", ".0"):
            ready = start if step else submitted
            yield [f"{number}{step}", f"train-{number}", ready, ready, start, end, elapsed, tres, nodes, "COMPLETED"]


def task_rows(count: int) -> Iterator[list[object]]:
    yield ["dag_id", "task_id", "run_id", "state", "queued_dttm", "start_date", "end_date", "rendered_fields"]
    for number, gpus, times in runs(count):
        fields = {"arguments": [f"--part={number}"], "container_resources": {"limits": {"nvidia.com/gpu": gpus}}}
        names = [f"dag_{number % 40}", f"task_{number % 7}", f"scheduled__{times[0].isoformat()}", "success"]
        yield [*names, *(f"{time:%Y-%m-%d %H:%M:%S.%f}+00" for time in times), json.dumps(fields)]


def read(path: Path) -> tuple[int, float, int]:
    """The jobs read, and this process's CPU seconds and peak bytes."""
    from zoneinfo import ZoneInfo

    from slackwater.config import Fleet
    from slackwater.evaluation.backtest.jobs_file import JobOptions, read_jobs
    from slackwater.evaluation.backtest.pipelines import due_with_slack

    pool = {"name": "main", "gpu": "H100", "gpus": 4096, "gpus_per_node": 8, "watts_per_gpu": 700, "purchase": "owned"}
    fleet = Fleet.model_validate({"version": 1, "sites": [{"name": "home", "energy": "included", "pools": [pool]}]})
    slack = timedelta(hours=12)
    found = read_jobs(path, fleet, JobOptions([slack], ZoneInfo("Asia/Tokyo")))
    jobs = due_with_slack(found.jobs, found.after, found.undated, slack)
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return len(jobs), usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, default=100_000)
    count, met = parser.parse_args().jobs, []
    with tempfile.TemporaryDirectory() as folder:
        for name, rows, delimiter in (("sacct.txt", sacct_rows, "|"), ("tasks.csv", task_rows, ",")):
            path = Path(folder) / name
            with path.open("w", newline="") as file:
                csv.writer(file, delimiter=delimiter, lineterminator="\n").writerows(rows(count))
            with ProcessPoolExecutor(1) as pool:
                jobs, cpu, peak = pool.submit(read, path).result()
            size = path.stat().st_size / 1e6
            print(f"{name}, {size:.0f} MB: {jobs:,} jobs in {cpu:.1f} s of CPU and {peak / 1e6:.0f} MB at most")
            met.append(jobs == count and cpu <= LIMIT_SECONDS and peak <= LIMIT_BYTES)
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
