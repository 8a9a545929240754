"""Reading numbers, and how precisely they were written."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import repeat
from typing import Any

from trial_ledger.events import Precision
from trial_ledger.importing.cells import Reader
from trial_ledger.importing.mapping import Codes, Spelling
from trial_ledger.importing.names import Vocabulary

MAX_DECIMALS = 400
"""Beyond the smallest float."""

_NUMBER = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]{1,3})?")
_PLAIN = re.compile(r"[0-9.e+\n-]*")
_AMBIGUOUS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_GROUPED = re.compile(
    r"[+-]?[1-9][0-9]{0,2}(?P<separator>[., '])[0-9]{3}(?:(?P=separator)[0-9]{3})*"
    r"(?:(?!(?P=separator))[.,][0-9]+)?"
)
_WHICH_MARK = 'is that a decimal mark? Add decimal = "," or decimal = "." to mapping.toml'
_DECIMAL_COMMA = re.compile(r"[+-]?(?:0,[0-9]+|[0-9. ]*,(?![0-9]{3}$)[0-9]+|[0-9]{4,},[0-9]+) ?%?")
_ABOVE_ONE = re.compile(r"\n(?:[1-9][0-9]+|[2-9])(?:\.[0-9]*)?(?=\n)")
_AS_ZEROS = str.maketrans("123456789", "0" * 9)
_NOT_A_NUMBER = "not a number (if it means that there is none, add it to `missing` in mapping.toml)"


def _tidied(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).replace("−", "-").lower()


def _checked(text: str) -> str:
    if not _NUMBER.fullmatch(text):
        raise ValueError(_NOT_A_NUMBER)
    return text


def _is_plain(cells: Sequence[str]) -> bool:
    return _PLAIN.fullmatch("".join(cells)) is not None


def _floats(cells: Sequence[str]) -> list[float | None]:
    return [*map(float, cells)] if all(cells) else [float(cell) if cell else None for cell in cells]


class PrecisionSeen:
    """The most decimal places and significant digits among the numbers shown to it."""

    def __init__(self) -> None:
        self.result: Precision | None = None

    def note(self, numbers: Sequence[str]) -> None:
        """Take numbers spelt like -0.50 or 1.5e-07, and blanks."""
        text, decimals = " ".join(numbers), [0]
        if "e" in text:
            parts = [number.partition("e") for number in numbers]
            text = " ".join([mantissa for mantissa, _, _ in parts])
            decimals += [len(part.partition(".")[2]) - int(power or 0) for part, _, power in parts]
        else:
            shapes = set(text.translate(_AS_ZEROS).split())
            decimals += [len(shape.partition(".")[2]) for shape in shapes]
        if figures := text.replace(".", "").split():
            digits = max(map(len, map(str.lstrip, figures, repeat("+-0"))))
            before = self.result or Precision(decimals=0, digits=0)
            self.result = Precision(
                decimals=max(before.decimals, min(max(decimals), MAX_DECIMALS)),
                digits=max(before.digits, digits),
            )


class DecimalCommas:
    """Whether any number in a table has a comma that can only be a decimal mark."""

    seen = False

    def note(self, cells: Sequence[str]) -> None:
        if not self.seen and "," in "".join(cells):
            self.seen = any(_DECIMAL_COMMA.fullmatch(cell) for cell in cells)


class Probability(Reader):
    """All of a table's π columns, or all of its q columns. A comma can only be a decimal mark."""

    def __init__(self, field: str, spelling: Spelling, commas: DecimalCommas) -> None:
        self.precision = PrecisionSeen()
        self._field, self._declared = field, spelling.percent is not None
        self._percent = field in (spelling.percent or ())
        self._missing = _missing_numbers(spelling)
        self._commas, self._surplus_above_one = commas, 0

    def survey(self, cells: Sequence[str]) -> None:
        self._commas.note(cells)
        with suppress(ValueError):  # Reading reports the cell, and then nothing is stored.
            fractions = self._fractions(cells)
            self.precision.note(fractions)
            text = "\n".join(["", *fractions, ""])
            self._surplus_above_one += len(_ABOVE_ONE.findall(text)) - text.count("\n0.")

    def settle(self) -> None:
        if self._surplus_above_one > 0 and not self._declared:
            raise ValueError(
                f'most values are far above 1; add percent = ["{self._field}"] to mapping.toml, '
                "or percent = [] if they are meant as fractions"
            )

    def read(self, cell: str) -> Any:
        return self.read_page([cell])[0]

    def read_page(self, cells: Sequence[str]) -> Sequence[Any]:
        try:
            return _floats(self._fractions(cells))
        except ValueError:
            raise ValueError(_NOT_A_NUMBER) from None

    def _fractions(self, cells: Sequence[str]) -> Sequence[str]:
        if not self._percent and not self._missing and _is_plain(cells):
            return cells
        fractions = {cell: cell and self._fraction(cell) for cell in set(cells)}
        return [fractions[cell] for cell in cells]

    def _fraction(self, cell: str) -> str:
        text = _tidied(cell).replace(",", ".")
        number = _checked(text.removesuffix("%").rstrip())
        if float(number) in self._missing:
            return ""
        if self._percent or text.endswith("%"):
            return str(Decimal(number).scaleb(-2)).lower()
        return number


