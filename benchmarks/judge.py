"""How often the canary judge is wrong at its default settings, on generated latencies. It looks every 10 requests.

python benchmarks/judge.py [CANARIES]
"""

import statistics
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from testkit.canaries import SHAPES, SLO, shares, verdicts

HARDER = {"very wide lognormal (1.5)": lambda rng, n: rng.lognormal(0, 1.5, n)}
"""Shown, but not held to the target for good canaries: 1,000 requests hardly tell these two p95s apart."""


def main(canaries: int) -> int:
    print(f"{canaries:,} canaries of each kind. Over the SLO: up to 5,000 requests. Under it: up to 1,000.")
    print(f"{'':34}{'20% over:':>10}{'promoted':>10}{'failed':>8}{'20% under:':>14}{'promoted':>10}{'failed':>8}")
    missed = False
    for seed, (name, shape) in enumerate((SHAPES | HARDER).items()):
        bad = list(verdicts(shape, 1.2 * SLO.p95_ms, canaries=canaries, requests=5000, seed=seed))
        good = list(verdicts(shape, 0.8 * SLO.p95_ms, canaries=canaries, seed=100 + seed))
        cells = (
            f"{f'median {statistics.median(count for _, count in some):.0f}':>{width}}"
            f"{shares(some)['pass']:>10.2%}{shares(some)['fail']:>8.1%}"
            for some, width in ((bad, 10), (good, 14))
        )
        print(f"{name:34}{''.join(cells)}")
        missed |= shares(bad)["pass"] > 0.01 or (name in SHAPES and shares(good)["pass"] < 0.95)
    return missed


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 2000))
