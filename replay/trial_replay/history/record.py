"""The π and q that were written down, and how exactly: a decision's own, or else its update's."""

from dataclasses import dataclass
from typing import Literal, TypeGuard

import numpy as np

from trial_ledger.design import Decimals, Records
from trial_ledger.events import Precision
from trial_replay.arrays import Bools, Columns, Floats, Ints, any_arm
from trial_replay.history.trial import NONE, Origins, Trial
from trial_replay.history.viewpoints import Viewpoints

Quantity = Literal["pi", "q"]
FEWEST_DECIMALS = 2
EXACT, UNDECLARED = 0, -1
"""In place of a number of draws."""


@dataclass(frozen=True)
class Written(Columns):
    """Recorded probabilities, NaN where there is none, and how they were rounded."""

    value: Floats
    by_decimals: Floats
    """Half a unit in the last decimal place."""
    by_digits: Floats
    """Half a unit in the last significant digit, for a value from 0.1 to 1."""

    @property
    def present(self) -> Bools:
        return any_arm(~np.isnan(self.value))

    @property
    def rounding(self) -> Floats:
        """How far each cell may be from the number that was used."""
        if not (self.by_digits > self.by_decimals).any():
            return np.broadcast_to(self.by_decimals[:, None], self.value.shape)
        size = np.clip(np.nan_to_num(np.abs(self.value)), 1e-300, 1)
        by_digits = self.by_digits[:, None] * 10 ** (np.floor(np.log10(size)) + 1)
        return np.asarray(np.maximum(self.by_decimals[:, None], by_digits))


@dataclass(frozen=True)
class Record(Columns):
    pi: Written
    q: Written
    draws: Ints
    """How many draws π was estimated from; or EXACT, or UNDECLARED."""
    own: Bools
    """Whether the row has any number of its own."""


def record_of_updates(trial: Trial, views: Viewpoints) -> Record:
    updates = trial.updates
    pi = _written(trial, "pi", updates.pi, updates.origin, views.version)
    q = _written(trial, "q", updates.q, updates.origin, views.version)
    draws = np.where(updates.draws > 0, updates.draws, _draws(trial, updates.origin, views.version))
    return Record(pi, q, draws, pi.present | q.present)


def record_of_decisions(
    trial: Trial, views: Viewpoints, of_updates: Record, update_views: Viewpoints
) -> Record:
    decisions, place = trial.decisions, np.arange(trial.size)
    cells = decisions.q
    if not np.isnan(decisions.q_assigned).all():
        cells, assigned = np.array(cells), cells[place, decisions.arm]
        cells[place, decisions.arm] = np.where(np.isnan(assigned), decisions.q_assigned, assigned)
    pi = _written(trial, "pi", decisions.pi, decisions.origin, views.version)
    q = _written(trial, "q", cells, decisions.origin, views.version)
    draws, own = _draws(trial, decisions.origin, views.version), pi.present | q.present
    if not (under := views.update != NONE).any():
        return Record(pi, q, draws, own)
    draws = np.where(
        under & (trial.updates.draws[views.update] > 0), of_updates.draws[views.update], draws
    )
    open_to_all = ~any_arm(update_views.active[views.update] & views.active & ~views.eligible)
    renormalised = np.array([policy.renormalises for policy in trial.policies])[views.version]
    inherits = under & (open_to_all | renormalised)
    # An amendment since the update may have given a decision its own q, from another π.
    amended = q.present & (update_views.version[views.update] != views.version)
    pi = _either(inherits & ~pi.present & ~amended, of_updates.pi[views.update], pi)
    inherited = _restricted(of_updates.q[views.update], views.eligible, ~open_to_all)
    return Record(pi, _either(inherits & ~q.present, inherited, q), draws, own)


def _either(choice: Bools, chosen: Written, other: Written) -> Written:
    return Written(
        np.where(choice[:, None], chosen.value, other.value),
        np.where(choice, chosen.by_decimals, other.by_decimals),
        np.where(choice, chosen.by_digits, other.by_digits),
    )


def _restricted(q: Written, eligible: Bools, rows: Bools) -> Written:
    """q among the eligible arms alone, in the chosen rows. Dividing magnifies its rounding."""
    if not rows.any():
        return q
    kept = np.where(eligible, q.value, 0.0)
    total = kept.sum(-1)
    total[~(total > 0)] = np.nan
    magnified = np.nan_to_num(eligible.sum(-1) / total)
    rounding = np.maximum(q.by_decimals, q.by_digits) * magnified
    return _either(rows, Written(kept / total[:, None], rounding, np.zeros(len(total))), q)


def declared_decimals(records: Records, quantity: Quantity) -> int | None:
    decimals = records.decimals
    return getattr(decimals, quantity) if isinstance(decimals, Decimals) else decimals


def _written(
    trial: Trial, quantity: Quantity, cells: Floats, origin: Origins, version: Ints
) -> Written:
    """Rounding is as the design declares, or else as the file wrote it. The ledger's own has none."""
    found = [getattr(source.file, quantity) for source in trial.sources] + [None]
    decimals = np.array([max(each.decimals, FEWEST_DECIMALS) if each else np.inf for each in found])
    digits = np.array([each.digits if _counts_digits(each) else np.inf for each in found])
    designs = [each.design for each in trial.versions]
    declared = np.array([declared_decimals(design.records, quantity) or 0 for design in designs])
    is_declared = (declared > 0)[version] & _foreign(trial, origin)
    return Written(
        cells,
        np.where(
            is_declared, (0.5 * 10.0**-declared)[version], (0.5 * 10**-decimals)[origin.source]
        ),
        np.where(is_declared, 0.0, (0.5 * 10**-digits)[origin.source]),
    )


def _counts_digits(precision: Precision | None) -> TypeGuard[Precision]:
    """Whether a file was written to so many digits, and not just happens to hold short numbers."""
    if precision is None:
        return False
    return precision.digits > 3 or (precision.digits == 3 and precision.decimals > 4)


def _draws(trial: Trial, origin: Origins, version: Ints) -> Ints:
    stated = [each.design.records.draws for each in trial.versions]
    draws = [UNDECLARED if each is None else EXACT if each == "exact" else each for each in stated]
    return np.where(_foreign(trial, origin), np.array(draws)[version], EXACT)


def _foreign(trial: Trial, origin: Origins) -> Bools:
    """Rows that another system computed."""
    return np.asarray((origin.source != NONE) | (trial.commitment is None))
