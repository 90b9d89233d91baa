"""How a trace says that a function must be compiled: TF's `_XlaMustCompile` attribute and JAX's `jit` equation."""

import re

from .frameworks import jax, tf

ATTRIBUTE = "_XlaMustCompile"


def must_compile(proto):
    """Whether a `FunctionDef` or `NodeDef` carries the attribute, and it is true."""
    # Indexing a missing key would insert it, and the `AttrValue` that comes back is always truthy.
    return ATTRIBUTE in proto.attr and proto.attr[ATTRIBUTE].b


def library(graph_def):
    """A graph's functions by name. Their order means nothing: the first can be a branch of a `cond`."""
    return {function.signature.name: function for function in graph_def.library.function}


def calls(graph_def):
    """Each node of a graph that calls a function, with that function."""
    functions = library(graph_def)
    return [(node, functions[node.attr["f"].func.name]) for node in graph_def.node if "PartitionedCall" in node.op]


def name_of(function_def):
    """`__inference_f_12` is `f`, `__forward_f_34` is `forward_f`, and `__inference___backward_f_5_6` `backward_f`."""
    words = re.findall("[a-zA-Z][a-zA-Z0-9]*", function_def.signature.name)
    return "_".join(word for word in words if word != "inference")


def graph_of(function, *args):
    """The graph of a plain `tf.function` that does nothing but call `function`."""
    outer = tf.function(lambda *tensors: function(*tensors), autograph=False)
    return outer.get_concrete_function(*args).graph.as_graph_def()


def compiled_calls(backend, function, *args):
    """The names of the functions that `function(*args)` calls under the compiler, in order."""
    if backend.name == "tf":
        found = calls(graph_of(function, *args))
        return [name_of(callee) for node, callee in found if must_compile(node) and must_compile(callee)]
    # A new lambda, since JAX would answer for a function that it has seen from its cache.
    jaxpr = jax.make_jaxpr(lambda *arrays: function(*arrays))(*args)
    return [equation.params["name"] for equation in jaxpr.eqns if equation.primitive.name == "jit"]
