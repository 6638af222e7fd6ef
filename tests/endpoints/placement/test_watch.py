from datetime import timedelta

import pandas as pd
import pytest

from slackwater.batch.ledger.store import controls
from slackwater.endpoints.canary.verdict import Judgement
from slackwater.endpoints.migration.records import JournalLine, MigrationState
from slackwater.endpoints.placement.messages import MoveOrder
from slackwater.endpoints.placement.watch import report_load, unreported
from slackwater.endpoints.records import EndpointDecision
from slackwater.endpoints.store import replicas
from slackwater.signals.events import GridEvent
from slackwater.signals.kinds import PRICE, SeriesKey
from slackwater.signals.store.events import replace_events
from slackwater.signals.store.forecasts import OWN, save_forecast
from testkit.projects import HOUR, MINUTE, SECOND
from tests.endpoints.watching import Watching, endpoint, three_sites

SPIKE = [900, 900, 900, 50]
QUARTER = 15 * MINUTE


@pytest.fixture
def project(tmp_path):
    return Watching(tmp_path)


def real_time(project, texas):
    """Quarter hours that end now, each known when it ended."""
    for zone, values in (("TEXAS", texas), ("VIRGINIA", [50] * 4)):
        project.prices(zone, values, start=project.now - len(values) * QUARTER, step=QUARTER)


def test_a_price_spike_moves_an_endpoint_ahead_of_time_and_it_comes_home_afterwards(tmp_path, store_url):
    project = Watching(tmp_path, store_url).set_up(endpoint())
    project.day_ahead(texas=[50, *SPIKE])
    assert project.choice(29 * MINUTE).action == "stay"

    out = project.carry_out(MINUTE)
    assert (out.target, "reaches 900 USD/MWh" in out.reason) == ("virginia", True)
    assert project.choice(3 * HOUR + 34 * MINUTE).action == "hold"
    assert project.carry_out(MINUTE).target == "texas"
    assert project.choice().action == "stay"
    assert [(one.action, one.acted) for one in reversed(project.said())] == [
        ("stay", False),
        ("move", True),
        ("hold", False),
        ("come-home", True),
        ("stay", False),
    ]


def test_observe_mode_records_the_move_once_and_orders_nothing(project):
    project.set_up(endpoint(), endpoint("search", moving={"local_data": True}), mode="observe")
    project.day_ahead(texas=SPIKE)
    rounds = [project.watch(MINUTE) for _ in range(2)]

    (said,) = project.said()
    assert (said.action, said.site, said.acted) == ("move", "virginia", False)
    assert "observe" in said.reason
    assert said.runner_up == "Stay at texas."
    assert rounds[-1].orders == unreported(project.ledger, rounds[-1].loads, "hooked_at") == []


@pytest.mark.parametrize(
    ("terms", "cause"),
    [({"stress": "high"}, "stress"), ({"surcharge_usd_per_mwh": 120}, "demand-response"), ({"stress": "medium"}, None)],
)
def test_events_move_it_within_the_look_ahead_even_with_no_prices(project, terms, cause):
    project.set_up(endpoint(), look_ahead="60m").event(after=61 * MINUTE, **terms)
    assert project.choice().action == "stay"
    assert project.choice(MINUTE).figures.get("cause") == cause
    assert len(project.watch().orders) == bool(cause)


def test_a_forecast_spike_moves_it(project):
    project.set_up(endpoint())
    real_time(project, [60] * 4)
    starts = pd.date_range(project.now, periods=12, freq=QUARTER)
    frame = pd.DataFrame({"start": starts, "end": starts + QUARTER, "mean": [70] + [600] * 11})
    with project.store.write() as tx:
        save_forecast(tx, SeriesKey("TEXAS", PRICE), OWN, project.now, frame)

    choice = project.choice()
    assert (choice.action, "is forecast to reach 600" in choice.reason) == ("move", True)


def test_a_renter_is_not_moved_by_a_price_that_it_does_not_pay(project):
    project.set_up(endpoint(), sites=three_sites(texas={"energy": "included"})).day_ahead(texas=SPIKE)
    assert project.choice().action == "stay"


