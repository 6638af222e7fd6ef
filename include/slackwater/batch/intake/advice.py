"""Where and when a job should run, and on what."""

from datetime import datetime
from typing import Self

from pydantic import BaseModel, ConfigDict

from slackwater.batch.intake.needs import as_request
from slackwater.batch.ledger import Ledger
from slackwater.batch.spec import BOOKING_TASK, JobSpec
from slackwater.config import Fleet
from slackwater.config.fleet import Purchase, Toleration
from slackwater.kube import JOB_LABEL
from slackwater.planner.model import Decision, Fallback, Job, Option, Placement


class ApiModel(BaseModel):
    """Something that the API answers with. Its fields are public."""

    model_config = ConfigDict(
        frozen=True, use_attribute_docstrings=True, json_schema_serialization_defaults_required=True
    )


class Instance(ApiModel):
    """What to run the job on, with what its pod needs to land there."""

    site: str
    pool: str
    start: datetime
    end: datetime
    """The GPUs are held until then, which covers the run and the policy's margins."""
    cloud_region: str | None
    instance_type: str | None
    gpu: str
    gpus: int
    nodes: int
    """The pods that share those GPUs. `resources` are those of each."""
    purchase: Purchase
    node_selector: dict[str, str]
    tolerations: list[Toleration]
    resources: dict[str, dict[str, str]]
    """A container's `resources`."""
    labels: dict[str, str] = {}
    """For a booking's pod, so that it is not counted a second time as someone else's."""

    @classmethod
    def at(cls, where: Placement, job: Job, fleet: Fleet, booked: bool) -> Self | None:
        """None if the pool has left the fleet."""
        if (found := fleet.find(where.site, where.pool)) is None:
            return None
        site, pool = found
        gpus = {pool.resource: str(job.gpus_per_pod)} if job.gpus else {}
        memory = {"memory": f"{round(job.memory_gb * 1024)}Mi"} if job.memory_gb else {}
        return cls(
            site=site.name,
            pool=pool.name,
            start=where.start,
            end=where.end,
            cloud_region=site.cloud_region,
            instance_type=pool.instance,
            gpu=pool.gpu,
            gpus=job.gpus,
            nodes=job.nodes,
            purchase=pool.purchase,
            node_selector=pool.node_selector,
            tolerations=list(pool.tolerations),
            resources={"requests": gpus | memory, "limits": gpus},
            labels={JOB_LABEL: job.id} if booked else {},
        )


class Saving(ApiModel):
    """Against running at once at home. It may be negative, and is null where a signal is unknown."""

    usd: float | None
    carbon_kg: float | None

    @classmethod
    def between(cls, baseline: Option | None, chosen: Option | None) -> Self:
        def less(figure: str) -> float | None:
            before, after = getattr(baseline, figure, None), getattr(chosen, figure, None)
            return None if before is None or after is None else float(before - after)

        return cls(usd=less("cost_usd"), carbon_kg=less("carbon_kg"))


class JobAdvice(ApiModel):
    """Where and when a job should run, and why."""

    job_id: str | None
    """Set if it is booked. The booking is read and cancelled under `jobs`."""
    made_at: datetime
    deadline: datetime
    on_time: bool
    instance: Instance | None
    """Null if there is no room at any time."""
    reason: str
    expected_saving: Saving
    chosen: Option | None
    baseline: Option | None
    """Its expected run had every job started at once at home."""
    runner_up: Option | None
    fallback: Fallback | None
    """What was done without, if anything."""

    @classmethod
    def of(cls, made: Decision, job: Job, fleet: Fleet, booked: bool) -> Self:
        return cls(
            job_id=job.id if booked else None,
            made_at=job.submitted,
            deadline=job.deadline,
            instance=made.placement and Instance.at(made.placement, job, fleet, booked),
            expected_saving=Saving.between(made.baseline, made.chosen),
            **{n: getattr(made, n) for n in ("on_time", "reason", "chosen", "baseline", "runner_up", "fallback")},
        )


def advise(ledger: Ledger, spec: JobSpec) -> JobAdvice:
    """What a booking would get just now. It takes no lock and stores nothing."""
    with ledger.reading() as tx:
        job = as_request(tx, spec, BOOKING_TASK).job
        return JobAdvice.of(tx.advise(job), job, tx.config.fleet, booked=False)
