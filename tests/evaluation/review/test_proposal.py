import codecs
import subprocess
from pathlib import Path

import pytest

from slackwater.config import load_policy
from slackwater.config.policy import Weights
from slackwater.evaluation.review.proposal import ProposalOutcome, apply, propose

NEW = Weights(latency=0.05, cost=0.7, carbon=0.25)
ALL = "{latency: 0.05, cost: 0.7, carbon: 0.25}"
USUAL = "# Größe\nversion: 1\nbatch:\n  weights: {latency: .05,  cost: 0.60, carbon: '0.35'}  # ours\n"
EDITED = USUAL.replace("0.60", "0.7").replace("'0.35'", "0.25")


def proposed(path, data):
    path.write_bytes(data)
    return propose(data, load_policy(path), NEW)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("batch:\n  weights: {cost: 1}\n", "batch:\n  weights: {cost: 0.7, latency: 0.05, carbon: 0.25}\n"),
        (
            "batch:\n  weights:\n    latency: 0.05 # a\n    cost: 1  # b\n\n  # c\n  freeze: 2m",
            "batch:\n  weights:\n    latency: 0.05 # a\n    cost: 0.7  # b\n    carbon: 0.25\n\n  # c\n  freeze: 2m",
        ),
        ("batch:\n  weights:\n  freeze: 2m\n", f"batch:\n  weights: {ALL}\n  freeze: 2m\n"),
        ("batch:\n    margins: {resume: 1m}\n", f"batch:\n    margins: {{resume: 1m}}\n    weights: {ALL}\n"),
        ("batch: {}\n", f"batch: {{weights: {ALL}}}\n"),
        ("batch:  # none\n", f"batch: {{weights: {ALL}}}  # none\n"),
        ("slot: 5m", f"slot: 5m\nbatch:\n  weights: {ALL}"),
    ],
)
def test_only_the_weights_change_and_the_diff_does_the_same(tmp_path, before, after):
    path = tmp_path / "include" / "config" / "policy.yaml"
    path.parent.mkdir(parents=True)
    proposal = proposed(path, f"version: 1\n{before}".encode())
    patched = subprocess.run(["git", "apply", "-"], input=proposal.diff.encode(), cwd=tmp_path, check=False)
    assert (patched.returncode, path.read_text()) == (0, f"version: 1\n{after}")
    path.write_text(f"version: 1\n{before}")
    assert (apply(proposal, path), path.read_text()) == (ProposalOutcome.APPLIED, f"version: 1\n{after}")


@pytest.mark.parametrize(
    "saved",
    [
        str.encode,
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("cp1252"),
        lambda text: f"```yaml\n{text}```\n".replace("  weights", "\xa0\xa0weights").encode(),
    ],
)
def test_the_file_stays_as_it_was_saved(tmp_path, saved):
    path = tmp_path / "policy.yaml"
    assert apply(proposed(path, saved(USUAL)), path) is ProposalOutcome.APPLIED
    assert path.read_bytes() == saved(EDITED)


def test_weights_that_endpoints_share_are_not_edited(tmp_path):
    path, shared = tmp_path / "policy.yaml", b"version: 1\nbatch: {weights: &w {cost: 1}}\nendpoints: {weights: *w}\n"
    proposal = proposed(path, shared)
    assert (proposal.diff, apply(proposal, path), path.read_bytes()) == (None, ProposalOutcome.CHANGED, shared)


def test_a_link_and_the_mode_are_kept(tmp_path):
    path, link = tmp_path / "kept.yaml", tmp_path / "policy.yaml"
    proposal = proposed(path, USUAL.encode())
    link.symlink_to(path)
    path.chmod(0o640)
    apply(proposal, link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777, path.read_text()) == (True, 0o640, EDITED)


def test_what_cannot_be_written_is_handed_over_and_leaves_nothing(tmp_path, monkeypatch):
    def read_only(*_):
        raise OSError(30, "Read-only file system")

    path = tmp_path / "policy.yaml"
    proposal = proposed(path, USUAL.encode())
    path.chmod(0o444)
    assert apply(proposal, path) is ProposalOutcome.HANDED_OVER
    path.chmod(0o644)
    monkeypatch.setattr(Path, "replace", read_only)
    assert apply(proposal, path) is ProposalOutcome.HANDED_OVER
    assert (path.read_text(), list(tmp_path.iterdir())) == (USUAL, [path])
