from slackwater.batch.forecasting import refresh_forecasts
from slackwater.batch.jobs import RunOutcome
from slackwater.signals.kinds import SPOT_AVAILABLE, SPOT_PRICE
from testkit.projects import HOUR, MINUTE, T0, Project
from tests.planner.test_spot import cloud


def test_the_ledger_books_spot_holds_the_fallback_and_falls_back_after_a_preemption(tmp_path):
    project = Project(tmp_path)
    project.write_fleet(cloud("texas"))
    project.write_policy(batch={"margins": {}})
    project.signal("texas", SPOT_PRICE, [1.0] * 30, start=T0 - 3 * HOUR)
    project.signal("texas", SPOT_AVAILABLE, [0.0] * 9 + [1.0] * 40, start=T0 - 48 * HOUR)
    refresh_forecasts(project.store, project.ledger.config, T0)
    with project.ledger.reading() as tx:
        assert tx.snapshot().spells["texas"].values.tolist() == [0, 1]

    assert project.submit("a", duration=6 * HOUR, slack=6 * HOUR, interruptible=True).placement.pool == "spot"
    project.now += MINUTE
    assert project.start("a").open_run.placement.pool == "spot"
    rival = project.submit("b", duration=HOUR, slack=20 * HOUR, not_before=T0 + 8 * HOUR)
    assert rival.placement.start == T0 + 12 * HOUR

    project.finish("a", after=20 * MINUTE, outcome=RunOutcome.PREEMPTED, retry=True)
    assert project.placement("a").pool == "steady"
    assert project.placement("a").end <= T0 + 12 * HOUR
    assert "cools off" in project.ledger.reason("a")
    project.now += 25 * MINUTE
    project.ledger.replan()
    assert project.placement("a").pool == "spot"
