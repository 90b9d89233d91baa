"""Whatever its attributes, dtypes and shapes, a mapped op imports as what TensorFlow's own kernel computes."""

import inspect
import os
import zlib

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops
from test_tf_operands import RECIPES, Draw, InList, InVariable

from jitconform import checks
from jitconform.backends.tf import calls
from jitconform.backends.tf.importing import attributes, interpreter
from jitconform.backends.tf.importing.containers import Variable
from jitconform.backends.tf.importing.nodes import Schedule
from jitconform.model import dtypes
from jitconform.model.run import Phase
from jitconform.oracle.arithmetic import Arithmetic
from jitconform.oracle.importing import Importer

EXAMPLES = int(os.environ.get("TF_EXAMPLES", "6"))
"""Of an op without options. One that has some gets three times as many."""
UNDER_XLA = ("AvgPool", "Conv", "Depth", "FusedBatchNorm", "MaxPool", "Segment", "SpaceToDepth")
"""The ops for which XLA stands in where the CPU has no eager kernel, as for a layout or a dilation."""
MOST_COMPILES = 4
SIGNS_ARE_FREE = {"Qr", "SelfAdjointEigV2", "Svd"}
BORROWING = {"Truncate", "perturb_singular"}
"""The flags that no mapping honours."""


def may_be_borrowed(d, operands):
    """Whether the mapping declines this use of its op."""
    return (
        any(map(d.attributes.get, BORROWING))
        or (d.op in ("IRFFT2D", "IRFFT3D") and operands[1][-1] % 2)
        or (d.op == "ClipByValue" and d.dtype.kind == "c")
        or (d.op == "DenseBincount" and operands[0].ndim > 1)
    )


def called(d, definition, operands, handle):
    """The op's results, with each list stacked. `handle` makes a variable's handle of an array."""

    def tensor(value, dtype):
        if tf.is_symbolic_tensor(value):
            return value
        if isinstance(value, InVariable):
            return handle(value.value)
        if isinstance(value, InList):
            return tf.raw_ops.TensorListFromTensor(tensor=tf.constant(value.value), element_shape=[3])
        return tf.constant(np.asarray(value).astype(tf.as_dtype(dtype).as_numpy_dtype))

    op, inputs = getattr(gen_xla_ops if d.op.startswith("Xla") else tf.raw_ops, d.op), []
    for arg, value in zip(definition.input_arg, operands, strict=True):
        dtype = arg.type or d[arg.type_attr]
        inputs.append([tensor(x, dtype) for x in value] if arg.number_attr else tensor(value, dtype))
    names = list(inspect.signature(op).parameters)
    options = {name: value for name, value in d.attributes.items() if name in names[len(inputs) :]}
    results = [x for x in tf.nest.flatten(op(**dict(zip(names, inputs, strict=False)), **options)) if tf.is_tensor(x)]
    stack = tf.raw_ops.TensorListStack
    return [
        stack(input_handle=x, element_shape=[3], element_dtype=d.dtype) if x.dtype == tf.variant else x for x in results
    ]


def by_kernel(d, definition, operands):
    """The results and the variables' final values. None if the CPU has no eager kernel for this use."""
    if d.op.startswith("DepthwiseConv2dNativeBackprop") and max(d["dilations"]) > 1:
        return None  # These kernels ignore the dilations, which that of the convolution itself refuses.
    variables = []

    def handle(value):
        variables.append(tf.Variable(value))
        return variables[-1].handle

    try:
        return [np.asarray(x.numpy()) for x in (*called(d, definition, operands, handle), *variables)]
    except tf.errors.OpError as error:
        if calls.raised(error, Phase.RUN).missing_op:
            return None
        raise


def by_xla(d, definition, operands):
    """The floats are arguments, since TensorFlow would fold constants with the eager kernel that is to be avoided."""
    floats = {at: x for at, x in enumerate(operands) if getattr(x, "dtype", None) == np.float32}

    @tf.function(jit_compile=True, autograph=False)
    def function(given):
        return called(d, definition, [given.get(at, x) for at, x in enumerate(operands)], None)

    return [np.asarray(x.numpy()) for x in function(floats)]


