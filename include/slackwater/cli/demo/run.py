"""Start Airflow, warm the store, submit the sample jobs, and print their receipts."""

import shlex
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import yaml

from slackwater.batch.forecasting import refresh_forecasts
from slackwater.batch.jobs import JobState
from slackwater.batch.ledger import Ledger
from slackwater.batch.ledger.store import jobs
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.batch.receipts.wording import amount, describe_receipt
from slackwater.batch.spec import SUBMIT_DAG
from slackwater.billing.rates import price_series
from slackwater.cli.demo.airflow import REQUIRED_DAGS, AirflowError, LocalAirflow, exclusive, interruptible
from slackwater.cli.demo.history import add_history, is_history
from slackwater.cli.demo.scenarios import DemoScenario
from slackwater.cli.project import add_features, project_files, write_project
from slackwater.common.files import shipped_root
from slackwater.common.settings import Settings, sqlite_url
from slackwater.common.times import format_instant, parse_duration, to_epoch, utcnow
from slackwater.config import Fleet, Site
from slackwater.errors import InputError, SlackwaterError
from slackwater.feeds.ingest import ingest

DAG_ID = "slackwater_demo"
QUICK = {"pinned", "movable"}
_DAGS = (*REQUIRED_DAGS, SUBMIT_DAG, "slackwater_grid_event")
_MARKER = ".slackwater-demo"
_WARM_UP = timedelta(seconds=12)
_QUICK_WITHIN = timedelta(minutes=15)


def say(text: str) -> None:
    print(text, flush=True)


def run_demo(scenario: DemoScenario, home: Path, port: int, once: bool) -> int:
    """Returns the exit code: with `once`, 0 if every quick job was on time."""
    home = home.absolute()
    settings = Settings(home, sqlite_url(home / "slackwater.db"))
    with _own_folder(home), interruptible(), LocalAirflow(home, port) as airflow:
        try:
            write_demo_project(settings, scenario.fleet)
            say(f"Starting Airflow in {home} ...")
            airflow.start()
            airflow.wait_for_dags({DAG_ID, *_DAGS})
            say(airflow.greeting)
            ledger, run_id = _submit(scenario, settings, airflow)
            return 0 if _watch(ledger, settings, airflow, run_id, once) else 1
        except KeyboardInterrupt:
            return 130 if once else 0
        finally:
            say("Stopping Airflow ...")


@contextmanager
def _own_folder(home: Path) -> Iterator[None]:
    """Empty a folder that an earlier demo made, and refuse any other that has something in it."""
    try:
        home.mkdir(parents=True, exist_ok=True)
        if any(home.iterdir()) and not (home / _MARKER).exists():
            raise InputError(f"{home} is not empty, and no demo made it. Choose another folder with --home.")
        (home / _MARKER).touch()
    except OSError as error:
        raise InputError(f"{home} cannot be used: {error.strerror}.") from None
    with exclusive(home):
        for name in ("airflow", "dags", "include"):
            shutil.rmtree(home / name, ignore_errors=True)
        _remove_store(home)
        yield


def _remove_store(home: Path) -> None:
    for path in home.glob("slackwater.db*"):
        path.unlink()


def write_demo_project(settings: Settings, fleet: Fleet) -> None:
    """It has only the DAGs that work without a cluster. Its form takes any image, and only pretends to run it."""
    files = project_files(["grid-events"])
    del files[".gitignore"]
    files |= {f"dags/{path.name}": path.read_text("utf-8") for path in (shipped_root() / "dags" / "demo").glob("*.py")}
    allow = {"images": ["*"], "namespaces": ["demo"], "service_accounts": ["default"], "max_gpu_hours": 1000}
    policy = {"version": 1, "slot": "1m", "batch": {"freeze": "20s"}}
    policy["allow"] = allow | {"sites": [site.name for site in fleet.sites]}
    write_project(settings.home, files | {"include/config/policy.yaml": yaml.safe_dump(policy, sort_keys=False)})


