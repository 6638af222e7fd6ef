"""Checks of the two files and the store."""

import os
from collections.abc import Iterator
from pathlib import Path

from slackwater.config import load_fleet, load_policy
from slackwater.doctor.findings import Result, listed
from slackwater.doctor.subject import Subject
from slackwater.store import open_store

_DEMAND = (
    "Shifting can raise that peak by more than it saves. "
    "Give each site `demand_charges: [{usd_per_kw: N}]` from its bill, or `demand_charges: []` if there is none."
)


def check_fleet(subject: Subject) -> Iterator[Result]:
    subject.fleet = fleet = load_fleet(subject.settings.fleet_path)
    gpus = sum(pool.gpus for site in fleet.sites for pool in site.pools)
    yield Result("ok", "fleet", f"sites: {len(fleet.sites)}, GPUs: {gpus:,}, feeds: {len(fleet.feeds)}")
    if silent := [site.name for site in fleet.sites if site.lacks_demand_charges]:
        yield Result("note", "fleet", f"Does the power bill of {listed(silent)} charge for the month's peak? {_DEMAND}")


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
