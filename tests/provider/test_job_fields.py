"""The operators and the form take their fields from the job spec."""

from datetime import datetime, timedelta

import pytest
from airflow.sdk import DAG

from slackwater.batch.spec import Submission
from slackwater.errors import InputError
from slackwater_airflow import CheapWindowSensor, ShiftedPodOperator
from slackwater_airflow.tasks.submissions import form_params


def test_fields_come_through_default_args_and_can_be_mapped():
    with DAG("d", schedule=None, default_args={"deadline": timedelta(hours=8), "priority": 3, "interruptible": True}):
        sensor = CheapWindowSensor(task_id="s", duration="1h", sites="a, b")
        pod = ShiftedPodOperator(task_id="p", duration="1h")
        mapped = ShiftedPodOperator.partial(task_id="m", allow_spot=True).expand(duration=["1h", "2h"])
    assert (sensor.job_spec.deadline, sensor.job_spec.priority, sensor.job_spec.sites) == ("8h", 3, ("a", "b"))
    assert (sensor.job_spec.interruptible, pod.job_spec.interruptible) == (False, True)
    assert mapped.unmap({"duration": "2h"}).job_spec.deadline == "8h"


def test_a_missing_wrong_or_misplaced_argument_is_named():
    with pytest.raises(TypeError, match="missing keyword argument 'deadline'"):
        CheapWindowSensor(task_id="s", duration="1h")
    with pytest.raises(TypeError, match="allow_spot"):
        CheapWindowSensor(task_id="s", duration="1h", deadline="2h", allow_spot=True)
    with pytest.raises(InputError, match="gpus: should be a valid integer"):
        CheapWindowSensor(task_id="s", duration="1h", deadline="2h", gpus="").job_spec  # noqa: B018


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"deadline": "08:00"}, r'no date or zone.*next_time\(dag_run.run_after, "08:00"'),
        ({"deadline": datetime(2030, 1, 1)}, "has no time zone"),  # noqa: DTZ001
        ({"duration": "90"}, "Give a unit"),
        ({"not_before": "soon"}, "not_before: 'soon' is not a duration"),
        ({"gpus": -1}, "gpus: should be greater"),
    ],
)
def test_a_literal_that_could_never_work_fails_when_the_dag_is_parsed(wrong, cause):
    with pytest.raises(InputError, match=cause):
        ShiftedPodOperator(task_id="p", **{"duration": "2 hours", "deadline": "{{ params.due }}"} | wrong)


def test_a_templated_list_of_sites_needs_no_native_rendering():
    pod = ShiftedPodOperator(task_id="p", duration="1h", deadline="2h", sites="{{ params.where }}")
    pod.render_template_fields({"params": {"where": ["texas", "ohio"]}})
    assert pod.job_spec.sites == ("texas", "ohio")


def test_a_mapped_sensor_can_be_released():
    with DAG("d", schedule=None):
        wait = CheapWindowSensor.partial(task_id="wait", duration="1h", deadline="2h", deferrable=True).expand(
            gpus=[1, 2]
        )
        release = CheapWindowSensor.release(wait)
    assert (release.task_id, release.is_teardown, release.upstream_task_ids) == ("release_wait", True, {"wait"})
    assert wait.unmap({"gpus": 1})._release_task_id() == "release_wait"


def test_an_empty_optional_argument_counts_as_left_out():
    empty = {"not_before": False, "memory_gb": "", "max_runtime": "", "sites": []}
    spec = CheapWindowSensor(task_id="s", duration="1h", deadline="2h", gpus=0, **empty).job_spec
    assert spec.model_fields_set == {"duration", "deadline", "gpus"}


def test_the_form_has_every_field_of_a_submission_and_its_defaults_are_valid():
    values = {name: param.resolve() for name, param in form_params().items()}
    assert values.keys() == Submission.model_fields.keys() - {"nodes"}
    assert Submission.read(values) == Submission(image="", duration="1h", deadline="24h")
