"""Readers of one column's cells. A reader surveys the whole column before it reads any of it."""

import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from trial_ledger.errors import shown
from trial_ledger.importing.names import Vocabulary


class Reader:
    """Cells arrive stripped. An empty one is None, and a bad one raises ValueError."""

    def survey(self, cells: Sequence[str]) -> None:
        """Look at a page, to learn how the column is written."""

    def settle(self) -> None:
        """Decide how the column is written, or raise ValueError with the setting that would."""

    def read(self, cell: str) -> Any:
        return unicodedata.normalize("NFC", cell).replace("\N{NO-BREAK SPACE}", " ")

    def read_page(self, cells: Sequence[str]) -> Sequence[Any]:
        values = {cell: self.read(cell) for cell in set(cells) if cell}
        return list(map(values.get, cells))


class Text(Reader):
    def read_page(self, cells: Sequence[str]) -> Sequence[Any]:
        return cells if all(cells) and "".join(cells).isascii() else super().read_page(cells)


class StopReason(Reader):
    """The text of a `stopped` cell, or what the mapping says that it means."""

    def __init__(self, codes: Mapping[str, str]) -> None:
        self._codes = Vocabulary(codes)

    def read(self, cell: str) -> Any:
        with suppress(KeyError):
            return self._codes.find(cell)
        return super().read(cell)


class Choice(Reader):
    """An arm or a stratum, by its name or its code."""

    def __init__(self, what: str, names: Vocabulary[str]) -> None:
        self._what, self._names = what, names
        self._known = shown(list(dict.fromkeys(names.meanings.values())))

    def read(self, cell: str) -> Any:
        try:
            return self._names.find(cell)
        except KeyError:
            raise ValueError(
                f"unknown {self._what}; the design has {self._known} "
                f"(other codes go in mapping.toml, under [codes.{self._what}])"
            ) from None


class Arms(Choice):
    """Arms joined by a bar, in any order."""

    def read(self, cell: str) -> Any:
        one = super().read
        return sorted({one(arm.strip()) for arm in cell.split("|") if arm.strip()})
