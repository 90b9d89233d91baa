"""The JSON Schema of the results file, from the dataclasses that it is written from."""

import json
from typing import Any

import msgspec

from jitconform.reports.results_file import FORMAT, NON_FINITE, RunRecord

from . import fields

_IDENTITY = ("id", "nodeid", "suite", "case", "check", "variant", "framework", "device", "dtype", "known")
"""The fields that every result has had since the first release."""


def schema() -> str:
    generated = json.dumps(msgspec.json.schema(RunRecord)["$defs"])
    definitions = json.loads(generated.replace('{"type": "number"', '{"$ref": "#/$defs/number"'))
    for kind in fields.types_in(RunRecord):
        _describe(kind, definitions)
    definitions["number"] = {"anyOf": [{"type": "number"}, {"enum": list(NON_FINITE.values())}]}
    definitions["Result"]["required"] += _IDENTITY
    root = definitions.pop("RunRecord")
    document = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A jitconform results file",
        "description": "reference/results.md introduces the format. A later release may add fields.",
        "type": "object",
        "required": ["format", *root["required"]],
        "properties": {"format": {"const": FORMAT}, **root["properties"]},
        "$defs": definitions,
    }
    return _laid_out(document, levels=4) + "\n"


def _describe(kind: type, definitions: dict[str, Any]) -> None:
    """Copy the docstrings of `kind` and of its fields or values into its definition."""
    texts = fields.descriptions(kind)
    # Two classes share the title KnownFault, so the fields have to match too.
    (definition,) = (
        each
        for each in definitions.values()
        if each["title"] == kind.__name__ and set(each.get("properties") or each["enum"]) == set(texts)
    )
    definition.pop("description", None)
    lines = [fields.summary(kind)]
    for name, text in texts.items():
        if text and "enum" in definition:
            lines.append(f"`{name}`: {text}")
        elif text:
            definition["properties"][name]["description"] = text
    if any(lines):
        definition["description"] = " ".join(lines).strip()


def _laid_out(value: Any, levels: int, indent: str = "") -> str:
    """Return `value` as JSON, with a line for each key down to a depth of `levels`."""
    if not isinstance(value, dict) or not levels:
        return json.dumps(value)
    inner = indent + "  "
    lines = (f"{inner}{json.dumps(key)}: {_laid_out(each, levels - 1, inner)}" for key, each in value.items())
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