@pytest.mark.parametrize(
    ("prices", "carbon", "best"),
    [({}, {}, "virginia"), ({"virginia": [90]}, {}, "california"), ({}, {"CALIFORNIA": 100}, "california")],
    ids=["nearer", "cheaper", "cleaner"],
)
def test_targets_are_ranked_by_latency_cost_and_carbon(project, prices, carbon, best):
    project.set_up(endpoint(sites=["california", "virginia"])).day_ahead(texas=SPIKE, **prices)
    for zone in ("TEXAS", "VIRGINIA", "CALIFORNIA"):
        project.carbon(zone, [carbon.get(zone, 400)] * 9, start=project.now - HOUR)

    choice = project.choice()
    assert choice.target == best
    assert choice.runner_up.startswith(({"virginia", "california"} - {best}).pop())


def test_the_penalty_counts_running_twice_egress_and_the_tail_both_ways(project):
    project.set_up(endpoint(moving={"data_gb": 10})).day_ahead(texas=SPIKE)
    figures = project.choice().figures

    running_twice, egress, tail = 2 * 0.05 * 12 / 60, 10 * 0.02, 0.5 / 0.3 * 0.1 * 2 * 0.06 * 6 / 60
    assert figures["penalty_usd"] == pytest.approx(2 * (running_twice + egress + tail), abs=1e-3)
    assert figures["gain_usd"] == pytest.approx(2 * 0.85 * (3 - 12 / 60), rel=0.01)


def test_a_move_that_would_not_repay_its_penalty_is_not_made(project):
    project.set_up(endpoint(moving={"data_gb": 100})).day_ahead(texas=[900, 50])
    choice = project.choice()
    assert (choice.action, "No move would repay" in choice.reason) == ("hold", True)

    project.now += SECOND
    project.day_ahead(texas=SPIKE)
    assert project.choice().action == "move"


def test_measured_warm_ups_and_tails_replace_the_modelled_ones(project):
    project.set_up(endpoint(), max_moves_per_day=9).day_ahead(texas=[900, 50, 50, 50, *SPIKE])
    before = project.choice().figures
    judged = [Judgement(verdict="pass", reason="", p95_ms=ms) for ms in (950, 300)]
    journal = tuple(JournalLine(step="judge", site="virginia", started_at=project.now, judgement=one) for one in judged)
    project.carry_out(warmup_seconds=300, journal=journal)
    project.carry_out(HOUR + 5 * MINUTE, took=5 * MINUTE)

    after = project.choice(2 * HOUR + 10 * MINUTE).figures
    assert (before["warmup_is"], after["warmup_is"], after["warmup_seconds"]) == ("modelled", "measured", 300)
    assert after["penalty_usd"] > 2 * before["penalty_usd"]


@pytest.mark.parametrize(("quarters", "action"), [(1, "hold"), (12, "move")])
def test_a_real_time_spike_is_expected_to_last_as_earlier_ones_did(project, quarters, action):
    project.set_up(endpoint())
    real_time(project, ([900] * quarters + [50] * 20) * 3 + [900])
    assert project.choice().action == action


def test_a_stale_price_moves_nothing_either_way(project):
    project.set_up(endpoint())
    real_time(project, [900] * 4)
    project.now += 61 * MINUTE
    assert "has had no price since" in project.choice().reason

    real_time(project, [900])
    project.carry_out()
    assert (away := project.choice(5 * HOUR)).action == "hold"
    assert "has had no price since" in away.reason
    real_time(project, [50] * 4)
    assert project.choice().action == "come-home"


def test_one_calm_real_time_price_does_not_bring_it_home(project):
    project.set_up(endpoint())
    real_time(project, [900] * 4)
    project.carry_out(took=HOUR)
    real_time(project, [150] * 4)
    assert project.choice().action == "hold"
    project.now += HOUR
    real_time(project, [150] * 4)
    assert project.choice().action == "come-home"


