"""The checks behind `slackwater doctor`. To add one, write a function like those in `project`, and list it here."""

from collections.abc import Iterator

from slackwater.doctor.feeds import check_feeds, check_ingest
from slackwater.doctor.findings import Check, Result, Subject
from slackwater.doctor.power import check_power
from slackwater.doctor.project import check_fleet, check_policy, check_store
from slackwater.errors import SlackwaterError

__all__ = ["CHECKS", "Result", "Subject", "examine"]

CHECKS: list[Check] = [check_fleet, check_policy, check_store, check_feeds, check_ingest, check_power]


def examine(subject: Subject) -> Iterator[Result]:
    """A check may raise its finding. That stops no other check."""
    for check in CHECKS:
        try:
            yield from check(subject)
        except SlackwaterError as error:
            yield Result("problem", check.__name__.removeprefix("check_"), str(error))
