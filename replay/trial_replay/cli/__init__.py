"""The `trial-ledger` command. Commands parse, call the Python API and render; nothing more."""

import sys
from importlib import import_module

import typer

from trial_replay.cli.common import Commands

app = typer.Typer(
    cls=Commands,
    help="Record, replay and audit the decisions of a response-adaptive clinical trial.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

for _group in ("demo", "importing", "auditing", "reporting", "exploring", "live", "evidence"):
    try:
        app.add_typer(import_module(f"trial_replay.cli.{_group}").commands)
    except Exception as _error:  # TEMPORARY while the groups are being written
        if not (isinstance(_error, ModuleNotFoundError) and _group in str(_error)):
            print(f"skipped {_group}: {_error!r}", file=sys.stderr)


def main() -> None:
    app(prog_name="trial-ledger")
