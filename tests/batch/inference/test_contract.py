import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slackwater.batch.contract import environment, format_progress, last_progress


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.floats(0, 1))
def test_progress_reads_back_and_is_one_only_when_all_is_done(share):
    read = last_progress(f"other output\n{format_progress(share)}\nmore\n")
    assert share - 1.01e-4 <= read <= share + 1e-9
    assert (read == 1) == (share == 1)


@pytest.mark.parametrize(
    ("log", "share"),
    [
        ("", None),
        ("slackwater-progress: 0.1\nslackwater-progress: 0.42", 0.42),
        ("2026-03-01T18:00:00.123456789Z slackwater-progress: 0.5\r\n", 0.5),
        ("50%|#####\rslackwater-progress: 1e-05\n", 0.00001),
        ("slackwater-progress: 0.2\nslackwater-progress: 42\nslackwater-progress: nan\n", 0.2),
        ("the model said slackwater-progress: 0.9\n", None),
    ],
)
def test_the_last_valid_progress_line_counts(log, share):
    assert last_progress(log) == share


def test_the_checkpoint_variable_is_set_only_if_there_is_one():
    plain = {"SLACKWATER_JOB": "j", "SLACKWATER_RUN": "2", "SLACKWATER_GRACE_SECONDS": "30"}
    assert environment("j", 2, 30) == plain
    assert environment("j", 2, 30, "s3://b/c") == plain | {"SLACKWATER_CHECKPOINT": "s3://b/c"}
