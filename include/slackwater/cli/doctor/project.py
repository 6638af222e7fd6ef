"""Checks of fleet.yaml, policy.yaml and the store."""

import os
from collections.abc import Iterator
from pathlib import Path

from slackwater.cli.doctor.context import CheckContext
from slackwater.cli.doctor.findings import Finding, listed
from slackwater.config import load_fleet, load_policy
from slackwater.store import Database

_DEMAND = (
    "Shifting can raise that peak by more than it saves. "
    "Give each site `demand_charges: [{usd_per_kw: N}]` from its bill, or `demand_charges: []` if there is none."
)


def check_fleet(context: CheckContext) -> Iterator[Finding]:
    context.fleet = fleet = load_fleet(context.settings.fleet_path)
    gpus = sum(pool.gpus for site in fleet.sites for pool in site.pools)
    yield Finding("ok", "fleet", f"sites: {len(fleet.sites)}, GPUs: {gpus:,}, feeds: {len(fleet.feeds)}")
    if silent := [site.name for site in fleet.sites if site.lacks_demand_charges]:
        yield Finding(
            "note", "fleet", f"Does the power bill of {listed(silent)} charge for the month's peak? {_DEMAND}"
        )


def check_policy(context: CheckContext) -> Iterator[Finding]:
    context.policy = load_policy(context.settings.policy_path, context.fleet)
    yield Finding("ok", "policy", f"plans on {context.policy.carbon} carbon")


def check_store(context: CheckContext) -> Iterator[Finding]:
    store = Database(context.settings.store_url)
    if store.is_sqlite and not (path := Path(store.name)).exists():
        if os.access(path.parent, os.W_OK):
            yield Finding("note", "store", f"{path} does not exist yet. Its first use creates it.")
        else:
            yield Finding("problem", "store", f"{path} cannot be created: its folder is missing or read-only.")
        return
    store.check_schema()
    with store.write():
        context.store = store
    yield Finding("ok", "store", store.name)
