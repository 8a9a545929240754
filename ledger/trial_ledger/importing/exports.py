"""A folder's designs, mapping and tables, loaded and described for the ledger."""

from contextlib import ExitStack
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from trial_ledger.design import Design
from trial_ledger.documents import decoded, parse_toml, read_document, validated
from trial_ledger.errors import InputError, shown
from trial_ledger.events import SourceFile
from trial_ledger.importing.batch import DesignCheck
from trial_ledger.importing.columns import Terms
from trial_ledger.importing.files import (
    TABLE_LIKE_SUFFIXES,
    TABLE_SUFFIXES,
    Folder,
    Source,
    copied_file,
)
from trial_ledger.importing.layout import (
    AMENDMENTS,
    ASSIGNMENTS,
    OUTCOMES,
    UPDATES,
    Layout,
    Name,
    Shape,
)
from trial_ledger.importing.mapping import FileMapping, Mapping, TableMapping, listed, spelling_of
from trial_ledger.importing.summary import Problems
from trial_ledger.importing.table import Table

SHAPES = (AMENDMENTS, UPDATES, ASSIGNMENTS, OUTCOMES)


@dataclass
class Export:
    """One of our tables, and the long table of its per-arm figures if it has one."""

    table: Table
    long: Table | None = None
    is_itself_long: bool = False


class Exports(ExitStack):
    """Use it in a `with` block, which removes its scratch files."""

    def __init__(
        self, path: Path, mapping: Path | None, check_design: DesignCheck, problems: Problems
    ) -> None:
        super().__init__()
        self.folder, self._check_design, self._problems = Folder(path), check_design, problems
        self.files: dict[str, SourceFile] = {}
        self._sources: dict[str, Source] = {}
        self.mapping, self.mapping_text = Mapping(), None
        if not mapping and (name := self.folder.find("mapping.toml")):
            mapping = path / name
        if mapping:
            self.mapping_text = self._document(mapping, mapping.name)
            self.mapping = validated(Mapping, parse_toml(self.mapping_text, mapping), mapping)
        self.folder.ignore(self.mapping.ignore)
        self.table_files = {shape.name: self._table_file(shape) for shape in SHAPES}

    def design(self, name: str) -> Design:
        name = self.folder.require(name)
        design = validated(
            Design, parse_toml(self._document(self.folder.path / name, name), name), name
        )
        self._check_design(design, name)
        return design

    def load(self, shape: Shape, terms: Terms) -> Export | None:
        """None if the folder has no such table."""
        if (name := self.table_files[shape.name]) is None:
            return None
        settings: TableMapping = getattr(self.mapping, shape.name)
        if getattr(settings, "number_rows", False):
            shape = shape.without("participant")
        long: FileMapping | None = getattr(settings, "long", None)
        table = self._table(name, shape, terms, _beside(shape, settings, long))
        table.newest_first = (
            table.runs_newest_first() if settings.newest_first is None else settings.newest_first
        )
        export = Export(table)
        if long:
            name = self.folder.require(long.file) if long.file else name
            export.long = self._table(name, shape.long(), terms, _long(shape, settings, long))
            export.long.newest_first = table.newest_first
            export.is_itself_long = _is_within(settings, long)
            _check_arm_columns(export, export.long)
        self._describe(export)
        return export

    def check_nothing_is_missed(self) -> None:
        for name in self.folder.near_misses("mapping", (".toml",)) if not self.mapping_text else ():
            raise InputError(f"{name}: to have it used, call it mapping.toml or give --mapping")
        for table, file in self.table_files.items():
            for name in self.folder.near_misses(table, TABLE_LIKE_SUFFIXES) if file is None else ():
                raise InputError(
                    f"{name} looks like the {table} table. Save it as {table}.csv; or in "
                    f"mapping.toml, add file = {shown(name)} under [{table}], or "
                    f"ignore = [{shown(name)}] at the top"
                )

    def _document(self, path: Path, name: str) -> str:
        content = read_document(path)
        self.files[name] = SourceFile(name=name, sha256=sha256(content).hexdigest())
        return decoded(content, name)

    def _table_file(self, shape: Shape) -> str | None:
        if file := getattr(self.mapping, shape.name).file:
            return self.folder.require(file)
        found = self.folder.find(*(shape.name + suffix for suffix in TABLE_SUFFIXES))
        if found is None and (shape is ASSIGNMENTS or shape.name in self.mapping.model_fields_set):
            others = self.folder.unread_tables()
            raise InputError(
                f"{self.folder.path} has no {shape.name}.csv; its tables are {shown(others)}.\n"
                f"Say which it is in mapping.toml, in the same folder:\n    [{shape.name}]\n"
                f"    file = {shown(others[0] if len(others) == 1 else '...')}"
            )
        return found

    def _table(self, name: str, shape: Shape, terms: Terms, settings: FileMapping) -> Table:
        if name not in self._sources:
            self._sources[name] = self.enter_context(copied_file(self.folder.path / name, name))
        layout = Layout(shape, settings, terms.arms)
        table = Table(
            self._sources[name], layout, self._problems, self.enter_context(_scratch_file())
        )
        # Events take their precision from the file they name, so no two tables share a name.
        if settings.sheet:
            table.name += f" [{settings.sheet}]"
        if table.name in self.files and not shape.name.endswith(".long"):
            table.name += f" ({shape.name})"
        table.load(terms, spelling_of(self.mapping, settings))
        return table

    def _describe(self, export: Export) -> None:
        table, long = export.table, export.long
        if long and long.name != table.name:
            self.files[long.name] = SourceFile(
                name=long.name, sha256=long.source.sha256, rows=long.rows
            )
        pi, q = (
            (long and long.precision(field)) or table.precision(field) for field in ("pi", "q")
        )
        self.files[table.name] = SourceFile(
            name=table.name, sha256=table.source.sha256, rows=table.rows, pi=pi, q=q
        )


def _scratch_file() -> IO[bytes]:
    return TemporaryFile()


def _check_arm_columns(export: Export, long: Table) -> None:
    arm = Name("arm")
    if export.is_itself_long and export.table.layout.columns.get(arm) == long.layout.columns[arm]:
        raise InputError(
            f"{long.name}: column {long.layout.label(arm)} is the assigned arm. In the mapping, "
            "long.columns.arm must name the column that says which arm a row's figures are for"
        )


def _is_within(settings: FileMapping, long: FileMapping) -> bool:
    return long.file in (None, settings.file) and long.sheet in (None, settings.sheet)


def _beside(shape: Shape, settings: FileMapping, long: FileMapping | None) -> FileMapping:
    """In a table that is itself long, a column `q` is of the row's arm, not the assigned one."""
    if not long or not _is_within(settings, long):
        return settings
    theirs = [listed(long.columns.get(field, field))[0] for field in shape.per_arm]
    theirs += listed(long.columns.get("arm", []))
    return settings.model_copy(update={"ignore": [*settings.ignore, *theirs]})


def _long(shape: Shape, settings: FileMapping, long: FileMapping) -> FileMapping:
    """A long table has its parent's key columns and spelling, unless it says otherwise."""
    inherited = spelling_of(settings).model_dump(exclude_unset=True)
    columns = {name: theirs for name, theirs in settings.columns.items() if name in shape.key}
    own = long.model_dump(exclude_unset=True) | {"columns": columns | long.columns}
    if _is_within(settings, long):
        own |= {"sheet": settings.sheet, "where": settings.where, "ignore": settings.ignore}
    return FileMapping.model_validate(inherited | own)
