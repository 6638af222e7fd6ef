import pytest

from slackwater.batch.intake.allow_list import pod_arguments
from slackwater.config import Fleet, Policy
from slackwater.errors import InputError
from testkit.projects import site

FLEET = Fleet(version=1, sites=[site("texas"), site("virginia")])
ALLOW = {
    "images": ["registry.example/ml/*", "busybox:1"],
    "namespaces": ["batch"],
    "service_accounts": ["runner"],
    "sites": ["texas"],
    "secrets": ["hub-token"],
    "volumes": ["models:ro", "scratch"],
    "max_gpu_hours": 8,
}
FORM = {"image": "busybox:1", "gpus": 2, "duration": "1h", "deadline": "24h", "sites": None, "command": None}


def check(allow=ALLOW, **form):
    return pod_arguments(FORM | form, FLEET, Policy(version=1, allow=allow))


def test_the_default_policy_allows_nothing():
    with pytest.raises(InputError, match=r"(?s)allow.images is empty.*allow.sites is empty.*max_gpu_hours is 0"):
        check(allow={})


def test_blank_fields_take_the_first_allowed_and_the_gpu_hours_bound_the_runtime():
    found = check(image="registry.example/ml/embed:2")
    names = ("home", "sites", "namespace", "service_account_name", "max_runtime")
    assert [found[name] for name in names] == ["texas", ["texas"], "batch", "runner", "4h"]


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ({"image": "busybox:12"}, "not in allow.images"),
        ({"image": "registry.example/ml/../other"}, "not in allow.images"),
        ({"namespace": "kube-system"}, "not in allow.namespaces"),
        ({"service_account": "admin"}, "not in allow.service_accounts"),
        ({"sites": ["texas", "virginia"]}, "'virginia' is not in allow.sites"),
        ({"home": "virginia", "sites": ["texas"]}, "'virginia' is not in allow.sites"),
        ({"duration": "5h"}, "10 GPU-hours"),
        ({"duration": "soon"}, "duration: 'soon' is not a duration"),
        ({"command": "echo 'open"}, "command: No closing quotation"),
        ({"secrets": ["hub-token", "root"]}, "The Secret 'root' is not in allow.secrets"),
        ({"volumes": {"models:ro": "/m"}}, "The volume 'models:ro' is not in allow.volumes"),
        ({"volumes": {"scratch": "data"}}, "volumes.scratch: must be an absolute path"),
        ({"volumes": {"scratch": "/m", "models": "/m"}}, "the same path"),
        ({"env": {"A=B": "c"}}, "cannot be a variable's name"),
        ({"env": {"NVIDIA_VISIBLE_DEVICES": "all"}}, "not by a job"),
        ({"env": {"SLACKWATER_CHECKPOINT": "x"}}, "not by a job"),
        ({"name": "two\nlines"}, "name: must be one line"),
        ({"privileged": True}, "privileged: unknown key"),
    ],
)
def test_what_the_policy_does_not_list_is_refused(form, message):
    with pytest.raises(InputError, match=message):
        check(**form)


def test_a_command_is_split_but_never_expanded():
    assert check(command="echo '{{ 7 * 7 }}' $(HOME); ls")["cmds"] == ["echo", "{{ 7 * 7 }}", "$$(HOME);", "ls"]
