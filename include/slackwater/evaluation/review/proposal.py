"""Propose and apply new weights in policy.yaml. A hash ties a proposal to the exact file that was reviewed."""

import difflib
import hashlib
import io
import os
import shutil
import tempfile
from contextlib import suppress
from enum import StrEnum
from pathlib import Path

import yaml

from slackwater.batch.jobs import Record
from slackwater.common.text import decode
from slackwater.config import Policy, load_policy
from slackwater.config.policy import Weights
from slackwater.errors import InputError
from slackwater.evaluation.review.policy_edit import with_weights

_IN_PROJECT = "include/config/policy.yaml"


class PolicyProposal(Record):
    old: Weights
    new: Weights
    diff: str | None = None
    """A unified diff. None if the file cannot be edited safely, as when a YAML anchor shares its weights."""
    before: str = ""
    after: str = ""
    """The SHA-256 of the file as it was reviewed, and as it is to be."""


class ProposalOutcome(StrEnum):
    APPLIED = "The new weights are in policy.yaml."
    CHANGED = "policy.yaml has changed since the review, so it was left alone. Run the review again."
    HANDED_OVER = "policy.yaml cannot be written from here, so it was left alone. Apply the diff where it is kept."


def read_policy(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None


def propose(data: bytes, policy: Policy, new: Weights) -> PolicyProposal:
    """`data` is the file from which `policy` was read."""
    old = policy.batch.weights
    meant = policy.model_copy(update={"batch": policy.batch.model_copy(update={"weights": new})})
    try:
        edited = _edited(data, old, new)
        is_right = _policy_in(edited) == meant
    except (InputError, UnicodeError, yaml.YAMLError):
        is_right = False
    if not is_right:
        return PolicyProposal(old=old, new=new)
    encoding = decode(data, "policy.yaml")[1].removesuffix("-sig")  # A patch has to match the byte-order mark too.
    lines = (io.StringIO(one.decode(encoding), newline="").readlines() for one in (data, edited))
    changes = difflib.unified_diff(next(lines), next(lines), f"a/{_IN_PROJECT}", f"b/{_IN_PROJECT}")
    diff = "".join(line if line[-1] in "\r\n" else f"{line}\n\\ No newline at end of file\n" for line in changes)
    return PolicyProposal(old=old, new=new, diff=diff.replace("\0", ""), before=_digest(data), after=_digest(edited))


def apply(proposal: PolicyProposal, path: Path) -> ProposalOutcome:
    """Write the change, atomically and idempotently. Call it only with a person's approval."""
    path = path.resolve()
    data = read_policy(path)
    if _digest(data) != proposal.before:
        return ProposalOutcome.APPLIED if _digest(data) == proposal.after else ProposalOutcome.CHANGED
    # A rename would bypass the file's own permissions, and `os.access` always passes for root.
    if not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
        return ProposalOutcome.HANDED_OVER
    try:
        return _replace(path, data, _edited(data, proposal.old, proposal.new))
    except OSError:
        return ProposalOutcome.HANDED_OVER


def _replace(path: Path, old: bytes, new: bytes) -> ProposalOutcome:
    with tempfile.TemporaryDirectory(prefix=".slackwater-", dir=path.parent) as folder:
        draft, stat = Path(folder) / path.name, path.stat()
        with draft.open("wb") as file:
            file.write(new)
            file.flush()
            os.fsync(file.fileno())
        shutil.copymode(path, draft)
        for owner in ((-1, stat.st_gid), (stat.st_uid, -1)):
            with suppress(PermissionError):
                os.chown(draft, *owner)
        if path.read_bytes() != old:
            return ProposalOutcome.CHANGED
        draft.replace(path)
    return ProposalOutcome.APPLIED


def _edited(data: bytes, old: Weights, new: Weights) -> bytes:
    text, encoding = decode(data, "policy.yaml")
    return with_weights(text, old, new).encode(encoding)


def _policy_in(data: bytes) -> Policy:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "policy.yaml").write_bytes(data)
        return load_policy(path)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
