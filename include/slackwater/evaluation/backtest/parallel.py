"""Several backtests at once, each replayed on a core of its own."""

import gc
import multiprocessing
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from functools import cache, partial
from multiprocessing.sharedctypes import Synchronized

from threadpoolctl import threadpool_limits

from slackwater.errors import SlackwaterError
from slackwater.evaluation.backtest.replay import Runs, replay
from slackwater.evaluation.backtest.results import BacktestResults, run_backtest
from slackwater.evaluation.backtest.scenario import Scenario

MIN_JOBS = 300
"""Fewer jobs are replayed in less time than a process takes to start."""

_STOP = -(2**62)
_started: "Synchronized[int]"
"""In a worker: the jobs that all workers have started since the last report, or `_STOP` once none is waited for."""


def run_backtests(scenarios: Sequence[Scenario], bound: bool, advance: Callable[[int], None]) -> list[BacktestResults]:
    """The results of each scenario, which are the same on any number of cores. Only the first gets a bound."""
    workers = min(len(scenarios), usable_cores()) if len(scenarios[0].jobs) >= MIN_JOBS else 1
    if workers == 1:
        return [run_backtest(one, bound and one is scenarios[0], partial(replay, one, advance)) for one in scenarios]
    context = multiprocessing.get_context("spawn")  # A fork would copy the locks of the progress bar's thread.
    started = context.Value("q", 0)
    with ProcessPoolExecutor(workers, context, _set_up, (started, gc.get_threshold())) as pool:

        @cache
        def replays() -> list[Future[Runs]]:
            """None begins until the first backtest has checked its input."""
            return [pool.submit(_replay, one) for one in scenarios]

        def runs_of(index: int) -> Runs:
            while not wait([replays()[index]], timeout=0.25).done:
                with started.get_lock():
                    count, started.value = started.value, 0
                advance(count)
            return replays()[index].result()

        try:
            return [run_backtest(one, bound and not at, partial(runs_of, at)) for at, one in enumerate(scenarios)]
        except BrokenProcessPool:
            raise SlackwaterError("A replay was killed, perhaps for lack of memory. Give fewer --slack.") from None
        finally:
            started.value = _STOP
            pool.shutdown(cancel_futures=True)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _set_up(started: "Synchronized[int]", collect_at: tuple[int, int, int]) -> None:
    global _started
    _started = started
    threadpool_limits(1)
    gc.set_threshold(*collect_at)


def _replay(scenario: Scenario) -> Runs:
    return replay(scenario, _count)


def _count(jobs: int) -> None:
    with _started.get_lock():
        _started.value += jobs
    if _started.value < 0:
        raise SlackwaterError("The backtest has ended.")
