"""Reading the small TOML files that people write: designs, mappings and scenarios."""

import re
import tomllib
import unicodedata
from io import BytesIO, TextIOWrapper
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, GetPydanticSchema, ValidationError
from pydantic_core import core_schema

from trial_ledger.errors import InputError, described

MAX_DOCUMENT_BYTES = 1_000_000
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
NOT_TEXT = "this is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8"
TOO_DEEP = "values are nested too deeply; four levels suffice"
_DEEP_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){32}""")


class Strict(BaseModel):
    """A record that refuses unknown keys, silent conversions, NaN and infinity."""

    model_config = ConfigDict(
        extra="forbid", strict=True, allow_inf_nan=False, frozen=True, defer_build=True
    )


Document = TypeVar("Document", bound=BaseModel)


def expecting(choices: str) -> GetPydanticSchema:
    """Annotates a union, to give one message in place of a complaint from each member."""
    return GetPydanticSchema(
        lambda source, handler: core_schema.custom_error_schema(
            handler(source), "choices", custom_error_message=f"expected {choices}"
        )
    )


def encoding_of(sample: bytes) -> str:
    from chardet import detect

    guess = detect(sample, include_encodings=ENCODINGS, max_bytes=len(sample) + 1)
    return guess["encoding"] or "utf-8"


def decoded(content: bytes, name: object) -> str:
    """The text of a small file, the same whichever system saved it."""
    try:
        text = TextIOWrapper(BytesIO(content), encoding_of(content)).read()
    except UnicodeError as error:
        raise InputError(f"{name}: {NOT_TEXT}") from error
    return unicodedata.normalize("NFC", text)


def read_document(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_DOCUMENT_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    if len(content) > MAX_DOCUMENT_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_DOCUMENT_BYTES:,} bytes")
    return content


def parse_toml(text: str, name: object) -> dict[str, Any]:
    # The parser's time and memory grow with the square of a dotted key's length.
    if _DEEP_KEY.search(text):
        raise InputError(f"{name}: {TOO_DEEP}")
    try:
        return tomllib.loads(text)
    except ValueError as error:
        raise InputError(f"{name}: not valid TOML: {error}") from error
    except RecursionError as error:
        raise InputError(f"{name}: {TOO_DEEP}") from error


def read_toml(path: Path) -> dict[str, Any]:
    return parse_toml(decoded(read_document(path), path), path)


def validated(model: type[Document], content: object, name: object) -> Document:
    try:
        return model.model_validate(content)
    except ValidationError as error:
        raise InputError(f"{name}: {described(error)}") from error
