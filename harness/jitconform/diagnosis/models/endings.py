"""The end of a model's script: the runs that show its failure, and the assertion that fails while it is there."""

from dataclasses import dataclass
from math import isfinite

import numpy as np

from jitconform.diagnosis.locating import repeated_ids
from jitconform.diagnosis.models.calling import Caller
from jitconform.diagnosis.scripts.assertions import parsed
from jitconform.diagnosis.scripts.literals import number
from jitconform.diagnosis.scripts.printing import block
from jitconform.diagnosis.symptom import worst_kind
from jitconform.model import dtypes
from jitconform.model.faults import Blame, Element, Kind
from jitconform.model.result import Result
from jitconform.model.run import Returned, Run, Uncompiled
from jitconform.oracle.pieces.cuts import Outline

_ROUNDINGS = 100
"""How far two runs of a model may differ when there is no budget: this many roundings of an array's largest value."""
_LEAVES = {"tf": "tf.nest.flatten({}, expand_composites=True)", "jax": "jax.tree.leaves({})"}
_UNDER_TENSORFLOW = """\
if sys.argv[1:] == ["tensorflow"]:
    print(json.dumps(run(traced)))
    sys.exit()
# Keras picks its backend once, so TensorFlow's needs a process of its own.
other = subprocess.run([sys.executable, __file__, "tensorflow"], stdout=subprocess.PIPE, text=True, check=True)
right = json.loads(other.stdout.splitlines()[-1])"""
_EVERY_ARRAY = """\
for got, right in zip(run(with_xla), run(eagerly)):
    np.testing.assert_allclose(got, right, rtol={share:.2g}, atol={share:.2g} * np.abs(right).max(initial=0))"""
_SAME_CLASS = "np.testing.assert_allclose(got, right, rtol=0.1)"
"""The assertion to use where one of the two values is NaN or infinite."""
_TWO_CALLS = """\
function, arrays, _ = prepared()
function = wrap(function)
return [[np.asarray(each) for each in {leaves}] for _ in range(2)][1]"""
_SUMMED = """\
as_it_is, apply = run(eagerly), keras.optimizers.Optimizer.apply


def apply_summed(self, gradients, variables=None):
    \"\"\"Converting a sparse gradient adds the rows of each repeated id.\"\"\"
    return apply(self, [None if each is None else tf.convert_to_tensor(each) for each in gradients], variables)


keras.optimizers.Optimizer.apply = apply_summed
for got, right in zip(as_it_is, run(eagerly)):
    np.testing.assert_allclose(got, right, rtol=1e-3, atol=1e-3 * np.abs(right).max(initial=0))"""
_DIFFERENCES = """\
gradient, arrays, weights = prepared()
outputs, rng = with_xla(gradient.outputs), np.random.default_rng(0)
sources = [np.asarray(each) for each in (*(arrays[at] for at in gradient.moved), *weights)]


def total(position, value):
    \"\"\"The sum whose gradient is taken, with one source at another value.\"\"\"
    given, value = list(arrays), value.astype(sources[position].dtype)
    if position < len(gradient.moved):
        given[gradient.moved[position]] = value
    else:
        weights[position - len(gradient.moved)].assign(value)
    return sum(np.vdot(np.asarray(y, float), g.astype(float)) for y, g in zip(outputs(*given), COTANGENTS))


derivatives = [np.asarray(each, float) for each in with_xla(gradient)(*arrays)]
largest = max(np.linalg.norm(np.nan_to_num(each, posinf=0, neginf=0)) for each in derivatives)
for position, (x, derivative) in enumerate(zip(sources, derivatives)):
    # Along the gradient, and at random for what the gradient may lack.
    parts = np.nan_to_num(derivative, posinf=0, neginf=0), rng.normal(size=x.shape)
    direction = sum(weight * each / (np.linalg.norm(each) or 1) for weight, each in zip((2, 1), parts))
    found = [(total(position, x + h * direction) - total(position, x - h * direction)) / (2 * h) for h in {steps}]
    total(position, x)
    got = np.vdot(derivative, direction)
    right = min(found, key=lambda each: abs(each - got))
    print(f"source {{position}}: the gradient gives {{got:.6g}}, and finite differences {{right:.6g}}")
    assert abs(got - right) <= {share} * max(abs(right), largest / 10)"""


@dataclass(frozen=True)
class Ending:
    returned: list[str]
    """The body of `run`, which is given `wrap`: one of `with_xla`, `traced` and `eagerly`."""
    lines: list[str]
    error: str | None = "AssertionError"
    """The exception class that the script raises while the fault is there."""
    element: Element | None = None
    """The element that the script prints."""


