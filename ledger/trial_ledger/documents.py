"""Reading the small TOML files that people write: designs, mappings and scenarios."""

import tomllib
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, GetPydanticSchema, ValidationError
from pydantic_core import core_schema

from trial_ledger.errors import InputError, described

MAX_DOCUMENT_BYTES = 1_000_000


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


def decoded(content: bytes, name: str) -> str:
    """The text of a file, in whatever encoding it was saved."""
    from charset_normalizer import from_bytes

    text = from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if text is None:
        raise InputError(f"{name}: this is not text in UTF-8, UTF-16 or Windows-1252")
    return str(text)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_DOCUMENT_BYTES + 1)
        if len(content) > MAX_DOCUMENT_BYTES:
            raise InputError(f"{path}: larger than the limit of {MAX_DOCUMENT_BYTES:,} bytes")
        return tomllib.loads(decoded(content, str(path)))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"{path}: not valid TOML: {error}") from error
    except RecursionError as error:
        raise InputError(f"{path}: values are nested too deeply; three levels suffice") from error


def validated(model: type[Document], content: object, name: object) -> Document:
    try:
        return model.model_validate(content)
    except ValidationError as error:
        raise InputError(f"{name}: {described(error)}") from error
