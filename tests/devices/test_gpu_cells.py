"""What a GPU's cells do differently, as far as a CPU can show it: placement, TF32 and lowering for CUDA."""

import os
import subprocess
import sys
from dataclasses import replace
from functools import partial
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
from jitconform.model.wording import describe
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
    monkeypatch.setattr(backends, "driver", lambda name, device, matmul=None: real(name, "cpu", matmul))

    def judge(function=None, device="gpu", **options):
        (cell,) = build(function, ONE | options).cells((device,))
        return checks.run(cell, seed=0)

    return judge


@pytest.mark.parametrize(
    ("device", "matmul", "expected"),
    [("gpu", None, (True, None)), ("gpu", "tf32", (True, "tensorfloat32")), ("gpu", "highest", (False, "highest"))],
)
def test_a_call_keeps_the_callers_precision_unless_it_names_one(on_gpu, device, matmul, expected):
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
    ("bits", "options", "outcome", "precision"),
    [
        (10, {}, "conforms", "tf32"),
        (10, {"matmul": "tf32"}, "conforms", "tf32"),
        (10, {"matmul": "highest"}, "diverges", "highest"),
        (10, {"matmul": "tf32", "device": "cpu"}, "diverges", "highest"),
        (7, {}, "diverges", "tf32"),
    ],
    ids=["by default", "asked for", "turned off", "on a CPU", "bfloat16"],
)
def test_tf32_is_budgeted_only_where_it_is_allowed(on_gpu, monkeypatch, product, bits, options, outcome, precision):
    with_bits(bits, monkeypatch)
    result = on_gpu(**PRODUCTS[product], **options)
    assert (result.outcome, result.matmul) == (outcome, precision)
    assert (f"matmul precision: {precision}" in describe(result)) == ("device" not in options)


@pytest.mark.parametrize("product", PRODUCTS)
def test_a_caller_who_turned_tf32_off_is_held_to_float32(on_gpu, monkeypatch, request, product):
    with_bits(10, monkeypatch)
    request.addfinalizer(lambda: tf.config.experimental.enable_tensor_float_32_execution(True))
    tf.config.experimental.enable_tensor_float_32_execution(False)
    with jax.default_matmul_precision("highest"):
        assert on_gpu(**PRODUCTS[product]).outcome == "diverges"


@pytest.mark.parametrize(("precision", "outcome"), [("default", "conforms"), ("highest", "diverges")])
def test_an_ops_own_precision_outranks_the_setting(on_gpu, monkeypatch, precision, outcome):
    with_bits(10, monkeypatch)
    other = "highest" if precision == "default" else "tf32"
    assert on_gpu(jax=lambda a, b: jax.lax.dot(a, b, precision=precision), matmul=other).outcome == outcome

    def convolved(a, b):
        return jax.lax.conv(a[:, :, None], b.T[:, :, None], (1,), "VALID", precision=precision)

    assert on_gpu(jax=convolved, matmul=other).outcome == outcome


@pytest.mark.parametrize("product", ["portable", "jax"])
@pytest.mark.parametrize(("scale", "outcome"), [(1, "conforms"), (1.1, "diverges")])
def test_a_dot_algorithm_is_kept_and_judged_by_its_own_budget(monkeypatch, product, scale, outcome):
    real = jax_driver.DRIVER.compiled

    def scaled(self, call):
        return Returned({path: a * np.float32(scale) for path, a in real(self, call).arrays.items()})

    monkeypatch.setattr(jax_driver.DRIVER, "compiled", scaled)
    options = dict(PRODUCTS[product])
    with jax.default_matmul_precision("F16_F16_F16"):
        (result,) = jc.check(options.pop("function", None), **options, **ONE).results
    assert (result.outcome, result.matmul) == (outcome, "F16_F16_F16")
    assert result.accuracy.ulp > 100, "the call was made at full precision"


DUMPS_PRECISIONS = """
import pathlib, sys, numpy as np, tensorflow as tf, jitconform as jc
def compiled():
    return ["highest" in f.read_text() for f in sorted(pathlib.Path(sys.argv[1]).glob("*before_optimizations.txt"))]
square, x = tf.function(lambda x: x @ x, jit_compile=True), np.ones((4, 4), np.float32)
jc.check(tf=square, args=(x,), checks="values", matmul="highest")
first = compiled()
square(x)
jc.check(tf=square, args=(x,), checks="values")
print(set(first), compiled()[len(first):])
"""


def test_a_check_at_another_precision_does_not_share_tensorflows_executable(tmp_path):
    environment = os.environ | {"XLA_FLAGS": f"--xla_dump_to={tmp_path}"}
    command = [sys.executable, "-c", DUMPS_PRECISIONS, str(tmp_path)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert done.stdout == "{True} [False]\n"


def test_the_catalogue_runs_each_product_at_both_precisions_on_a_gpu():
    for name in ("matmul", "einsum", "conv2d"):
        cases = list(catalogued.cases(CATALOGUE[name], Depth.DEFAULT))
        assert {(case.matmul, case.devices) for case in cases} == {("highest", None), ("tf32", ("gpu",))}


def test_platform_dependent_takes_the_branch_of_the_cells_device(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    function = partial(jax.lax.platform_dependent, cpu=jax.numpy.sin, cuda=jax.numpy.cos)
    (result,) = jc.check(jax=function, args=(jc.floats(4),), checks="values", dtypes="float32").results
    assert (result.outcome, result.weaker) == ("conforms", None)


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
