"""Full disks, read-only folders, damaged files and killed writers."""

import multiprocessing
import os
import resource
import signal
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from tests.ledger.forgery import bodies_of, grow
from trial_ledger.copying import copy_ledger
from trial_ledger.errors import InputError
from trial_ledger.events import Outcome
from trial_ledger.keys import keygen
from trial_ledger.store import Ledger
from trial_ledger.verification import verify

FORK = multiprocessing.get_context("fork")
NOBODY, PAGE_BYTES = 65534, 4096


def in_child(prepare, work, *arguments):
    with ProcessPoolExecutor(1, FORK, initializer=prepare) as child:
        return child.submit(work, *arguments).result()


def with_files_up_to(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def as_ordinary_user():
    if os.getuid() == 0:  # Permissions do not bind root.
        os.setuid(NOBODY)


@pytest.fixture
def open_folder():
    """Unlike tmp_path, one that an ordinary user can reach."""
    with TemporaryDirectory() as name:
        yield Path(name)


def die_while_writing(path):
    def write():
        with Ledger(path, create=True) as store, store.transaction():
            store.connection.execute("PRAGMA cache_size = 1")
            store.append([Outcome(participant="P2", value=1)] * 2000, "site-1")
            os.kill(os.getpid(), signal.SIGKILL)

    child = FORK.Process(target=write)
    child.start()
    child.join()
    assert Path(f"{path}-journal").stat().st_size > 0


def test_a_full_disk_loses_nothing(ledger):
    before = verify(ledger)
    with pytest.raises(InputError, match="disk is full"):
        in_child(with_files_up_to(ledger.stat().st_size), grow, ledger, 500)
    assert verify(ledger) == before
    assert verify(grow(ledger, 500)).events == 500


def test_a_full_disk_leaves_no_half_made_file(ledger, tmp_path):
    for work in [(grow, tmp_path / "new.db", 9), (copy_ledger, ledger, tmp_path / "copy.db")]:
        with pytest.raises(InputError, match="disk is full"):
            in_child(with_files_up_to(PAGE_BYTES), *work)
    with pytest.raises(InputError, match="too large"):
        in_child(with_files_up_to(10), keygen, tmp_path / "key")
    assert list(tmp_path.iterdir()) == [ledger]


@pytest.mark.parametrize(("file", "folder"), [(0o444, 0o555), (0o666, 0o555), (0o444, 0o777)])
def test_read_only_can_be_read_but_not_written(open_folder, file, folder):
    ledger = grow(open_folder / "trial.db", 20)
    before = verify(ledger)
    ledger.chmod(file)
    open_folder.chmod(folder)
    assert in_child(as_ordinary_user, verify, ledger) == before
    with pytest.raises(InputError, match="read-only"):
        in_child(as_ordinary_user, grow, ledger, 21)
    assert verify(ledger) == before


def test_a_killed_write_is_undone_by_the_next_reader(ledger):
    before = verify(ledger)
    die_while_writing(ledger)
    assert verify(ledger) == before


def test_a_killed_write_in_a_read_only_folder_says_what_to_do(open_folder):
    ledger = grow(open_folder / "trial.db", 20)
    die_while_writing(ledger)
    ledger.chmod(0o444)
    open_folder.chmod(0o555)
    with pytest.raises(InputError, match="writable folder"):
        in_child(as_ordinary_user, verify, ledger)


def test_a_killed_first_write_can_be_repeated(tmp_path):
    die_while_writing(path := tmp_path / "trial.db")
    with pytest.raises(InputError, match="empty"):
        verify(path)
    assert verify(grow(path, 5)).ok


@pytest.mark.parametrize("filling", [b"\0", b"\xff"])
@pytest.mark.parametrize("length", [8, PAGE_BYTES])
def test_no_damaged_page_passes_or_crashes(cli, tmp_path, filling, length):
    ledger = grow(tmp_path / "trial.db", 100)
    content, bodies = ledger.read_bytes(), bodies_of(ledger)
    for start in range(0, len(content), PAGE_BYTES):
        damaged = content[:start] + filling * length + content[start + length :]
        ledger.write_bytes(damaged)
        result = cli("verify", ledger)
        assert result.exit_code in (1, 2)
        assert "damaged" in result.output or "not a trial ledger" in result.output
        readable = cli("log", ledger, "--jsonl").stdout.splitlines()
        assert readable == bodies[: len(readable)]
        assert ledger.read_bytes() == damaged


def test_the_events_before_a_damaged_page_can_be_rescued(cli, tmp_path):
    ledger = grow(tmp_path / "trial.db", 100)
    content, bodies = ledger.read_bytes(), bodies_of(ledger)
    start = content.index(bodies[59].encode()) // PAGE_BYTES * PAGE_BYTES
    ledger.write_bytes(content[:start] + bytes(PAGE_BYTES) + content[start + PAGE_BYTES :])
    bad = verify(ledger).first_bad_event
    assert 40 < bad <= 60
    assert cli("log", ledger, "--jsonl").stdout.splitlines() == bodies[: bad - 1]


def test_a_file_cut_short(cli, ledger):
    ledger.write_bytes(ledger.read_bytes()[:-PAGE_BYTES])
    result = cli("verify", ledger)
    assert result.exit_code == 2
    assert "cut short" in result.stderr
