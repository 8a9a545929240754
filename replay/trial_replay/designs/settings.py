"""A design's keys as a command line gives them: a dotted key, and values with no need of quotes."""

import tomllib
from typing import Any

from trial_ledger.errors import InputError, shown

LIST_KEYS = {"arms", "strata", "factors"} | {
    f"{table}.{key}" for table in ("mechanism", "mechanism.burn_in") for key in ("sizes", "within")
}
"""The keys whose one value is a list."""


def parse_values(text: str) -> list[Any]:
    """Return the TOML values between commas. A bare word is text, and `none` is None."""
    values = _toml(f"[{text}]")
    if isinstance(values, list):
        return values
    return [_toml(word.strip()) for word in text.strip("[]").split(",")]


def _toml(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {'0' * text.startswith('.')}{text}")["value"]
    except (ValueError, RecursionError):
        return None if text == "none" else text


def as_listed(key: str, value: object) -> object:
    """Return the value, in a list of its own if the key takes a list and it is none."""
    return [value] if key in LIST_KEYS and not isinstance(value, list | tuple) else value


def put(content: dict[str, Any], key: str, value: object) -> None:
    """Set a dotted key in a design's tables, or with None remove it. Raises InputError if it cannot."""
    *tables, leaf = key.split(".")
    for table in tables:
        if content.get(table) is None:
            content[table] = {}
        if not isinstance(content := content[table], dict):
            raise InputError(f"{shown(key)}: {table} is not a table")
    if value is not None:
        content[leaf] = as_listed(key, value)
    elif content.pop(leaf, None) is None:
        raise InputError(f"{shown(key)}: the design has no such key to remove")
