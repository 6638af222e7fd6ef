"""`slackwater review`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from slackwater.cli.options import Home
from slackwater.cli.settings import load_settings
from slackwater.errors import SlackwaterError

if TYPE_CHECKING:
    from slackwater.evaluation.review.proposal import PolicyProposal

REPORT, SUMMARY, DIFF = "report.html", "summary.json", "policy.diff"


def review(
    out: Annotated[Path, typer.Option("--out", metavar="OUT", help=f"The folder for {REPORT}, {SUMMARY} and {DIFF}.")],
    weeks: Annotated[int | None, typer.Option(metavar="N", help="How far back to go, 1 to 8. Default: 4.")] = None,
    carbon_shares: Annotated[
        str | None, typer.Option(metavar="LIST", help="Carbon's part of cost + carbon. Default: 0,0.25,0.5,0.75,1.")
    ] = None,
    latency_shares: Annotated[
        str | None, typer.Option(metavar="LIST", help="Latency's part of all the weight. Default: 0.01,0.2.")
    ] = None,
    min_gain: Annotated[float | None, typer.Option(metavar="SHARE", help="The least gain. Default: 0.02.")] = None,
    max_jobs: Annotated[int | None, typer.Option(metavar="N", help="The latest this many. Default: 5000.")] = None,
    time_limit: Annotated[str | None, typer.Option(metavar="TIME", help="For all the replays. Default: 30m.")] = None,
    apply: Annotated[bool, typer.Option("--apply", help="Ask whether to write a proposal to policy.yaml.")] = False,
    home: Home = None,
) -> None:
    """Replay the past weeks over a range of weights, and propose better ones. Exits 3 with too little history."""
    from slackwater.batch.ledger import Ledger
    from slackwater.config.review import review_options
    from slackwater.evaluation.backtest.output import check_writable, write_files
    from slackwater.evaluation.review import weekly
    from slackwater.evaluation.review.history import TooLittleHistoryError
    from slackwater.evaluation.review.report import render_report

    given = {"weeks": weeks, "carbon_shares": carbon_shares, "latency_shares": latency_shares}
    options = review_options(given | {"min_gain": min_gain, "max_jobs": max_jobs, "time_limit": time_limit})
    check_writable(out, (REPORT, SUMMARY, DIFF))
    settings = load_settings(home)
    try:
        found = weekly.review(Ledger.open(settings), settings, options, lambda line: print(line, file=sys.stderr))
    except TooLittleHistoryError as error:
        print(f"Skipped. {error}")
        raise typer.Exit(3) from None
    diff = (found.proposal and found.proposal.diff) or ""  # An empty one replaces that of an earlier review.
    summary = json.dumps(found.summary(), indent=2, allow_nan=False) + "\n"
    write_files(out, {REPORT: render_report(found), SUMMARY: summary, DIFF: diff})
    print(*filter(None, [found.verdict.reason, *found.notes, diff.rstrip()]), f"Report: {out / REPORT}", sep="\n")
    if apply and found.proposal and diff:
        _ask(found.proposal, settings.policy_path)


def _ask(proposal: "PolicyProposal", path: Path) -> None:
    from slackwater.evaluation.review.proposal import ProposalOutcome, apply

    if not typer.confirm(f"Write this to {path}?"):
        print("policy.yaml was left alone.")
    elif (outcome := apply(proposal, path)) is ProposalOutcome.APPLIED:
        print(outcome)
    else:
        raise SlackwaterError(outcome)
