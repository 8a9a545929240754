import io
import subprocess
import sys

import pytest

from folders import design_of
from trial_ledger.progress import report_progress
from trial_replay.cli import terminal
from trial_replay.cli.terminal import table, wrapped
from trial_replay.cli.text.comparison import side_by_side

AWKWARD = "[/red] :smile: \x1b[2J\n"
SPELT_OUT = "[/red] :smile: \\x1b[2J\\n"


def test_wide_characters_align():
    assert table(["arm", "n"], [["対照群", "7"], ["B", "1,000"]]) == [
        "  arm         n",
        "  対照群      7",
        "  B       1,000",
    ]


def test_users_text_is_neither_markup_nor_cut():
    long = "a b " * 100 + "c"
    header, row = table([AWKWARD, long], [[long, AWKWARD]])
    assert header.split() == f"{SPELT_OUT} {long}".split()
    assert row.split() == f"{long} {SPELT_OUT}".split()
    assert wrapped(AWKWARD) == [SPELT_OUT]


def test_a_paragraph_wraps_by_the_columns_that_it_takes():
    assert wrapped("薬" * 40 + " " + "剤" * 60, "Note: ", "  ") == [
        "Note: " + "薬" * 40,
        "  " + "剤" * 49,
        "  " + "剤" * 11,
    ]


def test_designs_that_would_not_fit_go_to_another_table():
    columns = [(name, {("Section", "label"): name * 40}) for name in "xyz"]
    assert [line.split() for line in side_by_side(columns)] == [
        ["x", "y"],
        ["Section"],
        ["label", "x" * 40, "y" * 40],
        [],
        ["z"],
        ["Section"],
        ["label", "z" * 40],
    ]


def test_piped_output_is_the_same_whatever_the_terminal(cli, ledger_of, monkeypatch):
    ledger = ledger_of(design_of(rule="fixed"), assignments="participant,arm,q 1,A,0.7")
    plain = cli("audit", ledger).stdout
    for name, value in {"COLUMNS": "20", "FORCE_COLOR": "1", "TERM": "dumb"}.items():
        monkeypatch.setenv(name, value)
    command = [sys.executable, "-c", "from trial_replay.cli import main; main()", "audit", ledger]
    assert subprocess.run(command, capture_output=True, encoding="utf-8").stdout == plain


@pytest.mark.parametrize("on_screen", [True, False])
def test_progress_shows_a_file_name_as_text(monkeypatch, on_screen):
    class Stream(io.StringIO):
        def isatty(self):
            return on_screen

    monkeypatch.setattr(sys, "stderr", stream := Stream())
    monkeypatch.setattr(terminal, "QUIET_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    with terminal.showing_progress():
        report_progress(AWKWARD, 1, 4)
    shown = stream.getvalue()
    assert SPELT_OUT in shown
    assert "25%" in shown
    assert ("\x1b" in shown) == on_screen
