"""What the readers of histories share: the runs that they find, and the count of the rows that they leave out."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, tzinfo
from enum import Enum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from slackwater.planner.model import MAX_HORIZON
from slackwater.signals.tables.instants import ABSENT, Seconds, candidates, local_times, says_utc
from slackwater.signals.tables.table import Column, Table

NOTHING = ("", "unknown", "none", "null", "\\N", "nat", "nan", "n/a")
"""How schedulers, databases and data frames write a value that is not there."""


class LeftOut(Enum):
    """Why a row is not replayed. The name is its key in summary.json, and the value follows a count in the notes."""

    STEP = "repeated a job as one of its steps"
    NEVER_RAN = "never ran"
    NOT_ENDED = "had no end on record"
    NO_GPU = "used no GPU"
    SHARED_GPU = "used only a shard or an MPS share of a GPU"
    DUPLICATE = "repeated a run in another row"
    TOO_LONG = f"ran for over {MAX_HORIZON.days} days"
    TOO_LARGE = "needed more than any pool in fleet.yaml can give"


class PastRun(NamedTuple):
    """One try of one job. Times are epoch seconds."""

    id: str
    ready: int
    """When it could first have started."""
    start: int
    seconds: int
    gpus: int
    nodes: int
    cluster: str


class History:
    """An export while it is read. `table` has the rows that are still in, and `left_out` counts the others."""

    def __init__(self, table: Table, zone: tzinfo | None) -> None:
        self.table, self.rows = table, len(table)
        self.left_out: Counter[LeftOut] = Counter()
        self.notes: list[str] = []
        self._zone = zone

    def leave_out(self, rows: NDArray[np.bool_], reason: LeftOut) -> None:
        self.left_out[reason] += int(rows.sum())
        self.table = self.table.where(~rows)

    def lacks(self, name: str) -> NDArray[np.bool_]:
        """The rows with no value in this column. There are none if the export does not have the column."""
        column = self.table.find(name)
        return column.is_one_of(NOTHING) if column else np.zeros(len(self.table), bool)

    def times(self, *names: str) -> Seconds:
        """Each row's time from the first of these columns in which it has one, or else `ABSENT`."""
        found = np.full(len(self.table), ABSENT)
        for column in filter(None, map(self.table.find, names)):
            rows = (found == ABSENT) & ~column.is_one_of(NOTHING)
            found[rows] = self._candidates(Column(self.table.where(rows), column.index))[0]
        return found

    def seconds_until(self, start: Seconds, end: Column) -> Seconds:
        early, late = self._candidates(end)
        seconds = np.where(early < start, late, early) - start
        end.refuse(seconds < 0, "is before the start.")
        return seconds

    def _candidates(self, column: Column) -> tuple[Seconds, Seconds]:
        """The first and the last instant that each time can mean. They differ in the hour that the clocks repeat."""
        read, zone = local_times(column), UTC if says_utc(column) else self._zone
        if zone is None:
            column.refuse(read.naive, "has no time zone. Give --timezone, such as UTC or Europe/Berlin.")
        early, late = candidates(read, zone or UTC)
        column.refuse(early > late, f"does not exist in {zone}: the clocks went forward. Check --timezone.")
        if twice := int((early < late).sum()):
            self.notes.append(
                f"{column.name} lies in the hour that the clocks repeat for {twice:,} of the jobs, and may be read an "
                "hour early. An export in UTC has no such hour."
            )
        return early, late

    def runs(
        self, ids: Sequence[str], ready: Seconds, start: Seconds, seconds: Seconds, gpus: Seconds, nodes: Seconds
    ) -> list[PastRun]:
        """The rows that are still in. A `ready` that is absent, or was reset after the start, becomes the start."""
        start = np.where(start == ABSENT, ready, start)
        if (start == ABSENT).any():
            raise self.table.error(int((start == ABSENT).argmax()), "has no time of submission, and none of start.")
        ready = np.where(ready == ABSENT, start, np.minimum(ready, start))
        figures = (column.tolist() for column in (ready, start, seconds, gpus, nodes))
        clusters = self.table.optional("Cluster").labels(required=False)
        return list(map(PastRun._make, zip(ids, *figures, clusters, strict=True)))
