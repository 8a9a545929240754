"""Which of a file's columns is which of ours."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from trial_ledger.errors import InputError, shown
from trial_ledger.importing.mapping import FileMapping, listed
from trial_ledger.importing.names import Vocabulary, folded, nearest, squashed
from trial_ledger.times import TIME_COLUMNS

MAX_COLUMNS = 2000
_PER_ARM = re.compile(r"(pi|π|q|n|sum)[\s_.:(\[-](.+)", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True)
class Shape:
    """The columns of one of our tables."""

    name: str
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    per_arm: tuple[str, ...] = ()
    key: tuple[str, ...] = ()
    """The columns that say which rows of a long table belong together."""
    clock: tuple[str, ...] = ()
    """The columns that can show a table to run newest first, best first."""

    def without(self, column: str) -> "Shape":
        return replace(self, required=tuple(name for name in self.required if name != column))

    def event_field(self, column: str) -> str:
        """What events call a column. Beside q_<arm> columns, a bare q is the assigned arm's."""
        if column == "q" and "q" in self.per_arm:
            return "q_assigned"
        return "value" if column == "outcome" else column

    def long(self) -> "Shape":
        """The table that holds this one's per-arm figures, one arm to a row."""
        return Shape(f"{self.name}.long", (self.key[0], "arm"), (*self.key[1:], *self.per_arm))


ASSIGNMENTS = Shape(
    "assignments",
    required=("participant", "arm"),
    optional=("order", "assigned_at", "stratum", "eligible", "update", "q", "outcome", "known_at"),
    per_arm=("pi", "q"),
    key=("participant",),
    clock=("order", "assigned_at"),
)
OUTCOMES = Shape(
    "outcomes",
    required=("participant", "outcome"),
    optional=("known_at", "observed_at", "reason"),
    clock=("known_at", "observed_at"),
)
UPDATES = Shape(
    "updates",
    required=("update", "data_cutoff", "effective_at"),
    optional=("stratum", "active", "stopped", "draws"),
    per_arm=("n", "sum", "pi", "q"),
    key=("update", "stratum"),
    clock=("effective_at",),
)
AMENDMENTS = Shape("amendments", ("effective_at", "design", "reason"), clock=("effective_at",))


class Name(NamedTuple):
    """One of our columns: `known_at`, or `q` of an arm."""

    field: str
    arm: str | None = None


