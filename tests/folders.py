"""Small trials, written out as the folders that `import` reads."""

import csv
import json
from datetime import datetime, timedelta

from trial_ledger.design import Design


def design_of(arms="AB", outcome=None, top=None, **allocation):
    return {
        "trial": "T",
        "arms": list(arms),
        "outcome": outcome or {"model": "binary", "better": "higher"},
        "allocation": {"rule": "power"} | allocation,
    } | (top or {})


def parsed(*args, **settings):
    return Design.model_validate(design_of(*args, **settings))


def toml(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{json.dumps(k)} = {toml(v)}" for k, v in value.items()) + " }"
    return json.dumps(value)


def write_design(path, design):
    path.write_text("".join(f"{key} = {toml(value)}\n" for key, value in design.items()))
    return path


def write_folder(folder, design, **tables):
    """Each table is a list of rows, or its CSV text. A dict is a further design file."""
    folder.mkdir(exist_ok=True)
    write_design(folder / "design.toml", design)
    for name, rows in tables.items():
        if isinstance(rows, dict):
            write_design(folder / f"{name}.toml", rows)
        elif isinstance(rows, str):
            (folder / f"{name}.csv").write_text("\n".join(rows.split()) + "\n")
        elif rows:
            with (folder / f"{name}.csv").open("w", newline="") as file:
                writer = csv.DictWriter(
                    file, list(dict.fromkeys(key for row in rows for key in row))
                )
                writer.writeheader()
                writer.writerows(rows)
    return folder


def hour(hours):
    return (datetime(2024, 1, 1) + timedelta(hours=hours)).isoformat()
