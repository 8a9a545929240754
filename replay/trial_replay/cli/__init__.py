"""The `trial-ledger` command. Commands parse, call the Python API and render; nothing more.

To start quickly, a command imports what it needs only when it runs.
"""

import gc
import os

import typer

from trial_replay.cli import auditing, demo, importing, integrity, live, simulating
from trial_replay.cli.exits import Commands

app = typer.Typer(
    cls=Commands,
    help="Record, replay and audit the decisions of a response-adaptive clinical trial.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

for group in (demo, importing, auditing, simulating, live, integrity):
    app.add_typer(group.commands)


def main() -> None:
    """Run the command that the process's arguments name, and exit with its code."""
    # Neither BLAS threads nor frequent searches for cycles repay their cost in one command.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(100_000)
    app(prog_name="trial-ledger")
