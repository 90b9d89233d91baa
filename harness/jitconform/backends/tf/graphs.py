"""Reading facts about a function from its traced graph."""

import re
from typing import Any

import tensorflow as tf

from jitconform.backends.protocol import TraceInfo
from jitconform.backends.tf import resources

_OWN_DERIVATIVES = {"Case", "IdentityN", "If", "StatelessCase", "StatelessIf", "StatelessWhile", "While"}
"""The ops of branches, loops and custom gradients. `tf.custom_gradient` leaves an IdentityN in the graph."""
_ASK = "; to check it under XLA anyway, pass jit_compile=True"

RANDOM_OP = re.compile(
    r"(?!.*(GetKeyCounter|GetAlg|Grad))(Stateless|Stateful)?(Parameterized)?"
    r"(Random|Uniform|StandardNormal|TruncatedNormal|Multinomial|Shuffle$)"
)


def must_compile(concrete: Any) -> bool:
    attributes = concrete.function_def.attr
    return "_XlaMustCompile" in attributes and bool(attributes["_XlaMustCompile"].b)


def why_not_compiled(concrete: Any) -> str | None:
    if tf.config.functions_run_eagerly():
        return "tf.config.run_functions_eagerly is on"
    # Indexing a missing key would insert it, and the AttrValue that comes back is always truthy.
    attributes = concrete.function_def.attr
    if "_XlaMustCompile" not in attributes:
        return "the function has no _XlaMustCompile attribute" + _ASK
    return None if attributes["_XlaMustCompile"].b else "the function's _XlaMustCompile attribute is false" + _ASK


def trace_info(concrete: Any) -> TraceInfo:
    ops = {node.op for node in _nodes(concrete)}
    variables: dict[str, Any] = {}
    for variable in resources.variables_of(concrete):
        name = variable.name.removesuffix(":0")
        variables[f"{name}#{len(variables)}" if name in variables else name] = variable
    has_generator_op = any(op.startswith("Stateful") and RANDOM_OP.match(op) for op in ops)
    return TraceInfo(
        True,
        variables,
        writes_variables=any(map(resources.WRITES.match, ops)),
        generators=frozenset(name for name, each in variables.items() if has_generator_op and each.dtype == tf.int64),
        unrestorable=tuple(what for what, op in resources.IRREVERSIBLE_OPS.items() if any(map(op.match, ops))),
        draws_random=any(map(RANDOM_OP.match, ops)),
        has_random_state=any(RANDOM_OP.match(op) and not op.startswith("Stateless") for op in ops),
        stops_gradient="StopGradient" in ops,
        has_own_derivatives=bool(ops & _OWN_DERIVATIVES),
        ops=frozenset(ops),
    )


def contents(concrete: Any) -> list[object]:
    """Return a trace's ops and the bytes of its constants, sorted because functions get new names at each trace."""
    nodes = [
        (node.op, node.attr["value"].SerializeToString() if node.op == "Const" else b"") for node in _nodes(concrete)
    ]
    captured = [tensor for tensor in concrete.captured_inputs if tensor.dtype.is_numeric]
    return [sorted(nodes), *(tensor.numpy().tobytes() for tensor in captured)]


def _nodes(concrete: Any) -> list[Any]:
    graph = concrete.graph.as_graph_def()
    return [node for nodes in (graph.node, *(f.node_def for f in graph.library.function)) for node in nodes]
