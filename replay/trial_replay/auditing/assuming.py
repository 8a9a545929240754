"""Auditing as if the design declared a [records] key that it lacks."""

from collections.abc import Mapping
from dataclasses import replace

from trial_ledger.design import Records
from trial_ledger.documents import validated
from trial_ledger.errors import InputError, shown
from trial_replay.history.trial import Trial

Assumed = Mapping[str, object]
"""Values by key, like {"records.draws": 5000}. The "records." may be left out."""


def assumed_records(assume: Assumed) -> Records:
    """The keys as a [records] table. Raises InputError for any other key, or an impossible value."""
    table: dict[str, object] = {}
    for key, value in assume.items():
        name, _, part = key.removeprefix("records.").partition(".")
        if name not in Records.model_fields:
            keys = ", ".join(f"records.{each}" for each in Records.model_fields)
            raise InputError(f"--assume {shown(key)}: only these keys can be assumed: {keys}")
        parts = table.get(name)
        table[name] = {**(parts if isinstance(parts, dict) else {}), part: value} if part else value
    return validated(Records, table, "--assume")


def assumed_settings(records: Records) -> list[str]:
    """Each assumed key as `--assume` takes it, like "records.draws=5000"."""
    settings = []
    for key, value in records.model_dump(exclude_none=True).items():
        parts = {f".{k}": v for k, v in value.items()} if isinstance(value, dict) else {"": value}
        settings += [f"records.{key}{part}={each}" for part, each in parts.items()]
    return settings


def assuming(trial: Trial, assumed: Records) -> Trial:
    """The trial with the keys added to each design that lacks them. Raises InputError if none does."""
    given = {key: value for key, value in vars(assumed).items() if value is not None}
    for key in given:
        stated = [getattr(each.design.records, key) for each in trial.versions]
        if None not in stated:
            raise InputError(
                f"--assume records.{key}: the design declares {key} = {shown(stated[-1])}, and only "
                "a key that it lacks can be assumed"
            )
    if not given:
        return trial
    versions = []
    for event in trial.versions:
        lacking = {k: v for k, v in given.items() if getattr(event.design.records, k) is None}
        records = event.design.records.model_copy(update=lacking)
        design = event.design.model_copy(update={"records": records})
        versions.append(event.model_copy(update={"design": design}))
    earlier = [assuming(each, assumed) for each in trial.earlier_versions]
    return replace(trial, versions=versions, earlier_versions=earlier)
