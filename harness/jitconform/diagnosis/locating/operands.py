"""Deciding whether a step's operands can trigger a known fault, from bounds that constants, weights and ops give."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from math import inf

import numpy as np

from jitconform.ledger.by_op import OpFault
from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.model.faults import Span
from jitconform.model.findings import Severity
from jitconform.program.program import Form, Program, Step, Var

_PASSING_ON = {
    *("stored", "perturbed", "stop_gradient", "astype", "reshape", "expand_dims", "squeeze", "broadcast_to"),
    *("permute_dims", "flip", "tile", "split", "unstack", "getitem", "take", "take_along_axis", "gather_nd"),
    *("max", "min", "mean", "max_pool", "avg_pool"),
}
"""The ops whose results are within the range of their first operand."""
_ANY = Span(-inf, inf)
_DEEPEST = 12
"""Bounds are followed back through at most this many steps. Beyond that they are too wide to rule anything out."""
_RANGES = {
    **dict.fromkeys(("softmax", "sigmoid", "hard_sigmoid", "one_hot"), Span(0, 1)),
    **dict.fromkeys(("sin", "cos", "sign", "erf", "l2_normalize"), Span(-1, 1)),
    **dict.fromkeys(("abs", "square", "squared_difference", "rsqrt", "softplus", "variance"), Span(0, inf)),
    "relu6": Span(0, 6),
    "erfc": Span(0, 2),
    "log_softmax": Span(-inf, 0),
}
_MONOTONIC: dict[str, Callable[..., Array]] = {
    **{name: getattr(np, name) for name in ("add", "subtract", "multiply", "negative", "maximum", "minimum")},
    **{name: getattr(np, name) for name in ("exp", "tanh", "divide")},
    "bias_add": np.add,
    "relu": lambda x: np.maximum(x, 0),
    "sqrt": lambda x: np.sqrt(np.maximum(x, 0)),
}
"""The ops that are monotonic in each operand, so that their extremes are at the corners of the operands' ranges."""


@dataclass
class Operands:
    program: Program
    weights: Mapping[Var, Array]
    """The inputs whose values are fixed. Any other input may have any value."""
    at_extremes: bool
    """True if NaN, infinities and extreme values count. They spread through most ops, so only constants have bounds."""
    _spans: dict[Var, Span] = field(default_factory=dict)

    def can_trigger(self, fault: OpFault, step: Step, mode: str | None) -> bool:
        entry = fault.entry
        # By definition, minor faults need an extreme value, and cosmetic faults change only the last bits.
        if not self.at_extremes and entry.severity in (Severity.MINOR, Severity.COSMETIC):
            return False
        if not all(self._is_variant(label, step) for label in _without_the_mode(fault.variant, mode)):
            return False
        if fault.constant is not None:
            base = self._constant(step.operands[0])
            return base is not None and bool((base == fault.constant).any())
        operands = step.operands if entry.operand is None else step.operands[entry.operand :][:1]
        if fault.feeders:
            # Such an entry's inputs are those of the ops that feed this one.
            operands += tuple(var for each in operands for var in self._before(each))
        return not entry.inputs or any(self._can_be_within(var, fault) for var in operands)

    def _is_variant(self, label: str, step: Step) -> bool:
        """Return whether the step could be the variant of the catalogue's op that `label` names."""
        if "constant" in label:
            operands = step.operands[-1:] if label == "constant_last" else step.operands
            return all(self._constant(var) is not None for var in operands)
        if label.startswith("to_"):
            return fnmatchcase(f"to_{dtypes.name(step.results[0].dtype)}", label)
        if label.startswith("length_"):
            return max(step.operands[0].shape, default=1) >= int(label.removeprefix("length_")) - 1
        if label == "more_classes_than_a_byte":
            return step.results[0].size > 127 * step.operands[0].size
        if label == "large_exponents":
            return self._span(step.operands[1]).high >= 64
        if label in ("reverse", "forward", "reverse*"):
            return False
        # A trace does not show how it is vectorised or sharded. The other labels name values or options, which may be
        # anything.
        return self.at_extremes or not label.startswith(("sharded", "vectorised", "unknown_shapes", "far", "extreme"))

    def _can_be_within(self, var: Var, fault: OpFault) -> bool:
        spans, name = fault.entry.spans(dtypes.name(var.dtype)), dtypes.name(var.dtype)
        if not self.at_extremes:
            named = [span for span in fault.entry.inputs if isinstance(span, Span)]
            spans = [span for span in named if span.low < inf and span.high > -inf]
        if (constant := self._constant(var)) is not None and "complex" not in name:
            x = constant.astype(float)
            return any((np.isnan(x) if np.isnan(s.low) else (s.low <= x) & (x <= s.high)).any() for s in spans)
        bounds = self._span(var)
        return any(self.at_extremes or (span.low <= bounds.high and bounds.low <= span.high) for span in spans)

    def _before(self, var: Var) -> tuple[Var, ...]:
        step = self.program.makers.get(var)
        return () if step is None else self._before(step.operands[0]) if step.name in _PASSING_ON else step.operands

    def _constant(self, var: Var) -> Array | None:
        while (step := self.program.makers.get(var)) and step.name in _PASSING_ON:
            var = step.operands[0]
        return np.asarray(step.options["value"]) if step and step.op is Form.CONSTANT else None

    def _span(self, var: Var, depth: int = _DEEPEST) -> Span:
        """Return bounds on the variable's values that hold whatever the function's arguments are."""
        if var not in self._spans and depth:
            with np.errstate(all="ignore"):
                span = self._derived_span(var, depth)
            self._spans[var] = span if span.low <= span.high else _ANY
        return self._spans.get(var, _ANY)

    def _derived_span(self, var: Var, depth: int) -> Span:
        step = self.program.makers.get(var)
        if dtypes.kind(var.dtype) not in ("float", "integer") or not var.size:
            return Span(0, 1) if var.dtype == bool else _ANY
        if step is None or step.op is Form.CONSTANT:
            array = step.options["value"] if step else self.weights.get(var)
            return _ANY if array is None else Span(float(array.min()), float(array.max()))
        if step.name in _PASSING_ON:
            return self._span(step.operands[0], depth - 1)
        if step.name not in (*_MONOTONIC, "matmul", "sum"):
            return _RANGES.get(step.name, _ANY)
        given = [self._span(each, depth - 1) for each in step.operands]
        if step.name == "divide" and given[1].low <= 0 <= given[1].high:
            return Span(0, inf) if min(given[0].low, given[1].low) >= 0 else _ANY
        corners = np.meshgrid(*([each.low, each.high] for each in given))
        if step.name == "matmul":
            values = np.multiply(*corners) * step.operands[0].shape[-1]
        elif step.name == "sum":
            values = corners[0] * (step.operands[0].size // var.size)
        else:
            values = _MONOTONIC[step.name](*corners)
        # The operands are finite, so where 0 meets an infinite bound the other corners decide.
        return Span(float(np.fmin.reduce(values, None)), float(np.fmax.reduce(values, None)))


def _without_the_mode(variant: str, mode: str | None) -> list[str]:
    """Return the labels of a variant, without those that name the cell's own mode of differentiation."""
    labels = variant.split("-") if variant else []
    modes = [label for label in labels if label.startswith(("reverse", "forward"))]
    return [label for label in labels if label not in modes] if fnmatchcase(mode or "", "-".join(modes)) else labels
