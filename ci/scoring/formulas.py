"""The ledger's gradient faults that are wrong formulas, each inside a native function of a user."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import jax.scipy.special as special
import numpy as np
import tensorflow as tf

import jitconform as jc
from jitconform.ledger import by_op
from jitconform.model.result import Result

X = np.float32([0.0, 1.5, 0.0, 0.7])
Y = np.float32([2.0, 0.5, 3.0, 1.25])
Z = np.complex64([-1.5 + 0.5j, 0.7 - 1.1j, -0.4 - 0.9j, 2 + 1j])
W = np.complex64([0.5 + 2j, 1.5 - 0.3j, 1 + 1j, 0.8 - 0.6j])
IMAGE = np.random.default_rng(0).normal(size=(1, 4, 4, 1)).astype(np.float32)
MATRIX = np.random.default_rng(0).normal(size=(3, 3)).astype(np.float32)
LABELS = np.float32([[0.2, 0.3, 0.5]] * 3)
TWICE = "reverse-reverse"


@dataclass(frozen=True)
class Fault:
    framework: str
    function: object
    args: tuple
    mode: str = "reverse"
    fixed_in: tuple[int, ...] | None = None
    """The JAX release that ends this example, if the rest of its entry outlives it."""


FAULTS = {
    "tf-slope-masked-at-zero": Fault("tf", lambda x, y: tf.sin(tf.math.xdivy(x, y)), (X, Y)),
    "tf-slope-of-xlogy-masked-at-zero": Fault("tf", lambda x, y: tf.reduce_sum(tf.math.xlogy(x, y)), (X, Y)),
    "tf-complex-slope-is-not-conjugated": Fault("tf", lambda z, w: tf.math.xdivy(z, w) * 2, (Z, W)),
    "tf-complex-product-gradients-lack-a-conjugate": Fault("tf", lambda z: tf.math.cumprod(z + 1), (Z,)),
    "tf-weighted-cross-entropy-has-no-slope-at-zero": Fault(
        "tf",
        lambda w: tf.nn.weighted_cross_entropy_with_logits(LABELS, MATRIX @ w, 2.0),
        (np.zeros((3, 3), np.float32),),
    ),
    "tf-resize-has-zero-tangents": Fault("tf", lambda a: tf.image.resize(a * a, (6, 6)), (IMAGE,), "forward"),
    "tf-cross-entropy-lacks-a-mixed-derivative": Fault(
        "tf", lambda p, x: tf.nn.softmax_cross_entropy_with_logits(tf.nn.softmax(p), x), (MATRIX.T, MATRIX), TWICE
    ),
    "tf-roll-gradient-negates-the-least-shift": Fault("tf", lambda x: tf.roll(x * x, -(2**31), 0), (MATRIX,)),
    "jax-complex-sign-has-no-slope": Fault("jax", lambda z: jnp.sign(z) + z, (Z,)),
    "jax-complex-acosh-slope-has-the-wrong-sign": Fault("jax", lambda z: jnp.arccosh(2 * z), (Z,)),
    "jax-hypot-curvature-at-a-tie": Fault("jax", lambda x, y: jnp.hypot(x, y) + x, (Y, Y.copy()), TWICE),
    "jax-boxcox-slope-cancels": Fault("jax", lambda y, p: special.boxcox(y, p) * 3, (Y, X)),
    "jax-ldexp-has-no-slope-at-zero": Fault("jax", lambda x: jnp.sin(jnp.ldexp(x, 3)), (X,)),
    "jax-bessel-slopes-near-zero": Fault("jax", lambda x: jnp.log(special.i0(x)), (X,), fixed_in=(0, 11, 2)),
    "jax-betaln-slope-of-small-operands": Fault("jax", lambda a, b: special.betaln(a / 1e5, b / 1e5), (Y, Y + 1)),
    "jax-betaln-second-slope-at-a-tie": Fault("jax", lambda a, b: special.betaln(a, b), (Y, Y.copy()), TWICE),
    "jax-spence-slope-is-nan": Fault("jax", lambda y: special.spence(y + 0.1), (Y,)),
}


def applies(name: str) -> bool:
    """Whether the installed release has the fault."""
    entries = {fault.entry.name: fault.entry for faults in by_op.built_in().values() for fault in faults}
    is_fixed = (fixed_in := FAULTS[name].fixed_in) and jax.__version_info__ >= fixed_in
    return not is_fixed and FAULTS[name].framework not in entries[name].out_of_range


def score(name: str) -> tuple[Result, bool, bool]:
    """The result, whether it names the function's line, and whether it names the entry or the one it is a part of."""
    fault = FAULTS[name]
    report = jc.check(**{fault.framework: fault.function}, args=fault.args, checks="gradients", gradients=fault.mode)
    (result,), line = report.results, f"formulas.py:{fault.function.__code__.co_firstlineno}"
    entries = {each.entry.name: each.entry for faults in by_op.built_in().values() for each in faults}
    named = {known.name for known in result.explained_by}
    return result, line in str(report), bool(named & {name, entries[name].part_of})
