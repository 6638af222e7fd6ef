"""The operators and the form take their fields from the job spec."""

from datetime import timedelta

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


def test_an_empty_optional_argument_counts_as_left_out():
    empty = {"not_before": False, "memory_gb": "", "max_runtime": "", "sites": []}
    spec = CheapWindowSensor(task_id="s", duration="1h", deadline="2h", gpus=0, **empty).job_spec
    assert spec.model_fields_set == {"duration", "deadline", "gpus"}


def test_the_form_has_every_field_of_a_submission_and_its_defaults_are_valid():
    values = {name: param.resolve() for name, param in form_params().items()}
    assert values.keys() == Submission.model_fields.keys()
    assert Submission.read(values) == Submission(image="", duration="1h", deadline="24h")