def _submit(scenario: DemoScenario, settings: Settings, airflow: LocalAirflow) -> tuple[Ledger, str]:
    say(f"Loading {scenario.describe()} ...")
    ledger, submit_at = prepare(scenario, settings)
    for dag_id in (*_DAGS, DAG_ID):
        airflow.unpause(dag_id)
    with ledger.reading() as tx:
        home = _most_expensive_site(LedgerTransaction(tx, tx.config, submit_at))
    say(f"The sample jobs are submitted at {format_instant(submit_at)}. Their home is {home.name}.")
    airflow.wait_for(lambda: utcnow() >= submit_at, "the moment to submit", seconds=3600)
    gpus = min(8, max(min(pool.gpus // 2 or 1, pool.gpus_per_node or pool.gpus) for pool in home.pools))
    sites = " ".join(site.name for site in scenario.fleet.sites)
    return ledger, airflow.trigger(DAG_ID, {"home": home.name, "sites": sites, "gpus": gpus})


def prepare(scenario: DemoScenario, settings: Settings) -> tuple[Ledger, datetime]:
    """A ledger with signals and forecasts, and the moment at which the jobs are to be submitted."""
    if scenario.second is None:
        return _warm_up(scenario, settings, utcnow()), utcnow()
    lead = _WARM_UP
    while True:
        began = utcnow()
        submit_at = (began + lead).replace(second=scenario.second)
        submit_at += timedelta(minutes=submit_at < began + lead)
        ledger = _warm_up(scenario, settings, submit_at)
        if utcnow() <= submit_at:
            return ledger, submit_at
        lead = parse_duration(1.5 * (utcnow() - began))  # Too slow for that minute: aim at a later one.


def _warm_up(scenario: DemoScenario, settings: Settings, submit_at: datetime) -> Ledger:
    _remove_store(settings.home)
    fleet = scenario.fleet.model_dump(mode="json", exclude_defaults=True)
    for site in fleet["sites"]:
        site.pop("kubernetes_conn_id", None)
    fleet["feeds"] = scenario.feeds(settings.fleet_path.parent, submit_at)
    settings.fleet_path.write_text(yaml.safe_dump(fleet, sort_keys=False), "utf-8")
    for feed in fleet["feeds"]:
        try:
            ingest(settings, feed["name"], submit_at)
        except SlackwaterError as error:
            say(f"  Going on without {feed['name']}. {error}")
    ledger = Ledger.open(settings)
    if scenario.has_history:
        add_history(ledger, submit_at)
    refresh_forecasts(ledger.store, ledger.config, submit_at)
    return ledger


def _most_expensive_site(tx: LedgerTransaction) -> Site:
    """The site with the highest power price now. Also prints each site's price, now and three minutes later."""
    now, prices = to_epoch(tx.now), {}
    for site in tx.config.fleet.sites:
        if (key := price_series(site)) and key in tx.curves:
            first, later = tx.curves[key].at([now, now + 180]).tolist()
            if not np.isnan(first + later):
                prices[site.name] = first
                say(f"  {site.name}: {amount(first, 'USD/MWh')}, and {amount(later, 'USD/MWh')} three minutes later")
    return max(tx.config.fleet.sites, key=lambda site: prices.get(site.name, -np.inf))


def _watch(ledger: Ledger, settings: Settings, airflow: LocalAirflow, run_id: str, once: bool) -> bool:
    reported: dict[str, object] = {}
    on_time: dict[str, bool] = {}
    give_up, dags_to_add = utcnow() + _QUICK_WITHIN, not once
    while not (once and on_time.keys() >= QUICK):
        airflow.check()
        with ledger.reading() as tx:
            entries = [entry for entry in jobs.entries(tx, *JobState) if not is_history(entry)]
        for entry in entries:
            task, placement = (
                entry.request.name or entry.request.owner.task_id,
                entry.placement and (entry.placement.site, entry.placement.start),
            )
            if entry.state.is_open and reported.get(entry.id, "new") != placement:
                reported[entry.id] = placement
                say(f"\n{task} (job {entry.id}): {ledger.reason(entry.id)}")
            elif (
                not entry.state.is_open and reported.get(entry.id) != "closed" and (receipt := ledger.receipt(entry.id))
            ):
                reported[entry.id], on_time[task] = "closed", bool(receipt.on_time)
                say(f"\n{task}: {describe_receipt(receipt, ledger.config.fleet.currency)}")
                if not once and task in QUICK and on_time.keys() >= QUICK:
                    _say_what_next(settings.home)
        if dags_to_add and {entry.request.owner.task_id for entry in entries} >= QUICK:
            add_features(settings.home, ["drills", "review"])  # Only now, so that parsing them delays no job.
            dags_to_add = False
        if once:
            _check_progress(airflow, run_id, give_up)
        time.sleep(2)
    return all(on_time[task] for task in QUICK)


def _say_what_next(home: Path) -> None:
    say("\nThe other jobs stay planned, and Airflow stays up. Press Ctrl-C to stop. Or, in another terminal:")
    for command in ("jobs list", "explain pinned", "jobs run-now finetune", "savings --by team", "drill grid-stress"):
        say(f"  {shlex.join([sys.argv[0], *command.split(), '--home', str(home)])}")


def _check_progress(airflow: LocalAirflow, run_id: str, give_up: datetime) -> None:
    failed = airflow.api("GET", f"dags/{DAG_ID}/dagRuns/{run_id}/taskInstances?state=failed")["task_instances"]
    if failed or utcnow() > give_up:
        what = f"Task {failed[0]['task_id']} failed" if failed else "The quick jobs did not end in time"
        raise AirflowError(f"{what}. The task logs are in {airflow.home / 'logs'}.")
