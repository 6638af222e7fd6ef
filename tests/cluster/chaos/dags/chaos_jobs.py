"""A DAG for each wave of the jobs in chaos_jobs.json. A run's conf holds their deadlines."""

import json
import time
import urllib.request
from datetime import timedelta
from pathlib import Path

from airflow.sdk import DAG, get_parsing_context, task

from slackwater_airflow import CheapWindowSensor, ShiftedPodOperator

PLAN = json.loads(Path(__file__).with_suffix(".json").read_text())
SCRIPT = """
say() { until wget -qO- "$WITNESS/$JOB/$HOSTNAME/$1"; do sleep 1; done; }
trap 'say stopped; exit $EXIT_ON_TERM' TERM
if [ "$PET_NODE_RANK" = 1 ]; then
  trap 'exit 143' TERM
  ask() { until timeout 5 wget -qO- "http://$PET_MASTER_ADDR:$PET_MASTER_PORT/$1"; do sleep 1 & wait $!; done; }
  ask ready; ask done
  exit 0
fi
if [ "$PET_NODE_RANK" = 0 ]; then
  cd /tmp; touch ready; httpd -f -v -p $PET_MASTER_PORT 2> visits &
  until grep -qs response:200 visits; do sleep 1 & wait $!; done
fi
steps=$(say started)
while [ "$steps" -lt "$STEPS" ]; do
  sleep "$STEP_SECONDS" & wait $!
  steps=$(say step)
  echo "slackwater-progress: $((steps * 100 / STEPS))e-2"
done
code=$(say verdict)
[ "$code" = 0 ] || exit "$code"
[ -d /airflow/xcom ] && echo "\\"$HOSTNAME\\"" > /airflow/xcom/return.json
say finished
if [ "$PET_NODE_RANK" = 0 ]; then
  touch done; until [ $(grep -c response:200 visits) -ge 2 ]; do sleep 1 & wait $!; done; sleep 1
fi
"""


def work(name, steps, ti=None):
    for word in ("started", *["step"] * steps, "finished"):
        time.sleep(PLAN["step_seconds"] if word == "step" else 0)
        urllib.request.urlopen(f"{PLAN['witness']}/{name}/try-{ti.try_number}/{word}", timeout=60).close()


def add(job):
    name, kind, steps = job["name"], job["kind"], job["seconds"] // PLAN["step_seconds"]
    asked = {key: job[key] for key in ("gpus", "home", "sites")} | {"speeds": {job["pool"]: 1}}
    asked |= {
        "duration": timedelta(seconds=job["seconds"] - job["overrun"]),
        "deadline": f"{{{{ dag_run.conf['{name}'] }}}}",
    }
    if kind == "gated":
        wait = CheapWindowSensor(task_id=f"{name}-wait", **asked)
        wait >> task(work, task_id=name)(name, steps) >> wait.release(f"{name}-release")
        return
    variables = {"WITNESS": PLAN["witness"], "JOB": name, "STEPS": steps, "STEP_SECONDS": PLAN["step_seconds"]}
    variables["EXIT_ON_TERM"] = 0 if kind == "deleted" else 143
    ShiftedPodOperator(
        task_id=name,
        image=PLAN["image"],
        cmds=["sh", "-c", SCRIPT],
        env_vars={key: str(value) for key, value in variables.items()},
        labels={PLAN["label"]: name},
        deferrable=kind != "followed",
        do_xcom_push=kind == "xcom",
        interruptible=kind.endswith("evicted"),
        nodes=2 if kind.startswith("ranks") else 1,
        **asked | ({"retries": 2} if kind == "doomed" else {}),
    )


for dag_id, jobs in PLAN["waves"].items():
    if get_parsing_context().dag_id in (None, dag_id):
        with DAG(dag_id=dag_id, schedule=None, default_args={"retries": 4, "retry_delay": timedelta(seconds=10)}):
            for job in jobs:
                add(job)
