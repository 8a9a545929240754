"""Pages of events to columns, as they stream past. Keeping the events would take 15 times more."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trial_ledger.errors import InputError, shown
from trial_ledger.events import (
    Amendment,
    Assignment,
    Decision,
    Event,
    Import,
    Opening,
    Outcome,
    Update,
)
from trial_replay.designs import check_design
from trial_replay.history.trial import NONE, Source

Table = dict[str, NDArray[Any]]

_NO_DECISION = Decision.model_construct(number=0, u=np.nan, design=0, active=[], n={}, sum={})


class Positions(dict[Any, int]):
    """Where each name stands. Only a ledger written by other software can use one that is not here."""

    def __missing__(self, name: Any) -> int:
        raise InputError(f"an event of the ledger refers to {shown(name)}, which none introduces")


class Gatherer:
    """Takes a ledger's pages in order."""

    def __init__(self) -> None:
        self.arms = Positions()
        self.strata = Positions({None: NONE})
        self.sources: list[Source] = []
        self.rare: list[Event] = []
        """Designs, stops and the like: few enough to keep whole."""
        self._committed = False
        self._source_named = Positions({None: NONE})
        self._pages: dict[type, list[Table]] = {Assignment: [], Outcome: [], Update: []}

    def add(self, page: Sequence[Event]) -> None:
        start = 0
        for index in [i for i, event in enumerate(page) if type(event) not in self._pages]:
            self._add_rows(page[start:index])
            self._add_rare(page[index])
            start = index + 1
        self._add_rows(page[start:])

    def table(self, kind: type) -> Table:
        """All rows of one kind of event, in ledger order. This can be taken only once."""
        pages = self._pages.pop(kind) or [self._columns(kind, [])]
        names = {name for page in pages for name in page}
        sizes = [len(page["seq"]) for page in pages]
        return {name: self._joined(name, pages, sizes) for name in names}

    def _joined(self, name: str, pages: list[Table], sizes: list[int]) -> NDArray[Any]:
        """Pages lack a column that none of their rows used, and arms that came later."""
        parts = [(rows, page.pop(name, None)) for rows, page in zip(sizes, pages, strict=True)]
        model = next(part for _, part in parts if part is not None)
        if model.ndim == 1 and all(part is not None for _, part in parts):
            return np.concatenate([part for _, part in parts])
        shape = (sum(sizes), len(self.arms))[: model.ndim]
        blank = np.nan if model.dtype == float else name == "open"
        column, start = np.full(shape, blank, dtype=model.dtype), 0
        for rows, part in parts:
            if part is not None:
                column[start:][tuple(map(slice, part.shape))] = part
            start += rows
        return column

    def _add_rare(self, event: Event) -> None:
        self.rare.append(event)
        self._committed |= event.type == "commitment"
        if isinstance(event, Import):
            for file in event.files:
                self._source_named[file.name] = len(self.sources)
                self.sources.append(Source(file, event))
        elif isinstance(event, Opening | Amendment):
            check_design(event.design, f"event {event.seq}")
            for arm in event.design.arms:
                self.arms.setdefault(arm, len(self.arms))
            for stratum in event.design.strata:
                self.strata.setdefault(stratum, len(self.strata) - 1)

    def _add_rows(self, events: Sequence[Event]) -> None:
        for kind in set(map(type, events)):
            rows = [event for event in events if type(event) is kind]
            self._pages[kind].append(self._columns(kind, rows))

    def _columns(self, kind: type, events: Sequence[Any]) -> Table:
        def field(name: str) -> list[Any]:
            return list(map(attrgetter(name), events))

        table = {
            "seq": np.array(field("seq"), dtype=np.int64),
            "source": _codes(field("file"), self._source_named),
            "row": np.array([row or NONE for row in field("row")], dtype=np.int64),
        }
        if kind is Outcome:
            self.rare += [event for event in events if event.reason]
            return table | {
                "participant": np.array(field("participant"), dtype=object),
                "value": np.array(field("value"), dtype=float),
                "time": _times(field("known_at")),
                "observed": _times(field("observed_at")),
                # Only a ledger that draws needs to know when it learned an undated outcome.
                "recorded": _times(
                    field("recorded_at") if self._committed else [None] * len(events)
                ),
            }
        table["stratum"] = _codes(field("stratum"), self.strata)
        table["update"] = np.array(field("update"), dtype=object)
        table |= self._per_arm(pi=field("pi"), q=field("q"))
        if kind is Update:
            return (
                table
                | self._per_arm(n=field("n"), total=field("sum"))
                | {
                    "time": _times(field("effective_at")),
                    "cutoff": _times(field("data_cutoff")),
                    "active": self._sets(field("active"), unstated=False),
                    "stopped": np.array(field("stopped"), dtype=object),
                    "draws": np.array([draws or 0 for draws in field("draws")], dtype=np.int64),
                }
            )
        return (
            table
            | self._decision_columns(field("decision"))
            | {
                "participant": np.array(field("participant"), dtype=object),
                "arm": _codes(field("arm"), self.arms),
                "order": _numbers(field("order")),
                "time": _times(field("assigned_at")),
                "open": self._sets(field("eligible"), unstated=True),
                "q_assigned": _numbers(field("q_assigned")),
            }
        )

    def _decision_columns(self, decisions: list[Decision | None]) -> Table:
        if not any(decisions):
            return {}
        made = [decision or _NO_DECISION for decision in decisions]
        return self._per_arm(n=[each.n for each in made], total=[each.sum for each in made]) | {
            "number": np.array([each.number for each in made]),
            "u": np.array([each.u for each in made]),
            "design_seq": np.array([each.design for each in made]),
            "active": self._sets([each.active for each in made], unstated=False),
        }

    def _per_arm(self, **columns: list[Any]) -> Table:
        return {name: self._cells(rows) for name, rows in columns.items() if any(rows)}

    def _cells(self, rows: list[Any]) -> NDArray[Any]:
        shape = (len(rows), len(self.arms))
        if all(rows) and sum(map(len, rows)) == shape[0] * shape[1]:
            cells = chain.from_iterable(map(itemgetter(*self.arms), rows))
            with suppress(KeyError):
                return np.fromiter(cells, float, shape[0] * shape[1]).reshape(shape)
        table = np.full(shape, np.nan)
        rows = [row or {} for row in rows]
        table[self._places(rows)] = list(chain.from_iterable(map(dict.values, rows)))
        return table

    def _sets(self, rows: list[Any], *, unstated: bool) -> NDArray[Any]:
        table = np.full((len(rows), len(self.arms)), unstated)
        if rows.count(None) < len(rows):
            table[[row is not None for row in rows]] = False
            table[self._places([row or () for row in rows])] = True
        return table

    def _places(self, rows: list[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """The row and column of every arm that the rows name."""
        row = np.repeat(np.arange(len(rows)), list(map(len, rows)))
        return row, _codes(chain.from_iterable(rows), self.arms)


def _codes(names: Iterable[Any], positions: dict[Any, int]) -> NDArray[Any]:
    return np.fromiter(map(positions.__getitem__, names), np.int64)


def _numbers(values: list[float | None]) -> NDArray[Any]:
    unused = values.count(None) == len(values)
    return np.full(len(values), np.nan) if unused else np.array(values, dtype=float)


def _times(times: list[Any]) -> NDArray[Any]:
    return np.array([time or "" for time in times], dtype=np.bytes_)
