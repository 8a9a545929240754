import json
import stat
import subprocess
import sys

import pytest

from tests.ledger.forgery import bodies_of, sql, tamper
from trial_ledger.copying import copy_ledger
from trial_ledger.events import Outcome
from trial_ledger.store import Ledger
from trial_ledger.verification import verify


def test_log_gives_the_stored_bodies(cli, ledger):
    bodies = bodies_of(ledger)
    assert cli("log", ledger, "--jsonl").stdout.splitlines() == bodies
    for since in (1, 18, 21):
        result = json.loads(cli("log", ledger, "--json", "--since", since).stdout)
        assert result == {"version": 1, "events": list(map(json.loads, bodies[since - 1 :]))}


def test_log_keeps_users_text_on_its_line(cli, ledger):
    with Ledger(ledger) as store, store.transaction():
        store.append([Outcome(participant="P2", value=1, reason="a\nb\x1b[2J")], "site-2")
    lines = cli("log", ledger).stdout.splitlines()
    assert len(lines) == 21
    assert lines[-1].endswith("site-2  outcome     P2 = 1 (a\\nb\\x1b[2J)")


def test_log_stops_at_a_bad_event(cli, ledger):
    tamper(ledger, "UPDATE events SET body = body || ' ' WHERE seq = 6")
    result = cli("log", ledger)
    assert (result.exit_code, len(result.stdout.splitlines())) == (1, 5)
    assert "event 6" in result.stderr
    with pytest.raises(json.JSONDecodeError):
        json.loads(cli("log", ledger, "--json").stdout)


@pytest.mark.parametrize("command", ["verify", "log", "--help"])
def test_light_commands_import_nothing_heavy(ledger, command):
    start = [sys.executable, "-X", "importtime", "-c", "import trial_replay.cli as c; c.main()"]
    run = subprocess.run([*start, command, ledger], capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in run.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "scipy", "sqlite_utils", "cryptography"}


def test_an_edited_index_is_never_read(ledger):
    before = verify(ledger)
    sql(ledger, "CREATE INDEX partial ON events (seq, body, hash) WHERE seq < 10")
    with Ledger(ledger) as store:  # Now the index claims to cover every row.
        store.connection.execute("PRAGMA writable_schema = ON")
        store.connection.execute(
            "UPDATE sqlite_master SET sql = replace(sql, 'WHERE seq < 10', '')"
        )
    assert verify(ledger) == before


def test_a_copy_holds_only_what_was_committed(ledger, tmp_path):
    ledger.chmod(0o640)
    before, copy = verify(ledger), tmp_path / "copy.db"
    with Ledger(ledger) as store, store.transaction():
        store.append([Outcome(participant="P2", value=1)], "site-1")
        assert copy_ledger(ledger, copy) == before
    assert verify(ledger).events == 21
    assert bodies_of(copy) == bodies_of(ledger)[:20]
    assert stat.S_IMODE(copy.stat().st_mode) == 0o640
    assert sql(copy, "SELECT count(*) FROM assignments") == [(19,)]


def test_a_bad_ledger_is_copied_as_it_is(cli, ledger, tmp_path):
    tamper(ledger, "DELETE FROM events WHERE seq = 4")
    assert cli("export", ledger, tmp_path / "copy.db").exit_code == 1
    assert bodies_of(tmp_path / "copy.db") == bodies_of(ledger)
