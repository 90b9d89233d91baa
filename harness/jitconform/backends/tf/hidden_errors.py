"""Finding the error that an eager run would have reached, had it not stopped at an op that has no eager kernel.

XLA drops failed assertions and bad indices. Such an error must not go unseen because, say, an NCHW convolution stops
the eager run first. So the graph is run op by op, with the importer's mapping in place of each missing kernel.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from jitconform.backends.tf import calls, private
from jitconform.backends.tf.importing.interpreter import Interpreter, Library
from jitconform.backends.tf.importing.nodes import Node, Schedule
from jitconform.model.dtypes import Array
from jitconform.model.run import Phase, Raised
from jitconform.oracle.arithmetic import Arithmetic
from jitconform.oracle.importing import Importer, ImportOptions, Unmapped
from jitconform.oracle.noting import Unimportable

_MAY_RAISE = ("CheckNumerics", "EnsureShape", "ResourceGather", "ResourceScatter")
"""The prefixes of the ops that the interpreter would carry out itself, without their kernels' checks."""


def hidden_error(concrete: Any, arrays: Sequence[Array]) -> Raised | None:
    """Return the first error that a kernel raises on these arrays, or None if none does as far as the graph can run."""
    xp = Importer(Arithmetic(), np.random.default_rng(0), ImportOptions(by_kernels=True, eager_draws=True))
    interpreter = _PastMissingKernels(xp, _EveryOp(concrete.graph), lambda function, node, kernel: kernel(), "CPU:0")
    with private.eager_mode():
        captured = [
            x if x.dtype in (tf.resource, tf.variant) else np.asarray(x.numpy()) for x in concrete.captured_inputs
        ]
    try:
        interpreter.call("", list(map(interpreter.imported, (*arrays, *captured))))
    except Unimportable as reason:
        return _raised_by_a_kernel(reason)
    return None


class _EveryOp(Library):
    """A library that prunes nothing, since eager execution also runs ops that no result needs, such as assertions."""

    def _scheduled(self, graph: Any) -> Schedule:
        return Schedule.of(graph.get_operations(), graph.outputs, {x.name for x in graph.inputs}, prunes=False)


class _PastMissingKernels(Interpreter):
    def node(self, node: Node, operands: list[Any]) -> Sequence[Any]:
        try:
            if node.type.startswith(_MAY_RAISE):
                return self._borrowed(node, self._with_variables(node, operands))
            return super().node(node, operands)
        except Unimportable as reason:
            if not ((raised := _raised_by_a_kernel(reason)) and raised.missing_op):
                raise
            try:
                return self._mapped(node, operands)
            except Unmapped:
                raise reason from reason.__cause__


def _raised_by_a_kernel(reason: BaseException) -> Raised | None:
    while reason.__cause__ and not isinstance(reason, tf.errors.OpError):
        reason = reason.__cause__
    return calls.raised(reason, Phase.RUN) if isinstance(reason, tf.errors.OpError) else None
