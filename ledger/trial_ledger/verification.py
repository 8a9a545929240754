"""Whether a ledger agrees with its own hashes, and with checkpoints that were kept elsewhere."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from pydantic import Field

from trial_ledger.checkpoints import Checkpoint, origin_of, read_checkpoint
from trial_ledger.errors import InputError, IntegrityError
from trial_ledger.events import Opening
from trial_ledger.files import write_new
from trial_ledger.keys import read_private_key, read_public_key
from trial_ledger.merkle import Tree
from trial_ledger.progress import report_progress
from trial_ledger.results import Result
from trial_ledger.store import Ledger


class Verification(Result):
    """Whether a ledger matches its hashes and checkpoints, and if not, where it fails."""

    ok: bool
    status: Literal["anchored", "self-consistent", "failed"]
    self_consistent: bool = Field(
        description="Whether every event matches the ledger's own hashes."
    )
    events: int
    root: str | None = Field(description="The Merkle root in hexadecimal, if self-consistent.")
    anchored_through: int | None = Field(description="The last event that a checkpoint confirms.")
    first_bad_event: int | None = Field(
        description="A checkpoint faults a range of events, and then this is the first of them."
    )
    problem: str | None


class SignedCheckpoint(Result):
    """A checkpoint of a ledger's first `events` events."""

    origin: str
    events: int
    root: str
    text: str = Field(description="The signed note, to be kept by someone else.")


def verify(
    ledger: Path | str, checkpoints: Sequence[Path] = (), public_key: Path | None = None
) -> Verification:
    """Check a ledger against its hashes and any checkpoints, and return the result, good or bad.

    InputError is only for files that cannot be read at all.
    """
    tree, root, anchored, fault = Tree(), None, None, None
    with Ledger(ledger) as store:
        size = store.size
        try:
            _read_through(store, tree, size)
            root = tree.root().hex()
            # One at a time, so that those before a failure still count.
            for each in _confirmed(store, size, _read_all(checkpoints, public_key)):
                anchored = each
        except IntegrityError as error:
            fault = error
    return Verification(
        ok=fault is None,
        status="failed" if fault else "anchored" if anchored else "self-consistent",
        self_consistent=root is not None,
        events=size,
        root=root,
        anchored_through=anchored,
        first_bad_event=(fault.seq or None) if fault else None,
        problem=fault.problem if fault else None,
    )


def anchor(
    ledger: Ledger, size: int, checkpoints: Sequence[Path], public_key: Path | None
) -> int | None:
    """Return how many of the first `size` events, already verified, the checkpoints confirm.

    Raises IntegrityError if any checkpoint disagrees with the ledger, even beyond `size`.
    """
    confirmed = list(_confirmed(ledger, size, _read_all(checkpoints, public_key)))
    return min(confirmed[-1], size) if confirmed else None


def checkpoint(ledger: Path | str, key: Path | str, output: Path | None = None) -> SignedCheckpoint:
    """Verify the whole ledger, then sign its size and root. `output` must be a new file."""
    signer, tree = read_private_key(Path(key)), Tree()
    with Ledger(ledger) as store:
        _read_through(store, tree, store.size)
        origin = origin_of(store.stored_tree(1).root())
    text = Checkpoint(origin, tree.size, tree.root()).signed_with(signer)
    if output:
        write_new(output, text)
    return SignedCheckpoint(origin=origin, events=tree.size, root=tree.root().hex(), text=text)


def _read_through(ledger: Ledger, tree: Tree, last: int) -> None:
    for page in ledger.read(tree, last):
        for event in page:
            if (type(event) is Opening) != (event.seq == 1):
                raise IntegrityError(event.seq, "a ledger must open with its design, and only once")
        report_progress("Verifying events", tree.size, last)


def _read_all(paths: Sequence[Path], public_key: Path | None) -> list[tuple[Path, Checkpoint]]:
    if bool(paths) != bool(public_key):
        raise InputError("give --checkpoint and --public-key together: each needs the other")
    if public_key is None:
        return []
    key = read_public_key(Path(public_key))
    found = [(path, read_checkpoint(Path(path), key)) for path in paths]
    return sorted(found, key=lambda pair: pair[1].size)


def _confirmed(
    ledger: Ledger, verified: int, checkpoints: list[tuple[Path, Checkpoint]]
) -> Iterator[int]:
    """The size of each checkpoint that holds, smallest first."""
    sound, size = 1, ledger.size
    for path, claim in checkpoints:
        if claim.origin != origin_of(ledger.stored_tree(1).root()):
            problem = f"checkpoint {path} is of another ledger, or this one was rewritten from here"
            raise IntegrityError(1, problem)
        if claim.size > size:
            raise IntegrityError(
                size + 1,
                f"checkpoint {path} covers {claim.size} events and the ledger has {size}: "
                "events were removed, from the end or before it",
            )
        if claim.size > verified:
            _read_through(ledger, ledger.stored_tree(verified), claim.size)
            verified = claim.size
        if ledger.stored_tree(claim.size).root() != claim.root:
            first = min(sound + 1, claim.size)
            which = f"one or more of events {first} to {claim.size}" if first < claim.size else "it"
            raise IntegrityError(first, f"{which} changed after checkpoint {path} was signed")
        sound = claim.size
        yield sound
