"""Whatever the prices and events, the hard rules hold."""

import random
from dataclasses import replace

import numpy as np
import pytest

from slackwater.common.times import to_epoch
from slackwater.config import Fleet, Policy
from slackwater.endpoints.migration.records import Migration, MigrationState
from slackwater.endpoints.placement.choices import WatchSnapshot
from slackwater.endpoints.placement.classes import classify, forbidden
from slackwater.endpoints.placement.grid_stress import SiteGrid
from slackwater.endpoints.placement.history import AUTOMATIC_RUN_PREFIX, EndpointState
from slackwater.endpoints.placement.moves import decide
from slackwater.signals.curve import Curve
from slackwater.signals.events import GridEvent
from testkit.projects import HOUR, MINUTE, T0
from tests.endpoints.watching import endpoint, three_sites

HOURS = 60


def random_grid(chance, site):
    prices = [chance.choice([-20, 0, 40, 60, 80, 80, 80, 80, 80, 80, 250, 3000, np.nan]) for _ in range(HOURS + 24)]
    starts = to_epoch(T0) + 3600 * np.arange(len(prices))
    start = T0 + chance.randrange(HOURS) * HOUR
    stress = GridEvent(id="stress", site=site.name, start=start, end=start + 3 * HOUR, stress="high")
    return SiteGrid(site, Curve.from_intervals(starts, starts + 3600, prices), T0 + len(prices) * HOUR, events=[stress])


@pytest.mark.parametrize("seed", range(3))
def test_no_signal_breaks_a_rule(seed):
    chance, everywhere = random.Random(seed), ["virginia", "california"]
    entries = [endpoint("a", everywhere), endpoint("b"), endpoint("near", everywhere, slo={"p95_ms": 35})]
    entries.append(endpoint("bound", everywhere, moving={"local_data": True}))
    sites = [site | {"continent": "north-america"} for site in three_sites()]
    fleet = Fleet.model_validate({"version": 1, "sites": sites, "endpoints": entries})
    policy, grids = Policy(version=1), {site.name: random_grid(chance, site) for site in fleet.sites}
    states = [EndpointState(one, one.home, 2) for one in fleet.endpoints]

    for now in (T0 + hour * HOUR for hour in range(HOURS)):
        choices, _ = decide(WatchSnapshot(fleet, policy, now, grids, states, lambda *_: None))
        assert sum(choice.target is not None for choice in choices) <= 2
        for index, (current, choice) in enumerate(zip(states, choices, strict=True)):
            if choice.target is None:
                continue
            assert classify(fleet, current.endpoint).move_class != "impossible"
            assert forbidden(fleet, current.endpoint, choice.target) is None
            assert not any(one.start <= now < one.end for one in grids[choice.target].events)
            assert choice.action == "come-home" or choice.figures["gain_usd"] > choice.figures["penalty_usd"]
            assert sum(now - one.started_at < 24 * HOUR for one in current.moves) < 2
            state = chance.choice([MigrationState.MOVED] * 4 + [MigrationState.ROLLED_BACK])
            terms = {"target": choice.target, "started_at": now, "ended_at": now + 10 * MINUTE, "state": state}
            history = [Migration.model_construct(run_id=AUTOMATIC_RUN_PREFIX, **terms), *current.history]
            site = choice.target if state is MigrationState.MOVED else current.site
            states[index] = replace(current, site=site, history=history)

    assert any(current.moves for current in states)
