"""TensorFlow as scripts write it, and its form for bug reports."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from jitconform.backends.protocol import Dialect, ReportForm, Spelling


def _spell(value: Any, write: Callable[[Any], str], name: str) -> Spelling | None:
    # If the value is TensorFlow's, TensorFlow is loaded.
    if (tf := sys.modules.get("tensorflow")) is None:
        return None
    if isinstance(value, tf.DType):
        return Spelling(f"tf.as_dtype({value.name!r})")
    if isinstance(value, tf.TensorSpec):
        return Spelling(
            f"tf.TensorSpec({None if value.shape.rank is None else list(value.shape)}, {value.dtype.name!r})"
        )
    if isinstance(value, tf.Variable):
        options = f"name={name!r}" + ("" if value.trainable else ", trainable=False")
        return Spelling(f"tf.Variable({write(np.asarray(value.numpy()))}, {options})", is_state=True)
    return Spelling(f"tf.constant({write(np.asarray(value.numpy()))})") if isinstance(value, tf.Tensor) else None


def _unwrap(value: Any) -> Any:
    tf = sys.modules.get("tensorflow")
    return value.python_function if tf and isinstance(value, tf.types.experimental.PolymorphicFunction) else None


def _rewrap(value: Any, write: Callable[[Any], str]) -> str:
    signature = f", input_signature={write(list(value.input_signature))}" if value.input_signature else ""
    return f"tf.function({write(value.python_function)}, jit_compile=True{signature})"


DIALECT = Dialect(
    alias="tf",
    imports="import tensorflow as tf",
    compiler="tf.function(jit_compile=True)",
    compiles_eager_ops=False,
    extended_dtype=lambda name: f"tf.as_dtype({name!r}).as_numpy_dtype",
    tensor="tf.constant({array})",
    to_numpy="{tensor}.numpy()",
    wide="",
    on_device='tf.device("{DEVICE}:0")',
    jit="tf.function({function}, jit_compile=True{options})",
    signature=", input_signature=[{specs}]",
    spec="tf.TensorSpec({shape}, {dtype!r})",
    eagerly="tf.config.run_functions_eagerly(True)\neager = {call}\ntf.config.run_functions_eagerly(False)",
    vectorised="tf.vectorized_map(lambda row: {function}(*row), [{batches}])",
    scan="tf.scan({step}, [{xs}], [{init}])",
    cond="tf.cond({condition}, lambda: {if_true}({operands}), lambda: {if_false}({operands}))",
    while_loop="tf.while_loop(lambda *carry: {condition}(carry), lambda *carry: {step}(carry), [{init}])",
    derivatives={
        "reverse": (
            "with tf.GradientTape() as tape:\n"
            "    tape.watch([{sources}{variables}])\n"
            "    results = {results}\n"
            'found = tape.gradient(results, [{sources}{variables}], [{directions}], unconnected_gradients="zero")\n'
            "return [tf.convert_to_tensor(each) for each in found]"
        ),
        "forward": (
            "with tf.autodiff.ForwardAccumulator([{sources}{variables}], [{directions}]) as accumulator:\n"
            "    results = {results}\n"
            'return accumulator.jvp(results, unconnected_gradients="zero")'
        ),
    },
    conjugate="tf.math.conj({})",
    variable="next(v for v in tf.function({function}).get_concrete_function({arguments}).variables"
    " if v.name == {name!r} + ':0')",
    spell=_spell,
    unwrap=_unwrap,
    rewrap=_rewrap,
    form=ReportForm(
        "https://github.com/tensorflow/tensorflow/issues/new/choose",
        {
            "Issue type": "Bug",
            "Have you reproduced the bug with TensorFlow Nightly?": "{nightly}",
            "Source": "binary",
            "TensorFlow version": "{version}",
            "Custom code": "Yes",
            "OS platform and distribution": "{platform}",
            "Mobile device": "None",
            "Python version": "{python}",
            "Bazel version": "None",
            "GCC/compiler version": "None",
            "CUDA/cuDNN version": "{accelerator}",
            "GPU model and memory": "{accelerator}",
            "Current behavior?": "{behaviour}\n\n{cause}",
            "Standalone code to reproduce the issue": "{script}",
            "Relevant log output": "{log}",
        },
    ),
)
