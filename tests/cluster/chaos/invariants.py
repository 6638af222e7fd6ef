"""What must hold after a run, judged from the evidence. Pure. Times are epoch seconds."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import combinations

from tests.cluster.chaos.scenario import MARGIN_SECONDS, SPARE_SECONDS, Fault, Job, outage_seconds

ALONE_SECONDS = 60
"""The time for a job's ranks to be created, and to stop."""


@dataclass
class Copy:
    """One pod of a job, or one try of the work behind a sensor, as it reported itself."""

    job: str
    name: str
    start: float
    end: float
    """When it was last heard."""
    finished: bool = False


@dataclass
class Hold:
    """The GPUs of one copy or rank. A pod holds them from its creation, scheduled or not, until its work has ended."""

    job: str
    name: str
    site: str
    pool: str
    gpus: int
    start: float
    end: float = float("inf")


@dataclass
class Evidence:
    jobs: list[Job]
    pools: dict[str, int]
    submitted: dict[str, float]
    """When each job's DAG run was asked for. Its deadline counts from there."""
    faults: list[Fault]
    """As they happened."""
    copies: list[Copy]
    holds: list[Hold]
    task_states: dict[str, str]
    xcoms: dict[str, str]
    """The pod that each XCom names."""
    ledger_states: dict[str, list[str]]
    """Of every entry that the ledger has for a job."""
    pods_left: list[str] = field(default_factory=list)
    reservations_left: list[str] = field(default_factory=list)

    def finishers(self, job):
        return [copy for copy in self.copies if copy.job == job.name and copy.finished]

    def deadline(self, job):
        return self.submitted[job.name] + job.seconds + job.slack

    def seconds_to_spare(self):
        """For each finished job that had to be on time. Negative if it was late."""
        spare = {}
        for job in self.jobs:
            if ends := [copy.end for copy in self.finishers(job)]:
                end, deadline = max(ends), self.deadline(job)
                met = outage_seconds(self.faults, self.submitted[job.name], min(end, deadline))
                if job.slack >= SPARE_SECONDS + met:
                    spare[job.name] = deadline - end
        return spare


def lost(evidence):
    started = {copy.job for copy in evidence.copies}
    for job in evidence.jobs:
        state, entries = evidence.task_states.get(job.name), evidence.ledger_states.get(job.name, [])
        if job.name not in started:
            yield f"{job.name} never ran, and its task is {state}"
        elif state != ("success" if job.should_succeed else "failed"):
            yield f"{job.name}: its task is {state}"
        elif len(entries) != 1 or (job.should_succeed and entries != ["succeeded"]):
            yield f"{job.name}: its task is {state}, and the ledger has {entries}"


def doubled(evidence):
    """By the pods' own word, or by the clusters'."""
    pairs = set()
    for spans in (evidence.copies, evidence.holds):
        by_job = defaultdict(list)
        for span in spans:
            by_job[span.job].append(span)
        for one, other in (pair for own in by_job.values() for pair in combinations(own, 2)):
            if one.name != other.name and max(one.start, other.start) < min(one.end, other.end):
                pairs.add((one.job, *sorted((one.name, other.name))))
    for job, one, other in sorted(pairs):
        yield f"{job} ran as {one} and as {other} at once"


def halved(evidence):
    """A rank held its GPUs for long while its job's other rank held none."""
    ranks, nodes = defaultdict(list), {job.name: job.nodes for job in evidence.jobs if job.nodes > 1}
    for hold in (hold for hold in evidence.holds if hold.job in nodes):
        ranks[hold.job, hold.name].append(hold)
    for (job, name), holds in ranks.items():
        first, last = min(hold.start for hold in holds), max(hold.end for hold in holds)
        together = min(hold.end for hold in holds) - max(hold.start for hold in holds)
        alone = last - first - (together if len(holds) == nodes[job] else 0)
        if not alone <= ALONE_SECONDS:
            yield f"{name} was not whole for {alone:.0f} s"


def peaks(evidence):
    """The most GPUs held at once, by site and pool."""
    held, most = defaultdict(int), defaultdict(int)
    changes = [(hold.start, hold.gpus, hold.site, hold.pool) for hold in evidence.holds]
    changes += [(hold.end, -hold.gpus, hold.site, hold.pool) for hold in evidence.holds]
    for _, change, site, pool in sorted(changes):
        held[site, pool] += change
        most[site, pool] = max(most[site, pool], held[site, pool])
    return dict(most)


def overbooked(evidence):
    for (site, pool), gpus in peaks(evidence).items():
        if gpus > evidence.pools[pool]:
            yield f"{site}/{pool} has {evidence.pools[pool]} GPUs, and {gpus} were held"


def leaked(evidence):
    yield from (f"pod {name}" for name in evidence.pods_left)
    yield from (f"the reservation of {name}" for name in evidence.reservations_left)


def false_successes(evidence):
    for job in evidence.jobs:
        finishers = [copy.name for copy in evidence.finishers(job)]
        succeeded = evidence.task_states.get(job.name) == "success"
        if not finishers and (succeeded or "succeeded" in evidence.ledger_states.get(job.name, [])):
            yield f"{job.name} counts as a success, and never finished its work"
        elif succeeded and job.kind == "xcom" and evidence.xcoms.get(job.name) not in finishers:
            yield f"{job.name} has the XCom {evidence.xcoms.get(job.name)!r}, which no finished pod wrote"


def late(evidence):
    for name, spare in evidence.seconds_to_spare().items():
        if spare < 0:
            yield f"{name} by {-spare:.0f} s"


INVARIANTS = {
    "lost": lost,
    "doubled": doubled,
    "halved": halved,
    "overbooked": overbooked,
    "leaked": leaked,
    "false_successes": false_successes,
    "late": late,
}


def breaches(evidence):
    return {name: list(check(evidence)) for name, check in INVARIANTS.items()}


def figures(evidence):
    """The count of each breach, and what shows that the run was a test at all."""
    spare, jobs = evidence.seconds_to_spare(), evidence.jobs
    pod_jobs = {job.name: job for job in jobs if job.kind != "gated"}
    held = [job for job in jobs if job.name in spare]
    rooms = [
        evidence.deadline(job) - job.seconds - min(h.start for h in evidence.holds if h.job == job.name) for job in held
    ]
    scarce = max((gpus for (_, pool), gpus in peaks(evidence).items() if pool == "scarce"), default=0)
    return {
        "jobs": len(jobs),
        "faults": len(evidence.faults),
        "outage_s": round(outage_seconds(evidence.faults, 0, float("inf"))),
        **{name: len(found) for name, found in breaches(evidence).items()},
        "held_to_deadline": len(spare),
        "least_spare_s": round(min(spare.values())) if spare else "none",
        "slack_spent": sum(room <= MARGIN_SECONDS + 90 for room in rooms),
        "overran": sum(job.overrun > 0 and bool(evidence.finishers(job)) for job in jobs),
        "moved": len({h.job for h in evidence.holds if h.job in pod_jobs and h.site != pod_jobs[h.job].home}),
        "on_two_nodes": sum(job.nodes > 1 and bool(evidence.finishers(job)) for job in jobs),
        "pods": sum(hold.job in pod_jobs for hold in evidence.holds),
        "redone": sum(len(evidence.finishers(job)) > 1 for job in pod_jobs.values()),
        "scarce_peak": f"{scarce}/{evidence.pools['scarce']}",
    }
