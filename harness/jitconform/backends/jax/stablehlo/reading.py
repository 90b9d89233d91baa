"""Reading a serialised StableHLO module into plain objects, which outlive the MLIR context that read them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

import ml_dtypes
import numpy as np
from jax.interpreters.mlir import make_ir_context
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from jitconform.backends.jax.jaxprs import JAX
from jitconform.model.dtypes import Array, DType
from jitconform.model.place import Place, among
from jitconform.oracle.importing import Unmapped

_DTYPES: dict[str, Any] = {
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "i1": bool,
    "index": "int64",
    "bf16": ml_dtypes.bfloat16,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E5M2": ml_dtypes.float8_e5m2,
    "complex<f32>": "complex64",
    "complex<f64>": "complex128",
}
_FRAME = re.compile(r'"([^"]+)":(\d+):\d+')
_CONVOLUTION_AXES = (
    "input_batch_dimension input_feature_dimension input_spatial_dimensions",
    "kernel_output_feature_dimension kernel_input_feature_dimension kernel_spatial_dimensions",
    "output_batch_dimension output_feature_dimension output_spatial_dimensions",
)
"""These fields are in the order of `jax.lax.ConvDimensionNumbers`."""


@dataclass(frozen=True, eq=False)
class Operation:
    name: str
    """The op's name without its dialect. A custom call or a composite has the name of what it calls."""
    operands: Sequence[int]
    results: Sequence[int]
    dtypes: Sequence[DType]
    shapes: Sequence[tuple[int, ...]]
    """The results' shapes. A size that is known only at run time is negative."""
    attributes: Mapping[str, Any]
    """Each attribute as an array if it is a dense one, and otherwise as its text."""
    regions: Sequence["Block"]
    location: str
    traces: dict[Any, Any] = field(default_factory=dict)
    """The op's jaxpr for each signature of operands, cached because a loop meets the op in every iteration."""

    @cached_property
    def place(self) -> Place:
        """Return the op's location in the exported function's source."""
        frames = ((file, int(line)) for file, line in _FRAME.findall(self.location))
        return replace(among(frames, JAX), backward="transpose(" in self.location)

    @property
    def uses(self) -> Iterator[int]:
        """Yield the op's operands, and the values that its regions use."""
        yield from self.operands
        for block in self.regions:
            yield from (*block.returned, *(number for op in block.operations for number in op.uses))

    def text(self, name: str) -> str:
        return str(self.attributes.get(name, ""))

    def word(self, name: str) -> str:
        """Return the value of an enumeration, such as `LT`."""
        return self.text(name).rstrip(">").rpartition(" ")[2]

    def numbers(self, name: str, part: str = "") -> tuple[int, ...]:
        """Return the integers of an attribute, or of one named part of it. Return () if it is absent."""
        text = self.text(name)
        if part:
            text = "".join(re.findall(rf"\b{part} = (\[[^]]*]|\d+)", text))
        return tuple(map(int, re.findall(r"(?<!\w)-?\d+", text)))


@dataclass(frozen=True, eq=False)
class Block:
    arguments: Sequence[int]
    operations: Sequence[Operation]
    returned: Sequence[int]

    @cached_property
    def finished(self) -> dict[Operation, list[int]]:
        """Return, for each op, the values defined in this block that nothing needs after that op."""
        local = {*self.arguments, *(number for op in self.operations for number in op.results)} - set(self.returned)
        last = {number: op for op in self.operations for number in op.uses if number in local}
        by_op: dict[Operation, list[int]] = {op: [] for op in self.operations}
        for number, op in last.items():
            by_op[op].append(number)
        return by_op


@lru_cache(maxsize=4)
def functions_of(serialised: bytes) -> dict[str, Block]:
    """Return the module's functions by name. Raise `Unmapped` if it is too new, or has values other than arrays."""
    with make_ir_context() as context:
        try:
            module = stablehlo.deserialize_portable_artifact(context, serialised)
        except (ValueError, ir.MLIRError) as error:
            raise Unmapped from error
        functions = (each.operation for each in module.body.operations if each.operation.name == "func.func")
        return {ir.StringAttr(each.attributes["sym_name"]).value: _block(each.regions[0], {}) for each in functions}


def _block(region: Any, numbers: dict[Any, int]) -> Block:
    (block,) = region.blocks
    arguments = [numbers.setdefault(value, len(numbers)) for value in block.arguments]
    *operations, last = (_operation(each.operation, numbers) for each in block.operations)
    return Block(arguments, operations, last.operands)


def _operation(op: Any, numbers: dict[Any, int]) -> Operation:
    named = (each if isinstance(each, str) else each.name for each in op.attributes)
    name, types = op.name.rpartition(".")[2], [_tensor_type(value.type) for value in op.results]
    if name == "constant" and types[0][0].kind == "c":
        # MLIR's Python bindings raise when they wrap a complex attribute.
        attributes: dict[str, Any] = {"value": _parsed(op.get_asm(use_local_scope=True), *types[0])}
    else:
        attributes = {name: _attribute(op.attributes[name]) for name in named}
    if name in ("custom_call", "composite"):
        name = attributes["call_target_name" if name == "custom_call" else "name"].strip('"')
    return Operation(
        name,
        [numbers[value] for value in op.operands],
        [numbers.setdefault(value, len(numbers)) for value in op.results],
        [dtype for dtype, _ in types],
        [shape for _, shape in types],
        attributes,
        [_block(region, numbers) for region in op.regions],
        str(op.location),
    )


def _tensor_type(given: Any) -> tuple[DType, tuple[int, ...]]:
    if not isinstance(given, ir.RankedTensorType) or str(given.element_type) not in _DTYPES:
        raise Unmapped
    return np.dtype(_DTYPES[str(given.element_type)]), tuple(given.shape)


def _attribute(attribute: Any) -> Any:
    if isinstance(attribute, ir.DenseElementsAttr):
        return _array(attribute)
    if (text := str(attribute)).startswith("#stablehlo.conv<"):
        axes = stablehlo.ConvDimensionNumbers(attribute)
        return [tuple(map(int, np.hstack([getattr(axes, n) for n in names.split()]))) for names in _CONVOLUTION_AXES]
    return text


def _array(attribute: Any) -> Array:
    dtype, shape = _tensor_type(attribute.type)
    if dtype.kind in "biu" or dtype in (np.float32, np.float64):
        return np.array(attribute).astype(dtype).reshape(shape)
    return _parsed(str(attribute), dtype, shape)


def _parsed(printed: str, dtype: DType, shape: tuple[int, ...]) -> Array:
    """Parse an array for which the bindings give no buffer. Its printed form is exact, as hex bytes or as numbers."""
    text = printed.partition("dense<")[2].partition(">")[0]
    if text.startswith('"'):
        return np.frombuffer(bytes.fromhex(text[3:-1]), dtype).reshape(shape)
    part = np.zeros((), dtype).real.dtype if dtype.kind == "c" else dtype
    values = np.array([_number(word, part) for word in re.findall(r"[^][(), ]+", text)], part).view(dtype)
    return np.resize(values, shape)


def _number(word: str, dtype: DType) -> Any:
    return np.array(int(word, 16), f"u{dtype.itemsize}").view(dtype) if word.startswith("0x") else float(word)
