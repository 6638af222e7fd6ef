"""What is free in each slot: every pool's GPUs, nodes and host memory, the quotas, and each site's power."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime

import numpy as np

from slackwater.billing.meter import nodes_filled, rented_gpus
from slackwater.common.times import to_epoch
from slackwater.planner.hardware import node_parts, node_size
from slackwater.planner.model import MAX_HORIZON, BulkHolds, Hold, Job
from slackwater.planner.planned_job import Candidate, PlannedJob, PoolIndex, seconds
from slackwater.planner.power import JobWatts, draw_watts, limit_watts, other_watts, standing_limits
from slackwater.signals.curve import Bools, Floats, Ints

_CLOSED = -(2**50)
"""The free amount during maintenance: so negative that even a job of no GPUs is kept out."""
_ENDLESS = 2**50
"""The capacity of a row that only counts usage, and limits nothing."""
_NEVER = datetime.max.replace(tzinfo=UTC)
_GRAINS = 2**20
"""A node's memory is counted in this many parts."""


class CapacityTimeline:
    """Free resources over time, as `free[row, slot]`, where slot 0 holds `now`.

    A row is one resource. The pools' GPUs come first, and `uses` maps a job to all the rows that it consumes.
    """

    def __init__(self, pools: PoolIndex) -> None:
        snapshot = pools.snapshot
        self.pools, self.now, self.slot = pools, pools.now, seconds(snapshot.policy.slot)
        self.origin = self.now - self.now % self.slot
        self.horizon = self.now + seconds(MAX_HORIZON)
        self._totals = [pool.gpus for _, pool in pools.all]
        self._shapes: dict[int, tuple[int, int]] = {}
        for index, (_, pool) in enumerate(pools.all):
            if node := node_size(pool):
                self._shapes[index] = len(self._totals), node
                self._totals.append(pool.gpus * node_parts(node, node) // node)
        self._teams = {name: len(self._totals) + index for index, name in enumerate(snapshot.policy.teams)}
        self._totals += [team.max_gpus for team in snapshot.policy.teams.values()]
        self._memory: dict[int, int] = {}
        self._quotas: dict[int, int] = {}
        self.billed: dict[int, int] = {}
        """For pools that bill whole nodes, the first of two rows that count what is booked: widths, then large jobs."""
        self._add_hardware_rows()
        limits, sites = (
            [*snapshot.power_limits, *standing_limits(snapshot.fleet, snapshot.now)],
            {site.name for site, _ in pools.all},
        )
        self._power_limits = [limit for limit in limits if limit.site in sites]
        self._meters: dict[int, list[int]] = {}
        """By pool, the rows that count its site's watts."""
        self.limit_rows = self._add_power_rows({limit.site for limit in self._power_limits})
        charged = {site.name for site, _ in pools.all if site.demand_charges and snapshot.policy.batch.weights.cost}
        self.peak_rows = self._add_power_rows(charged)
        """By site with a demand charge, the row that counts its watts. Only `cap_load` makes it a limit."""
        self.counts_watts = bool(self._meters)
        self._caps: dict[int, Ints] = {}
        self._watts: dict[tuple[int, JobWatts], int] = {}
        shared = self._quotas | {pool: rows[0] for pool, rows in self._meters.items()}
        self.groups = np.array([shared.get(pool, pool) for pool in range(len(pools.all))])
        """By pool, a group number. Pools that share a quota or a power limit have the same one."""
        self._limits = [
            (pools.number[limit.site, limit.pool], limit, self.end_slot(to_epoch(limit.end)) if limit.end else 2**40)
            for limit in snapshot.limits
            if (limit.site, limit.pool) in pools.number and (limit.end is None or limit.end > snapshot.now)
        ]
        self._places = self._add_place_rows()
        self._draws: dict[object, list[tuple[int, int]]] = {}
        self._known_needs: dict[object, tuple[Ints, Ints, list[tuple[int, int]]]] = {}
        self._plain = not (self._shapes or self._limits or self._memory or shared)
        self._only_gpus = len(self._totals) == len(pools.all)
        self.free: Ints = np.zeros((len(self._totals), 0), np.int64)
        self.ending: Ints = np.zeros((len(pools.all), 0), np.int64)
        """By pool and slot, the GPUs that are given back as the slot begins."""
        self.add(snapshot.running)

    def _add_hardware_rows(self) -> None:
        quotas: dict[tuple[str, str], int] = {}
        for index, (site, pool) in enumerate(self.pools.all):
            if pool.memory_gb_per_node and (pool.gpus_per_node or 1) > 1:
                self._memory[index] = len(self._totals)
                self._totals.append(pool.gpus if index in self._shapes else _GRAINS)
            if pool.billed_by_node:
                self.billed[index] = len(self._totals)
                self._totals += [_ENDLESS, _ENDLESS]
            if pool.purchase in site.max_gpus:
                self._quotas[index] = quotas.setdefault((site.name, pool.purchase), len(self._totals))
                if self._quotas[index] == len(self._totals):
                    self._totals.append(site.max_gpus[pool.purchase])

    def _add_place_rows(self) -> dict[int, dict[int, int]]:
        """By pool and job size, the row that counts the places left for that size. See `PoolLimit.places`."""
        rows: dict[int, dict[int, int]] = {}
        for pool, size in sorted({(pool, size) for pool, limit, _ in self._limits for size, _ in limit.places}):
            rows.setdefault(pool, {})[size] = len(self._totals)
            self._totals.append(_ENDLESS)
        return rows

    def _add_power_rows(self, sites: set[str]) -> dict[str, int]:
        rows = {name: len(self._totals) + index for index, name in enumerate(sorted(sites))}
        self._totals += [_ENDLESS - other_watts(self.pools.snapshot, name) for name in rows]
        for index, (site, _) in enumerate(self.pools.all):
            if site.name in rows:
                self._meters.setdefault(index, []).append(rows[site.name])
        return rows

    def load_kw(self, site: str, slots: int) -> Floats:
        """The whole load at the meter of a site in `peak_rows`."""
        self.reach(slots)
        row = self.peak_rows[site]
        lowered = self._caps[row][:slots] if row in self._caps else 0
        return np.asarray((_ENDLESS - lowered - self.free[row, :slots]) / 1000)

    def cap_load(self, ceilings_kw: Mapping[str, Floats]) -> None:
        """Cap the load of these sites in each slot, and remove all earlier caps."""
        for row, lowered in self._caps.items():
            self.free[row, : len(lowered)] += lowered
        self._caps = {
            self.peak_rows[site]: _ENDLESS - np.minimum(np.floor(1000 * kw + 1e-3), _ENDLESS).astype(np.int64)
            for site, kw in ceilings_kw.items()
        }
        for row, lowered in self._caps.items():
            self.reach(len(lowered))
            self.free[row, : len(lowered)] -= lowered

    def slot_of(self, instant: int) -> int:
        return ((instant if instant > self.now else self.now) - self.origin) // self.slot

    def end_slot(self, instant: int) -> int:
        """The first slot that an interval ending at `instant` does not touch."""
        return -((self.origin - instant) // self.slot) if instant > self.now else 0

    def span(self, start: int, held: int) -> tuple[int, int]:
        """The first and end slot of a waiting job. One whose start has passed needs its whole time from now."""
        since = (start if start > self.now else self.now) - self.origin
        return since // self.slot, -((-since - held) // self.slot)

    def uses(
        self, pool: int | None, gpus: int, team: str | None, memory_gb: float = 0, watts: JobWatts = (), nodes: int = 1
    ) -> list[tuple[int, int]]:
        """The rows that a job consumes, each with the amount."""
        if self._only_gpus and pool is not None:
            return [(pool, gpus)]
        if nodes > 1:
            return [(row, nodes * amount) for row, amount in self.uses(pool, gpus // nodes, team, memory_gb, watts)]
        rows = [] if pool is None else [(pool, gpus)]
        if not gpus:
            return rows
        wide = gpus
        if pool in self._memory:
            settings = self.pools.all[pool][1]
            wide = settings.width(gpus, memory_gb)
            # On one node, memory simply adds up. Over several, widths show that GPUs and memory pack together.
            if (
                amount := wide
                if pool in self._shapes
                else int(memory_gb / (settings.memory_gb_per_node or 1) * _GRAINS)
            ):
                rows.append((self._memory[pool], amount))
        if pool in self._shapes and wide > 1:
            row, node = self._shapes[pool]
            rows.append((row, node_parts(node, wide)))
        if pool in self._places:
            rows += [(row, gpus // size) for size, row in self._places[pool].items() if size <= gpus]
        if pool in self._quotas:
            rows.append((self._quotas[pool], gpus))
        if pool in self._meters:
            rows += [(row, self.draw_watts(pool, gpus, watts)) for row in self._meters[pool]]
        if pool in self.billed:
            rows += self._bill(pool, gpus, memory_gb)
        if team in self._teams:
            rows.append((self._teams[team], gpus))
        return rows

    def draws(self, job: Job, pool: int) -> list[tuple[int, int]]:
        key = (pool, job.gpus, job.team, job.memory_gb, job.watts, job.nodes)
        if (found := self._draws.get(key)) is None:
            found = self._draws[key] = self.uses(*key)
        return found

    def draw_watts(self, pool: int, gpus: int, watts: JobWatts = ()) -> int:
        if (pool, watts) not in self._watts:
            self._watts[pool, watts] = draw_watts(self.pools.snapshot, *self.pools.all[pool], 1, watts)
        return gpus * self._watts[pool, watts]

    def free_gpus(self, low: int, high: int) -> Ints:
        """By pool and slot, the GPUs that are free and that a power limit leaves usable. For estimates only."""
        self.reach(high)
        free = self.free[: len(self.pools.all), low:high]
        if self._meters:
            free = free.copy()
            for pool, rows in self._meters.items():
                watts = self.free[rows, low:high].min(axis=0)
                np.minimum(free[pool], watts // self.draw_watts(pool, 1), out=free[pool])
        return free

    def unlocked(self, pool: int, low: int, high: int, within: int) -> Ints:
        """By slot, the GPUs that are free or will be given back within that many slots of its start."""
        self.reach(high + within)
        given_back = self.ending[pool, low : high + within].cumsum()
        return np.asarray(self.free[pool, low:high] + given_back[within:] - given_back[: high - low])

    def _bill(self, pool: int, gpus: int, memory_gb: float) -> list[tuple[int, int]]:
        settings, row = self.pools.all[pool][1], self.billed[pool]
        wide = settings.width(gpus, memory_gb)
        return [(row, wide)] * bool(wide) + [(row + 1, 1)] * nodes_filled(settings, wide, 1)

    def tally(self, planned: PlannedJob, candidate: Candidate, sign: int) -> None:
        """Add a job to the count of rented nodes, or remove it, without changing the free capacity."""
        if candidate.pool in self.billed:
            low, high = self.span(candidate.start, planned.holds[candidate.pool])
            self.reach(high)
            for row, amount in self._bill(candidate.pool, planned.job.gpus_per_pod, planned.job.memory_gb):
                self.free[row, low:high] -= sign * amount * planned.job.nodes

    def rented(self, job: Job, pool: int, low: int, high: int) -> Floats:
        """By slot, the GPUs of the whole nodes that a job would add to the bill, per GPU that it uses."""
        if pool not in self.billed or not job.gpus:
            return np.ones(high - low)
        self.reach(high)
        settings, row = self.pools.all[pool][1], self.billed[pool]
        widths, large = _ENDLESS - self.free[row : row + 2, low:high]
        width = job.nodes * settings.width(job.gpus_per_pod, job.memory_gb)
        return rented_gpus(settings, widths, large, width, job.nodes) / job.gpus

    def add(self, holds: Iterable[Hold | BulkHolds], waiting: bool = False) -> None:
        """Subtract many holds at once, even if that exceeds capacity."""
        changes: list[float] = []
        blocks, numbers = [], self.pools.number
        for hold in holds:
            pool = numbers.get((hold.site, hold.pool))
            if isinstance(hold, BulkHolds):
                ones = np.ones(len(hold.starts), np.int64)
                for row, amount in self.uses(pool, hold.gpus, hold.team, hold.memory_gb, (), hold.nodes):
                    blocks.append(np.array([row * ones, hold.starts, hold.ends, amount * ones]))
            else:
                start, end = hold.start.timestamp(), hold.end.timestamp()
                for row, amount in self.uses(pool, hold.gpus, hold.team, hold.memory_gb, hold.watts, hold.nodes):
                    changes += (row, start, end, amount * hold.count)
        if not (changes or blocks):
            return
        rows, starts, ends, amounts = np.concatenate([*blocks, np.array(changes, np.int64).reshape(-1, 4).T], axis=1)
        since = np.maximum(starts, self.now)
        ends = ends + (since - starts) if waiting else ends  # As in `span`.
        lows, highs = (since - self.origin) // self.slot, -((self.origin - ends) // self.slot) * (ends > self.now)
        furthest = 2 * self.end_slot(self.horizon)
        lows = np.minimum(lows, furthest)
        self._subtract(rows, lows, np.minimum(np.maximum(highs, lows), furthest), amounts * (lows < highs))

    def _subtract(self, rows: Ints, lows: Ints, highs: Ints, amounts: Ints) -> None:
        size = int(highs.max(initial=0))
        self.reach(size)
        steps = np.zeros((len(self.free), size + 1), np.int64)
        np.add.at(steps, (rows, highs), -amounts)
        self.ending[:, : size + 1] -= steps[: len(self.ending)]
        np.add.at(steps, (rows, lows), amounts)
        self.free[:, :size] -= steps.cumsum(axis=1)[:, :size]

    def take(self, planned: PlannedJob, candidate: Candidate, sign: int = 1) -> None:
        low, high = self.span(candidate.start, planned.holds[candidate.pool])
        self.reach(high)
        self.ending[candidate.pool, high] += sign * planned.job.gpus
        for row, amount in self.draws(planned.job, candidate.pool):
            free = self.free[row, low:high]
            free -= sign * amount

    def take_all(self, placed: Iterable[tuple[PlannedJob, Candidate]], sign: int = 1) -> None:
        """`take` for many jobs at once."""
        changes: list[int] = []
        for planned, (pool, start) in placed:
            low, high = self.span(start, planned.holds[pool])
            for row, amount in self.draws(planned.job, pool):
                changes += (row, low, high, sign * amount)
        if changes:
            self._subtract(*np.array(changes).reshape(-1, 4).T)

    def take_if_all_fit(self, placed: Sequence[tuple[PlannedJob, Candidate]]) -> bool:
        """Take these jobs if nothing at all is then over its capacity, and return whether they were taken."""
        self.take_all(placed)
        if self.free.min(initial=0) >= 0 and not (self._limits and any(self._too_wide(*pair) for pair in placed)):
            return True
        self.take_all(placed, -1)
        return False

    def _too_wide(self, planned: PlannedJob, candidate: Candidate) -> bool:
        return self.slot_of(candidate.start) < self._opens(candidate.pool, planned.job.gpus_per_pod)

    def has_capacity(
        self,
        pool: int,
        gpus: int,
        team: str | None,
        span: tuple[int, int],
        taken: bool = False,
        memory_gb: float = 0,
        watts: JobWatts = (),
        nodes: int = 1,
    ) -> bool:
        """Whether a job fits in these slots. With `taken`, the timeline already counts the job."""
        low, high = span
        self.reach(high)
        if gpus and self._plain and not (taken or team):
            return bool(self.free[pool, low:high].min() >= gpus)
        return low >= self._opens(pool, gpus // nodes) and all(
            self.free[row, low:high].min() >= (_CLOSED // 2 if not amount else 0 if taken else amount)
            for row, amount in self.uses(pool, gpus, team, memory_gb, watts, nodes)
        )

    def fits(self, planned: PlannedJob, candidate: Candidate) -> bool:
        job, span = planned.job, self.span(candidate.start, planned.holds[candidate.pool])
        return self.has_capacity(candidate.pool, job.gpus, job.team, span, False, job.memory_gb, job.watts, job.nodes)

    def starts(self, planned: PlannedJob, last: int) -> Ints:
        """The job's first start, then each slot boundary up to `last`."""
        if last < planned.first:
            return np.zeros(0, np.int64)
        starts = np.arange(planned.first - planned.first % self.slot, last + 1, self.slot)
        starts[0] = planned.first
        return starts

    def feasible(self, planned: PlannedJob, starts: Ints, deadline: int | None = None) -> Bools:
        """By the job's pools and `starts`: whether it fits there, with a hold that ends by `deadline`."""
        low = self.slot_of(planned.first)
        ends = planned.held + starts
        high = self.end_slot(int(starts[-1]) + max(planned.holds.values()))
        self.reach(high)
        rows, needs, opens = self._needs(planned)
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

    def earliest(self, planned: PlannedJob, last: int | None = None, deadline: int | None = None) -> Candidate | None:
        """The feasible candidate that starts by `last` and finishes first. The home site wins a tie."""
        last = self.horizon if last is None else min(last, self.horizon)
        reach = 256 * self.slot
        while planned.holds and len(starts := self.starts(planned, min(last, planned.first + reach))):
            pick = _first_to_end if planned.runs else first_candidate
            if candidate := pick(planned, starts, self.feasible(planned, starts, deadline)):
                return candidate
            if planned.first + reach >= last:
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
                whole = limit.gpus * node_parts(node, node) // node
                offered.append((row, max(whole, node_parts(node, min(limit.largest, limit.gpus)))))
                if pool in self._memory:
                    offered.append((self._memory[pool], -(-limit.gpus // node) * node))
            for row, amount in offered:
                slots_limited = more[row, : max(end - have, 0)]
                np.minimum(slots_limited, amount, out=slots_limited)
        self._limit_places(more, have)
        self._limit_power(more, have)
        self._subtract_endpoints(more)
        for index, (_, settings) in enumerate(self.pools.all):
            for window in settings.maintenance:
                low, high = self.slot_of(to_epoch(window.start)), self.end_slot(to_epoch(window.end))
                more[index, max(low - have, 0) : max(high - have, 0)] = _CLOSED
        self.free = np.hstack([self.free, more])
        added = np.zeros((len(self.ending), self.free.shape[1] + 1 - self.ending.shape[1]), np.int64)
        self.ending = np.hstack([self.ending, added])

    def _limit_places(self, more: Ints, have: int) -> None:
        """In each slot, the limit that ends next counts."""
        for pool, limit, end in sorted(self._limits, key=lambda one: one[1].end or _NEVER, reverse=True):
            for size, count in limit.places:
                more[self._places[pool][size], : max(end - have, 0)] = count

    def _subtract_endpoints(self, more: Ints) -> None:
        for endpoint in self.pools.snapshot.endpoints:
            for row, amount in self.uses(self.pools.number.get((endpoint.site, endpoint.pool)), endpoint.gpus, None):
                more[row] -= amount * endpoint.count
        power_and_cost = {*self.limit_rows.values(), *self.peak_rows.values()}
        power_and_cost |= {row + part for row in self.billed.values() for part in (0, 1)}
        for endpoint in self.pools.snapshot.wake_capacity:
            for row, amount in self.uses(self.pools.number.get((endpoint.site, endpoint.pool)), endpoint.gpus, None):
                if row not in power_and_cost:
                    more[row] -= amount * endpoint.count

    def _limit_power(self, more: Ints, have: int) -> None:
        """A limit holds for the whole of each slot that it touches. `more` begins at slot `have`."""
        for limit in self._power_limits:
            row, others = self.limit_rows[limit.site], other_watts(self.pools.snapshot, limit.site)
            low, high = self.slot_of(to_epoch(limit.start)), self.end_slot(to_epoch(limit.end))
            limited = more[row, max(low - have, 0) : max(high - have, 0)]
            np.minimum(limited, min(limit_watts(limit), _ENDLESS) - others, out=limited)

    def _needs(self, planned: PlannedJob) -> tuple[Ints, Ints, list[tuple[int, int]]]:
        """The rows to check, in layers of one row per pool; the amount needed of each; and the pools that open late."""
        gpus, team = planned.job.gpus, planned.job.team
        key = (
            planned.pools.tobytes(),
            gpus,
            team,
            planned.job.memory_gb if self._memory else 0,
            planned.job.watts,
            planned.job.nodes,
        )
        if key not in self._known_needs:
            uses = [self.draws(planned.job, pool) for pool in planned.holds]
            layers = [each[min(layer, len(each) - 1)] for layer in range(max(map(len, uses))) for each in uses]
            rows, needs = np.array([(row, amount or _CLOSED // 2) for row, amount in layers]).T
            opens = [
                (index, slot)
                for index, pool in enumerate(planned.holds)
                if (slot := self._opens(pool, planned.job.gpus_per_pod))
            ]
            self._known_needs[key] = rows, needs[:, None], opens
        return self._known_needs[key]

    def _opens(self, pool: int, gpus: int) -> int:
        """The first slot in which a node of the pool can take a job of this size."""
        return max((end for index, limit, end in self._limits if index == pool and gpus > limit.largest), default=0)


def _first_to_end(planned: PlannedJob, starts: Ints, feasible: Bools) -> Candidate | None:
    ends = np.where(feasible, starts + planned.run_column(), np.inf)
    row, column = divmod(int(ends.argmin()), len(starts))
    return Candidate(int(planned.pools[row]), int(starts[column])) if feasible[row, column] else None


def first_candidate(planned: PlannedJob, starts: Ints, feasible: Bools) -> Candidate | None:
    """The earliest feasible start, in the first of the job's pools that offers it."""
    column, row = divmod(int(feasible.T.argmax()), len(feasible))
    return Candidate(int(planned.pools[row]), int(starts[column])) if feasible[row, column] else None
