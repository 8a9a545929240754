"""The ways into a ledger: a folder of exports, or events from another system."""

from pathlib import Path
from typing import IO

from trial_ledger.design import Design
from trial_ledger.importing.batch import Batch
from trial_ledger.importing.exports import Exports
from trial_ledger.importing.files import copied, copied_file
from trial_ledger.importing.folder import FolderImport
from trial_ledger.importing.jsonl import JsonLinesImport
from trial_ledger.importing.starter import write_starter
from trial_ledger.importing.summary import ImportResult
from trial_ledger.times import zone_named
from trial_replay.designs import compile_design, outcome_check

__all__ = ["ImportResult", "append_events", "import_folder", "write_starter"]


def import_folder(
    ledger: Path | str,
    folder: Path | str,
    *,
    mapping: Path | str | None = None,
    timezone: str | None = None,
    actor: str | None = None,
    dry_run: bool = False,
) -> ImportResult:
    """Add what is new in a folder of exports to a ledger, which is created if need be.

    Any problem raises InputError and leaves the ledger as it was. A dry run writes nothing, and
    returns the problems of the tables instead. `mapping` replaces the folder's mapping.toml.
    """
    batch = Batch(Path(ledger), actor, outcome_check, _list_problem, dry_run=dry_run)
    mapping = Path(mapping) if mapping else None
    with Exports(Path(folder), mapping, compile_design, batch.problems) as exports, batch.opened():
        FolderImport(exports, batch).run(_checked(timezone))
    return batch.result()


def append_events(
    ledger: Path | str,
    lines: Path | str | IO[bytes],
    *,
    timezone: str | None = None,
    actor: str | None = None,
    dry_run: bool = False,
) -> ImportResult:
    """Like `import_folder`, for a file or a binary stream of JSON Lines."""
    batch = Batch(Path(ledger), actor, outcome_check, _list_problem, dry_run=dry_run, unit="line")
    if isinstance(lines, Path | str):
        copy = copied_file(Path(lines), Path(lines).name)
    else:
        copy = copied(lines, "standard input")
    with copy as source, batch.opened():
        JsonLinesImport(source, batch, compile_design).run(_checked(timezone))
    return batch.result()


def _checked(timezone: str | None) -> str | None:
    if timezone is not None:
        zone_named(timezone)
    return timezone


def _list_problem(design: Design) -> str | None:
    """Why no assignment under this design could come from a list, or None if one could."""
    compiled = compile_design(design, design.trial)
    # With no burn-in, the two are the same.
    for mechanism in (compiled.mechanism, compiled.burn_in_mechanism):
        if mechanism.runs_in_burn_in and mechanism.margins(design) == [[]]:
            return None
    return (
        f"under mechanism.kind = {design.mechanism.kind!r} each arm depends on the participants "
        "so far, so no list can give it, and the design has no burn-in that could use one"
    )
