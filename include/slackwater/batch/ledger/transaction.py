"""One transaction on the ledger: the snapshots that it gives the planner, and how decisions are stored."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from datetime import datetime, timedelta
from functools import cached_property

from slackwater.batch.estimates import wakeup_rate_of, work_left
from slackwater.batch.jobs import JobRecord, JobState
from slackwater.batch.ledger import baseline, capacity, queueing
from slackwater.batch.ledger.configuration import Configuration
from slackwater.batch.ledger.store import billing, controls, jobs, state
from slackwater.batch.pipelines import store as pipelines
from slackwater.billing.meter import Usage
from slackwater.billing.rates import series_of
from slackwater.common import tracing
from slackwater.common.times import format_instant, to_epoch
from slackwater.planner import wakeups
from slackwater.planner.model import (
    Booking,
    Decision,
    EndpointHold,
    Fallback,
    Hold,
    Job,
    PlanningSnapshot,
    PowerLimit,
    Risk,
    StartedStage,
)
from slackwater.planner.pipelines.graph import stage_of
from slackwater.planner.pipelines.windows import plan_pipelines
from slackwater.planner.planner import admit
from slackwater.planner.risk import REMEMBERED_JOBS, learn
from slackwater.signals.curve import Curve
from slackwater.signals.events import surcharged
from slackwater.signals.kinds import PRICE, SeriesKey
from slackwater.signals.outlook import expected
from slackwater.signals.store.events import surcharges_since
from slackwater.signals.store.forecasts import forecast_curve, load_spells, typical_values
from slackwater.signals.store.freshness import SeriesFreshness
from slackwater.signals.store.power import measured_watts, with_watts
from slackwater.signals.store.series import known_curve
from slackwater.store import DatabaseError, Transaction

log = logging.getLogger(__name__)
_RESUMES_SINCE, _MAX_RESUMES, _MAX_REPORTS = timedelta(days=7), 1000, 20


class LedgerTransaction(Transaction):
    """A store transaction with the configuration in force and a fixed `now`."""

    def __init__(
        self, tx: Transaction, config: Configuration, now: datetime, assumed: EndpointHold | None = None
    ) -> None:
        super().__init__(tx)
        self.config, self.now, self._assumed = config, now, assumed

    def assuming(self, endpoint: EndpointHold) -> "LedgerTransaction":
        """The same transaction, seen as if that were the endpoint's booking at its site."""
        return LedgerTransaction(self, self.config, self.now, endpoint)

    def capacity(self) -> PlanningSnapshot:
        """Running jobs, endpoint replicas and power limits, without price signals. That is enough to tell what fits."""
        fleet, policy = self.config.fleet, self.config.policy
        running = list(jobs.entries(self, JobState.RUNNING))
        holds = self.holds(running)
        endpoints, kept = capacity.endpoint_holds(self, self._assumed)
        states = capacity.observed_states(self, self.now)
        limits, foreign = capacity.limits(fleet, states, holds, self.now, endpoints), capacity.foreign_gpus(states)
        lost = jobs.preemptions(self, self.now - timedelta(days=7))
        snapshot = PlanningSnapshot(
            self.now, fleet, policy, {}, running=list(holds.values()), limits=limits, preemptions=lost
        )
        if self.power_limits:
            snapshot = replace(snapshot, power_limits=self.power_limits, rated_watts=self.rated_watts)
        on_spot = [booking for entry in running if (booking := self._on_spot(entry))]
        return replace(
            snapshot, endpoints=endpoints, wake_capacity=kept, on_spot=on_spot, foreign_gpus=foreign, risk=self.risk
        )

    def holds(self, running: Sequence[JobRecord]) -> dict[str, Hold]:
        """What these running jobs and the bookings hold, by job id."""
        fleet, policy = self.config.fleet, self.config.policy
        of_tasks = (entry for entry in running if not jobs.is_booking(entry.request.owner))
        holds = capacity.running_holds(of_tasks, fleet, self.now, self.risk) | jobs.booked_holds(self, self.now)
        # What a job gives up is booked at once, so that it cannot take it back.
        return capacity.cut_short(holds, running, self.now + max(policy.batch.margins.resume, timedelta(seconds=1)))

    @cached_property
    def risk(self) -> Risk:
        return learn(jobs.latest_experience(self, REMEMBERED_JOBS))

    @cached_property
    def power_limits(self) -> list[PowerLimit]:
        return capacity.power_limits(self, self.config.fleet, self.now)

    @cached_property
    def rated_watts(self) -> dict[tuple[str, str], float]:
        """Under a power limit, a GPU counts for its stated or its measured watts, whichever is more."""
        fleet = self.config.fleet
        rated = {(site.name, pool.name): pool.watts_per_gpu for site in fleet.sites for pool in site.pools}
        measured = measured_watts(self, fleet, self.config.policy, self.now)
        return rated | {where: max(rated[where], one.watts) for where, one in measured.items()}

    def at_once(self) -> str | None:
        """Why no job waits for a saving, if that is so."""
        pause = controls.paused(self)
        if pause is None:
            return None
        why = f": {pause.reason.rstrip('.')}" if pause.reason else ""
        return f"All shifting was paused by {pause.by} at {format_instant(pause.since)}{why}."

    def _on_spot(self, entry: JobRecord) -> Booking | None:
        """A job that runs in a spot pool, with the work that a preemption would leave."""
        job, run, at = entry.remaining, entry.open_run, entry.placement
        found = self.config.fleet.find(at.site, at.pool) if at else None
        if found is None or found[1].purchase != "spot":
            return None
        left = work_left(job, run, self.config.fleet, self.now) if run else job
        return Booking(replace(job, duration=left.duration), at)

    def snapshot(self) -> PlanningSnapshot:
        """`capacity` plus the signals, measured watts, monthly peaks and warm start."""

        warm_start = state.warm_start(self)
        fleet = with_watts(self.config.fleet, measured_watts(self, self.config.fleet, self.config.policy, self.now))
        typical, spells = typical_values(self), load_spells(self, self.now)
        snapshot = replace(self.capacity(), fleet=fleet, at_once=self.at_once(), started=self._started_stages())
        if any(site.demand_charges for site in fleet.sites):
            running = jobs.entries(self, JobState.RUNNING)
            snapshot = replace(snapshot, peaks_kw=baseline.peaks_reached(self, fleet, running, self.now))
        return replace(snapshot, curves=self.curves, typical=typical, warm_start=warm_start, spells=spells)

    @cached_property
    def curves(self) -> dict[SeriesKey, Curve]:
        now, found = self.now, {}
        surcharges = surcharges_since(self, now)
        for key in series_of(self.config.fleet, self.config.policy):
            stale_after = self._freshness.stale_after(key)
            known = known_curve(self, key, now - stale_after, now)
            if curve := expected(known, forecast_curve(self, key, now, stale_after), now, stale_after):
                found[key] = surcharged(curve, surcharges, key.zone) if key.signal == PRICE else curve
        return found

    @cached_property
    def _freshness(self) -> SeriesFreshness:
        return SeriesFreshness(self, self.config.fleet, self.config.policy)

    @cached_property
    def stale(self) -> list[str]:
        """Why each series that a feed has let go stale is left out of `curves`."""
        return self._freshness.stale(series_of(self.config.fleet, self.config.policy), self.now)

    @cached_property
    def wakeup_rate(self) -> wakeups.WakeupRate | None:
        """How fast Airflow resumes tasks. None where the policy keeps no margin for waking them."""
        policy = self.config.policy
        if not policy.batch.margins.resume:
            return None
        since = self.now - _RESUMES_SINCE
        reports = jobs.report_delays(self, since, _MAX_REPORTS)
        return wakeup_rate_of(jobs.resumes(self, since, _MAX_RESUMES), policy, reports)

    @tracing.traced("admission")
    def place(self, job: Job, kind: str, has_task: bool = True, keep_window: bool = True) -> Decision:
        """Reserve capacity and a wake-up time for a waiting job, moving others if it cannot be on time otherwise.

        The job's pipeline is planned again unless `keep_window` is set and the job fits in its window.
        """
        if not (job.stage and job.stage.advance) and self.join_baseline(job) and job.baseline is None:
            job, usages = self._with_baseline(job)
            billing.save_usages(self, job.id, "baseline", usages)
            billing.mark_priced(self, job.id, final=False)
            jobs.save_remaining(self, [job])
        if job.stage and not keep_window:
            job = self._plan_pipeline(job)
        changed, (own, *others) = self._admit(job, jobs.WaitingJobs(self, without=job.id), has_task)
        if job.stage and keep_window and not (own.placement and own.placement.end <= job.window[1]):
            return self.place(job, kind, has_task, keep_window=False)
        jobs.save_remaining(self, changed)
        own = self.or_queued([own, *others], [job])[0]
        where = asdict(own.placement) if own.placement else {}
        tracing.annotate(job=job.id, kind=kind, reason=own.reason, on_time=own.on_time, fallback=own.fallback, **where)
        self.apply(kind, [own], {job.id: job})
        if others:
            moved = jobs.entries_with(self, [one.job_id for one in others])
            self.apply("moved", others, {entry.id: entry.remaining for entry in moved})
        return self._on_config(self._on_signals(own))

    def or_queued(self, made: Sequence[Decision], candidates: Sequence[Job]) -> list[Decision]:
        """The decisions, with each late one of these jobs sent to a Kueue queue if it could end sooner there."""
        late = {one.job_id for one in made if not one.on_time}
        if not (able := [job for job in candidates if job.id in late and queueing.may_queue(job, self.config.fleet)]):
            return list(made)
        snapshot = queueing.without_others(self, self.capacity())
        return queueing.join_queues(snapshot, made, able, jobs.WaitingJobs(self).bookings())

    def _plan_pipeline(self, job: Job) -> Job:
        """Book the other jobs of the pipeline, and return this one with its window."""
        waiting = {one.job.id: one for one in jobs.WaitingJobs(self, without=job.id).bookings()}
        try:
            bookings = [*waiting.values(), Booking(job, None)]
            plan = plan_pipelines(self.snapshot(), bookings, stage_of(job).pipeline, reasons=True)
        except DatabaseError:
            raise
        except Exception:
            log.exception("Planning the pipeline failed. The job leaves time for its critical path instead.")
            return job
        made = {one.job_id: one for one in plan.decisions}
        planned = {one.job.id: one.job for one in plan.bookings if one.job.id in made}
        for name, one in planned.items():
            if one.stage and one.stage.advance and one.baseline is None:
                planned[name] = replace(one, baseline=made[name].baseline)
        jobs.save_remaining(self, list(planned.values()))
        others = [one for one in plan.decisions if one.job_id != job.id]
        self.apply("moved", [one for one in others if one.placement != waiting[one.job_id].placement], planned)
        self.record("kept", [one for one in others if one.placement == waiting[one.job_id].placement])
        return planned.get(job.id, job)

    def _started_stages(self) -> dict[tuple[str, str], StartedStage]:
        if not pipelines.any_advance(self):
            return {}
        ends, sites = pipelines.last_ends(self), pipelines.output_sites(self)
        for entry in jobs.entries(self, JobState.RUNNING):
            if (stage := entry.remaining.stage) and entry.placement:
                key, end = (
                    (stage.pipeline, stage.name),
                    capacity.held_until(entry, self.config.fleet, self.now, self.risk),
                )
                ends[key] = max(end, ends.get(key, end))
                sites |= {key: entry.placement.site} if entry.request.owner.map_index <= 0 else {}
        return {key: StartedStage(end, sites.get(key)) for key, end in ends.items()}

    def advise(self, job: Job) -> Decision:
        """What `place` would decide for a new job. It changes nothing, and needs no lock."""
        _, (own, *_) = self._admit(self._with_baseline(job)[0], jobs.WaitingJobs(self))
        return self._on_config(self._on_signals(own))

    def join_baseline(self, job: Job) -> bool:
        """Add the job to the baseline's queue and return whether it is new. If not, it is marked to be priced again."""
        shifted = not (job.at_once or self.at_once())
        return billing.enqueue(self, job, shifted, pipelines.stage_input(self, job).lead_seconds)

    def _with_baseline(self, job: Job) -> tuple[Job, list[Usage]]:
        try:
            option, usages = baseline.expected_baseline(self, self.config, job, self.curves, self.now)
        except DatabaseError:
            raise
        except Exception:
            log.exception("The job's baseline could not be estimated.")
            return job, []
        return replace(job, baseline=option), usages

    def _admit(self, job: Job, queue: jobs.WaitingJobs, has_task: bool = True) -> tuple[list[Job], list[Decision]]:
        try:
            return self._admit_in(self.snapshot(), job, queue, has_task)
        except DatabaseError:
            raise
        except Exception:
            log.exception("Planning on the signals failed. Taking the earliest room instead.")
            changed, (own, *others) = self._admit_in(self.capacity(), job, queue, has_task)
            return changed, [replace(own, fallback=Fallback.PLANNER_ERROR), *others]

    def _admit_in(
        self, snapshot: PlanningSnapshot, job: Job, queue: jobs.WaitingJobs, has_task: bool
    ) -> tuple[list[Job], list[Decision]]:
        """Admit the job. Returns the jobs whose wake-up times have changed, and the decisions."""
        staggered, postponed = wakeups.without_stagger(job), []
        made = admit(snapshot, staggered, queue)
        if has_task and (at := made[0].placement) and at.start > self.now and (wakeup_rate := self.wakeup_rate):
            booked = wakeups.WakeupSchedule(wakeup_rate, to_epoch(self.now), queue.wakeup_times())

            def push_in(first: int, last: int) -> int | None:
                found = wakeups.postpone_wakeup(snapshot, queue.bookings(), wakeup_rate, booked, first, last)
                postponed.extend([found[1]] if found else [])
                return found and found[0]

            staggered, made = wakeups.assign_wakeup(
                snapshot, staggered, made, wakeup_rate, booked, lambda again: admit(snapshot, again, queue), push_in
            )
        return [*postponed, *([staggered] if staggered != job else [])], made

    def _on_signals(self, made: Decision) -> Decision:
        """Add to the reason which stale signals the decision was made without."""
        return replace(made, reason=" ".join([made.reason, *self.stale[:3]])) if self.stale else made

    def _on_config(self, made: Decision) -> Decision:
        """Mark the decision as a fallback, if it was made on the stored configuration."""
        return replace(made, fallback=made.fallback or Fallback.LAST_GOOD_CONFIG) if self.config.problem else made

    def apply(self, kind: str, made: Sequence[Decision], by_id: dict[str, Job]) -> None:
        jobs.save_reservations(self, [Booking(by_id[one.job_id], one.placement) for one in made])
        self.record(kind, made)

    def record(self, kind: str, made: Sequence[Decision]) -> None:
        jobs.set_at_risk(self, {one.job_id: not one.on_time for one in made})
        self._save(kind, [self._on_signals(one) for one in made])

    def note(self, job_id: str, kind: str, reason: str, fallback: Fallback | None = None) -> None:
        """Record a step that compared no options."""
        self._save(kind, [Decision(job_id, None, True, reason, fallback=fallback)])

    def _save(self, kind: str, made: Sequence[Decision]) -> None:
        made = [self._on_config(one) for one in made]
        if kind == "kept":
            jobs.drop_decisions(self, kind, made)
        jobs.save_decisions(self, jobs.DecisionStamp(self.now, self.config.policy_hash, self.config.id), kind, made)
