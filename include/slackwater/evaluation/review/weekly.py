"""One weekly review, from the store to a verdict. It writes nothing."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

from threadpoolctl import threadpool_limits

from slackwater.batch.ledger import Ledger
from slackwater.common.settings import Settings
from slackwater.common.times import format_instant
from slackwater.config.review import ReviewOptions
from slackwater.errors import InputError
from slackwater.evaluation.backtest.scenario import Scenario
from slackwater.evaluation.review.efficiency import EfficiencyReport, efficiency
from slackwater.evaluation.review.history import load_history
from slackwater.evaluation.review.proposal import PolicyProposal, propose, read_policy
from slackwater.evaluation.review.trials import PolicyTrial, PolicyTrials, run_trials
from slackwater.evaluation.review.verdict import ReviewVerdict, judge

SUMMARY_VERSION = 1


@dataclass(frozen=True)
class WeeklyReview:
    made_at: datetime
    options: ReviewOptions
    scenario: Scenario
    trials: PolicyTrials
    verdict: ReviewVerdict
    proposal: PolicyProposal | None
    efficiency: EfficiencyReport
    notes: list[str]

    def summary(self) -> dict[str, Any]:
        return {
            "version": SUMMARY_VERSION,
            "made_at": format_instant(self.made_at),
            "jobs": len(self.scenario.jobs),
            "run_now": _figures(self.trials.at_once),
            "current": _figures(self.trials.current),
            "others": [_figures(one.trial) | {"objection": one.objection} for one in self.verdict.assessments],
            "proposed": self.proposal and self.proposal.new.model_dump(),
            "reason": self.verdict.reason,
            "rankings": [asdict(ranking) for ranking in self.efficiency.rankings],
            "notes": self.notes,
        }


def review(ledger: Ledger, settings: Settings, options: ReviewOptions, progress: Callable[[str], None]) -> WeeklyReview:
    """Run a review, or raise `TooLittleHistoryError`. `progress` gets a line before each replay."""
    if problem := ledger.config.problem:
        raise InputError(problem)
    made_at, policy_file = ledger.clock(), read_policy(settings.policy_path)
    history = load_history(ledger, options)
    with threadpool_limits(1):
        trials = run_trials(history.scenario, options, progress)
    verdict, proposal = judge(trials, options.min_gain), None
    if verdict.best and verdict.best.trial.weights:
        proposal = propose(policy_file, ledger.config.policy, verdict.best.trial.weights)
    with ledger.reading() as tx:
        ranked = efficiency(tx, history.entries, settings.policy_path.parent)
    notes = [*trials.notes, *history.notes, *ranked.notes]
    if proposal and not proposal.diff:
        notes.append("There is no diff: policy.yaml is written in a way that cannot be edited safely. Edit it by hand.")
    return WeeklyReview(made_at, options, history.scenario, trials, verdict, proposal, ranked, notes)


def _figures(trial: PolicyTrial) -> dict[str, Any]:
    return {"weights": trial.weights and trial.weights.model_dump(), **asdict(trial.totals)}
