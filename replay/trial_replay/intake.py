"""The ways into a ledger: a folder of exports, or events from another system."""

from pathlib import Path

from trial_ledger.importing import folder as folders
from trial_replay.designs import check_design


def import_folder(ledger, folder, *, timezone=None, actor=None):
    return folders.import_folder(Path(ledger), Path(folder), check_design, timezone, actor)
