"""In each framework, a doubling that runs eagerly and that the compiler cannot take; and how it is refused."""

from functools import cache

import jitconform as jc

from .frameworks import tf


def unsupported(op, *, runs_eagerly=True):
    """TensorFlow traces an op that XLA has no kernel for, and names it when the first call compiles."""
    match = rf"(?s)Detected unsupported operations.* on XLA_[CG]PU_JIT: .*\b{op}\b"
    return jc.refused("InvalidArgumentError", phase="compile", match=match, runs_eagerly=runs_eagerly)


def no_lowering(primitive, *, runs_eagerly=True):
    match = f"MLIR translation rule for primitive '{primitive}' not found"
    return jc.refused("NotImplementedError", phase="lower", match=match, runs_eagerly=runs_eagerly)


REFUSED = {"tf": unsupported("(AsString|StringToNumber)"), "jax": no_lowering("eager_double")}


def tf_double(x):
    return 2 * tf.strings.to_number(tf.strings.as_string(x))


def jax_double(x):
    return _primitive().bind(x)


@cache
def _primitive():
    from jax.extend.core import Primitive

    primitive = Primitive("eager_double")
    primitive.def_impl(lambda x: 2 * x)
    primitive.def_abstract_eval(lambda x: x)
    return primitive
