"""The commands that bring records in."""

from pathlib import Path

import typer

from trial_replay.cli.common import Actor, AsJson, LedgerPath, Timezone, emit

commands = typer.Typer()


@commands.command("import")
def import_(
    ledger: LedgerPath,
    folder: Path,
    timezone: Timezone = None,
    actor: Actor = None,
    as_json: AsJson = False,
) -> None:
    """Read a folder of exports into a ledger."""
    from trial_replay.intake import import_folder

    result = import_folder(ledger, folder, timezone=timezone, actor=actor)
    emit(result, as_json, lambda: [f"Added {result.added}"])
