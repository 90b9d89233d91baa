"""What a GPU's cells do differently, as far as a CPU can show it: placement, TF32 and lowering for CUDA."""

from dataclasses import replace
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import tensorflow as tf
from jax.extend.core import Primitive
from jax.interpreters import mlir

import jitconform as jc
from jitconform import backends, checks
from jitconform.api import catalogued
from jitconform.api.building import build
from jitconform.backends.jax import driver as jax_driver
from jitconform.backends.protocol import Call
from jitconform.backends.tf import calls as tf_calls
from jitconform.backends.tf import driver as tf_driver
from jitconform.model.arguments import Arguments
from jitconform.model.depth import Depth
from jitconform.model.run import Returned, Uncompiled
from jitconform.ops import CATALOGUE

ONE = {"args": (jc.floats(16, 32), jc.floats(32, 16)), "checks": ["values"], "dtypes": ["float32"]}
DOUBLES = Call(lambda x: {"y": x + x}, Arguments.of([np.ones(2, np.float32)], {}))
ON_THE_CPU = Uncompiled("result['y'] is on the CPU, not on the GPU")


@pytest.mark.skipif(bool(tf.config.list_physical_devices("GPU")), reason="needs a machine with no GPU")
def test_tensorflows_silent_fallback_to_the_cpu_is_caught(monkeypatch):
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: ["one that cannot be used"])
    assert tf_driver.DRIVER("gpu").compiled(DOUBLES) == ON_THE_CPU
    assert isinstance(tf_driver.DRIVER("cpu").compiled(DOUBLES), Returned)


def test_a_jax_result_on_the_cpu_is_caught(monkeypatch):
    cpus = jax.devices("cpu")
    monkeypatch.setattr(jax, "devices", lambda platform: cpus)
    assert jax_driver.DRIVER("gpu").compiled(DOUBLES) == ON_THE_CPU


@pytest.mark.parametrize(("dtype", "platform"), [(tf.int32, "gpu"), (tf.float32, "cpu")])
def test_only_int32_may_be_in_the_hosts_memory(dtype, platform):
    tensor = SimpleNamespace(dtype=dtype, device="/job:a/device:GPU:0", backing_device="/job:a/device:CPU:0")
    assert tf_calls.platform_of(tf_calls.device_of(tensor)) == platform


@pytest.fixture
def on_gpu(monkeypatch):
    """Judges a case's one cell as a GPU's, and runs it on the CPU."""
    real = backends.driver
    monkeypatch.setattr(backends, "driver", lambda name, device, tf32=False: real(name, "cpu", tf32))

    def judge(function=None, device="gpu", **options):
        (cell,) = build(function, ONE | options).cells((device,))
        return checks.run(cell, seed=0).outcome

    return judge


@pytest.mark.parametrize(
    ("device", "matmul", "expected"),
    [("gpu", None, (False, "highest")), ("gpu", "tf32", (True, "tensorfloat32")), ("cpu", "tf32", (False, "highest"))],
)
def test_the_precision_is_explicit_and_the_callers_is_kept(on_gpu, device, matmul, expected):
    def now():
        return tf.config.experimental.tensor_float_32_execution_enabled(), jax.config.jax_default_matmul_precision

    before, in_tf, in_jax = now(), set(), set()
    on_gpu(tf=lambda a, b: in_tf.add(now()[0]) or a, device=device, matmul=matmul)
    on_gpu(jax=lambda a, b: in_jax.add(now()[1]) or a, device=device, matmul=matmul)
    assert (*in_tf, *in_jax) == expected
    assert now() == before


def with_bits(bits, monkeypatch):
    """Have the compilers, and not eager execution, cut float32 operands to this many bits of fraction."""

    def cutting(compiled):
        def run(self, call):
            cut = [(array.view(np.int32) & -(1 << 23 - bits)).view(np.float32) for array in call.arguments.arrays]
            return compiled(self, replace(call, arguments=call.arguments.holding(cut)))

        return run

    for module in (tf_driver, jax_driver):
        monkeypatch.setattr(module.DRIVER, "compiled", cutting(module.DRIVER.compiled))


PRODUCTS = {
    "portable": {"function": lambda xp, a, b: xp.matmul(a, b), "frameworks": ["jax"]},
    "tf": {"tf": tf.matmul},
    "jax": {"jax": jax.lax.dot},
}


@pytest.mark.parametrize("product", PRODUCTS)
@pytest.mark.parametrize(
    ("bits", "options", "outcome"),
    [
        (10, {"matmul": "tf32"}, "conforms"),
        (10, {}, "diverges"),
        (10, {"matmul": "tf32", "device": "cpu"}, "diverges"),
        (7, {"matmul": "tf32"}, "diverges"),
    ],
    ids=["allowed", "by default", "on a CPU", "bfloat16"],
)
def test_tf32_is_budgeted_only_where_it_is_allowed(on_gpu, monkeypatch, product, bits, options, outcome):
    with_bits(bits, monkeypatch)
    assert on_gpu(**PRODUCTS[product], **options) == outcome


def test_an_unknown_precision():
    with pytest.raises(jc.CaseError, match="unknown matmul precision 'high'; did you mean 'highest'"):
        jc.check(jax=jax.lax.dot, matmul="high", **ONE)


def lowerings(op, depth=Depth.FULL):
    return [cell for case in catalogued.cases(op, depth) for cell in case.cells(("cpu",)) if cell.check == "lowering"]


def test_every_jax_op_is_lowered_at_full_depth_alone():
    for op in CATALOGUE.values():
        assert {cell.framework for cell in lowerings(op)} == ({"jax"} if op.jax else set()), op.name
        assert not lowerings(op, Depth.DEFAULT)


@pytest.mark.parametrize(
    ("platforms", "outcome"), [(["cpu", "cuda"], "conforms"), (["cpu"], "unsupported"), ([], "skipped")]
)
def test_an_op_without_a_rule_for_cuda_is_found(monkeypatch, platforms, outcome):
    primitive = Primitive("planted")
    primitive.def_abstract_eval(lambda x: x)
    for platform in platforms:
        mlir.register_lowering(primitive, lambda context, x: [x], platform)
    monkeypatch.setattr(jax_driver.DRIVER, "apply", lambda self, op, operands, options: primitive.bind(*operands))
    (cell,) = (cell for cell in lowerings(CATALOGUE["exp"]) if cell.name == "exp[lowering-jax-cpu-float32-cuda]")
    assert checks.run(cell, seed=0).outcome == outcome
