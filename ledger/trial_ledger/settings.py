"""How two designs differ."""

from collections.abc import Iterator
from typing import Any

from trial_ledger.design import Design


def differences(before: Design, after: Design) -> dict[str, tuple[Any, Any]]:
    """The old and new value of each setting that differs, by keys like `allocation.gamma`."""
    old, new = (dict(_flattened(design.model_dump())) for design in (before, after))
    return {key: (old.get(key), new.get(key)) for key in old | new if old.get(key) != new.get(key)}


def _flattened(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
