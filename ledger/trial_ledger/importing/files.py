"""Finding a folder's files, and taking the copy of each that is both hashed and read."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import sha256
from io import TextIOWrapper
from pathlib import Path, PurePath
from tempfile import TemporaryFile
from typing import IO

from trial_ledger.documents import NOT_TEXT, encoding_of
from trial_ledger.errors import InputError, shown
from trial_ledger.importing.names import folded, nearest, squashed

MAX_FILE_BYTES = 4_000_000_000
MAX_LINE_BYTES = 1_000_000
TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
TABLE_SUFFIXES = (*TEXT_SUFFIXES, ".xlsx", ".xpt", ".json")
_OTHER_SUFFIXES = (".xls", ".xlsm", ".ods", ".tab", ".ndjson", ".jsonl", ".sas7bdat", ".parquet")
TABLE_LIKE_SUFFIXES = TABLE_SUFFIXES + _OTHER_SUFFIXES


@dataclass
class Source:
    """A private copy of a file: an export that is rewritten meanwhile cannot slip past its hash."""

    name: str
    copy: IO[bytes]
    size: int = 0
    sha256: str = ""
    sample: bytes = b""
    """The first block that can tell encodings apart."""
    has_long_line: bool = False

    @contextmanager
    def text(self) -> Iterator[IO[str]]:
        self.copy.seek(0)
        text = TextIOWrapper(self.copy, encoding_of(self.sample))
        try:
            yield text
        except UnicodeError as error:
            raise InputError(f"{self.name}: {NOT_TEXT}") from error
        finally:
            if not self.copy.closed:
                text.detach()

    def require_lines(self) -> None:
        if self.has_long_line:
            raise InputError(f"{self.name}: a line is over the limit of {MAX_LINE_BYTES:,} bytes")


@contextmanager
def copied(stream: IO[bytes], name: str) -> Iterator[Source]:
    with TemporaryFile() as copy:
        source, digest = Source(name, copy), sha256()
        while block := stream.read(MAX_LINE_BYTES):
            if len(block) == MAX_LINE_BYTES and b"\n" not in block and b"\r" not in block:
                source.has_long_line = True
            block += stream.readline(1000)  # Rather not end within a character.
            source.size += copy.write(block)
            _check_size(source.size, name)
            digest.update(block)
            if not source.sample or (source.sample.isascii() and not block.isascii()):
                source.sample = block
        source.sha256 = digest.hexdigest()
        yield source


@contextmanager
def copied_file(path: Path, name: str) -> Iterator[Source]:
    try:
        _check_size(path.stat().st_size, name)
        stream = path.open("rb")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    with stream, copied(stream, name) as source:
        yield source


def _check_size(size: int, name: str) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(f"{name}: larger than the limit of {MAX_FILE_BYTES:,} bytes")


class Folder:
    """Finds files whatever their letter case, and remembers which were asked for."""

    def __init__(self, path: Path) -> None:
        if not path.is_dir():
            raise InputError(f"{path}: no such folder; give the one that holds design.toml")
        self.path = path
        self.unread = sorted(
            file.name
            for file in path.iterdir()
            if file.is_file() and not file.name.startswith((".", "~$"))
        )
        self._names = list(self.unread)

    def ignore(self, names: list[str]) -> None:
        spellings = {folded(name) for name in names}
        self._names = [name for name in self._names if folded(name) not in spellings]

    def find(self, *wanted: str) -> str | None:
        """The name of the one file that goes by any of these."""
        spellings = {folded(name) for name in wanted}
        found = [name for name in self._names if folded(name) in spellings]
        if len(found) > 1:
            raise InputError(f"{self.path} holds {' and '.join(found)}: keep one, or map one")
        self.unread = [name for name in self.unread if name not in found]
        return found[0] if found else None

    def require(self, name: str) -> str:
        """The name of a file that must be there, perhaps in a subfolder."""
        inside = not PurePath(name).anchor and ".." not in PurePath(name).parts
        if inside and "\0" not in name and (self.path / name).is_file():
            self.unread = [other for other in self.unread if other != name]
            return name
        if found := self.find(name):
            return found
        raise InputError(f"{self.path} has no file {shown(name)}; it holds {shown(self._names)}")

    def unread_tables(self) -> list[str]:
        return [name for name in self.unread if name.lower().endswith(TABLE_LIKE_SUFFIXES)]

    def near_misses(self, stem: str, suffixes: tuple[str, ...]) -> list[str]:
        """Unread files that look meant to have this name: outcome.csv, Outcomes (2).xlsx."""
        return [
            name
            for name in self.unread
            if name in self._names and any(suffix in name.lower() for suffix in suffixes)
            if stem.removesuffix("s") in squashed(name) or nearest(name.split(".")[0], [stem])
        ]
