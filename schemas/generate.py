"""Writes the JSON Schemas in this folder from the pydantic models. Run it after changing one."""

import json
from pathlib import Path

from trial_ledger.design import Design
from trial_ledger.events import EVENT
from trial_ledger.importing.mapping import Mapping
from trial_ledger.importing.summary import ImportResult
from trial_ledger.verification import Verification
from trial_replay.auditing.result import Audit
from trial_replay.counterfactual.result import WhatIf
from trial_replay.explaining import Calculation, Explanation
from trial_replay.inference.result import Estimates
from trial_replay.live.results import Assigned
from trial_replay.replaying.table import DecisionTable
from trial_replay.rules import RULES
from trial_replay.simulation.result import Simulation
from trial_replay.simulation.scenario import Scenario

FOLDER = Path(__file__).parent
DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
INPUTS = {"design": Design, "mapping": Mapping, "scenario": Scenario}
RESULTS = {
    "assign": Assigned,
    "audit": Audit,
    "calc": Calculation,
    "estimate": Estimates,
    "explain": Explanation,
    "import": ImportResult,
    "replay": DecisionTable,
    "simulate": Simulation,
    "verify": Verification,
    "whatif": WhatIf,
}


def with_rules(schema):
    """The design model leaves the rules open, and the engine closes the list."""
    if allocation := schema.get("$defs", {}).get("Allocation"):
        own_keys = {key: value for rule in RULES.values() for key, value in rule.keys.items()}
        allocation["additionalProperties"] = False
        allocation["properties"]["rule"]["enum"] = list(RULES)
        for key, default in own_keys.items():
            allocation["properties"][key] = {
                "type": "number",
                "exclusiveMinimum": 0,
                "default": default,
            }
    return schema


def event_schema():
    schema = EVENT.json_schema()
    for reference in schema["discriminator"]["mapping"].values():
        schema["$defs"][reference.rpartition("/")[2]]["required"].insert(0, "type")
    return schema


def schema_files():
    schemas = {"event": event_schema()}
    schemas |= {name: model.model_json_schema() for name, model in INPUTS.items()}
    schemas |= {
        f"{name}-result": model.model_json_schema(mode="serialization")
        for name, model in RESULTS.items()
    }
    return {
        f"{name}.json": json.dumps(DIALECT | with_rules(schema), indent=1, ensure_ascii=False)
        + "\n"
        for name, schema in schemas.items()
    }


if __name__ == "__main__":
    for name, text in schema_files().items():
        (FOLDER / name).write_text(text, encoding="utf-8")
