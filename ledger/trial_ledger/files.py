"""Reading small files, and writing new ones whole and durably, never over another."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from trial_ledger.errors import InputError, file_errors

PRIVATE = 0o600
MAX_DOCUMENT_BYTES = 1_000_000
MAX_KEY_FILE_BYTES = 100_000


def refuse_existing(path: Path) -> None:
    """Raise InputError if anything is at `path`."""
    if os.path.lexists(path):
        raise InputError(f"{path}: already exists, and will not be overwritten")


@contextmanager
def creating_atomically(path: Path) -> Iterator[Path]:
    """Yield a place to build a new file or folder, and move it to `path` once it is whole on disk."""
    refuse_existing(path)
    with file_errors(path), TemporaryDirectory(prefix=".draft-", dir=path.parent) as private_folder:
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


def _sync(path: Path) -> None:
    if path.is_dir() and os.name != "posix":
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_new(path: Path, text: str, *, secret: bool = False) -> None:
    """Write a file that does not exist yet. Only its owner can read a `secret` one."""
    with creating_atomically(path) as draft:
        draft.write_bytes(text.encode())
        if secret:
            draft.chmod(PRIVATE)


def read_document(path: Path, limit: int = MAX_DOCUMENT_BYTES, kind: str = "") -> bytes:
    """Return a small file's bytes. If it has over `limit`, raise InputError: it is not a `kind`."""
    with file_errors(path), path.open("rb") as file:
        content = file.read(limit + 1)
    if len(content) > limit:
        problem = f"not {kind}: it is over" if kind else "larger than the limit of"
        raise InputError(f"{path}: {problem} {limit:,} bytes")
    return content


def read_key_file(path: Path, kind: str) -> str:
    """Return the text of a key, seed or checkpoint. No error quotes it, since it may be secret."""
    content = read_document(path, MAX_KEY_FILE_BYTES, kind)
    return content.decode("utf-8-sig", "replace").replace("\r\n", "\n")
