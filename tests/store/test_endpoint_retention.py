import random
import re
from datetime import timedelta
from pathlib import Path

import pytest

from slackwater.endpoints.migration import store as moves
from slackwater.endpoints.migration.records import Migration
from slackwater.endpoints.placement.history import AUTOMATIC_RUN_PREFIX
from slackwater.endpoints.placement.survey import endpoint_state
from slackwater.endpoints.records import EndpointDecision
from slackwater.endpoints.store import replicas
from slackwater.retention.store import prune
from slackwater.store.schema import REVISION, metadata
from testkit.projects import HOUR, T0, Project, site
from tests.store.support import kept_project, load_kept, rows_of

DAY = timedelta(days=1)
SITES = ("texas", "virginia", "ohio")


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    listed = [{"name": f"e{n}", "home": "texas", "sites": list(SITES), "slo": {"p95_ms": 500}} for n in range(12)]
    project.write_fleet(*map(site, SITES), endpoints=listed)
    project.write_policy(retention={"jobs": "14d", "decisions": "2d"}, endpoints={"watch": {"cool_down": "20d"}})
    return project


def pruned(project):
    config = project.ledger.config
    return prune(project.store, config.fleet, config.policy, project.now)


def standings(project):
    """All that decisions take from past migrations. A time that has passed holds nothing up."""
    with project.ledger.reading() as tx:
        rules, found = tx.config.policy.endpoints.watch, {}
        for endpoint in tx.config.fleet.endpoints:
            one = endpoint_state(tx, endpoint)
            times = [one.cools_until(rules), one.capped_until(rules)]
            times += [one.rollback_cools_until(rules, to) for to in SITES]
            found[endpoint.name] = (one.site, one.base, one.moving, [max(at or tx.now, tx.now) for at in times])
        return found, moves.unfinished(tx)


def test_old_migrations_go_and_no_endpoint_s_standing_changes(project):
    draw = random.Random(1)
    with project.store.write() as tx:
        for index, endpoint in enumerate(project.ledger.config.fleet.endpoints):
            for age in range(45 + 3 * index, 3 * index, -1):
                at, ordered = T0 - (age - 1) * DAY - HOUR, draw.random() < 0.95
                terms = {"source": "texas", "target": draw.choice(SITES), "started_at": at, "ended_at": at + HOUR}
                terms |= {"state": draw.choice(["moved", "rolled_back"]), "leftover": draw.random() < 0.05}
                terms |= {
                    "run_id": AUTOMATIC_RUN_PREFIX if ordered else "manual",
                    "drill": draw.choice([None, None, "drill"]),
                }
                terms |= {"move_class": "safe", "reason": "", "steps": (100,), "endpoint": endpoint.name}
                moves.save_migration(tx, Migration(id=f"{endpoint.name}-{age}", **terms))
    before = standings(project)
    assert {base for _, base, *_ in before[0].values()} == set(SITES)

    assert pruned(project)["migrations"] > 200
    assert standings(project) == before
    assert "migrations" not in pruned(project)


def test_an_endpoint_keeps_its_last_decision_on_each_topic(project):
    said = [("e0", "scaling", 9), ("e0", "scaling", 8), ("e0", "watch", 7), ("e0", "watch", 1), ("e0", "watch", 0)]
    with project.store.write() as tx:
        for name, topic, age in (*said, ("gone", "watch", 5)):
            made = EndpointDecision(endpoint=name, topic=topic, action=str(age), made_at=T0 - age * DAY, reason="")
            replicas.save_decision(tx, made)
    assert pruned(project) == {"endpoint_decisions": 3}
    with project.store.read() as tx:
        assert [one.action for one in replicas.decisions_on(tx, "e0")] == ["0", "1", "8"]


def test_years_later_only_what_is_open_or_present_is_left(tmp_path, store_url):
    load_kept(REVISION, store_url)
    project = kept_project(REVISION, tmp_path, store_url)
    project.write_fleet(site("texas"))
    project.now += 1000 * DAY
    pruned(project)

    left = {name for name, (_, rows) in rows_of(project.store).items() if rows}
    of_open_jobs = {"jobs", "runs", "reservations", "decisions", "configs", "baseline_queue", "usages"}
    of_booked_replicas = {"endpoint_sites", "endpoint_loads"}
    assert left == {
        "ledger",
        "pool_states",
        "turns",
        "migrations",
        "reviews",
        "submissions",
        *of_open_jobs,
        *of_booked_replicas,
    }


def test_the_manual_says_how_long_each_table_is_kept():
    manual = (Path(__file__).parents[2] / "docs/operations/store.md").read_text()
    assert metadata.tables.keys() - set(re.findall(r"`(\w+)`", manual.partition("## Retention")[2])) == set()
