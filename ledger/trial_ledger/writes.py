"""Where each write to a ledger ends. Only there was the ledger ever in a complete state."""

from contextlib import suppress
from itertools import chain, pairwise

from trial_ledger.errors import InputError, IntegrityError
from trial_ledger.events import Event, Import
from trial_ledger.merkle import Tree
from trial_ledger.store import Ledger


def require_end_of_write(ledger: Ledger, seq: int) -> None:
    """Raise InputError, naming the nearest that are, unless `seq` is the last event of a write."""
    last = ledger.size
    if not 1 <= seq <= last:
        raise InputError(f"{ledger.path}: there is no event {seq}; the last is {last}")
    if seq == last or not _is_inside_write(ledger, seq):
        return
    before, after = 0, last
    for event, following in pairwise(chain.from_iterable(ledger.read(Tree(), last))):
        if not _continues(event, following):
            if event.seq > seq:
                after = event.seq
                break
            before = event.seq
    nearest = (
        f"The nearest that would do are {before} and {after}"
        if before
        else f"The first that would do is {after}"
    )
    raise InputError(
        f"--as-of {seq}: {ledger.path} never stood there, since events {before + 1} to {after} "
        f"were stored together. {nearest}"
    )


def _is_inside_write(ledger: Ledger, seq: int) -> bool:
    with suppress(IntegrityError):  # A ledger can still be read up to a damaged event.
        return _continues(*chain.from_iterable(ledger.read(ledger.stored_tree(seq - 1), seq + 1)))
    return False


def _continues(event: Event, following: Event) -> bool:
    """Whether two neighbours were stored together. Format 1 shows it only by their times."""
    if following.file is not None or following.continues:
        return True
    is_later_import = type(following) is Import and event.seq > 1
    return following.v == 1 and following.recorded_at == event.recorded_at and not is_later_import
