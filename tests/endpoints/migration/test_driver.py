import random
from contextlib import suppress

import pytest

from slackwater.endpoints import STAGES
from slackwater.endpoints.autoscaling.records import TrafficMinute
from slackwater.endpoints.autoscaling.store import save_minutes
from slackwater.endpoints.bookings import book_endpoint
from slackwater.endpoints.canary.verdict import Judgement
from slackwater.endpoints.migration.driver import StuckError
from slackwater.endpoints.migration.overrides import abandon
from slackwater.endpoints.migration.protocol import MAX_ANSWER_BYTES, StepResult
from slackwater.endpoints.placement.watch import watch
from slackwater.errors import InputError, SlackwaterError
from slackwater.feeds.manual import ManualEvents
from testkit.projects import HOUR, MINUTE
from tests.endpoints.migration.world import CHAT, Crash, World

AT_HOME = ({"texas": 2, "virginia": 0}, {"texas": 100, "virginia": 0})
AWAY = ({"texas": 0, "virginia": 2}, {"texas": 0, "virginia": 100})
DIED = StepResult(status="error", detail="Its pod gave no answer.")


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)


def failing(name, verdict="fail"):
    answer = StepResult(status="failed", detail="Too slow.", judgement=Judgement(verdict=verdict, reason="Too slow."))
    return lambda attempt: answer if attempt.step.name == name else None


def test_a_safe_endpoint_goes_in_one_shift_and_comes_home(tmp_path, store_url):
    world = World(tmp_path, store_url)
    moved = world.move()

    assert " ".join(world.steps) == "survey provision warm shift-100 bake drain verify confirm scale-down"
    assert (moved.state, moved.warmup_seconds, world.serving()) == ("moved", 2, "virginia")
    assert (world.replicas, world.weights) == AWAY
    assert (world.booked("texas"), world.booked("virginia")) == (0, 2)
    assert world.move("back", target="texas").state == "moved"
    assert (world.replicas, world.weights, world.serving()) == (*AT_HOME, "texas")


@pytest.mark.parametrize(("form", "shares"), [({}, [10, 50, 100]), ({"steps": "5%, 25"}, [5, 25, 100])])
def test_a_risky_endpoint_is_judged_after_each_share(world, form, shares):
    world.configure(moving={"stateful": True})
    seen = []
    world.after = lambda attempt: seen.append(world.weights["virginia"]) if attempt.step.action == "judge" else None
    assert world.move(**form).move_class == "risky"
    assert seen == shares


@pytest.mark.parametrize(("step", "verdict"), [("warm", "fail"), ("judge-50", "inconclusive"), ("bake", "fail")])
def test_anything_but_a_pass_is_rolled_back_onto_a_source_that_is_still_whole(world, step, verdict):
    world.interfere = failing(step, verdict)
    ended = world.move(steps=[10, 50])

    assert (ended.state, ended.outcome, world.serving()) == ("rolled_back", f"{step}: Too slow.", "texas")
    assert (world.replicas, world.weights, world.booked("virginia")) == (*AT_HOME, 0)
    assert [line.step for line in ended.journal].count(step) == 1


def test_an_endpoint_has_one_migration_at_a_time_and_the_fleet_a_few(world):
    world.configure(watch={"max_concurrent": 1}, more=[CHAT | {"name": "other"}])
    first = world.open("first").migration
    assert world.open("first").migration == first
    with pytest.raises(InputError, match="another migration open, to virginia, in run first"):
        world.open("second")
    with pytest.raises(InputError, match="max_concurrent"):
        world.open("third", endpoint="other")
    assert world.open("fourth", endpoint="other", urgent=True).begun