@pytest.mark.parametrize(("virginia", "action"), [([300] * 3 + [50], "move"), ([700] * 9 + [50], "hold")])
def test_a_target_with_a_spike_of_its_own_is_priced_to_the_end_of_that(project, virginia, action):
    project.set_up(endpoint()).day_ahead(texas=SPIKE, virginia=virginia)
    assert project.choice().action == action


def test_a_target_with_no_price_is_not_taken_for_cheap(project):
    project.set_up(endpoint()).prices("TEXAS", SPIKE)
    assert "The price at virginia is not known" in project.choice().reason


def test_a_feed_that_falls_silent_is_not_taken_for_calm(project):
    def reports(stress):
        event = GridEvent(id=stress, zone="TEXAS", start=project.now, end=project.now + 10 * MINUTE, stress=stress)
        with project.store.write() as tx:
            replace_events(tx, "ercot_condition/grid", [event], project.now)

    project.set_up(endpoint(), feeds=[{"name": "grid", "type": "ercot_condition"}])
    reports("high")
    assert project.choice().stress.end == project.now + HOUR
    project.carry_out()
    assert "Feed grid has said nothing" in project.choice(2 * HOUR).reason
    reports("low")
    assert project.choice().action == "come-home"


def test_no_endpoint_goes_to_a_site_that_will_be_stressed(project):
    project.set_up(endpoint(sites=["virginia", "california"])).event(stress="high")
    project.event("later", after=HOUR, site="virginia", stress="high")
    assert project.choice().target == "california"


def test_a_rollback_cools_down_for_longer_than_a_move(project):
    project.set_up(endpoint(), max_moves_per_day=9, home_after="0s").day_ahead(texas=[900] * 3 + [50])
    project.carry_out(state=MigrationState.ROLLED_BACK)
    assert "After a rollback" in project.choice(2 * HOUR - SECOND).reason
    project.carry_out(SECOND, took=45 * MINUTE)
    assert "After its last move" in project.choice(30 * MINUTE - SECOND).reason
    assert project.choice(SECOND).action == "come-home"


def test_the_daily_cap_holds_a_third_move_back(project):
    project.set_up(endpoint()).day_ahead(texas=SPIKE)
    project.carry_out()
    project.carry_out(4 * HOUR)
    project.event(after=HOUR, lasts=40 * HOUR, stress="high")
    assert "After 2 moves in 24 hours" in project.choice(19 * HOUR + 39 * MINUTE).reason
    assert project.choice(MINUTE).action == "move"


def test_it_stays_away_if_going_home_would_leave_it_no_move_for_tomorrow(project):
    project.set_up(endpoint()).day_ahead(texas=SPIKE + [50] * 18 + SPIKE)
    project.carry_out()
    assert "would not let it leave again in time" in project.choice(5 * HOUR).reason
    assert project.choice(21 * HOUR).action == "come-home"


def test_endpoints_take_turns_the_largest_first_and_do_not_overfill_a_target(project):
    entries = [endpoint(name, replicas=count) for name, count in (("a", 1), ("b", 5), ("c", 4), ("d", 2))]
    project.set_up(*entries, sites=three_sites(texas={"gpus": 16})).day_ahead(texas=SPIKE)

    first = project.watch()
    assert [one.action for one in first.choices] == ["queued", "move", "hold", "move"]
    assert "room for 3 of its 4" in first.choices[2].reason
    assert project.watch(MINUTE).orders == first.orders
    project.end(project.begin(first.orders[0]), took=MINUTE)
    assert [order.endpoint for order in project.watch().orders] == ["a", "d"]


def test_an_order_that_is_refused_or_never_begins_frees_its_turn_and_cools_down(project):
    project.set_up(endpoint(), endpoint("other"), max_concurrent=1).day_ahead(texas=SPIKE)
    (order,) = project.watch().orders
    assert order.conf()["expires_at"] == (project.now + 5 * MINUTE).isoformat()

    later = project.watch(6 * MINUTE)
    assert ("never began" in later.choices[0].reason, later.orders[0].endpoint) == (True, "other")
    refused = EndpointDecision(endpoint="other", topic="migration", action="refused", made_at=project.now, reason="No.")
    with project.store.write() as tx:
        replicas.save_decision(tx, refused)
    assert project.choice(MINUTE, "other").reason.endswith(": No.")
    assert project.choice(28 * MINUTE).action == "move"


