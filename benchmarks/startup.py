"""Time `slackwater --help`, and the parsing of each DAG file beyond Airflow's own imports.

python benchmarks/startup.py

Each file is parsed by Airflow's DagBag, in a fork of a process that has imported nothing of Slackwater but its plugin.
Airflow's own imports are those that the DAG processor has, and the `airflow` modules that parsing the file loads.
Each figure is the least of three. Exits with 1 if a wall time is over its limit.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

DAGS = Path(__file__).resolve().parents[1] / "dags"
MAX_FOR_HELP, MAX_FOR_DAG, TIMES = 0.5, 1.0, 3


def time_help():
    def children():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    cpu, wall = children(), time.perf_counter()
    subprocess.run([Path(sys.executable).with_name("slackwater"), "--help"], check=True, capture_output=True)
    return children() - cpu, time.perf_counter() - wall


def forked(work, *arguments):
    with tempfile.TemporaryFile("w+") as answer:
        if not (child := os.fork()):
            try:
                json.dump(work(*arguments), answer)
                answer.flush()
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        answer.seek(0)
        return json.load(answer)


def parse(path):
    """CPU and wall seconds, the modules of Airflow that it loaded, and what was wrong with the file."""
    from airflow.dag_processing.dagbag import DagBag

    before, cpu, wall = set(sys.modules), time.process_time(), time.perf_counter()
    bag = DagBag(dag_folder=path)
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    loaded = [name for name in sys.modules if name.startswith("airflow.") and name not in before]
    return cpu, wall, loaded, "".join(bag.import_errors.values()) or ("" if bag.dags else "It has no DAG.")


def beyond(path, modules):
    for name in modules:
        import_module(name)
    return [min(each) for each in zip(*(forked(parse, path)[:2] for _ in range(TIMES)), strict=True)]


def main():
    cpu, wall = map(min, zip(*(time_help() for _ in range(TIMES)), strict=True))
    print(f"slackwater --help: {cpu:.2f} s of CPU, {wall:.2f} s in all", flush=True)
    missed = wall > MAX_FOR_HELP
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(AIRFLOW_HOME=home, AIRFLOW__CORE__LOAD_EXAMPLES="False")
        os.environ.update(AIRFLOW__LOGGING__LOGGING_LEVEL="ERROR", AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT="300")
        import_module("airflow.dag_processing.manager")
        import_module("airflow.plugins_manager").get_timetables_plugins()
        import_module("gc").freeze()  # As the DAG processor does before it forks.
        for path in sorted(DAGS.rglob("*.py")):
            whole, _, modules, error = forked(parse, path)
            if error:
                sys.exit(f"{path} cannot be parsed. {error}")
            cpu, wall = forked(beyond, path, modules)
            name = str(path.relative_to(DAGS))
            print(
                f"{name:36} {cpu:.2f} s of CPU, {wall:.2f} s in all; with Airflow's imports {whole:.2f} s of CPU",
                flush=True,
            )
            missed |= wall > MAX_FOR_DAG
    print(f"Load {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
