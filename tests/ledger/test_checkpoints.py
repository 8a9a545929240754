import json
import re
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.ledger.forgery import bodies_of, grow, rewrite, sql, tamper, tree_hash
from trial_ledger.errors import InputError, IntegrityError
from trial_ledger.keys import keygen
from trial_ledger.store import Ledger
from trial_ledger.verification import anchor, checkpoint, verify

STANDALONE = Path(__file__).parents[2] / "examples" / "verify_ledger.py"


def signed(ledger, keys, size):
    path = grow(ledger, size).with_name(f"checkpoint-{size}")
    checkpoint(ledger, keys.private_file, path)
    return path


def renumbered(bodies):
    return [re.sub(r'"seq":\d+', f'"seq":{seq}', body) for seq, body in enumerate(bodies, 1)]


FORGERIES = {
    "edit": lambda b, i: [*b[:i], b[i].replace("site-1", "site-2"), *b[i + 1 :]],
    "deletion": lambda b, i: b[:i] + b[i + 1 :],
    "insertion": lambda b, i: [*b[:i], b[i - 1], *b[i:]],
    "reordering": lambda b, i: [*b[:i], b[i + 1], b[i], *b[i + 2 :]],
    "truncation": lambda b, i: b[:i],
    "rewrite": lambda b, i: [body.replace("site-1", "site-2") for body in b],
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    keys = keygen(folder / "key")
    return folder / "trial.db", signed(folder / "trial.db", keys, 21), keys.public_file


@given(forgery=st.sampled_from(list(FORGERIES)), place=st.integers(2, 19))
def test_a_forgery_that_is_self_consistent_fails_against_a_checkpoint(original, forgery, place):
    ledger, note, key = original
    forged = shutil.copy(ledger, ledger.with_name("forged.db"))
    rewrite(forged, renumbered(FORGERIES[forgery](bodies_of(ledger), place)))
    assert verify(forged).status == "self-consistent"
    result = verify(forged, [note], key)
    assert (result.status, result.self_consistent) == ("failed", True)
    first = {"rewrite": 1, "truncation": place + 1, "deletion": 21}.get(forgery, 2)
    assert result.first_bad_event == first


@pytest.mark.parametrize("forgery", [None, *FORGERIES])
def test_the_standalone_verifier_agrees(original, tmp_path, forgery):
    ledger, note, key = original
    copy = grow(shutil.copy(ledger, tmp_path), 25)
    if forgery:
        rewrite(copy, renumbered(FORGERIES[forgery](bodies_of(copy), 9)))
    run = subprocess.run([sys.executable, STANDALONE, copy, note, key], capture_output=True)
    assert run.returncode == bool(forgery)
    assert verify(copy).root.encode() in run.stdout
    assert (b"anchored through event 21" in run.stdout) == (not forgery)


def test_the_standalone_verifier_names_an_edited_event(ledger):
    tamper(ledger, "UPDATE events SET body = body || ' ' WHERE seq = 6")
    run = subprocess.run([sys.executable, STANDALONE, ledger], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (1, "FAILED: event 6 has changed\n")
    assert "trial_" not in STANDALONE.read_text()


def test_later_events_are_only_self_consistent(cli, ledger, keys):
    note = ledger.with_name("note")
    note.write_bytes(cli("checkpoint", ledger, "--key", keys.private_file).stdout_bytes)
    words = ("verify", grow(ledger, 33), "--checkpoint", note, "--public-key", keys.public_file)
    assert "Anchored through event 20. Later" in cli(*words).stdout
    result = json.loads(cli(*words, "--json").stdout)
    assert (result["ok"], result["events"], result["anchored_through"]) == (True, 33, 20)
    assert result["root"] == tree_hash([body.encode() for body in bodies_of(ledger)]).hex()
    assert "Not anchored" in cli("verify", ledger).stdout


def test_several_checkpoints_narrow_the_search(ledger, keys):
    notes = [signed(ledger, keys, size) for size in (20, 30, 40)]
    rewrite(ledger, FORGERIES["edit"](bodies_of(ledger), 24))
    result = verify(ledger, notes[::-1], keys.public_file)
    assert (result.anchored_through, result.first_bad_event) == (20, 21)
    assert "events 21 to 30" in result.problem


def test_a_truncation_names_the_first_missing_event(ledger, keys):
    note = signed(ledger, keys, 20)
    tamper(ledger, "DELETE FROM events WHERE seq > 17")
    assert verify(ledger, [note], keys.public_file).first_bad_event == 18


def test_a_checkpoint_anchors_an_earlier_state_only_through_the_events_between(ledger, keys):
    note = signed(ledger, keys, 32)
    with Ledger(ledger) as store:
        assert anchor(store, 10, [note], keys.public_file) == 10
        assert anchor(store, 10, [], None) is None
    # Forge an early event, but keep the stored hash that the checkpoint's root comes from.
    [(root,)] = sql(ledger, "SELECT hash FROM events WHERE seq = 32")
    rewrite(ledger, FORGERIES["edit"](bodies_of(ledger), 4))
    sql(ledger, "UPDATE events SET hash = ? WHERE seq = 32", [root])
    with Ledger(ledger) as store, pytest.raises(IntegrityError):
        anchor(store, 10, [note], keys.public_file)


def test_a_bad_signature_exits_1(cli, ledger, keys, tmp_path):
    note = signed(ledger, keys, 20)
    stranger = keygen(tmp_path / "stranger").public_file
    result = cli("verify", ledger, "--checkpoint", note, "--public-key", stranger)
    assert (result.exit_code, "no signature by this public key" in result.stdout) == (1, True)
    note.write_text(note.read_text().replace("\n20\n", "\n19\n"))
    result = cli("verify", ledger, "--checkpoint", note, "--public-key", keys.public_file)
    assert (result.exit_code, "does not match its signature" in result.stdout) == (1, True)


def test_a_checkpoint_survives_mail_and_a_witness(ledger, keys, tmp_path):
    note = signed(ledger, keys, 20)
    witness = checkpoint(ledger, keygen(tmp_path / "witness", "witness").private_file)
    text = note.read_text() + witness.text.splitlines()[-1]
    note.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    for key in (keys.public_file, tmp_path / "witness.pub"):
        assert verify(ledger, [note], key).anchored_through == 20


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("verify trial.db --checkpoint checkpoint-20", "together"),
        ("verify trial.db --public-key key.pub", "together"),
        ("verify trial.db --checkpoint checkpoint-20 --public-key key", "the private key"),
        ("verify trial.db --checkpoint checkpoint-20 --public-key trial.db", "not a public key"),
        ("verify trial.db --checkpoint checkpoint-20 --public-key absent", "No such file"),
        ("verify trial.db --checkpoint key --public-key key.pub", "not a checkpoint"),
        ("checkpoint trial.db --key key.pub", "not a private key"),
        ("checkpoint trial.db --key key -o trial.db", "already exists"),
        ("keygen key", "already exists"),
        ("keygen other --name a+b", "no space or +"),
        ("export trial.db key", "already exists"),
        ("export trial.db absent/copy.db", "No such file"),
        ("export trial.db copy.db --key key", "need --pack"),
    ],
)
def test_bad_usage_exits_2_and_changes_nothing(cli, ledger, keys, monkeypatch, words, message):
    monkeypatch.chdir(signed(ledger, keys, 20).parent)
    before = {path: path.read_bytes() for path in ledger.parent.iterdir()}
    result = cli(*words.split())
    assert (result.exit_code, message in result.stderr) == (2, True)
    assert keys.private_file.read_text()[-30:-1] not in result.output
    assert {path: path.read_bytes() for path in ledger.parent.iterdir()} == before


def test_a_private_key_is_private(keys):
    assert stat.S_IMODE(keys.private_file.stat().st_mode) == 0o600


def test_a_bad_ledger_is_not_signed(cli, ledger, keys):
    tamper(ledger, "DELETE FROM events WHERE seq = 4")
    result = cli("checkpoint", ledger, "--key", keys.private_file)
    assert (result.exit_code, result.stdout) == (1, "")


def test_signing_needs_a_ledger(keys, tmp_path):
    with pytest.raises(InputError, match="no such ledger"):
        checkpoint(tmp_path / "absent.db", keys.private_file)
