import multiprocessing
from concurrent.futures import ThreadPoolExecutor

from slackwater.batch.jobs import JobState
from slackwater.batch.ledger import Ledger, steps
from slackwater.batch.ledger.configuration import load_configuration
from slackwater.batch.ledger.store import jobs
from slackwater.store import Database
from testkit.projects import HOUR, T0, Project, busiest

PROCESSES, THREADS = 4, 25


def submit_at_once(settings, requests, barrier):
    store = Database(settings.store_url)
    ledger = Ledger(store, load_configuration(settings, store), lambda: T0)
    with ledger.dry_run() as tx:  # Or else every thread would compile the same statements.
        steps.admit(tx, requests[0], requests[0].job)

    def submit(request):
        barrier.wait(120)
        ledger.submit(request)
        if request.job.id.endswith("00"):
            ledger.replan()
        ledger.claim(request.job.id)

    with ThreadPoolExecutor(len(requests)) as threads:
        list(threads.map(submit, requests))


def test_a_hundred_submissions_at_once_from_several_processes_never_overbook(tmp_path, store_url):
    project = Project(tmp_path, store_url)
    project.prices("TEXAS", [20, 100, 100, 10, *[100] * 44])
    batches = [
        [project.request(f"job-{p}-{t:02}", gpus=(1, 2, 4)[t % 3], slack=47 * HOUR) for t in range(THREADS)]
        for p in range(PROCESSES)
    ]
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["slackwater.batch.ledger", __name__])  # So the imports are paid for once.
    barrier = context.Barrier(PROCESSES * THREADS)
    processes = [context.Process(target=submit_at_once, args=(project.settings, batch, barrier)) for batch in batches]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * PROCESSES

    with project.store.read() as tx:
        entries = jobs.entries(tx, JobState.WAITING, JobState.RUNNING)
    assert len(entries) == 100
    assert busiest(entries) == 8
    assert all(entry.placement.end <= entry.remaining.deadline for entry in entries)


def test_several_first_users_create_the_store_once(store_url):
    def count(_):
        with Database(store_url).read() as tx:
            return len(jobs.statuses(tx))

    with ThreadPoolExecutor(6) as threads:
        assert list(threads.map(count, range(6))) == [0] * 6
