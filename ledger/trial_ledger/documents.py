"""Reading and validating documents: TOML designs, mappings and scenarios, and JSON."""

import re
import tomllib
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO, TextIOWrapper
from pathlib import Path
from typing import IO, Any, TypeVar

from jiter import from_json
from pydantic import BaseModel, ConfigDict, GetPydanticSchema, ValidationError
from pydantic_core import core_schema

from trial_ledger.errors import InputError, described
from trial_ledger.files import read_document

ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
SAMPLE_BYTES = 100_000_000
_NOT_TEXT = "this is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8"
_TOO_DEEP = "values are nested too deeply; four levels suffice"
_DEEP_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){32}""")


class Strict(BaseModel):
    """A record that refuses unknown keys, silent conversions, NaN and infinity."""

    model_config = ConfigDict(
        extra="forbid", strict=True, allow_inf_nan=False, frozen=True, defer_build=True
    )


Document = TypeVar("Document", bound=BaseModel)


def expecting(choices: str) -> GetPydanticSchema:
    """Return an annotation that gives a union one error message, not one for each member."""
    return GetPydanticSchema(
        lambda source, handler: core_schema.custom_error_schema(
            handler(source), "choices", custom_error_message=f"expected {choices}"
        )
    )


@contextmanager
def open_text(stream: IO[bytes], name: object) -> Iterator[IO[str]]:
    """Yield a stream as text, from its start, in the encoding that chardet finds. It stays open."""
    from chardet import detect

    stream.seek(0)
    guess = detect(
        stream.read(SAMPLE_BYTES + 1), include_encodings=ENCODINGS, max_bytes=SAMPLE_BYTES
    )
    stream.seek(0)
    # chardet names no encoding for a fixed-width export that is padded with NULs.
    text = TextIOWrapper(stream, guess["encoding"] or "utf-8")
    try:
        yield text
    except UnicodeError as error:
        raise InputError(f"{name}: {_NOT_TEXT}") from error
    finally:
        if not stream.closed:
            text.detach()


def decoded(content: bytes, name: object) -> str:
    """Return a small file's text, the same whichever system saved it. `name` is for errors."""
    with open_text(BytesIO(content), name) as text:
        return unicodedata.normalize("NFC", text.read())


def parse_json(content: bytes) -> Any:
    """Return the value, or raise ValueError. A repeated key is refused, since parsers disagree on it."""
    return from_json(content, catch_duplicate_keys=True, cache_mode="keys")


def parse_toml(text: str, name: object) -> dict[str, Any]:
    """Return the tables of a TOML text, or raise an InputError that starts with `name`."""
    # The parser's time and memory grow with the square of a dotted key's length.
    if _DEEP_KEY.search(text):
        raise InputError(f"{name}: {_TOO_DEEP}")
    try:
        return tomllib.loads(text)
    except ValueError as error:
        raise InputError(f"{name}: not valid TOML: {error}") from error
    except RecursionError as error:
        raise InputError(f"{name}: {_TOO_DEEP}") from error


def read_toml(path: Path) -> dict[str, Any]:
    """Return the tables of a TOML file, or raise InputError."""
    return parse_toml(decoded(read_document(path), path), path)


def validated(model: type[Document], content: object, name: object) -> Document:
    """Return the content as a `model`, or raise an InputError that starts with `name`."""
    try:
        return model.model_validate(content)
    except ValidationError as error:
        raise InputError(f"{name}: {described(error)}") from error
