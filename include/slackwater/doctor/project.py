"""Checks of the two files and the store."""

import os
from collections.abc import Iterator
from pathlib import Path

from slackwater.config import load_fleet, load_policy
from slackwater.doctor.findings import Result
from slackwater.doctor.subject import Subject
from slackwater.store import open_store


def check_fleet(subject: Subject) -> Iterator[Result]:
    subject.fleet = fleet = load_fleet(subject.settings.fleet_path)
    gpus = sum(pool.gpus for site in fleet.sites for pool in site.pools)
    yield Result("ok", "fleet", f"sites: {len(fleet.sites)}, GPUs: {gpus:,}, feeds: {len(fleet.feeds)}")


def check_policy(subject: Subject) -> Iterator[Result]:
    subject.policy = load_policy(subject.settings.policy_path, subject.fleet)
    yield Result("ok", "policy", f"plans on {subject.policy.carbon} carbon")


def check_store(subject: Subject) -> Iterator[Result]:
    store = open_store(subject.settings.store_url)
    if store.is_sqlite and not (path := Path(store.name)).exists():
        if os.access(path.parent, os.W_OK):
            yield Result("note", "store", f"{path} does not exist yet. Its first use creates it.")
        else:
            yield Result("problem", "store", f"{path} cannot be created: its folder is missing or read-only.")
        return
    store.check_schema()
    with store.write():
        subject.store = store
    yield Result("ok", "store", store.name)
