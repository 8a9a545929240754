"""A folder of clean CSV exports, as events."""

import csv
from collections import Counter
from decimal import Decimal
from hashlib import sha256
from pathlib import Path

from trial_ledger.admission import Admission
from trial_ledger.design import Design
from trial_ledger.documents import read_toml, validated
from trial_ledger.events import (
    Amendment,
    Assignment,
    Import,
    Opening,
    Outcome,
    Precision,
    SourceFile,
    Update,
)
from trial_ledger.merkle import Tree
from trial_ledger.results import Result
from trial_ledger.store import Ledger


class Imported(Result):
    added: dict[str, int]


def import_folder(path, folder, check_design, timezone, actor):
    def design(name):
        found = validated(Design, read_toml(folder / name), folder / name)
        check_design(found, folder / name)
        files.append(SourceFile(name=name, sha256=sha256((folder / name).read_bytes()).hexdigest()))
        return found

    def precision(rows, prefix):
        cells = [
            Decimal(v).as_tuple() for r in rows for k, v in r.items() if k.split("_")[0] == prefix
        ]
        if not cells:
            return None
        return Precision(
            decimals=max(0, *(-c.exponent for c in cells)), digits=max(len(c.digits) for c in cells)
        )

    files, events = [], []
    opening = Opening(design=design("design.toml"))
    for kind in ("amendments", "updates", "assignments", "outcomes"):
        source = folder / f"{kind}.csv"
        if not source.exists():
            continue
        rows = [
            {k: v for k, v in r.items() if v}
            for r in csv.DictReader(source.read_text().splitlines())
        ]
        files.append(
            SourceFile(
                name=source.name,
                sha256=sha256(source.read_bytes()).hexdigest(),
                rows=len(rows),
                pi=precision(rows, "pi"),
                q=precision(rows, "q"),
            )
        )
        later = []
        for number, row in enumerate(rows, 2):
            where, fields = {"file": source.name, "row": number}, {}
            for key, value in row.items():
                if "_" in key and key.split("_")[0] in ("pi", "q", "n", "sum"):
                    fields.setdefault(key.split("_")[0], {})[key.split("_", 1)[1]] = float(value)
                elif key in ("eligible", "active"):
                    fields[key] = sorted(value.split("|"))
                else:
                    parse = {"order": float, "q": float, "outcome": float, "draws": int}.get(
                        key, str
                    )
                    fields[{"q": "q_assigned", "outcome": "value"}.get(key, key)] = parse(value)
            if kind == "amendments":
                events.append(Amendment(**fields | {"design": design(fields["design"])}, **where))
            elif kind == "updates":
                events.append(Update(**fields, **where))
            elif kind == "outcomes":
                events.append(Outcome(**{"value": None} | fields, **where))
            else:
                value, known_at = fields.pop("value", None), fields.pop("known_at", None)
                events.append(Assignment(**fields, **where))
                if value is not None:
                    later.append(
                        Outcome(
                            participant=row["participant"], value=value, known_at=known_at, **where
                        )
                    )
        events += later
    with Ledger(path, create=True) as ledger, ledger.transaction():
        admission, held, new = Admission(), Counter(), []
        for page in ledger.read(Tree()):
            for event in page:
                admission.note(event)
                held[event.content()] += 1
        for event in events:
            held[event.content()] -= 1
            if held[event.content()] < 0:
                new.append(event)
        if new or not ledger.size:
            new = [opening] * (not ledger.size) + [Import(files=files, timezone=timezone), *new]
        for event in new:
            admission.admit(event)
        ledger.append(new, actor)
    return Imported(added=Counter(event.type for event in new))
