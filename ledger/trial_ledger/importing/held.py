"""The rows that a ledger holds, with every version of each."""

from collections.abc import Hashable
from dataclasses import dataclass
from sys import intern

from trial_ledger.events import Event
from trial_ledger.revisions import Cells, cells_of


@dataclass(slots=True, eq=False)
class Row:
    seq: int
    """The event that first stated it."""
    file: str | None
    versions: tuple[bytes, ...]
    """The content of each, oldest first. Whole events would take several times the memory."""

    def cells(self, like: Event, version: int = -1) -> Cells:
        """The cells of one version. `like` is any event of the row's type."""
        return cells_of(type(like).model_validate_json(self.versions[version]))


def key_of(event: Event) -> Hashable:
    """What all the events of a type have in common that could be versions of one row."""
    if event.type == "assignment" or event.type == "outcome":
        return event.participant
    if event.type == "update":
        return event.update, event.stratum
    return None if event.type == "amendment" else event.content()


class Held:
    def __init__(self) -> None:
        self.rows: dict[str, dict[Hashable, tuple[Row, ...]]] = {}
        """By type and then by key, in ledger order."""

    def rows_like(self, event: Event) -> tuple[Row, ...]:
        """The rows that this event could be a version of."""
        rows = self.rows.get(event.type)
        return rows.get(key_of(event), ()) if rows else ()

    def note(self, event: Event) -> None:
        """Take in a stored event."""
        if event.revises:
            for row in self.rows_like(event):
                if row.seq == event.revises:
                    row.versions += (event.content(),)
        else:
            rows, key = self.rows.setdefault(event.type, {}), key_of(event)
            row = Row(event.seq, event.file and intern(event.file), (event.content(),))
            rows[key] = (*rows.get(key, ()), row)
