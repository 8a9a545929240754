"""A checkpoint: a signed statement of a ledger's size and root (c2sp.org/tlog-checkpoint)."""

import re
from base64 import b64decode, b64encode
from dataclasses import dataclass
from pathlib import Path

from trial_ledger.errors import InputError, IntegrityError
from trial_ledger.files import read_key_file
from trial_ledger.keys import PrivateKey, PublicKey

_STATEMENT = re.compile(r"(.+)\n([1-9][0-9]{0,17})\n([A-Za-z0-9+/]{43}=)\n(?:.+\n)*")
_SIGNATURE = re.compile(r"^— (\S+) ([A-Za-z0-9+/]{91}=)$", re.MULTILINE)


class SignatureError(IntegrityError):
    """A checkpoint is not what the key's holder signed. This faults no event, so `seq` is 0."""

    def __init__(self, problem: str) -> None:
        super().__init__(0, problem)
        self.args = (problem,)


@dataclass(frozen=True)
class Checkpoint:
    """Which ledger it is, how many events it had, and their Merkle root."""

    origin: str
    size: int
    root: bytes

    def signed_with(self, key: PrivateKey) -> str:
        """Return the text of the signed note."""
        statement = f"{self.origin}\n{self.size}\n{b64encode(self.root).decode()}\n"
        signature = b64encode(key.public.id + key.sign(statement.encode())).decode()
        return f"{statement}\n— {key.public.name} {signature}\n"


def origin_of(first_leaf: bytes) -> str:
    """Return a ledger's name in checkpoints. Its first event is salted, so this reveals nothing."""
    return f"trial-ledger/{first_leaf.hex()}"


def read_checkpoint(path: Path, key: PublicKey) -> Checkpoint:
    """Return the checkpoint in a file, if `key` signed it. Other signatures are ignored."""
    statement, gap, lines = read_key_file(path, "a checkpoint").rstrip().rpartition("\n\n")
    if not gap:
        raise InputError(f"{path}: not a checkpoint as `trial-ledger checkpoint` prints them")
    statement += "\n"
    named = [b64decode(text) for name, text in _SIGNATURE.findall(lines) if name == key.name]
    signatures = [each.removeprefix(key.id) for each in named if each.startswith(key.id)]
    if not signatures:
        raise SignatureError(f"checkpoint {path} has no signature by this public key")
    if not all(key.verifies(statement.encode(), signature) for signature in signatures):
        raise SignatureError(f"checkpoint {path} does not match its signature")
    if not (found := _STATEMENT.fullmatch(statement)):
        raise InputError(f"{path}: a signed note, but not a checkpoint")
    return Checkpoint(found[1], int(found[2]), b64decode(found[3]))
