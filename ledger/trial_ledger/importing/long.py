"""Joining figures that stand one arm to a row to the assignment or update they belong to."""

import marshal
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain, groupby
from operator import itemgetter

from trial_ledger.importing.exports import Export
from trial_ledger.importing.layout import Name
from trial_ledger.importing.table import Record, Table


def widened(
    export: Export, records: Iterable[Record], *, with_figures: bool = True
) -> Iterable[Record]:
    if export.long is None or not (with_figures or export.is_itself_long):
        return records
    fields = export.table.layout.shape.per_arm if with_figures else ()
    return _joined(export, export.long, records, fields)


def _joined(
    export: Export, long: Table, records: Iterable[Record], fields: tuple[str, ...]
) -> Iterator[Record]:
    """One record for each set of rows with the same key, which need not be neighbours."""
    table, key = export.table, export.table.layout.shape.key
    figures = long.records(long.fields(), f"Joining {long.name}")
    rows = chain(((False, row) for row in records), ((True, row) for row in figures))
    for group in _grouped(rows, key):
        own = [row for is_long, row in group if not is_long]
        sets = _sets_of_arms(long, [row for is_long, row in group if is_long])
        if export.is_itself_long and sets:
            own = _collapsed(table, own, sets)
        for extra in sets[len(own) :]:
            row = next(iter(extra.values()))
            problem = f"no row of {table.name} is left for these figures"
            long.refuse(row["row"], Name(key[0]), row[key[0]], problem)
        for record, each in zip(own, sets, strict=False):
            for field in fields:
                values = {
                    row["arm"]: row[field] for row in each.values() if row.get(field) is not None
                }
                record[field] = dict(sorted(values.items())) or record.get(field)
        yield from own


def _grouped(
    rows: Iterable[tuple[bool, Record]], key: tuple[str, ...]
) -> Iterator[list[tuple[bool, Record]]]:
    """The rows by key, in the order that keys first appear, sorted on disk."""
    with closing(sqlite3.connect("")) as scratch:
        scratch.execute("CREATE TABLE rows (key, content)")
        scratch.executemany(
            "INSERT INTO rows VALUES (?, ?)",
            ((repr([row[1].get(field) for field in key]), marshal.dumps(row)) for row in rows),
        )
        query = "SELECT min(rowid) OVER (PARTITION BY key), content FROM rows ORDER BY 1, rowid"
        for _, group in groupby(scratch.execute(query), itemgetter(0)):
            yield [marshal.loads(content) for _, content in group]


def _sets_of_arms(long: Table, rows: list[Record]) -> list[dict[int, Record]]:
    """An arm's second row starts a second set: the participant was randomised twice."""
    sets: list[dict[int, Record]] = []
    seen: dict[str, int] = {}
    for row in rows:
        if row["arm"] is None:
            if row["row"] not in long.refused_rows:
                long.refuse(row["row"], Name("arm"), None, "the row's figures need an arm")
            continue
        turn = seen[row["arm"]] = seen.get(row["arm"], -1) + 1
        if turn == len(sets):
            sets.append({})
        sets[turn][row["row"]] = row
    return sets


def _collapsed(table: Table, own: list[Record], sets: list[dict[int, Record]]) -> list[Record]:
    """In a table that is itself long, the rows of a set are one record."""
    by_number = {row["row"]: row for row in own}
    return [_merged(table, [by_number[number] for number in each]) for each in sets]


def _merged(table: Table, rows: list[Record]) -> Record:
    """The other columns may be repeated on each arm's row, or given on one."""
    merged, *others = rows
    for row in others:
        for field, value in row.items():
            if merged[field] is None:
                merged[field] = value
            elif field != "row" and value not in (None, merged[field]):
                problem = f"row {merged['row']} has {merged[field]!r} for the same decision"
                table.refuse(row["row"], table.layout.name_of(field), value, problem)
    return merged
