import gzip
import hashlib
import sys

import pytest
from sqlalchemy import text

from slackwater.batch.jobs import JobState, RunOutcome
from slackwater.cli import main
from slackwater.errors import InputError, SlackwaterError
from slackwater.store import Database, backup_file
from slackwater.store.backup import back_up, restore, verify
from slackwater.store.migrations import steps
from slackwater.store.schema import REVISION
from testkit.projects import HOUR, T0, Project
from tests.store.support import OLDEST, kept_project, load_kept, needs_an_older_schema, rows_of


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A backup of the first release's store, and that store's rows."""
    folder = tmp_path_factory.mktemp("first")
    store = load_kept(OLDEST, f"sqlite:///{folder}/old.db")
    back_up(store, folder / "backup.gz", T0)
    return folder / "backup.gz", rows_of(store)


@pytest.fixture
def slackwater(monkeypatch, capsys, tmp_path):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["slackwater", "store", *map(str, arguments), "--home", str(tmp_path)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, "".join(capsys.readouterr())

    return run


def edited(data, old, new, signed=False):
    *lines, last = gzip.decompress(data).splitlines(keepends=True)
    assert old in b"".join(lines)
    body = b"".join(lines).replace(old, new, 1)
    return gzip.compress(body + (b'{"sha256":"%b"}\n' % hashlib.sha256(body).hexdigest().encode() if signed else last))


def test_an_old_store_is_backed_up_as_it_is_and_restored_upgraded(tmp_path, store_url):
    old, new = load_kept(OLDEST, store_url), Database(f"sqlite:///{tmp_path}/new.db")
    before = rows_of(old)
    contents = back_up(old, tmp_path / "b.gz", T0)
    assert (old.revision(), rows_of(old)) == (OLDEST, before)
    assert contents.rows == {name: rows.total() for name, (_, rows) in before.items()}

    assert restore(new, tmp_path / "b.gz") == contents
    old.upgrade()
    assert (new.revision(), rows_of(new)) == (REVISION, rows_of(old))


def test_a_store_moves_from_sqlite_to_either_database_and_goes_on(tmp_path, store_url):
    source = load_kept(REVISION, f"sqlite:///{tmp_path}/source.db")
    back_up(source, tmp_path / "b.gz", T0)
    project = kept_project(REVISION, tmp_path, store_url)
    project.store.upgrade()
    restore(project.store, tmp_path / "b.gz")
    assert rows_of(project.store) == rows_of(source)

    project.ledger.pause_shifting("operator")  # This and a job's decisions take their ids from sequences.
    assert project.submit("new").placement


def test_a_backup_is_of_one_moment_and_holds_up_no_writer(tmp_path, store_url, monkeypatch):
    project, begin = Project(tmp_path, store_url), backup_file.BackupWriter.begin
    project.submit("before")
    before = rows_of(project.store)

    def meanwhile(writer, what):
        if getattr(what, "table", "") in ("configs", "reservations"):
            project.submit(f"during-{what.table}")
        begin(writer, what)

    monkeypatch.setattr(backup_file.BackupWriter, "begin", meanwhile)
    back_up(project.store, tmp_path / "b.gz", T0)
    assert rows_of(project.store)["jobs"][1].total() == 3
    restore(project.store, tmp_path / "b.gz", replace=True)
    assert rows_of(project.store) == before


def test_a_run_that_began_after_the_backup_is_recorded_when_it_ends(tmp_path):
    project = Project(tmp_path)
    project.submit("known", gpus=4)
    back_up(project.store, tmp_path / "b.gz", T0)
    project.submit("unknown", gpus=4)
    running = [project.start(name) for name in ("known", "unknown")]
    restore(project.store, tmp_path / "b.gz", replace=True)
    assert (project.ledger.entry("known").state, project.ledger.entry("unknown")) == (JobState.WAITING, None)

    project.now += HOUR
    for entry in running:
        project.ledger.report(entry.request, entry.open_run.ended(RunOutcome.SUCCEEDED, project.now))
        assert project.ledger.receipt(entry.id).on_time


def test_a_store_with_data_is_replaced_only_when_asked_and_whole_or_not_at_all(tmp_path, store_url, first):
    (path, kept), project = first, Project(tmp_path, store_url)
    project.submit("mine")
    with project.store.write() as tx:
        tx.execute(text("CREATE TABLE notes AS SELECT 1 AS note"))
    before = rows_of(project.store)
    (tmp_path / "orphan.gz").write_bytes(edited(path.read_bytes(), b'["waiting","texas"', b'["nobody","texas"', True))

    with pytest.raises(InputError, match=r"holds data.*--replace"):
        restore(project.store, path)
    with pytest.raises(InputError, match=r"a row of reservations was refused.*Nothing was restored"):
        restore(project.store, tmp_path / "orphan.gz", replace=True)
    assert (project.store.revision(), rows_of(project.store)) == (REVISION, before)

    restore(project.store, path, replace=True)
    expected = kept | {"notes": before["notes"]}
    assert rows_of(project.store, like=expected) == expected


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda data: b"", "is not a file that"),
        (lambda data: b"SQLite format 3\0", "is not a file that"),
        (lambda data: data[: len(data) // 2], "cut short"),
        (lambda data: data[:-3], "cut short"),
        (lambda data: gzip.decompress(data).rpartition(b'{"sha256"')[0], "cut short"),
        (lambda data: data[:5000] + bytes([data[5000] ^ 1]) + data[5001:], "is damaged"),
        (lambda data: data + data, "checksum"),
        (lambda data: edited(data, b"300.5", b"300.6"), "checksum"),
        (lambda data: edited(data, f'"{OLDEST}"'.encode(), b'"9999"', signed=True), "schema 9999.*Upgrade"),
        (lambda data: edited(data, b'backup":1', b'backup":2'), "format 2.*Upgrade"),
        (lambda data: edited(data, b'"table":"turns"', b'"table":"other"', signed=True), "tables are not those"),
    ],
)
def test_a_damaged_or_newer_file_is_refused_before_the_store_is_touched(tmp_path, first, spoil, said):
    (tmp_path / "b.gz").write_bytes(spoil(first[0].read_bytes()))
    with pytest.raises(SlackwaterError, match=rf"b\.gz: .*{said}"):
        restore(Database(f"sqlite:///{tmp_path}/new.db"), tmp_path / "b.gz")
    assert [path.name for path in tmp_path.iterdir()] == ["b.gz"]


def test_a_backup_that_was_unpacked_is_read_too(tmp_path, first):
    (tmp_path / "b").write_bytes(gzip.decompress(first[0].read_bytes()))
    assert verify(tmp_path / "b") == verify(first[0])


@needs_an_older_schema
def test_upgrade_checks_says_what_it_did_and_can_be_repeated(slackwater, tmp_path):
    assert slackwater("upgrade", "--check")[0] == 3
    assert list(tmp_path.iterdir()) == []
    store = load_kept(OLDEST, f"sqlite:///{tmp_path}/slackwater.db")
    code, said = slackwater("upgrade", "--check")
    assert (code, said.startswith("Would upgrade"), store.revision()) == (3, True, OLDEST)

    code, said = slackwater("upgrade")
    assert code == 0
    assert f"from schema {OLDEST} to {REVISION}:\n" in said
    assert said.endswith(f"  {REVISION}  {steps()[REVISION]}\n")
    current = (0, f"The store at {store.name} has schema {REVISION}, which is current.\n")
    assert slackwater("upgrade") == slackwater("upgrade", "--check") == current


def test_a_schema_that_no_release_wrote_is_refused(slackwater, tmp_path):
    store = load_kept(OLDEST, f"sqlite:///{tmp_path}/slackwater.db")
    with store.engine.begin() as tx:
        tx.execute(text("UPDATE slackwater_version SET version_num = '0000'"))
    code, said = slackwater("upgrade")
    assert (code, "no release has written" in said, store.revision()) == (1, True, "0000")


def test_the_commands_overwrite_nothing_unasked(slackwater, tmp_path, first):
    def refused(words, *arguments):
        code, said = slackwater(*arguments)
        return code == 1 and words in said

    file = tmp_path / "b.gz"
    assert refused("There is no store", "backup", file)
    assert refused("No such file", "restore", file)
    assert "is intact" in slackwater("restore", first[0], "--check")[1]
    assert list(tmp_path.iterdir()) == []

    code, said = slackwater("restore", first[0])
    assert (code, f"Upgraded it to schema {REVISION}" in said) == (0, OLDEST != REVISION)
    assert slackwater("backup", file)[0] == 0
    assert file.stat().st_mode & 0o777 == 0o600
    assert refused("--overwrite", "backup", file)
    assert refused("the store itself", "backup", tmp_path / "slackwater.db", "--overwrite")
    assert refused("not a plain file", "backup", tmp_path, "--overwrite")
    assert refused("No such file", "backup", tmp_path / "missing" / "b.gz")
    assert refused("--replace", "restore", file)
    assert slackwater("backup", file, "--overwrite")[0] == slackwater("restore", file, "--replace")[0] == 0
