"""What a traced graph says about its function."""

import re
from typing import Any

import tensorflow as tf

from jitconform.backends.protocol import Survey

RANDOM_OP = re.compile(
    r"(?!.*Get(KeyCounter|Alg))(Stateless|Stateful)?(Parameterized)?"
    r"(Random|Uniform|StandardNormal|TruncatedNormal|Multinomial|Shuffle$)"
)


def why_not_compiled(concrete: Any) -> str | None:
    if tf.config.functions_run_eagerly():
        return "tf.config.run_functions_eagerly is on"
    # Indexing a missing key would insert it, and the AttrValue that comes back is always truthy.
    attributes = concrete.function_def.attr
    if "_XlaMustCompile" not in attributes:
        return "the function has no _XlaMustCompile attribute"
    return None if attributes["_XlaMustCompile"].b else "the function's _XlaMustCompile attribute is false"


def survey(concrete: Any) -> Survey:
    graph = concrete.graph.as_graph_def()
    ops = {node.op for nodes in (graph.node, *(f.node_def for f in graph.library.function)) for node in nodes}
    variables: dict[str, Any] = {}
    for variable in concrete.variables:
        name = variable.name.removesuffix(":0")
        variables[f"{name}#{len(variables)}" if name in variables else name] = variable
    return Survey(
        variables,
        trainable=tuple(name for name, v in variables.items() if v.trainable and v.dtype.is_floating),
        draws_random=any(map(RANDOM_OP.match, ops)),
        stops_gradient="StopGradient" in ops,
        selects=bool(ops & {"Select", "SelectV2", "Maximum", "Minimum"}),
        ops=frozenset(ops),
    )
