from datetime import timedelta

import pytest

from slackwater.config.profiles import load_profile
from slackwater.errors import InputError

PROFILE = """\
version: 1
gpu_memory_gb: 18
gpu_types:
  L4: {tokens_per_second: 100, p95_ms: 900, warmup: 90s}
  H100: {tokens_per_second: 1600, gpus: 2, p95_ms: 200, warmup: 1m, watts_per_gpu: 540}
"""


def write(tmp_path, text):
    (tmp_path / "file.yaml").write_text(text)
    return tmp_path / "file.yaml"


def test_what_a_profile_leaves_out_is_unknown(tmp_path):
    profile = load_profile(write(tmp_path, PROFILE))
    assert (profile.memory_gb, profile.on("T4"), profile.on("L4").watts_per_gpu) == (None, None, None)
    assert profile.on("l4").warmup == timedelta(seconds=90)


def test_speeds_compare_per_gpu(tmp_path):
    profile = load_profile(write(tmp_path, PROFILE))
    assert profile.relative_speeds() == {"L4": 1, "H100": 8}
    assert profile.relative_speeds("h100") == {"L4": 0.125, "H100": 1}
    with pytest.raises(InputError, match="Did you mean 'H100'"):
        profile.relative_speeds("H10")


def test_a_profile_may_give_memory_alone(tmp_path):
    assert load_profile(write(tmp_path, "version: 1\ngpu_memory_gb: 30")).relative_speeds() == {}


@pytest.mark.parametrize(
    ("old", "new", "finding"),
    [
        ("second: 100", "second: 0", "line 4: gpu_types.L4.tokens_per_second: should be greater than 0"),
        ("90s", "90", "line 4: gpu_types.L4.warmup: .*Give a unit"),
        ("H100", "l4", "line 5: gpu_types.l4: is the same GPU type as 'L4'"),
        ("gpu_memory_gb: 18\n", "", "gpu_memory_gb: is required"),
    ],
)
def test_a_mistake_in_a_profile_names_its_place_and_cause(tmp_path, old, new, finding):
    with pytest.raises(InputError, match=finding):
        load_profile(write(tmp_path, PROFILE.replace(old, new)))
