"""The JSON Schema of the results file, from the dataclasses that it is written from."""

import json
from typing import Any

import msgspec

from jitconform.reports.results_file import FORMAT, NON_FINITE, RunRecord

_IDENTITY = ("id", "nodeid", "suite", "case", "check", "variant", "framework", "device", "dtype", "known")
"""What every result has had from the first."""


def schema() -> str:
    generated = json.dumps(msgspec.json.schema(RunRecord)["$defs"])
    definitions = json.loads(generated.replace('{"type": "number"', '{"$ref": "#/$defs/number"'))
    definitions["number"] = {"anyOf": [{"type": "number"}, {"enum": list(NON_FINITE.values())}]}
    definitions["Result"]["required"] += _IDENTITY
    root = definitions.pop("RunRecord")
    document = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A jitconform results file",
        "description": "reference/results.md describes each field. A later release may add fields.",
        "type": "object",
        "required": ["format", *root["required"]],
        "properties": {"format": {"const": FORMAT}, **root["properties"]},
        # Without the docstrings, which are written for readers of the code.
        "$defs": {name: {k: v for k, v in each.items() if k != "description"} for name, each in definitions.items()},
    }
    return _laid_out(document, levels=4) + "\n"


def _laid_out(value: Any, levels: int, indent: str = "") -> str:
    """`value` as JSON, with a line for each key down to a depth of `levels`."""
    if not isinstance(value, dict) or not levels:
        return json.dumps(value)
    inner = indent + "  "
    lines = (f"{inner}{json.dumps(key)}: {_laid_out(each, levels - 1, inner)}" for key, each in value.items())
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
