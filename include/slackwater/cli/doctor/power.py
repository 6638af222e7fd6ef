"""Say which pools are planned on measured power."""

from collections.abc import Iterator

from slackwater.cli.doctor.context import CheckContext
from slackwater.cli.doctor.findings import Finding
from slackwater.common.times import format_duration
from slackwater.feeds.registry import POWER_TYPES
from slackwater.signals.store.power import ENOUGH, measured_watts


def check_power(context: CheckContext) -> Iterator[Finding]:
    fleet, policy, store = context.fleet, context.policy, context.store
    if not (fleet and policy and store and any(entry.type in POWER_TYPES for entry in fleet.feeds)):
        return
    with store.read() as tx:
        measured = measured_watts(tx, fleet, policy, context.now)
    for site in fleet.sites:
        for pool in site.pools:
            name, stated = f"pool {site.name}/{pool.name}", f"watts_per_gpu ({pool.watts_per_gpu:g})"
            if found := measured.get((site.name, pool.name)):
                yield Finding("ok", name, f"{found.watts:g} W under load, measured by {found.feed}, replaces {stated}.")
            else:
                needed = f"{format_duration(ENOUGH)} of recent readings under load"
                yield Finding("note", name, f"Plans use {stated} until a feed has {needed}.")
