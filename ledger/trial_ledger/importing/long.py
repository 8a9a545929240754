"""Joining figures that stand one arm to a row to the assignment or update they belong to."""

import marshal
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain, groupby
from operator import itemgetter

from trial_ledger.importing.layout import Column
from trial_ledger.importing.table import Record, Table


def with_long_figures(
    table: Table, long: Table, records: Iterable[Record], fields: tuple[str, ...]
) -> Iterator[Record]:
    """Yield a table's records, each with the per-arm `fields` that its long table gives it.

    Rows belong together by their key, and need not be neighbours.
    """
    key, figures = table.layout.spec.key, long.records(f"Joining {long.name}")
    rows = chain(((False, row) for row in records), ((True, row) for row in figures))
    for group in _grouped(rows, key):
        own = [row for is_long, row in group if not is_long]
        sets = _sets_of_arms(long, [row for is_long, row in group if is_long])
        if table.is_long and sets:
            by_number = {row["row"]: row for row in own}
            own = [_merged(table, [by_number[number] for number in each]) for each in sets]
        for extra in sets[len(own) :]:
            row = next(iter(extra.values()))
            problem = f"no row of {table.name} is left for these figures"
            long.refuse(row["row"], Column(key[0]), row[key[0]], problem)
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
    # Not sqlite-utils, whose insert_all takes half as long again.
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
                long.refuse(row["row"], Column("arm"), None, "the row's figures need an arm")
            continue
        turn = seen[row["arm"]] = seen.get(row["arm"], -1) + 1
        if turn == len(sets):
            sets.append({})
        sets[turn][row["row"]] = row
    return sets


def _merged(table: Table, rows: list[Record]) -> Record:
    """One record from each arm's row. Other columns may be repeated on all, or given on one."""
    merged, *others = rows
    for row in others:
        for field, value in row.items():
            if merged[field] is None:
                merged[field] = value
            elif field != "row" and value not in (None, merged[field]):
                problem = f"row {merged['row']} has {merged[field]!r} for the same decision"
                table.refuse(row["row"], table.layout.column_of(field), value, problem)
    return merged
