"""Making files that must be whole, must last, and must never replace another."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from trial_ledger.errors import InputError

PRIVATE = 0o600
MAX_SMALL_FILE_BYTES = 100_000


def refuse_existing(path: Path) -> None:
    if os.path.lexists(path):
        raise InputError(f"{path}: already exists, and will not be overwritten")


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """Where to build a new file or folder. It appears at `path` only once it is on disk, whole."""
    refuse_existing(path)
    try:
        with TemporaryDirectory(prefix=".draft-", dir=path.parent) as private_folder:
            draft = Path(private_folder, path.name)
            yield draft
            for part in (*draft.rglob("*"), draft):
                _sync(part)
            # Claiming the name fails if another program took it meanwhile. A folder in use is
            # never replaced anyway.
            if draft.is_file():
                path.touch(PRIVATE, exist_ok=False)
            draft.replace(path)
        _sync(path.parent)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def _sync(path: Path) -> None:
    if path.is_dir() and os.name != "posix":
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_new(path: Path, text: str, *, secret: bool = False) -> None:
    with drafting(path) as draft:
        draft.write_bytes(text.encode())
        if secret:
            draft.chmod(PRIVATE)


def read_small(path: Path, kind: str) -> str:
    """A key, seed or checkpoint. No message quotes it, since it may be a secret."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_SMALL_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    if len(content) > MAX_SMALL_FILE_BYTES:
        raise InputError(f"{path}: not {kind}: it is over {MAX_SMALL_FILE_BYTES:,} bytes")
    return content.decode("utf-8-sig", "replace").replace("\r\n", "\n")
