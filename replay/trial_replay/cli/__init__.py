"""The `trial-ledger` command. Commands parse, call the Python API and render; nothing more."""

import gc
import os

import typer

from trial_replay.cli import auditing, demo, evidence, exploring, importing, live, reporting
from trial_replay.cli.common import Commands

app = typer.Typer(
    cls=Commands,
    help="Record, replay and audit the decisions of a response-adaptive clinical trial.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

for group in (demo, importing, auditing, reporting, exploring, live, evidence):
    app.add_typer(group.commands)


def main() -> None:
    # Neither BLAS threads nor frequent searches for cycles repay their cost in one command.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(100_000)
    app(prog_name="trial-ledger")
