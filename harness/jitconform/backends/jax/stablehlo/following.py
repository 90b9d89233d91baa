"""Interpreting a StableHLO module on a call's values: its calls, loops, branches and general reductions."""

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from jitconform.backends import compositions as c
from jitconform.backends.jax.stablehlo.operations import KNOWN_OPERANDS, OPERATIONS, is_plain_reduction
from jitconform.backends.jax.stablehlo.reading import Block, Operation, functions_of
from jitconform.oracle.importing import Importer, Unmapped
from jitconform.oracle.noting import MOST_STEPS, Unimportable
from jitconform.program.namespace import Value

Equation = Callable[[Any, list[Any]], Sequence[Any]]
"""A function that imports one equation of a jaxpr, given its operands."""
Scope = ChainMap[int, Value]


def follow(
    xp: Importer,
    equation: Equation,
    serialised: bytes,
    platforms: Sequence[str],
    platform: str,
    operands: Sequence[Value],
) -> list[Value]:
    """Return the module's results. Raise `Unmapped` if it has an op with no translation.

    The module was exported for `platforms`, and runs on `platform`, which is "cpu" or "gpu".
    """
    functions, around = functions_of(serialised), xp.place
    # A module for several platforms takes the index of the current platform as its first argument.
    matches = [at for at, name in enumerate(platforms) if name.lower() == ("cuda" if platform == "gpu" else "cpu")]
    first = [xp.asarray(at) for at in matches[:1] if len(platforms) > 1]
    if xp.options.by_kernels or len(functions["main"].arguments) != len(first) + len(operands):
        raise Unmapped
    try:
        return _Module(xp, equation, functions).run(functions["main"], [*first, *operands], ChainMap())
    finally:
        xp.move_to(around)


class _Module:
    def __init__(self, xp: Importer, equation: Equation, functions: Mapping[str, Block]) -> None:
        self._xp, self._equation, self._functions = xp, equation, functions
        self._constants: dict[Operation, Value] = {}

    def run(self, block: Block, operands: Sequence[Value], outside: Scope) -> list[Value]:
        xp, values = self._xp, outside.new_child(dict(zip(block.arguments, operands, strict=True)))
        around = xp.place
        for op in block.operations:
            if xp.options.with_places:
                xp.move_to(op.place.inside(around), op.name)
            results = self._operation(op, [values[number] for number in op.operands], values)
            values.update(zip(op.results, results, strict=True))
            for number in block.finished[op]:
                del values[number]
        xp.move_to(around)
        return [values[number] for number in block.returned]

    def _operation(self, op: Operation, operands: list[Value], scope: Scope) -> list[Value]:
        xp = self._xp
        if op.name == "constant":
            if op not in self._constants:
                self._constants[op] = xp.asarray(op.attributes["value"])
            return [self._constants[op]]
        if op.name == "reduce" and not is_plain_reduction(op):
            return self._reduce(op, operands, scope)
        if op.name in OPERATIONS:
            return self._translated(op, operands)
        if callee := op.text("callee") or op.text("decomposition"):
            return self.run(self._functions[callee.lstrip("@").strip('"')], operands, ChainMap())
        if op.name == "case":
            index = int(xp.known(operands[0]))
            return self.run(op.regions[index if 0 <= index < len(op.regions) else -1], [], scope)
        if op.name == "while":
            return self._while(op, operands, scope)
        if op.name == "shape_assertion":
            return []
        raise Unmapped

    def _while(self, op: Operation, carry: list[Value], scope: Scope) -> list[Value]:
        for _ in range(MOST_STEPS):
            if not self._xp.known(self.run(op.regions[0], carry, scope)[0]):
                return carry
            carry = self.run(op.regions[1], carry, scope)
        raise Unimportable("a loop ran past the limit of iterations")

    def _reduce(self, op: Operation, operands: list[Value], scope: Scope) -> list[Value]:
        """Reduce with any region, such as that of `argmax`, by combining neighbours until one element is left."""
        xp, count, axes = self._xp, len(op.results), op.numbers("dimensions")
        shape = operands[0].shape
        kept = [axis for axis in range(len(shape)) if axis not in axes]
        sizes = [prod(shape[axis] for axis in axes), *(shape[axis] for axis in kept)]
        rows = [
            xp.concat([xp.broadcast_to(start, (1, *sizes[1:])), xp.reshape(c.permuted(xp, x, [*axes, *kept]), sizes)])
            for x, start in zip(operands[:count], operands[count:], strict=True)
        ]
        while even := len(rows[0]) // 2 * 2:
            pairs = self.run(op.regions[0], [x[first:even:2] for first in (0, 1) for x in rows], scope)
            rows = [xp.concat([pair, x[even:]]) for pair, x in zip(pairs, rows, strict=True)]
        return [x[0] for x in rows]

    def _translated(self, op: Operation, operands: list[Value]) -> list[Value]:
        xp, first = self._xp, KNOWN_OPERANDS.get(op.name, len(operands))
        arrays, known = operands[:first], [xp.known(x) for x in operands[first:]]
        key = (*(x.shape for x in arrays), *(x.tobytes() for x in known))
        if key not in op.traces:
            # With `jit` disabled the jaxpr has no calls, and with 64 bits enabled each array keeps its dtype.
            with jax.disable_jit(), jax.enable_x64(True), jax.numpy_rank_promotion("allow"):
                traced = jax.make_jaxpr(lambda *traced: OPERATIONS[op.name](op, *traced, *known))
                op.traces[key] = traced(*(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in arrays))
        closed = op.traces[key]
        given = [*(xp.asarray(np.asarray(each)) for each in closed.consts), *arrays]
        values = dict(zip((*closed.jaxpr.constvars, *closed.jaxpr.invars), given, strict=True))

        def read(variables: Sequence[Any]) -> list[Value]:
            return [xp.asarray(v.val, v.aval.dtype) if isinstance(v, Literal) else values[v] for v in variables]

        for equation in closed.jaxpr.eqns:
            values.update(zip(equation.outvars, self._equation(equation, read(equation.invars)), strict=True))
        return [c.cast(xp, x, dtype) for x, dtype in zip(read(closed.jaxpr.outvars), op.dtypes, strict=True)]
