"""What the planner allows for beyond its reservations: the jobs that it expects, and each job's risk margin."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from slackwater.batch.ledger.store import jobs, state
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.planner.planned_job import PoolIndex
from slackwater.planner.warm_start import load_warm_start
from slackwater.signals.curve import Curve


class Allowances:
    def __init__(self, tx: LedgerTransaction) -> None:
        self._tx, self._pools = tx, PoolIndex(replace(tx.capacity(), warm_start=state.warm_start(tx)))

    def expected_gpus(self, site: str, pools: Sequence[str]) -> Curve:
        """The GPUs that the last round left in these pools for jobs that are yet to be submitted."""
        kept = load_warm_start(self._pools)
        rows = [row for pool in pools if (row := kept.expected.get(f"{site}/{pool}"))]
        if not rows:
            return Curve.empty()
        return Curve(kept.start + kept.step * np.arange(len(rows[0]) + 1), np.sum(rows, axis=0))

    def margins(self, job_ids: Sequence[str]) -> dict[str, int]:
        """The seconds that each job tries to keep between its reservation and its deadline, for an overrun or retry."""
        return {one.id: self._pools.prepare(one.remaining).margin for one in jobs.entries_with(self._tx, job_ids)}