class Layout:
    """Recognises a table's header, and finds our columns in it."""

    def __init__(self, shape: Shape, mapping: FileMapping, arms: Vocabulary[str]) -> None:
        self.shape, self.mapping, self._arms = shape, mapping, arms
        self.header: list[str] = []
        self.columns: dict[Name, list[int]] = {}
        self.filters: dict[int, set[str]] = {}
        self.unused: list[str] = []

    @cached_property
    def _expected(self) -> set[str]:
        theirs = [name for names in self.mapping.columns.values() for name in listed(names)]
        return {*map(squashed, (*self.shape.required, *self.shape.optional, *theirs))}

    def score(self, row: list[str]) -> tuple[int, int]:
        """How much a row looks like the header. Of equals, the first is the header."""
        cells = {cell for cell in row[:MAX_COLUMNS] if cell.strip()}
        return len(self._expected.intersection(map(squashed, cells))), len(cells)

    def match(self, header: Sequence[str], file: str) -> None:
        self.header = [" ".join(cell.replace("\0", "").split()) for cell in header]
        while self.header and not self.header[-1]:  # So that a row's surplus cells show as such.
            self.header.pop()
        try:
            if not any(self.header):
                raise ValueError("the file is empty; it needs at least a row of column names")
            self._match_mapped()
            self._match_by_name()
            self._check_required(file)
            self._check_unused()
        except ValueError as error:
            raise InputError(f"{file}: {error}") from error

    def label(self, name: Name) -> str:
        """What the file calls one of our columns."""
        return " + ".join(self.header[index] for index in self.columns.get(name, ())) or name.field

    def name_of(self, event_field: str, arm: object = None) -> Name:
        """The column that a field of an event came from."""
        names = [name for name in self.columns if name.arm and name == (event_field, arm)]
        names += [
            name for name in self.columns if self.shape.event_field(name.field) == event_field
        ]
        return names[0] if names else Name(event_field)

    def _match_mapped(self) -> None:
        for ours, theirs in self.mapping.columns.items():
            if (name := self._our_name(ours)) is None:
                per_arm = [f"{field}_<arm>" for field in self.shape.per_arm]
                known = ", ".join([*self.shape.required, *self.shape.optional, *per_arm])
                raise ValueError(
                    f"the mapping's {self.shape.name}.columns has {shown(ours)}; "
                    f"our names go on the left, and they are {known}"
                )
            if len(listed(theirs)) > 1 and name.field not in TIME_COLUMNS:
                raise ValueError(f"the mapping joins {theirs}: only a date and time can be joined")
            self.columns[name] = [self._index(column) for column in listed(theirs)]
        for column, values in self.mapping.where.items():
            self.filters[self._index(column)] = {folded(value) for value in listed(values)}

    def _index(self, column: str) -> int:
        for spell in (str, folded, squashed):
            found = [at for at, name in enumerate(self.header) if spell(name) == spell(column)]
            if len(found) == 1:
                return found[0]
            if found:
                raise ValueError(f"more than one column is called {shown(column)}")
        raise ValueError(f"the mapping names a column {shown(column)}; {self._found()}")

    def _match_by_name(self) -> None:
        mapped, ignored = set(self.columns), {folded(name) for name in self.mapping.ignore}
        taken = {index for indexes in self.columns.values() for index in indexes}
        for index, theirs in enumerate(self.header):
            if index in taken or not theirs:
                continue
            name = None if folded(theirs) in ignored else self._our_name(theirs)
            if name is None or name in mapped:
                self.unused += [] if index in self.filters else [theirs]
            elif name in self.columns:
                raise ValueError(f"two columns mean the same: {self.label(name)} and {theirs}")
            else:
                self.columns[name] = [index]

    def _our_name(self, column: str) -> Name | None:
        if name := self._per_arm_name(column):
            return name
        for field in (*self.shape.required, *self.shape.optional):
            if squashed(field) == squashed(column).replace("π", "pi"):
                return Name(field)
        return None

    def _per_arm_name(self, column: str) -> Name | None:
        field, arm = self._split(column)
        with suppress(KeyError):
            return Name(field, self._arms.find(arm, punctuation=False)) if field else None
        return None

    def _split(self, column: str) -> tuple[str, str]:
        """("q", "A") for q_A, and two blanks for a column that is not per arm."""
        match = _PER_ARM.fullmatch(column)
        field = match[1].casefold().replace("π", "pi") if match else ""
        return (field, match[2]) if match and field in self.shape.per_arm else ("", "")

    def _check_required(self, file: str) -> None:
        required = self.shape.required
        if Name("known_at") in self.columns and "outcome" not in required:
            required += ("outcome",)
        if not (missing := [name for name in required if Name(name) not in self.columns]):
            return
        lines = [f"[{self.shape.name}]", f"file = {json.dumps(file, ensure_ascii=False)}"]
        for name in missing:
            guess = json.dumps(nearest(name, self.unused) or "...", ensure_ascii=False)
            numbered = name == "participant" and self.shape is ASSIGNMENTS
            hint = "  # or, if rows have no id: number_rows = true" * numbered
            lines.append(f"columns.{name} = {guess}{hint}")
        raise ValueError(
            f"no column for {', '.join(missing)}; {self._found()}.\n"
            "Say which is which in mapping.toml, in the same folder:\n    " + "\n    ".join(lines)
        )

    def _check_unused(self) -> None:
        """Passing over a column that was meant for us would audit less than the user believes."""
        ignored = {folded(name) for name in self.mapping.ignore}
        absent = [name for name in self.shape.optional if Name(name) not in self.columns]
        absent += [
            f"{field}_{arm}"
            for field in self.shape.per_arm
            for arm in self._arms.meanings
            if Name(field, self._arms.meanings[arm]) not in self.columns
        ]
        for column in self.unused:
            if folded(column) in ignored or self._our_name(column):
                continue
            if self._split(column)[0]:
                problem = f"names no arm; the arms are {list(self._arms.meanings)}"
            elif meant := nearest(column, absent):
                problem = f"looks like {meant}"
            else:
                continue
            raise ValueError(
                f"column {shown(column)} {problem}. Rename it; or in mapping.toml, under "
                f"[{self.shape.name}], name it in `columns` or add ignore = [{shown(column)}]"
            )

    def _found(self) -> str:
        return "the columns found are " + ", ".join(name[:60] for name in self.header if name)
