"""Runs one task instance in this process as Airflow would: a fresh operator at every resume, and real triggers."""

import asyncio
import json
from datetime import UTC, datetime
from pydoc import locate

from airflow.sdk import DAG, Variable
from airflow.sdk.exceptions import TaskDeferred
from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance
from airflow.sdk.execution_time.xcom import XCom

from slackwater_airflow.execution.task_state import TaskState


class Crash(BaseException):
    """The worker died here."""


class FakeTaskStore(dict):
    crash_after = None
    """A test of a value being saved. The first time it holds, the worker dies just after saving."""

    def set(self, key, value, retention=None):
        self[key] = json.loads(json.dumps(value))
        if self.crash_after and self.crash_after(value):
            self.crash_after = None
            raise Crash


class Variables(dict):
    """Airflow's Variables: each call is atomic, and there is no lock."""

    def stand_in(self, monkeypatch):
        monkeypatch.setattr(Variable, "get", lambda key, *default: self.get(key, *default) if default else self[key])
        monkeypatch.setattr(Variable, "set", lambda key, value, description=None: self.update({key: value}))
        monkeypatch.setattr(Variable, "keys", lambda prefix: [key for key in list(self) if key.startswith(prefix)])
        monkeypatch.setattr(Variable, "delete", lambda key: self.pop(key, None))
        return self


class Airflow:
    """What Airflow's API server would know of the task instances."""

    def __init__(self, monkeypatch, project):
        self.tasks, self.variables = {}, Variables().stand_in(monkeypatch)
        monkeypatch.setenv("SLACKWATER_HOME", str(project.settings.home))
        monkeypatch.setenv("SLACKWATER_STORE_URL", project.settings.store_url)
        monkeypatch.setattr(RuntimeTaskInstance, "get_task_states", staticmethod(self.get_task_states))
        monkeypatch.setattr("slackwater_airflow.tasks.reconcile.RESET_SECONDS", 0)
        monkeypatch.setattr(XCom, "get_one", lambda *, key, task_id, **_: self.tasks[task_id].xcom.get(key))

    def get_task_states(self, dag_id, task_ids, run_ids, map_index=None):
        return {"run": {name: task.state for name, task in self.tasks.items() if name in task_ids}}

    def task(self, build):
        """`build` makes the DAG's tasks, and returns the one to run."""
        task = TaskInstance(self, build)
        self.tasks[task.task_id] = task
        return task


class TaskInstance:
    dag_id, run_id, map_index = "dag", "run", -1

    def __init__(self, airflow, build):
        self.get_task_states, self._build = airflow.get_task_states, build
        self.task_state, self.xcom, self.state, self.trigger, self.result = FakeTaskStore(), {}, None, None, None
        self._parse()
        self.task_id, self.try_number, self.max_tries = self.operator.task_id, 0, self.operator.retries

    def _parse(self):
        with DAG(dag_id="dag", schedule=None) as self.dag:
            self.operator = self._build()

    def xcom_push(self, key, value):
        self.xcom[key] = json.loads(json.dumps(value))

    @property
    def saved_state(self):
        return TaskState.model_validate(self.task_state["slackwater"])

    @property
    def job_id(self):
        return self.saved_state.request.job.id

    def start(self):
        """Begin a try, and run it until it defers or ends."""
        self.try_number, self.xcom, self.start_date = self.try_number + 1, {}, datetime.now(UTC)
        return self._call("execute")

    def wait(self, seconds=90):
        """The trigger's event, from a copy of the trigger that went through Airflow's database."""
        path, arguments = json.loads(json.dumps(self.trigger.serialize()))

        async def first_event():
            return await asyncio.wait_for(anext(locate(path)(**arguments).run()), seconds)

        return json.loads(json.dumps(asyncio.run(first_event()).payload))

    def resume(self, event=None):
        return self._call("resume", event=event or self.wait())

    def finish(self):
        while self.state == "deferred":
            self.resume()
        return self.result

    def run(self):
        return self.start().finish()

    def run_until(self, condition):
        while not condition(self.saved_state):
            self.resume()
        return self

    def clear(self):
        self.state, self.max_tries = None, self.try_number + self.operator.retries

    def kill_trigger(self, state):
        self.state = state
        asyncio.run(self.trigger.on_kill())

    def _call(self, method, **arguments):
        self._parse()
        self.state = "running"
        context = {"ti": self, "task_state_store": self.task_state, "run_id": self.run_id, "dag": self.dag}
        self.operator.render_template_fields(context)
        try:
            self.result = getattr(self.operator, method)(context, **arguments)
        except TaskDeferred as deferred:
            self.state, self.trigger = "deferred", deferred.trigger
        except BaseException:
            self.state = "up_for_retry" if self.try_number <= self.max_tries else "failed"
            raise
        else:
            self.state = "success"
        return self
