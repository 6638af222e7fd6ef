"""A full disk loses nothing that was acknowledged, and all works again once there is room."""

import os
import resource
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from sqlalchemy import text

from slackwater.batch.jobs import JobState
from slackwater.batch.ledger.store import jobs
from slackwater.errors import SlackwaterError, StoreUnavailableError
from slackwater.store import Database
from slackwater.store.backup import back_up, restore, verify
from slackwater.store.schema import REVISION
from testkit.postgres import PostgresServer
from testkit.projects import T0, Project
from testkit.tools import STATE_VARIABLE, run
from tests.store.support import KEPT, OLDEST, load_kept, rows_of

KIB = 1024


@contextmanager
def files_limited_to(size):
    """No file of this process grows past `size`. Python would leave its bytecode files cut short, so it writes none."""
    limits, no_bytecode = resource.getrlimit(resource.RLIMIT_FSIZE), sys.dont_write_bytecode
    sys.dont_write_bytecode = True
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        sys.dont_write_bytecode = no_bytecode


@pytest.fixture
def disk():
    """A small file system, in the runner's own mount namespace."""
    if STATE_VARIABLE not in os.environ:
        pytest.skip("Mounts only under the cluster tests' runner.")
    with tempfile.TemporaryDirectory(dir=os.environ[STATE_VARIABLE]) as folder:
        run("mount", "-t", "tmpfs", "-o", "size=96m,mode=700", "tmpfs", folder)
        yield Path(folder)
        run("umount", folder)


@contextmanager
def filled(disk, but=0):
    room = os.statvfs(disk)
    with (disk / "ballast").open("wb") as ballast:
        os.posix_fallocate(ballast.fileno(), 0, room.f_bavail * room.f_frsize - but)
    yield
    (disk / "ballast").unlink()


def submit_until_refused(project, prefix):
    """Long names fill the pages sooner."""
    ledger, acknowledged = project.ledger, []
    for number in range(300):
        try:
            acknowledged.append(ledger.submit(project.request(f"{prefix}-{number}", gpus=1, task="t" * 1500)).id)
        except StoreUnavailableError as error:
            assert "disk seems to be full" in str(error)  # noqa: PT017
            return acknowledged
    pytest.fail("The disk never filled.")


def waiting(project):
    with Database(project.settings.store_url).read() as tx:
        entries = jobs.entries(tx, JobState.WAITING)
    assert all(entry.placement for entry in entries)
    return sorted(entry.id for entry in entries)


def check_recovery(project, acknowledged):
    assert waiting(project) == sorted(acknowledged)
    assert project.start(acknowledged[0]).state is JobState.RUNNING
    assert project.submit("after").placement
    if project.store.is_sqlite:
        with project.store.read() as tx:
            assert tx.scalar(text("PRAGMA integrity_check")) == "ok"


def check_sqlite(project, nearly_full, quite_full):
    with nearly_full:
        acknowledged = submit_until_refused(project, "job")
        assert acknowledged
        assert waiting(project) == sorted(acknowledged)
    with quite_full:
        assert submit_until_refused(project, "more") == []
        with ThreadPoolExecutor(4) as readers:
            assert list(readers.map(waiting, [project] * 4)) == [sorted(acknowledged)] * 4
    check_recovery(project, acknowledged)


def test_sqlite_under_a_limit_on_file_size(tmp_path):
    project = Project(tmp_path)
    project.store.upgrade()
    size = Path(project.store.name).stat().st_size
    check_sqlite(project, files_limited_to(size + 16 * KIB), files_limited_to(8 * KIB))


def test_a_backup_upgrade_or_restore_without_room_leaves_all_as_it_was(tmp_path):
    store, file = load_kept(OLDEST, f"sqlite:///{tmp_path}/old.db"), tmp_path / "backups" / "b.gz"
    file.parent.mkdir()
    before, contents = rows_of(store), back_up(store, file, T0)
    with files_limited_to(8 * KIB), pytest.raises(SlackwaterError, match="No backup was written"):
        back_up(store, file, T0, overwrite=True)
    assert (list(file.parent.iterdir()), verify(file)) == ([file], contents)

    with files_limited_to(64 * KIB), pytest.raises(StoreUnavailableError, match="disk seems to be full"):
        restore(store, KEPT / REVISION / "backup.gz", replace=True)
    if OLDEST != REVISION:
        with files_limited_to(4 * KIB), pytest.raises(StoreUnavailableError, match="disk seems to be full"):
            store.upgrade()
    assert (store.revision(), rows_of(store)) == (OLDEST, before)


@pytest.mark.cluster
def test_sqlite_on_a_full_file_system(tmp_path, disk):
    project = Project(tmp_path, f"sqlite:///{disk}/slackwater.db")
    project.store.upgrade()
    check_sqlite(project, filled(disk, but=200 * KIB), filled(disk))
    with filled(disk):
        assert back_up(project.store, tmp_path / "b.gz", T0).rows["jobs"] == len(waiting(project)) + 1


@pytest.mark.cluster
def test_postgres_on_a_full_file_system(tmp_path, disk):
    server = PostgresServer(disk)
    try:
        server.start()
        project = Project(tmp_path, server.create_database())
        acknowledged = [project.submit("first").id]
        with filled(disk, but=16 * KIB):
            acknowledged += submit_until_refused(project, "job")
            assert waiting(project) == sorted(acknowledged)
            assert back_up(project.store, tmp_path / "b.gz", T0).rows["jobs"] == len(acknowledged)
        project.submit("with-room")
        server.restart(crash=True)
        check_recovery(project, [*acknowledged, "with-room"])
    finally:
        server.stop()
