"""The errors a user can cause or meet. Anything else that escapes is a bug."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError
from pydantic_core import ErrorDetails


class InputError(Exception):
    """Bad usage or unreadable input. The message says where, and nothing was written."""


class IntegrityError(InputError):
    """The events do not match their hashes, or a checkpoint. `seq` is 0 if no event is at fault."""

    def __init__(self, seq: int, problem: str) -> None:
        super().__init__(
            f"the ledger does not verify at event {seq}: {problem}" if seq else problem
        )
        self.seq = seq
        self.problem = problem


@contextmanager
def file_errors(path: object) -> Iterator[None]:
    """Turn an OSError into an InputError that names the file."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def shown(value: object) -> str:
    """Return a user's value, quoted and cut short for a message."""
    text = repr(value)
    return text if len(text) <= 80 else text[:77] + "..."


def complaint(item: ErrorDetails) -> str:
    """Return one of pydantic's error messages, tidied for a user."""
    problem = item["msg"].removeprefix("Value error, ")
    if item["type"].endswith("_than_equal"):  # Pydantic spells out every digit of 1e50.
        return re.sub(r"\d{16,}", lambda bound: f"{float(bound[0]):g}", problem)
    return problem


def described(error: ValidationError) -> str:
    """Return all of pydantic's errors, each as `key = value: problem`."""
    lines = []
    for item in error.errors(include_url=False):
        # Union members are tagged "<like this>", which is no key of the user's.
        key = ".".join(str(part) for part in item["loc"] if not str(part).startswith("<"))
        problem = complaint(item)
        if item["type"] == "missing":
            lines.append(f"{key} is required")
        elif item["type"] == "extra_forbidden":
            lines.append(f"{key} = {shown(item['input'])}: unknown key")
        else:
            lines.append(f"{key} = {shown(item['input'])}: {problem}" if key else problem)
    return "; ".join(lines)
