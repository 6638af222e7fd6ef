"""Generated rollouts whose true effect is known.

DAG runs differ widely in size, and the jobs of a run share their price, their wait and much of their luck.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from slackwater.config.policy import Weights
from slackwater.config.rollout import Rollout
from slackwater.evaluation.review.comparison import JobObservation, advise, compare


@dataclass(frozen=True)
class World:
    saving: float = 0
    more_late: float = 0
    late: float = 0.02
    price_spread: float = 0.6
    share: int = 1000

    @property
    def truth(self):
        return {"cost_usd": -self.saving, "late": self.more_late, "wait_hours": 5.0}

    def observe(self, random, runs, first=0):
        found, stage, salt = [], Rollout(self.share), random.integers(2**62)
        for run in range(first, first + runs):
            shifted = stage.shifts(f"{salt}/{run}")
            price = random.lognormal(-(self.price_spread**2) / 2, self.price_spread) * (1 - self.saving * shifted)
            late = bool(random.random() < self.late + self.more_late * shifted)
            wait, size = random.exponential(0.2 + 5 * shifted), random.lognormal(0, 0.8)
            for _ in range(random.geometric(1 / 3)):
                work = size * random.uniform(0.5, 1.5)
                figures = (wait, wait + work, work, work * random.uniform(0.9, 1.1), work * price)
                found.append(JobObservation(str(run), shifted, late, random.random() > 0.01, *figures))
        return found

    def advice(self, figures):
        return advise(figures, Rollout(self.share), Weights(cost=1))[0]

    def repeat(self, times, runs, seed):
        """How often each interval held the truth, and each advice was given."""
        random, counts = np.random.default_rng(seed), Counter()
        for _ in range(times):
            figures = compare(self.observe(random, runs))
            counts[self.advice(figures).value] += 1
            for name, truth in self.truth.items():
                if one := figures[name]:
                    counts[f"{name} known"] += 1
                    counts[name] += one.difference.low <= truth <= one.difference.high
        return counts
