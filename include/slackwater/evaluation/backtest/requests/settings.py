"""The scaling rule of a replay: the default or an endpoint's own, with the command line's overrides."""

from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from slackwater.common.settings import Settings
from slackwater.common.times import parse_duration
from slackwater.config import load_fleet
from slackwater.config.scaling import LONGEST_SPAN, Scaling
from slackwater.endpoints.autoscaling.outlook import ScalingRule
from slackwater.endpoints.autoscaling.replicas import rule_for, timezone_of
from slackwater.endpoints.migration.store import serving_site
from slackwater.endpoints.store.replicas import endpoint_named, presence
from slackwater.errors import InputError
from slackwater.evaluation.backtest.requests.replay import ScalingReplay, replay, usual_rule
from slackwater.evaluation.backtest.requests.traces import RequestTrace, read_traces
from slackwater.store import Database


@dataclass(frozen=True)
class ScalingOverrides:
    trace: str | None = None
    endpoint: str | None = None
    replicas: int | None = None
    requests_per_second: float | None = None
    cold_start: str | None = None
    wait_per_hour_saved: str | None = None
    timezone: str | None = None


def replay_file(path: Path, options: ScalingOverrides, settings: Settings) -> list[ScalingReplay]:
    """`settings` are read only if the options name an endpoint."""
    _check("timezone", options.timezone)
    _check("requests_per_second", options.requests_per_second)
    _check("wait_per_hour_saved", options.wait_per_hour_saved)
    own, gpus, timezone = _own_rule(settings, options.endpoint) if options.endpoint else (None, 1, None)
    traces = read_traces(path, options.timezone or timezone, options.trace)
    traces = [one for one in traces if one.name == options.endpoint] or traces
    return [replay(one, _changed(own, one, options), gpus) for one in traces]


def _check(name: str, value: Any) -> None:
    try:
        Scaling.model_validate({name: value})
    except ValidationError as error:
        cause = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise InputError(f"--{name.replace('_', '-')}: {cause}") from None


def _own_rule(settings: Settings, name: str) -> tuple[ScalingRule, int, str]:
    if not settings.fleet_path.is_file():
        raise InputError(
            f"--endpoint takes its settings from {settings.fleet_path}, which does not exist. "
            "Name the project with --home, or pick a trace of the file with --trace."
        )
    fleet = load_fleet(settings.fleet_path)
    with Database(settings.store_url).read() as tx:
        endpoint = endpoint_named(tx, fleet, name)
        held = presence(tx, name, serving_site(tx, endpoint))
    return rule_for(fleet, endpoint, held), held.gpus or endpoint.gpus, timezone_of(fleet, endpoint)


def _changed(own: ScalingRule | None, trace: RequestTrace, options: ScalingOverrides) -> ScalingRule:
    rule = own or usual_rule(trace.demand)
    cold_start = rule.cold_start if options.cold_start is None else parse_duration(options.cold_start, "--cold-start")
    if options.cold_start is not None and not timedelta(0) < cold_start <= LONGEST_SPAN:
        raise InputError("--cold-start: must be more than 0, and at most 1d.")
    if options.wait_per_hour_saved is not None:
        changes = {"wait_per_hour_saved": parse_duration(options.wait_per_hour_saved), "idle_after": None}
        rule = replace(rule, scaling=rule.scaling.model_copy(update=changes))
    most, speed = options.replicas or rule.most, options.requests_per_second or rule.requests_per_second
    return replace(rule, least=min(rule.least, most), most=most, requests_per_second=speed, cold_start=cold_start)
