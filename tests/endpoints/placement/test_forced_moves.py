"""Moves that have to be made: the rules for optional ones give way."""

import pytest

from slackwater.endpoints.migration import store as moves
from slackwater.endpoints.migration.records import MigrationState
from slackwater.endpoints.placement.eviction import SpotDeployment, _leave
from slackwater.endpoints.records import EndpointDecision
from slackwater.endpoints.store import replicas
from testkit.projects import HOUR, MINUTE, SECOND
from tests.endpoints.watching import Watching, endpoint


@pytest.fixture
def project(tmp_path):
    return Watching(tmp_path)


def evict(project, site="texas"):
    project.now += SECOND
    fleet = project.ledger.config.fleet
    return _leave(project.ledger, SpotDeployment(fleet.endpoints[0], fleet.site(site), True), "Evicted.")


def ordered(project, after=0 * SECOND):
    return [(order.target, order.urgent) for order in project.watch(after).orders]


def refuse(project):
    said = EndpointDecision(endpoint="chat", topic="migration", action="refused", made_at=project.now, reason="Busy.")
    with project.store.write() as tx:
        replicas.save_decision(tx, said)


def see(project, ready):
    project.now += MINUTE
    with project.store.write() as tx:
        replicas.save_seen(tx, "chat", "texas", 2, ready, project.now)


@pytest.mark.parametrize("has_begun", [False, True])
def test_a_notice_overtakes_a_move_that_is_not_urgent_once(project, has_begun):
    project.set_up(endpoint()).event(stress="high")
    (slow,) = project.watch().orders
    if has_begun:
        project.begin(slow)
    assert evict(project, "virginia") == "replace"
    assert (evict(project), ordered(project)) == ("move", [("virginia", True)])
    assert (evict(project), len(project.said(topic="eviction"))) == ("replace", 3)


@pytest.mark.parametrize("failure", ["rollback", "refusal"])
@pytest.mark.parametrize(("sites", "target"), [(["virginia"], "virginia"), (["virginia", "california"], "california")])
def test_a_site_that_has_just_failed_it_comes_last(project, failure, sites, target):
    project.set_up(endpoint(sites=sites)).event(stress="high")
    (order,) = project.watch().orders
    if failure == "rollback":
        project.end(project.begin(order), MigrationState.ROLLED_BACK)
    else:
        refuse(project)
    assert (order.target, evict(project), ordered(project)) == ("virginia", "move", [(target, True)])


def test_under_a_limit_the_only_site_is_tried_again_after_five_minutes(project):
    project.set_up(endpoint()).event(limit_kw=1)
    project.carry_out(state=MigrationState.ROLLED_BACK)
    waiting = project.watch(5 * MINUTE - SECOND)
    assert (waiting.orders, len(waiting.loads), ordered(project, SECOND)) == ([], 1, [("virginia", False)])


def test_the_watch_tries_again_until_the_site_has_a_ready_pod(project):
    project.set_up(endpoint())
    evict(project)
    project.end(project.begin(project.watch().orders[0]), MigrationState.ROLLED_BACK)
    assert ordered(project) == [], "Nothing has been seen of the site since."
    see(project, ready=0)
    assert ordered(project) == [("virginia", True)]
    refuse(project)
    see(project, ready=0)
    assert "was refused: Busy." in project.watch().orders[0].reason
    refuse(project)
    see(project, ready=1)
    see(project, ready=0)
    assert ordered(project) == []


def test_a_new_home_is_a_move_unless_the_mode_is_observe(project):
    def serving():
        with project.ledger.reading() as tx:
            return moves.serving_site(tx, tx.config.fleet.endpoints[0])

    project.set_up(endpoint()).watch()
    edited = endpoint(home="virginia", sites=["texas"])
    project.set_up(edited, mode="observe").watch()
    assert serving() == "virginia"

    project.set_up(edited).watch()
    project.set_up(endpoint())
    assert serving() == "virginia"
    order = project.carry_out()
    assert (order.source, order.target, serving(), ordered(project, HOUR)) == ("virginia", "texas", "texas", [])