def by_import(d, definition, operands):
    """The results and the variables' final values, and whether the op was borrowed."""
    xp, graph, variables = Importer(Arithmetic(), np.random.default_rng(0)), tf.Graph(), {}

    def handle(value):
        placeholder = tf.compat.v1.placeholder(tf.resource)
        variables[placeholder.name] = Variable(xp.given(np.asarray(value)))
        return placeholder

    with graph.as_default():
        results = called(d, definition, operands, handle)
    values = dict(variables)
    schedule = Schedule.of(graph.get_operations(), results, variables)
    interpreter.Interpreter(xp, interpreter.Library(graph), None, "CPU:0").run(schedule, values)
    made = (*(values[x.name] for x in results), *(each.value for each in variables.values()))
    return [xp.known(x) for x in made], bool(xp.borrowed_ops)


def meant(d, results):
    """The results without what the op leaves open."""
    if d.op == "TopKV2" and not d["sorted"]:
        return [np.sort(x) for x in results]
    if d.op.startswith("FusedBatchNorm"):
        # The rest is scratch space for the gradient op.
        return results[:3]
    if not d.attributes.get("compute_uv", d.attributes.get("compute_v", True)):
        return results[:1]
    return [np.abs(x) for x in results] if d.op in SIGNS_ARE_FREE else results


def assert_close(got, right, dtype, message):
    """A wrong mapping is wrong by far more than rounding, which the suites measure."""
    assert (got.shape, got.dtype) == (right.shape, right.dtype), message
    if not dtypes.is_inexact(right.dtype):
        return np.testing.assert_array_equal(got, right, message)
    eps = max(dtypes.eps(each) for each in (dtype, right.dtype) if dtypes.is_inexact(each))
    got, right, share = dtypes.widen(got), dtypes.widen(right), min(max(8 * eps, 1e-4), 0.07)
    largest = np.abs(right).max(initial=1, where=np.isfinite(right))
    return np.testing.assert_allclose(got, right, share, share * largest, err_msg=message)


def check(op):
    """Compare seeded uses of the op. Return the draws that were compared and not borrowed."""
    definition, compared, compiles = tf.Graph().op_def_for_type(op), [], 0
    has_options = any(each.type != "type" for each in definition.attr)
    wanted = EXAMPLES * (3 if has_options else 1)
    for example in range(10 * wanted):
        d = Draw(definition, np.random.default_rng([zlib.crc32(op.encode()), example]))
        operands = RECIPES[op](d)
        message = f"example {example}: {d.attributes}, on {operands}"
        if (right := by_kernel(d, definition, operands)) is None:
            if not (d.dtype == np.float32 and op.startswith(UNDER_XLA)) or compiles == MOST_COMPILES:
                continue
            right, compiles = by_xla(d, definition, operands), compiles + 1
        got, is_borrowed = by_import(d, definition, operands)
        if is_borrowed:
            assert may_be_borrowed(d, operands), message
            continue
        for own, theirs in zip(meant(d, got), meant(d, right), strict=True):
            assert_close(own, theirs, d.dtype, message)
        compared.append(d)
        if len(compared) == wanted:
            break
    return compared


@pytest.fixture(autouse=True)
def checking():
    with checks.checking():
        yield


@pytest.mark.parametrize("op", RECIPES)
def test_an_op_imports_as_its_kernel_computes(op):
    compared = check(op)
    assert len(compared) >= MOST_COMPILES
    options = attributes.options_of(tf.Graph().op_def_for_type(op))
    # Each attribute that matters has had two values, so a mapping that read it and then ignored it would have failed.
    assert not {name for name in options if len({str(d.attributes.get(name)) for d in compared}) < 2} - BORROWING


WRONG = {
    "Cumsum": lambda xp, node, x, axis: xp.cumulative_sum(x, xp.known(axis).item(), node["reverse"], node["exclusive"]),
    "Mean": lambda xp, node, x, axes: interpreter.OPS["Sum"](xp, node, x, axes),
    "Sin": interpreter.OPS["Tanh"],
}


@pytest.mark.parametrize("op", WRONG)
def test_a_wrong_mapping_would_show(monkeypatch, op):
    monkeypatch.setitem(interpreter.OPS, op, WRONG[op])
    with pytest.raises(AssertionError, match="Mismatched elements"):
        check(op)