def of(caller: Caller, result: Result, run: Run | Uncompiled | None) -> Ending:
    """Return the ending that shows `result`. `run` is the trial's compiled run, or None if that kills the process."""
    kind, is_port = worst_kind(result.faults), len(caller.frameworks) > 1
    flat = _LEAVES[caller.trial.cell.framework]
    leaves = f"[np.asarray(each) for each in {flat.format('[result, variables]')}]"
    if any(fault.name == repeated_ids.ENTRY for fault in result.explained_by):
        return Ending(_returning(leaves), [_SUMMED])
    if kind is Kind.WRONG_DERIVATIVE or result.blame is Blame.RULE:
        is_half = _has_16_bits(caller.trial.subject.trace.outline)
        steps, share = ((1, 0.3, 0.1, 0.03), 0.1) if is_half else ((0.1, 0.03, 0.01, 0.003, 0.001), 0.003)
        return Ending([], [_DIFFERENCES.format(steps=steps, share=share)])
    if kind is Kind.FROZEN_STATE:
        twice = _TWO_CALLS.format(leaves=flat.format("function(*arrays)"))
        # Python state, such as a counter, may move the results only a little from one call to the next.
        share = 1e-3 if _has_16_bits(caller.trial.subject.trace.outline) else _ROUNDINGS * 2.0**-23
        return Ending(['"""Return the results of the second call."""', twice], [_EVERY_ARRAY.format(share=share)])
    if result.worst and (ending := _of_an_element(caller, result, run)):
        return ending
    if result.worst:
        return Ending(_returning(leaves), [_EVERY_ARRAY.format(share=1e-3)])
    reference = _UNDER_TENSORFLOW if is_port else "right = run(eagerly)"
    printed = ['print("compiled:", got)', f'print("{"TensorFlow" if is_port else "without XLA"}:", right)']
    if kind in (Kind.SHAPE, Kind.DTYPE, Kind.STRUCTURE):
        shapes = f"[f'{{each.dtype}}{{each.shape}}' for each in map(np.asarray, {flat.format('result')})]"
        return Ending(_returning(shapes), [reference, "got = run(with_xla)", *printed, "assert got == right"])
    if kind is Kind.ERROR_DROPPED:
        caught = block("except Exception as error", ['return f"raises {type(error).__name__}"'])
        body = [
            "function, arrays, _ = prepared()",
            block("try", ["wrap(function)(*arrays)"]),
            caught,
            'return "returns"',
        ]
        return Ending(body, [reference, "got = run(with_xla)", *printed, "assert got.split()[0] == right.split()[0]"])
    has_plain_run = isinstance(run, Uncompiled) or run is None or isinstance(caller.trial.subject.eager, Returned)
    plain = ["run(eagerly)", 'print("without XLA it returns", flush=True)'] if run and has_plain_run else []
    return Ending(_returning("result"), [*plain, "run(with_xla)", 'print("with XLA it returns")'], result.error)


def _has_16_bits(outline: Outline) -> bool:
    return any(any(x.is_half for x in node.results) or any(map(_has_16_bits, node.bodies)) for node in outline.nodes)


def _returning(expression: str) -> list[str]:
    return ["function, arrays, variables = prepared()", "result = wrap(function)(*arrays)", f"return {expression}"]


def _of_an_element(caller: Caller, result: Result, run: Run | Uncompiled | None) -> Ending | None:
    """Return an ending that asserts on one element, or None if no element of a result shows the failure.

    A wrong value inside the model is shown by the element of a result that it changes most.
    """
    assert result.worst is not None
    at = result.worst if caller.array_at(result.worst.array) else _furthest(caller, run)
    if at is None:
        return None
    got, right = parsed(at.compiled), parsed(at.right)
    if len(caller.frameworks) > 1:
        reference = [_UNDER_TENSORFLOW, 'print("TensorFlow:", right)']
    elif result.blame is Blame.TRACING or at is not result.worst:
        reference = ["right = run(eagerly)", 'print("without XLA:", right)']
    else:
        reference = ['print("without XLA:", run(eagerly))'] if at.eager is not None else []
        reference.append(
            f"right = {right!r}" if isinstance(right, str) else f"right = {number(right)}  # Computed in float64."
        )
    if isinstance(got, float | complex) and isfinite(distance := abs(got - right)) and distance:
        # The budget applies around the exact value. A reference from another run has rounding errors of its own.
        is_exact = at is result.worst and len(caller.frameworks) == 1 and result.blame is not Blame.TRACING
        allowed = min(at.budget or 0, 0.9 * distance) if is_exact else distance / 2
        assertion = f"np.testing.assert_allclose(got, right, rtol=0, atol={allowed:.2g})"
    else:
        assertion = "np.testing.assert_equal(got, right)" if got == right or not isinstance(got, float) else _SAME_CLASS
    element = f"np.asarray({caller.array_at(at.array)}).item({', '.join(map(str, at.index))})"
    lines = [*reference, "got = run(with_xla)", f'print("compiled:", got)  # {at.array}', assertion]
    return Ending(_returning(element), lines, element=at)


def _furthest(caller: Caller, run: Run | Uncompiled | None) -> Element | None:
    """Return the element that compiling changes most, if that is by more than rounding would."""
    subject, candidates = caller.trial.subject, list[tuple[float, Element]]()
    if not (isinstance(run, Returned) and subject.has_eager_run):
        return None
    variables = () if caller.trial.cell.mode else subject.changed_variables(run, subject.eager)
    compiled, eager = subject.arrays(run, variables), subject.arrays(subject.eager, variables)
    for path, got in compiled.items():
        if path not in eager or not (got.size and dtypes.is_float(got.dtype) and caller.array_at(path)):
            continue
        distance = np.nan_to_num(np.abs(got.astype(float) - eager[path].astype(float)))
        index = tuple(map(int, np.unravel_index(np.argmax(distance), got.shape)))
        if distance[index] > _ROUNDINGS * dtypes.eps(got.dtype) * np.nanmax(np.abs(eager[path].astype(float))):
            texts = repr(float(got[index])), repr(float(eager[path][index]))
            candidates.append((float(distance[index]), Element(path, index, (), *texts, texts[1])))
    return max(candidates, key=lambda each: each[0])[1] if candidates else None
