"""A weekly review of a scenario folder, whose jobs and signals are first put in a store as if they had run."""

import argparse
import shutil
import time
from datetime import timedelta
from pathlib import Path

from slackwater.batch.jobs import JobRequest, JobState, Owner
from slackwater.batch.ledger import Ledger
from slackwater.batch.ledger.store import jobs
from slackwater.common.settings import Settings, sqlite_url
from slackwater.config.review import ReviewOptions
from slackwater.evaluation.backtest.scenario import load_scenario
from slackwater.evaluation.review.report import render_report
from slackwater.evaluation.review.weekly import review
from slackwater.signals.store.series import SignalStore


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", type=Path)
    parser.add_argument("home", type=Path, help="A new folder, for the project and its report.html.")
    given = parser.parse_args()
    scenario, settings = load_scenario(given.scenario), Settings(given.home, sqlite_url(given.home / "slackwater.db"))
    settings.policy_path.parent.mkdir(parents=True)
    for path in (settings.fleet_path, settings.policy_path):
        shutil.copyfile(given.scenario / path.name, path)
    ledger, end = Ledger.open(settings), max(job.deadline for job in scenario.jobs) + timedelta(hours=1)
    ledger.clock = lambda: end
    SignalStore(ledger.store).add(scenario.signals)
    with ledger.locked() as tx:
        for job in scenario.jobs:
            request = JobRequest(job=job, owner=Owner(dag_id="scenario", run_id=job.id, task_id="job"))
            jobs.save_job(tx, request, job, JobState.SUCCEEDED)

    def progress(line: str) -> None:
        print(f"{time.process_time() - began:6.0f} s of CPU: {line}", flush=True)

    began = time.process_time()
    found = review(ledger, settings, ReviewOptions(), progress)
    (given.home / "report.html").write_text(render_report(found), encoding="utf-8")
    progress(f"{len(found.scenario.jobs):,} jobs. {found.verdict.reason}")


if __name__ == "__main__":
    main()
