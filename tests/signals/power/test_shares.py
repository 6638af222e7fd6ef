import random

import pytest

from slackwater.signals.power.readings import PodName, PowerReading, pool_intervals
from tests.feeds.project import NOW
from tests.signals.power.services import MINUTE


def reading(watts, pod=None, instance="", fraction=1, device="card"):
    return PowerReading(NOW, NOW + MINUTE, device, watts, 1, pod and PodName("batch", pod), instance, fraction)


def shares(*readings):
    (moment,) = pool_intervals(readings)
    return {pod.name: sum(watts) for pod, watts in moment.pods.items()}, moment.busy_watts


def test_pods_that_each_report_the_whole_card_share_it():
    assert shares(reading(300, "a"), reading(300, "b"), reading(300, "c")) == ({"a": 100, "b": 100, "c": 100}, [])


def test_a_series_that_was_scraped_twice_counts_once():
    assert shares(reading(300, "a"), reading(290, "a"), reading(100, "a", device="2")) == ({"a": 400}, [300, 100])


def test_a_mig_instance_takes_its_part_even_when_the_others_are_not_reported():
    found, busy = shares(reading(700, "a", "1", 3 / 7), reading(700, "b", "2", 1 / 7), reading(700, "c", "2", 1 / 7))
    assert (found, busy) == (pytest.approx({"a": 300, "b": 50, "c": 50}), [])


def test_shares_never_add_up_to_more_than_the_card():
    pick = random.Random(12)
    for _ in range(500):
        card = [
            reading(
                pick.uniform(50, 700), pick.choice([None, *"abcd"]), pick.choice(["", *"123"]), pick.randint(1, 7) / 7
            )
            for _ in range(pick.randint(1, 9))
        ]
        assert sum(shares(*card)[0].values()) <= max(one.watts for one in card) + 1e-9
