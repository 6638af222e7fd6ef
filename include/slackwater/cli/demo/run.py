"""Start Airflow, warm the store, submit the sample jobs, and print their receipts."""

import shlex
import shutil
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import yaml
from filelock import FileLock, Timeout

from slackwater.batch.forecasting import refresh_forecasts
from slackwater.batch.jobs import JobState
from slackwater.batch.ledger import Ledger
from slackwater.batch.ledger.store import jobs
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.batch.receipts.wording import amount, describe_receipt
from slackwater.billing.rates import price_series
from slackwater.cli.demo.airflow import USER, VIEWER, AirflowError, LocalAirflow
from slackwater.cli.demo.scenarios import DemoScenario
from slackwater.cli.project import project_files, write_project
from slackwater.common.files import shipped_root
from slackwater.common.settings import Settings, sqlite_url
from slackwater.common.times import format_instant, parse_duration, to_epoch, utcnow
from slackwater.config import Site
from slackwater.errors import InputError, SlackwaterError
from slackwater.feeds.ingest import ingest

DAG_ID = "slackwater_demo"
QUICK = {"pinned", "movable"}
_DAGS = tuple(f"slackwater_{name}" for name in ("ingest", "forecast", "plan", "sweep", "submit_job", "grid_event"))
_MARKER = ".slackwater-demo"
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_WARM_UP = timedelta(seconds=12)
_QUICK_WITHIN = timedelta(minutes=15)


def say(text: str) -> None:
    print(text, flush=True)


def run_demo(scenario: DemoScenario, home: Path, port: int, once: bool) -> int:
    """Returns the exit code: with `once`, 0 if every quick job was on time."""
    home = home.absolute()
    settings = Settings(home, sqlite_url(home / "slackwater.db"))
    with _own_folder(home), _signals_interrupt(), LocalAirflow(home, port) as airflow:
        try:
            _write_project(settings)
            say(f"Starting Airflow in {home} ...")
            airflow.start()
            airflow.wait_for_dags({DAG_ID, *_DAGS})
            say(f"Airflow is at {airflow.url}   user: {USER}   password: {airflow.password}")
            say(f"Slackwater's page: {airflow.url}/plugin/slackwater   (to only look, log in as {VIEWER})")
            ledger, run_id = _submit(scenario, settings, airflow)
            return 0 if _watch(ledger, settings, airflow, run_id, once) else 1
        except KeyboardInterrupt:
            return 130 if once else 0
        finally:
            for number in _STOP_SIGNALS:
                signal.signal(number, signal.SIG_IGN)
            say("Stopping Airflow ...")


@contextmanager
def _own_folder(home: Path) -> Iterator[None]:
    """Empty a folder that an earlier demo made, and refuse any other that has something in it."""
    try:
        home.mkdir(parents=True, exist_ok=True)
        if any(home.iterdir()) and not (home / _MARKER).exists():
            raise InputError(f"{home} is not empty, and no demo made it. Choose another folder with --home.")
        (home / _MARKER).touch()
        lock = FileLock(home / f"{_MARKER}.lock", timeout=0).acquire()
    except Timeout:
        raise InputError(f"Another demo is running in {home}. Stop it, or choose another folder with --home.") from None
    except OSError as error:
        raise InputError(f"{home} cannot be used: {error.strerror}.") from None
    with lock:
        for name in ("airflow", "dags", "include"):
            shutil.rmtree(home / name, ignore_errors=True)
        _remove_store(home)
        yield


def _remove_store(home: Path) -> None:
    for path in home.glob("slackwater.db*"):
        path.unlink()


@contextmanager
def _signals_interrupt() -> Iterator[None]:
    before = {number: signal.signal(number, signal.default_int_handler) for number in _STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _write_project(settings: Settings) -> None:
    files = {name: text for name, text in project_files().items() if name.startswith("include/config/")}
    files |= {name: text for name, text in _shipped_dags().items() if Path(name).stem in _DAGS}
    files[f"dags/{DAG_ID}.py"] = (shipped_root() / "dags" / "demo" / f"{DAG_ID}.py").read_text("utf-8")
    files["include/config/policy.yaml"] = "version: 1\nslot: 1m\nbatch:\n  freeze: 20s\n"
    write_project(settings.home, files)


def _add_other_dags(settings: Settings) -> None:
    """The demo has no use for these, so they stay paused, and are parsed only once its jobs are booked."""
    write_project(settings.home, {name: text for name, text in _shipped_dags().items() if Path(name).stem not in _DAGS})


def _shipped_dags() -> dict[str, str]:
    return {name: text for name, text in project_files().items() if name.startswith("dags/")}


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
            entries = jobs.entries(tx, *JobState)
        for entry in entries:
            task, placement = (
                entry.request.owner.task_id,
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
            _add_other_dags(settings)
            dags_to_add = False
        if once:
            _check_progress(airflow, run_id, give_up)
        time.sleep(2)
    return all(on_time[task] for task in QUICK)


def _say_what_next(home: Path) -> None:
    say("\nThe other jobs stay planned, and Airflow stays up. Press Ctrl-C to stop. Or, in another terminal:")
    for command in ("status", "explain pinned", "drill grid-stress"):
        say(f"  {shlex.join([sys.argv[0], *command.split(), '--home', str(home)])}")


def _check_progress(airflow: LocalAirflow, run_id: str, give_up: datetime) -> None:
    failed = airflow.api("GET", f"dags/{DAG_ID}/dagRuns/{run_id}/taskInstances?state=failed")["task_instances"]
    if failed or utcnow() > give_up:
        what = f"Task {failed[0]['task_id']} failed" if failed else "The quick jobs did not end in time"
        raise AirflowError(f"{what}. The task logs are in {airflow.home / 'logs'}.")
