"""What is free in each slot: every pool's GPUs and nodes, and every team's quota."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from slackwater.config import Pool
from slackwater.planning.model import MAX_HORIZON, Hold
from slackwater.planning.request import Pools, Request, Spot, seconds
from slackwater.signals.curve import Ints
from slackwater.times import to_epoch

Bools = NDArray[np.bool_]

_CLOSED = -(2**50)
"""What is free during maintenance: so little that even a job of no GPUs is kept out."""


def _node_size(pool: Pool) -> int:
    """The GPUs of one node, or 0 where the pool is a single node or its nodes are not known."""
    return pool.gpus_per_node if pool.gpus_per_node and 1 < pool.gpus_per_node < pool.gpus else 0


def _node_parts(node: int, gpus: int) -> int:
    """The smallest half, quarter, eighth... of a node that holds the job, counted in the smallest such parts.

    Parts of these sizes pack without waste, so they fit on the nodes whenever their sum does. A job of one GPU fits in
    any gap, and counts for nothing here.
    """
    if gpus <= 1:
        return 0
    return (1 << node.bit_length() - 1) >> max(node // gpus, 1).bit_length() - 1


class Board:
    """`free[row, slot]`, where slot 0 holds `now`. The rows are the pools, then node shapes, then teams."""

    def __init__(self, pools: Pools) -> None:
        situation = pools.situation
        self.pools, self.now, self.slot = pools, pools.now, seconds(situation.policy.slot)
        self.origin = self.now - self.now % self.slot
        self.horizon = self.now + seconds(MAX_HORIZON)
        self._totals = [pool.gpus for _, pool in pools.all]
        self._shapes: dict[int, tuple[int, int]] = {}
        for index, (_, pool) in enumerate(pools.all):
            if node := _node_size(pool):
                self._shapes[index] = len(self._totals), node
                self._totals.append(pool.gpus * _node_parts(node, node) // node)
        self._teams = {name: len(self._totals) + index for index, name in enumerate(situation.policy.teams)}
        self._totals += [team.max_gpus for team in situation.policy.teams.values()]
        self._limits = [
            (pools.number[limit.site, limit.pool], limit, self.end_slot(to_epoch(limit.end)) if limit.end else 2**40)
            for limit in situation.limits
            if (limit.site, limit.pool) in pools.number and (limit.end is None or limit.end > situation.now)
        ]
        self._known_needs: dict[object, tuple[Ints, Ints, list[tuple[int, int]]]] = {}
        self.free: Ints = np.zeros((len(self._totals), 0), np.int64)
        self.add(situation.running)

    def slot_of(self, instant: int) -> int:
        return (max(instant, self.now) - self.origin) // self.slot

    def end_slot(self, instant: int) -> int:
        """The first slot that an interval ending at `instant` does not touch."""
        return -((self.origin - instant) // self.slot) if instant > self.now else 0

    def span(self, start: int, held: int) -> tuple[int, int]:
        """The slots of a waiting job. One whose start has passed needs its whole time from now."""
        start = max(start, self.now)
        return (start - self.origin) // self.slot, -((self.origin - start - held) // self.slot)

    def uses(self, pool: int | None, gpus: int, team: str | None) -> list[tuple[int, int]]:
        """Each row that a job draws on, and how much."""
        rows = [] if pool is None else [(pool, gpus)]
        if pool in self._shapes and gpus > 1:
            row, node = self._shapes[pool]
            rows.append((row, _node_parts(node, gpus)))
        if team in self._teams and gpus:
            rows.append((self._teams[team], gpus))
        return rows

    def add(self, holds: Iterable[Hold], waiting: bool = False) -> None:
        """Take many holds at once, whether or not there is room."""
        changes = []
        for hold in holds:
            start, end = to_epoch(hold.start), to_epoch(hold.end)
            low, high = self.span(start, end - start) if waiting else (self.slot_of(start), self.end_slot(end))
            if low < high:
                for row, amount in self.uses(self.pools.number.get((hold.site, hold.pool)), hold.gpus, hold.team):
                    changes.append((row, low, high, amount * hold.count))
        if changes:
            rows, lows, highs, amounts = np.array(changes).T
            lows, highs = np.minimum([lows, highs], 2 * self.end_slot(self.horizon))
            size = int(highs.max())
            self.reach(size)
            steps = np.zeros((len(self.free), size + 1), np.int64)
            np.add.at(steps, (rows, lows), amounts)
            np.add.at(steps, (rows, highs), -amounts)
            self.free[:, :size] -= steps.cumsum(axis=1)[:, :size]

    def take(self, request: Request, spot: Spot, sign: int = 1) -> None:
        low, high = self.span(spot.start, request.holds[spot.pool])
        self.reach(high)
        for row, amount in self.uses(spot.pool, request.job.gpus, request.job.team):
            free = self.free[row, low:high]
            free -= sign * amount

    def has_room(self, pool: int, gpus: int, team: str | None, span: tuple[int, int], taken: bool = False) -> bool:
        """Whether a job fits in these slots; with `taken`, one that is already on the board."""
        low, high = span
        self.reach(high)
        if gpus and not (taken or team or self._shapes or self._limits):
            return bool(self.free[pool, low:high].min() >= gpus)
        return low >= self._opens(pool, gpus) and all(
            self.free[row, low:high].min() >= (_CLOSED // 2 if not amount else 0 if taken else amount)
            for row, amount in self.uses(pool, gpus, team)
        )

    def fits(self, request: Request, spot: Spot) -> bool:
        span = self.span(spot.start, request.holds[spot.pool])
        return self.has_room(spot.pool, request.job.gpus, request.job.team, span)

    def starts(self, request: Request, last: int) -> Ints:
        """The job's first start, then each slot boundary up to `last`."""
        if last < request.first:
            return np.zeros(0, np.int64)
        starts = np.arange(request.first - request.first % self.slot, last + 1, self.slot)
        starts[0] = request.first
        return starts

    def room(self, request: Request, starts: Ints, deadline: int | None = None) -> Bools:
        """For each of the job's pools and each start: is there room, and does the hold end by `deadline`?"""
        low = self.slot_of(request.first)
        ends = np.fromiter(request.holds.values(), np.int64)[:, None] + starts
        high = self.end_slot(int(starts[-1]) + max(request.holds.values()))
        self.reach(high)
        rows, needs, opens = self._needs(request)
        full = self.free[:, low:high].take(rows, axis=0) < needs
        if len(rows) > len(ends):
            full = np.logical_or.reduce(full.reshape(-1, len(ends), high - low))
        for index, slot in opens:
            full[index, : max(slot - low, 0)] = True
        until = self.origin + high * self.slot if deadline is None else min(deadline, self.origin + high * self.slot)
        if not full.any():
            return ends <= until
        edges = np.arange(self.origin + low * self.slot, self.origin + high * self.slot, self.slot)
        blocked = np.where(full[:, ::-1], np.minimum(edges, until)[::-1], until)
        return np.asarray(ends <= np.minimum.accumulate(blocked, axis=1)[:, : -len(starts) - 1 : -1])

    def earliest(self, request: Request, last: int | None = None, deadline: int | None = None) -> Spot | None:
        """The first room that starts by `last`, home first."""
        last = self.horizon if last is None else min(last, self.horizon)
        reach = 256 * self.slot
        while request.holds and len(starts := self.starts(request, min(last, request.first + reach))):
            if spot := first_spot(request, starts, self.room(request, starts, deadline)):
                return spot
            if request.first + reach >= last:
                break
            reach *= 4
        return None

    def reach(self, slots: int) -> None:
        """Make `free` cover at least this many slots."""
        have = self.free.shape[1]
        if slots <= have:
            return
        more = np.repeat(np.array(self._totals, np.int64)[:, None], max(slots, 2 * have, 256) - have, axis=1)
        for pool, limit, end in self._limits:
            offered = [(pool, limit.gpus)]
            if pool in self._shapes:
                row, node = self._shapes[pool]
                whole = limit.gpus * _node_parts(node, node) // node
                offered.append((row, max(whole, _node_parts(node, min(limit.largest, limit.gpus)))))
            for row, amount in offered:
                slots_limited = more[row, : max(end - have, 0)]
                np.minimum(slots_limited, amount, out=slots_limited)
        for index, (_, settings) in enumerate(self.pools.all):
            for window in settings.maintenance:
                low, high = self.slot_of(to_epoch(window.start)), self.end_slot(to_epoch(window.end))
                more[index, max(low - have, 0) : max(high - have, 0)] = _CLOSED
        self.free = np.hstack([self.free, more])

    def _needs(self, request: Request) -> tuple[Ints, Ints, list[tuple[int, int]]]:
        """The rows to check, in layers of one for each of the job's pools; what it needs of each; and late openings."""
        gpus, team = request.job.gpus, request.job.team
        key = (request.pools.tobytes(), gpus, team)
        if key not in self._known_needs:
            uses = [self.uses(pool, gpus, team) for pool in request.holds]
            layers = [each[min(layer, len(each) - 1)] for layer in range(max(map(len, uses))) for each in uses]
            rows, needs = np.array([(row, amount or _CLOSED // 2) for row, amount in layers]).T
            opens = [(index, slot) for index, pool in enumerate(request.holds) if (slot := self._opens(pool, gpus))]
            self._known_needs[key] = rows, needs[:, None], opens
        return self._known_needs[key]

    def _opens(self, pool: int, gpus: int) -> int:
        """The first slot in which a node of the pool can take a job of this size."""
        return max((end for index, limit, end in self._limits if index == pool and gpus > limit.largest), default=0)


def first_spot(request: Request, starts: Ints, room: Bools) -> Spot | None:
    """The earliest start that has room, in the first of the job's pools that has it."""
    column, row = divmod(int(room.T.argmax()), len(room))
    return Spot(int(request.pools[row]), int(starts[column])) if room[row, column] else None
