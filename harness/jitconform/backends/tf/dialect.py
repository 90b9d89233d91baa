"""The templates for scripts in TensorFlow, and TensorFlow's form for bug reports."""

from jitconform.backends.gpus import is_rehearsal
from jitconform.backends.scripts import Dialect, ReportForm

DIALECT = Dialect(
    alias="tf",
    imports="import tensorflow as tf",
    compiler="tf.function(jit_compile=True)",
    compiles_eager_ops=False,
    extended_dtype=lambda name: f"tf.as_dtype({name!r}).as_numpy_dtype",
    tensor="tf.constant({array})",
    to_numpy="{tensor}.numpy()",
    wide="",
    only_the_cpu='tf.config.set_visible_devices([], "GPU")',
    on_gpu='tf.device("/device:XLA_CPU:0")' if is_rehearsal() else 'tf.device("GPU:0")',
    without_tf32="tf.config.experimental.enable_tensor_float_32_execution(False)",
    jit="tf.function({function}, jit_compile=True{options})",
    signature=", input_signature=[{specs}]",
    spec="tf.TensorSpec({shape}, {dtype!r})",
    eagerly="eager = {call}",
    vectorised="tf.vectorized_map(lambda row: {function}(*row), [{batches}])",
    sharded="",
    cpus="",
    scan="tf.scan({step}, [{xs}], [{init}])",
    cond="tf.cond({condition}, lambda: {if_true}({operands}), lambda: {if_false}({operands}))",
    while_loop="tf.while_loop(lambda *carry: {condition}(carry), lambda *carry: {step}(carry), [{init}])",
    derivatives={
        "reverse": (
            "with tf.GradientTape() as tape:\n"
            "    tape.watch([{sources}])\n"
            "    results = {results}\n"
            'found = tape.gradient(results, [{sources}], [{directions}], unconnected_gradients="zero")\n'
            "return [tf.convert_to_tensor(each) for each in found]"
        ),
        "forward": (
            "with tf.autodiff.ForwardAccumulator([{sources}], [{directions}]) as accumulator:\n"
            "    results = {results}\n"
            'return accumulator.jvp(results, unconnected_gradients="zero")'
        ),
    },
    conjugate="tf.math.conj({})",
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
