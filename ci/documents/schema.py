"""The JSON Schema of the results file, from the dataclasses that it is written from."""

import json
from collections.abc import Mapping
from dataclasses import is_dataclass
from enum import StrEnum
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

from jitconform.model.result import Result
from jitconform.reports import codec
from jitconform.reports.results_file import FORMAT, RunRecord

_SIMPLE = {str: "string", int: "integer", bool: "boolean"}
_IDENTITY = ("id", "nodeid", "suite", "case", "check", "variant", "framework", "device", "dtype", "known")
"""What every result has had from the first."""


def schema() -> str:
    definitions: dict[str, Any] = {"number": {"anyOf": [{"type": "number"}, {"enum": codec.NON_FINITE}]}}
    _described(RunRecord, definitions)
    root = definitions.pop(RunRecord.__name__)
    definitions[Result.__name__]["required"] += _IDENTITY
    document = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A jitconform results file",
        "description": "results.md describes each field. A later release may add fields.",
        "type": "object",
        "required": ["format", *root["required"]],
        "properties": {"format": {"const": FORMAT}, **root["properties"]},
        "$defs": definitions,
    }
    return _laid_out(document, levels=4) + "\n"


def _described(kind: Any, definitions: dict[str, Any]) -> dict[str, Any]:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is UnionType:
        return {"anyOf": [_described(parts[0], definitions), {"type": "null"}]}
    if origin is tuple:
        return {"type": "array", "items": _described(parts[0], definitions)}
    if origin is Mapping:
        return {"type": "object", "additionalProperties": _described(parts[1], definitions)}
    if is_dataclass(kind):
        properties = {name: _described(hint, definitions) for name, hint in get_type_hints(kind).items()}
        definitions[kind.__name__] = {"type": "object", "required": codec.required(kind), "properties": properties}
        return {"$ref": f"#/$defs/{kind.__name__}"}
    if issubclass(kind, StrEnum):
        return {"enum": list(kind)}
    return {"$ref": "#/$defs/number"} if kind is float else {"type": _SIMPLE[kind]}


def _laid_out(value: Any, levels: int, indent: str = "") -> str:
    """A line for each field."""
    if not isinstance(value, dict) or not levels:
        return json.dumps(value)
    inner = indent + "  "
    lines = (f"{inner}{json.dumps(key)}: {_laid_out(each, levels - 1, inner)}" for key, each in value.items())
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