class Number(Reader):
    """A measurement, in which 1,234 and 1.234 could each be either of two numbers."""

    def __init__(self, spelling: Spelling, commas: DecimalCommas) -> None:
        self._mark, self._commas = spelling.decimal, commas
        self._missing = _missing_numbers(spelling)

    def survey(self, cells: Sequence[str]) -> None:
        self._commas.note(cells)

    def read(self, cell: str) -> Any:
        text = _tidied(cell)
        if grouped := _GROUPED.fullmatch(text):
            separator, ambiguous = grouped["separator"], _AMBIGUOUS.fullmatch(text)
            if ambiguous and not self._mark and self._is_doubtful(separator):
                raise ValueError(_WHICH_MARK)
            if not ambiguous or self._mark not in (None, separator):
                text = text.replace(separator, "")
        value = float(_checked(text.replace(",", ".")))
        return None if value in self._missing else value

    def read_page(self, cells: Sequence[str]) -> Sequence[Any]:
        doubtful = (self._mark == "," or self._is_doubtful(".")) and "." in "".join(cells)
        if _is_plain(cells) and not doubtful and not self._missing:
            return _floats(cells)
        return super().read_page(cells)

    def _is_doubtful(self, mark: str) -> bool:
        """Whether the mark is not the one that the rest of the table has for decimals."""
        return (mark == ",") != self._commas.seen


class Tally(Number):
    """A count or a rank, which has no use for three decimal places."""

    def _is_doubtful(self, mark: str) -> bool:
        return True


class WholeNumber(Tally):
    def read(self, cell: str) -> Any:
        value = super().read(cell)
        if value is not None and not value.is_integer():
            raise ValueError("not a whole number")
        return None if value is None else int(value)

    read_page = Reader.read_page


class OutcomeValue(Number):
    def __init__(self, spelling: Spelling, commas: DecimalCommas, codes: Codes) -> None:
        super().__init__(spelling, commas)
        self._coded = bool(codes.outcome)
        self._codes = Vocabulary(codes.outcome or {"true": 1.0, "false": 0.0})

    def read(self, cell: str) -> Any:
        with suppress(KeyError):
            value = self._codes.find(cell)
            return None if value == "missing" else value
        if not any(map(str.isdigit, cell)):
            raise ValueError(
                "not a number (give its meaning in mapping.toml, in [codes.outcome] or `missing`)"
            )
        return super().read(cell)

    def read_page(self, cells: Sequence[str]) -> Sequence[Any]:
        return Reader.read_page(self, cells) if self._coded else super().read_page(cells)


def _missing_numbers(spelling: Spelling) -> set[float]:
    """With -99 as a missing code, -99.0 is missing too."""
    return {float(code) for code in spelling.missing if _NUMBER.fullmatch(code)}
