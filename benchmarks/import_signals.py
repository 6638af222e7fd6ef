"""Time and peak memory of `slackwater signals import` on a generated year of 5-minute prices for 10 zones.

    python benchmarks/import_signals.py [--zones N] [--days N] [--gzip]

The store is a new SQLite file, unless --store-url names another. Exits 1 if an import misses 30 s or 1 GB.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from slackwater.common.settings import STORE_VARIABLE

LIMIT_SECONDS, LIMIT_BYTES = 30, 1e9
STEP_SECONDS = 300
FIRST = 1_735_689_600  # 2025-01-01


def generate(path: Path, zones: int, days: int) -> int:
    """Nearly every value differs, which is the reader's worst case."""
    import numpy as np

    from slackwater.signals import kinds
    from slackwater.signals.file import signals_table, write_signals

    start = np.repeat(FIRST + STEP_SECONDS * np.arange(days * 86400 // STEP_SECONDS), zones)
    zone = np.resize(np.array([f"ZONE-{number}" for number in range(zones)], object), len(start))
    value = np.random.default_rng(0).normal(60, 40, len(start)).round(6)
    end = start + STEP_SECONDS
    write_signals(signals_table(start, end, zone, kinds.PRICE, value, end, kinds.GENERATED), path)
    return len(start)


def measure(label: str, path: Path, store_url: str) -> bool:
    command = [sys.executable, "-c", "from slackwater.cli import main; main()", "signals", "import", str(path)]
    began = time.monotonic()
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | {STORE_VARIABLE: store_url}
    ) as run:
        output = run.stdout.read()
        _, status, usage = os.wait4(run.pid, 0)
    if status:
        sys.exit(f"The {label} failed.")
    wall, peak = time.monotonic() - began, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    cpu = usage.ru_utime + usage.ru_stime
    print(f"{label}: {wall:.1f} s wall, {cpu:.1f} s CPU, {peak / 1e6:.0f} MB at most. {output.splitlines()[-1]}")
    return wall <= LIMIT_SECONDS and peak <= LIMIT_BYTES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--zones", type=int, default=10)
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--gzip", action="store_true")
    parser.add_argument("--store-url", help="an empty database, which keeps the rows")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / ("signals.csv.gz" if options.gzip else "signals.csv")
        # In its own process, since a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1) as pool:
            rows = pool.submit(generate, path, options.zones, options.days).result()
        print(f"{rows:,} generated rows, {path.stat().st_size / 1e6:.0f} MB")
        url = options.store_url or f"sqlite:///{folder}/slackwater.db"
        met = [measure(label, path, url) for label in ("first import", "second import")]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
