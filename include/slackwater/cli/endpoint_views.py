"""Endpoints as text for a terminal."""

from collections.abc import Sequence

from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.cli.views import print_table
from slackwater.common.times import format_instant
from slackwater.config.endpoints import Endpoint
from slackwater.endpoints.migration import store as moves
from slackwater.endpoints.migration.records import Migration
from slackwater.endpoints.records import SitePresence
from slackwater.endpoints.store import replicas
from slackwater.reporting.views.endpoints import EndpointRow, endpoints

_DECISIONS = 10
_RESULTS = {True: "ok", False: "FAILED", None: "no result"}


def show_endpoints(tx: LedgerTransaction) -> None:
    """Prints nothing if the fleet has no endpoints."""
    if known := replicas.known_endpoints(tx, tx.config.fleet):
        headers = ("endpoint", "home", "serves at", "replicas ready", "last migration")
        rows = [_row(tx, one) for one in known.values()]
        print_table(f"Endpoints ({_mode(tx)})", headers, rows, "")


def _mode(tx: LedgerTransaction) -> str:
    return "mode: act" if tx.config.policy.endpoints.acts else "mode: observe, so nothing is changed"


def _row(tx: LedgerTransaction, endpoint: Endpoint) -> Sequence[str]:
    last = _last_migration(tx, endpoint)
    seen = (replicas.presence(tx, endpoint.name, site) for site in endpoint.allowed_sites)
    serving = moves.serving_site(tx, endpoint)
    return (endpoint.name, endpoint.home, serving, ", ".join(map(_replicas, seen)), _state(last) if last else "")


def _replicas(seen: SitePresence) -> str:
    return f"{seen.site} not seen" if seen.replicas is None else f"{seen.site} {seen.ready}/{seen.replicas}"


def _last_migration(tx: LedgerTransaction, endpoint: Endpoint) -> Migration | None:
    return next(iter(moves.recent_migrations(tx, endpoint.name, limit=1)), None)


def _state(migration: Migration) -> str:
    return f"{migration.source} to {migration.target}: {migration.state.replace('_', ' ')}"


def endpoint_report(tx: LedgerTransaction, name: str) -> EndpointRow:
    """An endpoint as the page shows it, for `--json`."""
    known = replicas.endpoint_named(tx, tx.config.fleet, name).name
    return next(row for row in endpoints(tx).endpoints if row.name == known)


def show_endpoint(tx: LedgerTransaction, name: str) -> None:
    endpoint = replicas.endpoint_named(tx, tx.config.fleet, name)
    serving = moves.serving_site(tx, endpoint)
    print(f"Endpoint {endpoint.name} serves at {serving}. Home is {endpoint.home} ({_mode(tx)}).")
    decisions = replicas.decisions_on(tx, endpoint.name, limit=_DECISIONS)
    if not decisions:
        print("Nothing has been decided yet. slackwater_watch_grid and slackwater_scale_endpoints do that.")
    for made in reversed(decisions):
        print(f"\n{format_instant(made.made_at)} {made.topic}: {made.action}\n  {made.reason}")
        if made.runner_up:
            print(f"    runner-up: {made.runner_up}")
    if last := _last_migration(tx, endpoint):
        print(f"\nMigration {last.id}, {_state(last)}. {last.outcome}".rstrip())
        for line in last.journal:
            result = f"{line.step} at {line.site}: {_RESULTS[line.ok]}. {line.detail}"
            print(f"  {format_instant(line.started_at)} {result}".rstrip())
