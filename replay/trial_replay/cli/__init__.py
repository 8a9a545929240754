"""The `trial-ledger` command. Commands parse, call the Python API and render; nothing more."""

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
    app(prog_name="trial-ledger")
