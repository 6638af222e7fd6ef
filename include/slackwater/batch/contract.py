"""The contract between ShiftedPodOperator and an interruptible container.

- The operator sets the four environment variables below.
- On SIGTERM the container saves its work and exits with 143 within the grace period.
- Exit 0 means that all the work is done. Any other exit is the job's own failure.
- The container prints a progress line on standard output after each save.
- It may also be killed with no warning. Its next run, perhaps in another site, carries on from the last save.
"""

import math
import re

JOB_VARIABLE = "SLACKWATER_JOB"
"""The job's id, the same in every run."""
RUN_VARIABLE = "SLACKWATER_RUN"
SITE_VARIABLE, INPUT_VARIABLE = "SLACKWATER_SITE", "SLACKWATER_INPUT_SITE"
"""For a stage of a pipeline: the site where it runs, and the one where its input lies."""
"""1 in the job's first pod, 2 in its second, and so on."""
CHECKPOINT_VARIABLE = "SLACKWATER_CHECKPOINT"
"""A path or URL that every allowed site can reach. Set only if the user gave one."""
GRACE_VARIABLE = "SLACKWATER_GRACE_SECONDS"
"""The time from SIGTERM to SIGKILL."""

EXIT_INTERRUPTED = 143
DEFAULT_GRACE_SECONDS = 30
"""Kubernetes' own default."""

PROGRESS_PREFIX = "slackwater-progress:"

_PROGRESS = re.compile(
    rf"^(?:\d{{4}}-\d\d-\d\dT[\d:.+Z-]+ )?{PROGRESS_PREFIX}[ \t]*((?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?)[ \t]*$",
    re.MULTILINE | re.ASCII,
)


def environment(job: str, run: int, grace_seconds: int, checkpoint: str | None = None) -> dict[str, str]:
    """The variables for one run's container."""
    variables = {JOB_VARIABLE: job, RUN_VARIABLE: str(run), GRACE_VARIABLE: str(grace_seconds)}
    return variables | ({CHECKPOINT_VARIABLE: checkpoint} if checkpoint else {})


def format_progress(share: float) -> str:
    """The line that reports `share` of the whole job as safely saved. Unfinished work is never rounded up to 1."""
    if not 0 <= share <= 1:
        raise ValueError(f"progress is a share from 0 to 1, not {share}.")
    rounded = 1 if share == 1 else min(math.floor(round(share * 10_000, 6)), 9_999) / 10_000
    return f"{PROGRESS_PREFIX} {rounded:g}"


def last_progress(log_text: str) -> float | None:
    """The share in the last valid progress line, or None. A line may start with Kubernetes' timestamp."""
    # A progress bar on the same stream leaves a carriage return, not a line feed, before the line.
    shares = (float(number) for number in reversed(_PROGRESS.findall(log_text.replace("\r", "\n"))))
    return next((share for share in shares if share <= 1), None)