@pytest.mark.parametrize(
    ("settings", "form", "cause"),
    [
        ({}, {"endpoint": "caht"}, "Did you mean 'chat'"),
        ({}, {"target": ""}, "target: Field required"),
        ({}, {"target": "texas"}, "already serves from texas"),
        ({}, {"target": "ohio"}, "not among the sites"),
        ({}, {"steps": "50, 10"}, "steps: give up to 10 rising"),
        ({}, {"expires_at": "2029-01-01T00:00:00Z"}, "expired"),
        ({"moving": {"local_data": True}}, {}, "bound to local data"),
        ({"gpus": 1}, {}, "room for 1 of the 2"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused_with_nothing_held(world, settings, form, cause):
    world.configure(**settings)
    with pytest.raises(InputError, match=cause):
        world.open(**form)
    assert (world.sweep(), world.booked("virginia")) == ([], 0)


def test_a_target_that_an_autoscaler_keeps_too_small_is_refused(world):
    world.scalers["virginia"] = "auto"
    with pytest.raises(InputError, match="set by HorizontalPodAutoscaler auto"):
        world.open()


@pytest.mark.parametrize(("mode", "form"), [("observe", {}), ("act", {"dry_run": True})])
def test_a_rehearsal_lists_the_steps_and_holds_nothing(world, mode, form):
    world.configure(mode)
    opening = world.open(**form)
    assert not opening.begun
    assert "shift-100 in ohio" in opening.summary
    assert (world.sweep(), world.booked("virginia")) == ([], 0)


def test_a_run_that_is_rejected_or_cancelled_before_any_step_frees_its_booking(world):
    ended = world.driver(world.open().migration).settle("Rejected.")
    assert (ended.state, world.steps, world.booked("virginia")) == ("rolled_back", [], 0)


def test_a_rollback_needs_only_the_routers_cluster_and_the_sweep_tidies_later(world):
    world.after = lambda attempt: world.down.update({"texas", "virginia"}) if attempt.step.action == "shift" else None
    ended = world.move()
    assert (ended.state, ended.leftover, world.weights) == ("rolled_back", True, AT_HOME[1])
    assert (world.sweep(), world.booked("virginia")) == ([None], 2)

    world.down.clear()
    assert world.sweep() == ["tidied virginia"]
    assert (world.replicas, world.booked("virginia"), world.sweep()) == (AT_HOME[0], 0, [])


def test_an_endpoint_leaves_a_cluster_that_is_down(world):
    world.down.add("texas")
    ended = world.move(urgent=True)
    assert (ended.state, ended.leftover, ended.replicas, world.weights) == ("moved", True, 4, AWAY[1])
    world.down.clear()
    assert (world.sweep(), world.replicas["texas"]) == (["tidied texas"], 0)


def test_the_sweep_tidies_only_once_the_run_has_ended_or_stalled(world):
    world.down.add("texas")
    assert world.move(urgent=True).leftover
    world.down.clear()
    assert (world.sweep(is_alive=True), world.replicas["texas"]) == ([None], 2)
    world.project.now += 16 * MINUTE
    assert (world.sweep(is_alive=True), world.replicas["texas"]) == (["tidied texas"], 0)


def test_the_lock_stays_until_the_traffic_is_back(world):
    world.after = lambda attempt: world.down.add("ohio") if attempt.step.action == "shift" else None
    with pytest.raises(StuckError):
        world.move()
    assert world.replicas == {"texas": 2, "virginia": 2}
    world.down.clear()
    assert world.sweep() == ["rolled_back"]
    assert (world.replicas, world.weights) == AT_HOME


def test_a_source_whose_weight_someone_put_back_is_not_scaled_down(world):
    world.after = lambda attempt: world.weights.update(AT_HOME[1]) if attempt.step.name == "bake" else None
    assert world.move().outcome == "confirm: The weights were changed."
    assert (world.replicas, world.weights) == AT_HOME


def test_the_sweep_takes_over_from_a_run_that_has_stalled_and_its_late_step_does_nothing(world):
    def stall(attempt):
        if attempt.step.name == "shift-50":
            assert world.sweep(is_alive=True) == [None]
            world.project.now += 30 * MINUTE
            assert world.sweep(is_alive=True) == ["rolled_back"]

    world.interfere = stall
    assert world.move(steps=[10, 50]).state == "rolled_back"
    assert (world.replicas, world.weights) == AT_HOME


def test_a_retry_does_not_restart_a_steps_clock(world):
    deadlines = []

    def die_once(attempt):
        if attempt.step.name == "warm":
            deadlines.append(attempt.order.deadline)
            return DIED if len(deadlines) == 1 else None
        return None

    world.interfere = die_once
    assert world.move().state == "moved"
    assert deadlines[0] == deadlines[1]


@pytest.mark.parametrize("cause", ["time", "a job", "its return"])
def test_drained_nodes_are_uncordoned_later_or_when_they_are_needed(world, cause):
    world.configure(migration={"drain_nodes": True})
    world.move()
    world.project.submit("job", not_before=world.project.now + (HOUR if cause == "a job" else 9 * HOUR), gpus=1)
    assert (world.sweep(), world.cordoned) == ([None], {"node-texas"})
    if cause == "its return":
        world.configure()
        world.move("back", target="texas")
    else:
        world.project.now += HOUR if cause == "a job" else 6 * HOUR
        assert world.sweep() == ["uncordoned texas"]
    assert (world.sweep(), world.cordoned) == ([], set())


def test_a_source_is_kept_if_the_target_dies_while_it_drains(world):
    world.after = lambda attempt: world.dead.add("virginia") if attempt.step.name == "drain" else None
    assert world.move().outcome == "verify: No replica answered."
    assert (world.replicas, world.weights) == AT_HOME


def test_a_rollback_never_lands_on_a_source_that_has_stopped_serving(world):
    world.after = lambda attempt: world.dead.add("texas") if attempt.step.action == "shift" else None
    world.interfere = failing("judge-10", "inconclusive")
    ended = world.move(steps=[10, 50])
    assert (ended.state, "restore" in world.steps) == ("moved", False)
    assert "since texas had stopped serving" in ended.outcome
    assert (world.replicas, world.weights) == AWAY


def test_an_urgent_move_replaces_one_that_awaits_approval_and_hastens_one_under_way(world):
    waiting = world.driver(world.open("first").migration)
    going = world.driver(world.open("second", urgent=True, fault="slow").migration)
    assert waiting.advance("survey").state == "rolled_back"
    going.advance("warm")
    with pytest.raises(InputError, match="another migration open"):
        world.open("third", urgent=True)
    assert going.advance(STAGES[-1]).state == "moved"
    assert "bake" not in world.steps


@pytest.mark.parametrize("target", ["texas", "ohio", "virgnia"])
def test_an_urgent_request_that_could_never_be_met_hastens_nothing(world, target):
    going = world.driver(world.open().migration)
    going.advance("warm")
    with pytest.raises(InputError):
        world.open("second", target=target, urgent=True)
    assert not going.read().settings.urgent


def test_a_power_limit_waits_for_no_approval_and_keeps_the_canary_steps(world):
    other = CHAT | {"name": "other", "moving": {"stateful": True}}
    settings = {"migration": {"approval": True}, "more": [other], "moving": {"stateful": True}}
    world.configure(**settings)
    asking = [world.driver(world.open(name, endpoint=name).migration) for name in ("chat", "other")]
    world.configure(watch={"max_concurrent": 1}, **settings)
    with world.ledger.locked() as tx:
        book_endpoint(tx, tx.config.fleet.endpoints[0], "texas", 2, seen=True)
    assert watch(world.ledger).orders == []

    now = world.project.now
    events = ManualEvents(world.project.store, world.ledger.config.fleet)
    events.enter(now, id="limit", site="texas", start=now, end=now + HOUR, limit_kw=0)
    (order,) = watch(world.ledger).orders
    world.project.now += MINUTE
    assert watch(world.ledger).orders == [order]

    moved = world.move(order.run_id, **order.conf())
    assert (moved.state, moved.steps, moved.settings.needs_approval) == ("moved", (10, 50, 100), False)
    assert [one.read().state for one in asking] == ["rolled_back", "moving"]
    assert (world.booked("texas"), world.booked("virginia")) == (0, 2)


def test_a_switch_to_observe_rolls_an_open_migration_back(world):
    migration = world.open().migration
    world.driver(migration).advance("warm")
    world.configure("observe")
    world.driver(migration).advance("shift")
    assert "no longer act" in world.driver(migration).settle("").outcome
    assert (world.replicas, "shift-100" in world.steps) == (AT_HOME[0], False)


def test_a_target_that_has_traffic_gets_the_sources_replicas_on_top_of_its_own(world):
    world.replicas["virginia"], world.weights, world.proven = 2, {"texas": 50, "virginia": 50}, {"texas", "virginia"}
    world.move()
    assert (world.replicas, world.booked("virginia")) == ({"texas": 0, "virginia": 4}, 4)


def test_an_abandoned_migration_frees_the_lock_and_is_tidied_only_when_the_router_agrees(world):
    world.driver(world.open().migration).advance("shift")
    with pytest.raises(InputError, match="texas or virginia"):
        abandon(world.ledger, "chat", "ohio", "")
    assert abandon(world.ledger, "chat", "virginia", "The gateway is gone.").state == "moved"

    world.down.add("ohio")
    with pytest.raises(SlackwaterError, match="were not removed"):
        world.sweep()
    world.down.clear()
    assert (world.sweep(), world.replicas["texas"]) == ([None], 2)
    world.project.now += 10 * MINUTE
    assert (world.sweep(), world.replicas) == (["tidied texas"], AWAY[0])


def test_the_judge_is_told_how_many_users_to_expect(world):
    with world.project.store.write() as tx:
        save_minutes(tx, "chat", [TrafficMinute(world.project.now - n * MINUTE, 600 * n) for n in range(1, 6)])
    orders = {}
    world.after = lambda attempt: orders.update({attempt.step.name: attempt.order.users_per_second})
    world.move(steps=[10])
    assert (orders["warm"], orders["judge-10"], orders["bake"]) == (0, 1, 10)


def test_whatever_dies_when_it_ends_fully_moved_or_fully_rolled_back(world):
    rng, ends = random.Random(7), set()

    def mishap(attempt):
        luck = rng.random()
        if luck < 0.03:
            raise Crash
        if luck < 0.05:
            world.down = {rng.choice(["texas", "virginia", "ohio"])}
        return DIED if luck < 0.12 else None

    for number in range(6):
        source = world.serving()
        target = "texas" if source == "virginia" else "virginia"
        driver = world.driver(world.open(f"run-{number}", target=target, steps=rng.choice([[30], [100]])).migration)
        world.interfere = world.after = mishap
        for stage in STAGES:
            with suppress(Crash):
                driver.advance(stage)
        with suppress(Crash, StuckError):
            driver.settle("The run failed.")
        world.interfere = world.after = lambda attempt: None
        world.down = set()
        world.sweep(), world.sweep()

        ended = driver.read()
        at = target if ended.state == "moved" else source
        assert (world.replicas, world.weights) == (AT_HOME if at == "texas" else AWAY), ended.journal
        assert (world.serving(), world.sweep()) == (at, [])
        assert world.booked("virginia") == world.replicas["virginia"]
        ends.add(ended.state)
    assert ends == {"moved", "rolled_back"}


def test_an_order_keeps_dollar_signs_from_kubernetes_and_an_answer_fits_its_message(world):
    world.configure(probe={"body": {"prompt": "$(HOME)"}, "api_key_secret": "key"})
    orders = {}
    world.after = lambda attempt: orders.update({attempt.step.name: attempt.order})
    world.move()
    order, key = orders["warm"].variables()

    assert "$" not in order["value"]
    assert type(orders["warm"]).model_validate_json(order["value"]) == orders["warm"]
    assert key["valueFrom"]["secretKeyRef"]["name"] == "key"
    assert len(orders["shift-100"].variables()) == 1
    long = StepResult(status="done", detail="é" * 9000, nodes=tuple(f"node-{n:060}" for n in range(200)))
    assert len(long.as_message().encode()) <= MAX_ANSWER_BYTES
