"""How often the rollout report's intervals hold the truth, and its advice is wrong, in generated rollouts of 10%."""

import argparse
import sys
from collections import Counter
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from slackwater.evaluation.review.comparison import RolloutAdvice, compare
from testkit.rollouts import World

WORLDS = {
    "no effect": World(),
    "no effect, spiky prices": World(price_spread=1.2),
    "20% cheaper": World(saving=0.2),
    "20% dearer": World(saving=-0.2),
    "20% cheaper, 5 points more late": World(saving=0.2, more_late=0.05),
}


def first_advice(world: World, random: np.random.Generator, weeks: int, runs: int) -> RolloutAdvice:
    """What someone does who looks each week, and acts on the first advice to act."""
    seen = []
    for week in range(weeks):
        seen += world.observe(random, runs, week * runs)
        if (advice := world.advice(compare(seen))) in (RolloutAdvice.WIDEN, RolloutAdvice.GO_BACK):
            break
    return advice


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--times", type=int, default=400)
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    for name, world in WORLDS.items():
        for runs in (400, 2000):
            counts = world.repeat(given.times, runs, given.seed)
            held = [f"{figure} {counts[figure] / counts[f'{figure} known']:.1%}" for figure in world.truth]
            advised = [f"{advice} {counts[advice] / given.times:.1%}" for advice in RolloutAdvice]
            print(f"{name}, {runs} DAG runs. Held: {', '.join(held)}. Advice: {', '.join(advised)}.", flush=True)
    random = np.random.default_rng(given.seed)
    acted = Counter(first_advice(World(), random, 8, 250) for _ in range(given.times))
    print("no effect, 8 weekly looks:", ", ".join(f"{one} {acted[one] / given.times:.1%}" for one in RolloutAdvice))


if __name__ == "__main__":
    main()