def test_an_endpoint_that_a_person_moved_is_left_there_unless_a_limit_forces_it(project):
    project.set_up(endpoint()).day_ahead(virginia=[50, 50, 50, *SPIKE])
    by_hand = MoveOrder(endpoint="chat", source="texas", target="virginia", reason="", made_at=project.now)
    project.end(project.begin(by_hand, run_id="manual__1"))
    assert [project.choice(after).action for after in (HOUR, 2 * HOUR)] == ["stay", "hold"]

    project.event(site="virginia", limit_kw=0)
    assert project.carry_out().target == "texas"
    assert project.carry_out(4 * HOUR).target == "virginia"


@pytest.mark.parametrize("state", ["paused", "broken"])
def test_a_pause_or_a_broken_file_stops_moves_for_a_saving_but_not_for_a_limit(project, state):
    project.set_up(endpoint()).day_ahead(texas=SPIKE)
    if state == "broken":
        project.write_policy(endpoints={"mode": "obsreve"})
    else:
        with project.store.write() as tx:
            controls.save_pause(tx, controls.Pause("admin", project.now, ""))
    assert f"is {state}" in project.choice().reason
    assert project.watch().orders == []
    project.event(limit_kw=1)
    assert project.choice().action == "move"


@pytest.mark.parametrize(
    ("limit_kw", "leaving", "over_kw"),
    [
        (7, [], None),
        (6, ["small"], None),
        (4, ["large"], None),
        (2, ["small", "large", "sessions"], None),
        (0.5, ["small", "large", "sessions"], 0.5),
    ],
)
def test_under_a_limit_batch_gives_way_first_and_then_as_few_endpoints_as_will_do(project, limit_kw, leaving, over_kw):
    risky, bound = {"stateful": True, "data_gb": 1000}, {"local_data": True}
    sizes = {"small": (1, {}), "large": (3, {}), "sessions": (2, risky), "search": (1, bound)}
    project.set_up(*(endpoint(name, replicas=n, moving=m) for name, (n, m) in sizes.items()), max_concurrent=4)
    project.submit("job", gpus=1, interruptible=True)
    project.start("job")
    project.event(after=QUARTER, limit_kw=limit_kw)

    watched = project.watch()
    assert [order.endpoint for order in watched.orders] == leaving
    assert [(load.over_limit_kw, load.endpoints) for load in watched.loads] == [(over_kw, {"search": 1})] * bool(
        over_kw
    )
    assert project.watch(MINUTE).orders == watched.orders


def test_it_neither_goes_nor_returns_to_a_site_whose_limit_it_would_break(project):
    project.set_up(endpoint(sites=["virginia", "california"]))
    project.event(limit_kw=1, lasts=5 * HOUR)
    project.event("there", site="virginia", after=HOUR, limit_kw=1.5)
    assert project.carry_out().target == "california"
    assert project.choice(HOUR).action == "hold"
    assert project.choice(4 * HOUR).action == "come-home"


def test_load_that_cannot_be_shed_is_told_once_for_each_event(project):
    def round_(after, send):
        loads = unreported(project.ledger, project.watch(after).loads, "hooked_at")
        for load in loads:
            report_load(project.ledger, load, "hooked_at", send)

    def fail(load):
        raise OSError

    sent = []
    project.set_up(endpoint("search", replicas=3, moving={"local_data": True})).event(stress="high")
    with pytest.raises(OSError):  # noqa: PT011
        round_(timedelta(0), fail)
    for after in (MINUTE, MINUTE, HOUR, 2 * HOUR):
        round_(after, sent.append)
    assert [(load.kw, load.cause) for load in sent] == [(3, "stress")]

    project.event("second", stress="high")
    round_(MINUTE, sent.append)
    assert len({load.id for load in sent}) == 2
    assert "3.0 kW cannot be shed" in project.said("search")[0].reason
