"""Importing `XlaCallModule`, the op that jax2tf makes, through its StableHLO module."""

from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any

from jitconform.backends.tf.calls import platform_of
from jitconform.backends.tf.importing.nodes import Node
from jitconform.model.installed import why_missing
from jitconform.oracle.importing import Unmapped
from jitconform.program.namespace import Value

if TYPE_CHECKING:
    from jitconform.backends.tf.importing.interpreter import Interpreter


def call_module(interpreter: "Interpreter", node: Node, operands: list[Any]) -> Sequence[Any]:
    """Interpret the module, which needs JAX. Without JAX, or if an op has no translation, run TensorFlow's kernel."""
    xp = interpreter.xp
    if not why_missing("jax") and all(isinstance(x, Value) for x in operands):
        platform, platforms = platform_of(interpreter._device), [name.decode() for name in node["platforms"]]
        equation = import_module("jitconform.backends.jax.importing.interpreter").Interpreter(xp, platform).equation
        follow = import_module("jitconform.backends.jax.stablehlo.following").follow
        with suppress(Unmapped):
            return list(follow(xp, equation, node.op.get_attr("module"), platforms, platform, operands))
    return interpreter._borrowed(node, operands)
