"""Reading a design, and holding it to what its rule needs."""

from pathlib import Path

from trial_ledger.design import Design
from trial_ledger.documents import read_toml, validated
from trial_ledger.errors import InputError
from trial_replay.rules import rule_problem


def check_design(design: Design, name: object) -> None:
    """Refuse an unknown rule, or a key that the rule would ignore. `name` says where it is from."""
    if problem := rule_problem(design):
        raise InputError(f"{name}: {problem}")


def read_design(path: Path | str) -> Design:
    design = validated(Design, read_toml(Path(path)), path)
    check_design(design, path)
    return design
