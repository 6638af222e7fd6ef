"""The filter that the page, the API and the command apply to jobs, receipts and submissions."""

from dataclasses import dataclass
from typing import Literal

from sqlalchemy import ColumnElement, exists, false, literal, or_

from slackwater.batch.intake.store.submissions import HAS_NO_JOB, SubmissionStage
from slackwater.batch.spec import RUN_TASK, SUBMIT_DAG
from slackwater.reporting.scope import DagScope
from slackwater.reporting.store.expressions import IS_OPEN, in_scope
from slackwater.store.schema import jobs, receipts, reservations
from slackwater.store.schema.intake import submissions

ApiJobState = Literal["accepted", "waiting", "running", "succeeded", "failed", "vanished", "cancelled"]
_Text = ColumnElement[str]
_STAGES = {
    "accepted": (SubmissionStage.ACCEPTED, SubmissionStage.TAKEN),
    "cancelled": (SubmissionStage.CANCELLED,),
    "failed": (SubmissionStage.FAILED,),
}


@dataclass(frozen=True)
class JobFilter:
    """A job must match every field that is set."""

    scope: DagScope
    dag_id: str | None = None
    task_id: str | None = None
    team: str | None = None
    submitter: str | None = None
    site: str | None = None
    """Where it is reserved, runs, or last ran."""
    search: str = ""
    """Words, each of which begins its id or is in its DAG, task, name, image, submitter or team."""
    state: tuple[ApiJobState, ...] = ()
    at_risk: bool = False
    late: bool = False

    def on_jobs(self) -> list[ColumnElement[bool]]:
        c = jobs.c
        found = self._on_names(c.id, c.dag_id, c.task_id, c.team, c.submitter, c.name, c.image)
        if self.state:
            found.append(c.state.in_(self.state))
        if self.site is not None:
            there = (exists().where(one.c.job_id == c.id, one.c.site == self.site) for one in (reservations, receipts))
            found.append(or_(*(one.correlate(jobs) for one in there)))
        if self.at_risk:
            found.append(IS_OPEN & c.at_risk)
        if self.late:
            found.append(exists().where(receipts.c.job_id == c.id, ~receipts.c.on_time).correlate(jobs))
        return found

    def on_submissions(self) -> list[ColumnElement[bool]]:
        """The conditions on the submissions that have no job, and so no place in the plan."""
        if self.site is not None or self.at_risk or self.late:
            return [false()]
        c = submissions.c
        stages = [stage for state in self.state or _STAGES for stage in _STAGES.get(state, ())]
        names = self._on_names(c.id, literal(SUBMIT_DAG), literal(RUN_TASK), c.team, c.sender, c.name, c.image)
        return [c.stage.in_(stages), HAS_NO_JOB, *names]

    def _on_names(
        self, job_id: _Text, dag_id: _Text, task_id: _Text, team: _Text, submitter: _Text, *searched: _Text
    ) -> list[ColumnElement[bool]]:
        asked = ((dag_id, self.dag_id), (task_id, self.task_id), (team, self.team), (submitter, self.submitter))
        texts = (dag_id + "." + task_id, team, submitter, *searched)
        words = (
            or_(job_id.istartswith(word, autoescape=True), *(one.icontains(word, autoescape=True) for one in texts))
            for word in self.search.split()
        )
        return [in_scope(self.scope, dag_id), *(one == value for one, value in asked if value is not None), *words]
