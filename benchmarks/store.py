"""Back up and restore a store of a million generated signal rows, and measure each command's time and memory.

python benchmarks/store.py [--postgres]

`--postgres` starts the tests' PostgreSQL server, and goes through it and back. The exit code is 1 if a command takes
more than 200 MB, or a row is lost.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from sqlalchemy import func, insert, select

from slackwater.store import Database
from slackwater.store.schema import signals
from testkit.postgres import running_postgres

ZONES, ROWS_EACH = 200, 5_000
MAX_MB = 200


def fill(url):
    draw = random.Random(1)
    with Database(url).write() as tx:
        for zone in range(ZONES):
            series = {"zone": f"ZONE-{zone}", "signal": "price_usd_per_mwh", "source": "generated"}
            rows = [
                series | {"starts_at": at, "known_at": at, "ends_at": at + 300, "value": round(draw.gauss(60, 30), 2)}
                for at in range(1_800_000_000, 1_800_000_000 + 300 * ROWS_EACH, 300)
            ]
            tx.execute(insert(signals), rows)


def figures(url):
    with Database(url).read() as tx:
        return tuple(tx.execute(select(func.count(), func.sum(signals.c.ends_at), func.max(signals.c.value))).one())


def measure(label, url, *arguments):
    """The command's peak memory in MB."""
    command = [Path(sys.executable).with_name("slackwater"), "store", *arguments]
    began = time.monotonic()
    process = subprocess.Popen(command, env=os.environ | {"SLACKWATER_STORE_URL": url}, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{label} failed.")
    seconds, cpu, megabytes = time.monotonic() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6
    print(f"{label:26}{seconds:7.1f} s{cpu:7.1f} s of CPU{megabytes:6.0f} MB", flush=True)
    return megabytes


def main():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        first, last, file = f"sqlite:///{folder}/first.db", f"sqlite:///{folder}/last.db", folder / "backup.gz"
        fill(first)
        peaks = [measure("backup of SQLite", first, "backup", file)]
        if "--postgres" in sys.argv:
            postgres = stack.enter_context(running_postgres()).create_database()
            peaks.append(measure("restore into PostgreSQL", postgres, "restore", file))
            peaks.append(measure("backup of PostgreSQL", postgres, "backup", file, "--overwrite"))
        peaks.append(measure("restore into SQLite", last, "restore", file))
        sizes = [path.stat().st_size / 1e6 for path in (folder / "first.db", file)]
        print(f"{ZONES * ROWS_EACH:,} rows: {sizes[0]:.0f} MB as SQLite, {sizes[1]:.1f} MB as a backup.")
        return max(peaks) > MAX_MB or figures(first) != figures(last)


if __name__ == "__main__":
    sys.exit(int(main()))
