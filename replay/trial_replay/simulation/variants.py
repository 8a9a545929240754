"""Designs to compare: files or models, and changes to their keys."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from trial_ledger.design import Allocation, Design
from trial_ledger.documents import validated
from trial_ledger.errors import InputError, shown
from trial_replay.designs import compile_design, read_design
from trial_replay.designs.settings import LIST_KEYS, parse_values, put
from trial_replay.mechanisms import MECHANISMS
from trial_replay.rules import RULES

MAX_VARIANTS = 100

DesignSources = Design | Path | str | Sequence[Design | Path | str]
Changes = Mapping[str, Any]
"""Dotted keys and their values. A list sweeps its values, and None removes the key."""


def variants(
    sources: DesignSources, changes: Changes | None, default: Sequence[Design] = ()
) -> list[tuple[str, list[Design]]]:
    """Return each design under every combination of `changes`, as its name and its versions.

    A source has one version. With no sources, the versions in `default` are changed together.
    """
    bases = [(name, [design]) for name, design in _named(sources)]
    if default and not bases:
        bases = [("", list(default))]
    values = {
        key: each if isinstance(each, list) else [each] for key, each in (changes or {}).items()
    }
    count = len(bases) * math.prod(map(len, values.values()))
    if not 1 <= count <= MAX_VARIANTS:
        raise InputError(f"that makes {count:,} designs; compare 1 to {MAX_VARIANTS} at a time")
    found = []
    for (base, versions), *chosen in product(bases, *values.values()):
        settings = dict(zip(values, chosen, strict=True))
        words = [
            f"{key.rpartition('.')[2]}={'none' if value is None else value}"
            for key, value in settings.items()
        ]
        name = " ".join([base, *words]).strip() or "unchanged"
        found.append((name, [_changed(design, settings, name) for design in versions]))
    return found


def _named(sources: DesignSources) -> list[tuple[str, Design]]:
    """Return each design with its name: a file's stem, unless two stems are alike."""
    sources = [sources] if isinstance(sources, Design | Path | str) else sources
    stems = [Path(each).stem for each in sources if not isinstance(each, Design)]
    named = []
    for source in sources:
        if isinstance(source, Design):
            compile_design(source, source.trial)
            named.append((source.trial, source))
        else:
            stem = Path(source).stem
            named.append((stem if stems.count(stem) == 1 else str(source), read_design(source)))
    return named


def _changed(design: Design, settings: Changes, name: str) -> Design:
    if not settings:
        return design
    content = design.model_dump(exclude_unset=True)
    if rule := RULES.get(str(settings.get("allocation.rule"))):
        # A new rule leaves behind the old one's keys.
        unused = (design.allocation.model_extra or {}).keys() - rule.model_fields.keys()
        for key in unused | (set() if rule.takes_gamma else {"gamma"}):
            content["allocation"].pop(key, None)
    if mechanism := MECHANISMS.get(str(settings.get("mechanism.kind"))):
        kept = {"burn_in", *mechanism.model_fields} - (set() if mechanism.restricts else {"within"})
        content["mechanism"] = {k: v for k, v in content.get("mechanism", {}).items() if k in kept}
    for key, value in settings.items():
        if key in Allocation.model_fields:
            raise InputError(f"{shown(key)}: name its table too, as in allocation.{key}")
        put(content, key, value)
    result = validated(Design, content, name)
    compile_design(result, name)
    return result


def parse_changes(texts: Iterable[str]) -> dict[str, list[Any]]:
    """Read `key=value` or `key=value,value`. Values are TOML, where words need no quotes."""
    changes: dict[str, list[Any]] = {}
    for text in texts:
        key, _, value = (part.strip() for part in text.partition("="))
        if not key or not value or key in changes:
            example = "give each key once, like allocation.gamma=0.5"
            raise InputError(f"--set {shown(text)}: {example}")
        values = parse_values(value)
        only_a_list = len(values) == 1 and isinstance(values[0], list)
        may_be_a_list = key in LIST_KEYS or key == "updates.when"
        changes[key] = values[0] if only_a_list and not may_be_a_list else values
    return changes
