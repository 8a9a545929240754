"""Lining up the arms that were given with those of one sequence of a list."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from trial_replay.numerics.arrays import Bools, Ints

FURTHEST = 24
"""How many entries away a skipped, reused or exchanged one is looked for."""
LOOK_AHEAD = 64
"""How many later assignments decide between those explanations."""
FEW_SLIPS, SLIP_SPACING = 3, 10
"""More slips than that, on average closer together than that, are given no explanation."""
MOST_SLIPS = 200
"""After so many in one sequence, the rest is taken not to follow the list at all."""


def slips_from(given: Ints, listed: Ints) -> list[tuple[int, int, str]]:
    """Each place where the arms given leave the list, the entry that was due, and how it seems to."""
    slips = list(_lined_up(given, listed))
    explained = [place for place, entry, _ in slips if entry < len(listed)]
    if len(explained) > FEW_SLIPS and len(explained) * SLIP_SPACING > explained[-1] - explained[0]:
        # Enough slips will line up any two sequences, so they would be invented.
        return list(_differences(given, listed, 0, 0))
    return [slip for slip in slips if slip[1] >= len(listed) or given[slip[0]] != listed[slip[1]]]


def _lined_up(given: Ints, listed: Ints) -> Iterator[tuple[int, int, str]]:
    place = entry = 0
    listed = np.array(listed)

    def matching(place: int, entry: int, arms: Ints, most: int) -> int:
        ours, theirs = given[place : place + most], arms[entry : entry + most]
        differs = ours[: len(theirs)] != theirs[: len(ours)]
        return int(differs.argmax()) if differs.any() else len(differs)

    for _ in range(MOST_SLIPS):
        same = matching(place, entry, listed, len(given))
        place, entry = place + same, entry + same
        if place == len(given) or entry >= len(listed):
            break
        # Each way is the entry to go on from, the list from here on, and its name.
        start = max(entry - FURTHEST, 0)
        near, at = listed[start : entry + FURTHEST + LOOK_AHEAD], entry - start
        ways = [(at, _with(near, {at: given[place]}), "")]
        for step in range(1, FURTHEST + 1):
            if at + step < len(near):
                swapped = _with(near, {at: near[at + step], at + step: near[at]})
                ways.append((at, swapped, ", as if entries had been taken out of order"))
                ways.append((at + step, near, ", as if an entry had been skipped"))
            if step <= at:
                ways.append((at - step, near, ", as if an entry had been used again"))
        at, arms, what = max(ways, key=lambda way: matching(place, way[0], way[1], LOOK_AHEAD))
        yield place, entry, what
        listed[start : start + len(arms)], entry = arms, start + at
    yield from _differences(given, listed, place, entry)


def _differences(
    given: Ints, listed: Ints, place: int, entry: int
) -> Iterator[tuple[int, int, str]]:
    """Where the arms differ from the list, taking one entry each from this place and entry on."""
    for later, due in enumerate(range(entry, entry + len(given) - place), place):
        if due >= len(listed) or given[later] != listed[due]:
            yield later, due, ", which had run out" if due >= len(listed) else ""


def _with(arms: Ints, changes: dict[int, int]) -> Ints:
    changed = arms.copy()
    changed[list(changes)] = list(changes.values())
    return changed


def best_start(given: Ints, listed: Ints) -> int:
    """The first entry from which the list agrees longest with the arms given."""
    starts = np.arange(len(listed))
    for place, arm in enumerate(given[:LOOK_AHEAD].tolist()):
        within = starts[starts + place < len(listed)]
        if not len(agreeing := within[listed[within + place] == arm]):
            break
        starts = agreeing
    return int(starts[0]) if len(starts) else 0


def follows_within_ties(given: Ints, listed: Ints, tie: Ints) -> bool:
    """Whether the arms are the list's, in some order of the decisions that share a `tie`."""
    ours, theirs = (
        arms[np.lexsort((arms, tie[: len(arms)]))] for arms in (given, listed[: len(given)])
    )
    return np.array_equal(ours, theirs)


def follows_past_closed_arms(given: Ints, listed: Ints, eligible: Bools) -> bool:
    """Whether each took the next entry open to them, with those passed over discarded or else kept."""

    def follows(*, keeping: bool) -> bool:
        entries = deque(listed.tolist())
        for arm, is_open in zip(given.tolist(), eligible.tolist(), strict=True):
            passed = []
            while entries and not is_open[entries[0]]:
                passed.append(entries.popleft())
            if not entries or entries.popleft() != arm:
                return False
            entries.extendleft(reversed(passed) if keeping else ())
        return True

    return follows(keeping=False) or follows(keeping=True)
