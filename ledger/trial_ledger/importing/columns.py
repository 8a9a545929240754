"""Which reader reads which column, in the terms of one trial."""

from collections.abc import Iterable

from trial_ledger.admission import Admission
from trial_ledger.errors import InputError, shown
from trial_ledger.importing.cells import Arms, Choice, Reader, StopReason, Text
from trial_ledger.importing.dates import Time
from trial_ledger.importing.mapping import Codes, Spelling
from trial_ledger.importing.names import Vocabulary
from trial_ledger.importing.numbers import (
    DecimalCommas,
    Number,
    OutcomeValue,
    Probability,
    Tally,
    WholeNumber,
)
from trial_ledger.times import TIME_COLUMNS


class Terms:
    """A trial's arms, strata and outcomes, and the codes that an export has for them."""

    def __init__(self, trial: Admission, codes: Codes) -> None:
        self.arms = _vocabulary("arm", trial.arms, codes.arm)
        self.strata = _vocabulary("stratum", trial.strata, codes.stratum)
        self._codes = codes

    def readers(self, fields: Iterable[str], spelling: Spelling) -> dict[str, Reader]:
        """For one table, whose columns share what they learn about its decimal mark."""
        commas = DecimalCommas()
        return {field: self._reader(field, spelling, commas) for field in fields}

    def _reader(self, field: str, spelling: Spelling, commas: DecimalCommas) -> Reader:
        match field:
            case "arm":
                return Choice("arm", self.arms)
            case "stratum":
                return Choice("stratum", self.strata)
            case "eligible" | "active":
                return Arms("arm", self.arms)
            case "pi" | "q":
                return Probability(field, spelling, commas)
            case "outcome":
                return OutcomeValue(spelling, commas, self._codes)
            case "stopped":
                return StopReason(self._codes.stopped)
            case "sum":
                return Number(spelling, commas)
            case "order" | "n":
                return Tally(spelling, commas)
            case "draws":
                return WholeNumber(spelling, commas)
        return Time(spelling.date_format) if field in TIME_COLUMNS else Text()

    def blanks(self, field: str, spelling: Spelling) -> set[str]:
        """The missing codes of a column. None can hide an id, an arm or a stratum."""
        if field == "participant":
            return set()
        if field in ("arm", "eligible", "active", "stratum"):
            return set(spelling.missing) - {*self.arms.meanings, *self.strata.meanings}
        if field == "stopped":
            return set(spelling.missing) - set(self._codes.stopped)
        return set(spelling.missing)


def _vocabulary(what: str, names: Iterable[str], codes: dict[str, str]) -> Vocabulary[str]:
    own = {name: name for name in names}
    for code, name in codes.items():
        if name not in own:
            key = f"the mapping's codes.{what}.{code} = {shown(name)}"
            raise InputError(
                f"{key}: your code goes on the left, and one of {list(own)} on the right"
            )
    return Vocabulary(own | codes)
