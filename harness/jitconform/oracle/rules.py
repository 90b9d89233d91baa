"""The rules that leave a result open (unspecified). A difference that a rule explains is `differs`, not a fault."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Rule:
    name: str
    statement: str
    source: str


SUBNORMALS = Rule(
    "subnormals",
    "subnormal inputs and results may be flushed to zero",
    "JAX, The Sharp Bits, on subnormal numbers",
)
REWRITE = Rule(
    "rewrite",
    "a rewrite or excess precision may land nearer the exact answer than step-by-step rounding does",
    "JAX FAQ, 'jit changes the exact numerics of outputs'",
)
EAGER_WRONG = Rule(
    "eager-wrong",
    "the compiled result is right and the eager one is not",
    "the reference decides; agreeing with eager execution is not a goal",
)
CONVERSION = Rule(
    "out-of-range-conversion",
    "converting NaN, or a float that does not fit, to a dtype that has no infinity gives an unspecified value",
    "StableHLO specification, 'convert'; tf.cast",
)
INTEGER_DIVISION = Rule(
    "integer-division",
    "an integer quotient by zero, of the minimum by -1 or of an infinity has an implementation-defined value",
    "XLA operation semantics, 'Element-wise binary arithmetic operations'; Array API, 'floor_divide'",
)
ORDER_OF_NAN = Rule(
    "order-of-nan",
    "NaN is unordered, so its place in an order, and the position of an extreme among NaNs, are unspecified",
    "StableHLO specification, 'reduce', whose order is open",
)
OVERSIZED_SHIFT = Rule(
    "oversized-shift",
    "a shift by a negative count, or by the integer's width or more, gives an implementation-defined value",
    "tf.bitwise.left_shift and right_shift; JAX's shifts promise nothing there",
)
ORDER_OF_UPDATES = Rule(
    "order-of-updates",
    "of several updates that replace one element, any may be the last",
    "StableHLO specification, 'scatter'; tf.tensor_scatter_nd_update",
)
OUTSIDE_DOMAIN = Rule(
    "outside-domain",
    "outside the domain that both frameworks document, a function's value is unspecified",
    "the function's own documentation; for complex powers, C's Annex G",
)
RANDOM_STREAMS = Rule(
    "random-streams",
    "random draws may change with compilation, and between frameworks",
    "StableHLO specification, 'rng'; tf.random.stateless_uniform, on XLA",
)
UNSELECTED_BRANCH = Rule(
    "unselected-branch",
    "a gradient is NaN, eagerly too, where a branch that was not selected has no derivative",
    "JAX FAQ, 'Gradients contain NaN where using where'; tf.where, on gradients",
)

RULES = {rule.name: rule for rule in list(globals().values()) if isinstance(rule, Rule)}
