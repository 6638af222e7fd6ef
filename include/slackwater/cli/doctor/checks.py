"""The checks of a project. To add one, write a function like those in `project`, and list it here."""

from collections.abc import Iterator

from slackwater.cli.doctor.context import Check, CheckContext
from slackwater.cli.doctor.endpoints import check_endpoints
from slackwater.cli.doctor.feeds import check_feeds, check_ingest
from slackwater.cli.doctor.findings import Finding
from slackwater.cli.doctor.power import check_power
from slackwater.cli.doctor.project import check_fleet, check_policy, check_store
from slackwater.cli.doctor.sites import check_clusters
from slackwater.errors import SlackwaterError

CHECKS: list[Check] = [
    check_fleet,
    check_policy,
    check_store,
    check_feeds,
    check_ingest,
    check_power,
    check_endpoints,
    check_clusters,
]


def examine(context: CheckContext) -> Iterator[Finding]:
    """Run every check. A `SlackwaterError` from one becomes a finding, and the others still run."""
    for check in CHECKS:
        try:
            yield from check(context)
        except SlackwaterError as error:
            yield Finding("problem", check.__name__.removeprefix("check_"), str(error))
