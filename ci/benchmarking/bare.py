"""The baseline: a loop that compiles and runs each cell's one call on its inputs, and checks nothing."""

import pickle
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from jitconform.backends.protocol import call_op
from jitconform.model import dtypes
from jitconform.ops import CATALOGUE, WITH_CALCULUS
from jitconform.ops.op import Composed

_XP = SimpleNamespace(**{name: op.reference for name, op in WITH_CALCULUS.items()} | vars(np))
"""What a composed reference is written in: NumPy, and the references of the ops that it lacks."""


def prepare(names: list[str], file: Path) -> None:
    """Draw the inputs beforehand, so that drawing them counts against the harness."""
    from jitconform.api.declarations import catalogue
    from jitconform.model.depth import Depth

    cells = {cell.name: cell for case in catalogue().cases("ops", Depth.DEFAULT) for cell in case.cells(("cpu",))}
    calls = []
    for cell in (cells[name] for name in names):
        op = CATALOGUE[cell.case.name]
        with np.errstate(all="ignore"):
            arrays = list(cell.case.arguments.draw(cell.dtype, 0).arrays)
        # A case puts a condition behind the data.
        shift = 0 if op.arity is None else op.data.start or 0
        defaults = {p.name: p.default for p in list(op.signature.parameters.values())[op.arity or 1 :]}
        options = {**defaults, **op.samples[0].options}
        calls.append((op.name, cell.framework, arrays[-shift:] + arrays[:-shift], options))
    file.write_bytes(pickle.dumps(calls))


def run(file: Path, *, references: bool) -> None:
    import jax
    import tensorflow as tf

    def in_tf(op, arrays, options):
        function = tf.function(lambda *xs: call_op(op, "tf", tf, xs, options), jit_compile=True, autograph=False)
        return [result.numpy() for result in tf.nest.flatten(function(*map(tf.constant, arrays)))]

    def in_jax(op, arrays, options):
        with jax.enable_x64(any(dtypes.is_64_bit(array.dtype) for array in arrays)):
            function = jax.jit(lambda *xs: call_op(op, "jax", jax, xs, options))
            return [np.asarray(result) for result in jax.tree.leaves(function(*arrays))]

    for name, framework, arrays, options in pickle.loads(file.read_bytes()):
        {"tf": in_tf, "jax": in_jax}[framework](CATALOGUE[name], arrays, options)
        if references:
            _reference(CATALOGUE[name], arrays, options)


@np.errstate(all="ignore")
def _reference(op, arrays, options):
    tested = arrays[op.data][0].dtype
    if not isinstance(op.reference, Composed):
        return op.evaluate([dtypes.widen(array, extended=tested == np.float64) for array in arrays], options, tested)
    return op.apply(partial(op.reference.function, _XP), [dtypes.widen(array) for array in arrays], options)


if __name__ == "__main__":
    run(Path(sys.argv[1]), references="--references" in sys.argv)
