"""Catalogue cells find the faults that people have reported, and those planted where only one cell can see them."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf

import jitconform as jc
from jitconform import backends, checks, cli
from jitconform.api import catalogued
from jitconform.ledger import files
from jitconform.ledger.files import built_in_folder
from jitconform.ledger.ledger import Ledger
from jitconform.model.depth import Depth
from jitconform.ops import CATALOGUE

LEDGER = Ledger(tuple(entry.under(backends.version) for entry in files.read([built_in_folder() / "ledger"])))


def run(name, depth=Depth.FULL):
    cases = catalogued.cases(CATALOGUE[name.partition("[")[0]], depth)
    (cell,) = (cell for case in cases for cell in case.cells(("cpu",)) if cell.name == name)
    return replace(checks.run(cell, seed=0), id=f"ops::{name}")


@pytest.fixture
def plant(monkeypatch):
    return lambda op, framework, call: monkeypatch.setitem(vars(CATALOGUE[op]), framework, call)


def xla(function, *args):
    return tf.function(function, jit_compile=True, autograph=False)(*map(tf.constant, args)).numpy()


def returns(function, *args):
    try:
        return xla(function, *args) is not None
    except tf.errors.InvalidArgumentError:
        return False


def slope_in_the_tail():
    with jax.enable_x64(True):
        return float(jax.grad(jnp.expm1)(np.float64(-50)))


f32, nan = np.float32, np.float32("nan")
REPORTED = {
    "maximum[values-tf-cpu-float32-scalar]": ("nan-dropped", lambda: xla(tf.maximum, f32(2), nan) == 2),
    "max[values-tf-cpu-float32]": ("nan-dropped", lambda: xla(tf.reduce_max, f32([1, nan, 4])) == 4),
    "asin[values-jax-cpu-float32]": ("inaccurate", lambda: jnp.asin(f32(2e-38)) == 0),
    "sqrt[values-jax-cpu-complex64]": ("inaccurate", lambda: jnp.sqrt(np.complex64(complex(-9, -0.0))).imag > 0),
    "gelu[values-tf-cpu-float64]": (
        "inaccurate",
        lambda: abs(xla(tf.nn.gelu, np.float64(1)) - 0.8413447460685429) > 1e-9,
    ),
    "gather_nd[invalid-tf-cpu-float32-out_of_range]": ("error-dropped", lambda: returns(tf.gather_nd, f32([1]), [3])),
    "pow[values-tf-cpu-int32-large_exponents]": ("inaccurate", lambda: xla(tf.pow, 0, 64) == 1),
    "sinc[gradients-jax-cpu-float32-reverse]": (
        "inaccurate",
        lambda: not -4e-6 < jax.grad(jnp.sinc)(1e-6) < -3e-6,
    ),
    "floor_divide[invalid-tf-cpu-int32-by_zero]": ("error-dropped", lambda: returns(tf.math.floordiv, 9, 0)),
    "solve[invalid-tf-cpu-float32-singular]": (
        "error-dropped",
        lambda: returns(tf.linalg.solve, f32([[1, 3], [2, 6]]), f32([[1], [5]])),
    ),
    "expm1[gradients-jax-cpu-float32-reverse]": ("inaccurate", lambda: slope_in_the_tail() == 0),
    "astype[values-tf-cpu-int4-to_int32]": (
        "inaccurate",
        lambda: xla(lambda x: tf.cast(x, tf.int32), np.array([1, 2, 3, 4], "int4"))[1] != 2,
    ),
}


@pytest.mark.parametrize("name", REPORTED)
def test_the_default_depth_finds_a_reported_fault_wherever_it_exists(name):
    kind, exists = REPORTED[name]
    if not exists():
        pytest.skip("the installed version has mended it")
    result = run(name, Depth.DEFAULT)
    assert kind in {fault.kind for fault in result.faults} and LEDGER.cover(result)


PLANTED_BESIDE_KNOWN = {
    "another kind": ("maximum", "float32", lambda tf, a, b: tf.maximum(a, b) * 1.0001),
    "other inputs": ("asin", "float32", lambda tf, x: tf.where(x > 0.5, 1.001, 1.0) * tf.asin(x)),
    "a larger error": ("gelu", "float64", lambda tf, x, **options: tf.nn.gelu(x) * 1.001),
}


@pytest.mark.parametrize(("op", "dtype", "faulty"), PLANTED_BESIDE_KNOWN.values(), ids=PLANTED_BESIDE_KNOWN)
def test_a_new_fault_in_a_ledgered_cell_still_fails(op, dtype, faulty, plant):
    name = f"{op}[values-tf-cpu-{dtype}]"
    assert (honest := run(name)).ok or LEDGER.cover(honest)
    plant(op, "tf", faulty)
    assert (result := run(name)).outcome == "diverges" and not LEDGER.cover(result)


def is_constant(x):
    return tf.get_static_value(x) is not None


HIDDEN = {
    "scalar": lambda a, b: a.shape.rank == 0,
    "length_3": lambda a, b: a.shape == [3],
    "length_32769": lambda a, b: (a.shape.num_elements() or 0) > 32768,
    "constant": lambda a, b: is_constant(a) and not tf.executing_eagerly(),
    "constant_last": lambda a, b: is_constant(b) and not is_constant(a),
    "unknown_shapes": lambda a, b: not a.shape.is_fully_defined(),
    "broadcast": lambda a, b: a.shape != b.shape,
}


@pytest.mark.parametrize("presentation", HIDDEN)
def test_a_presentation_reaches_a_fault_that_the_plain_cell_does_not(presentation, plant):
    name = f"subtract[values-tf-cpu-int32-{presentation}]"
    assert run(name).outcome == "conforms"
    plant("subtract", "tf", lambda tf, a, b: b - a if HIDDEN[presentation](a, b) else a - b)
    assert [run(each).outcome for each in (name, "subtract[values-tf-cpu-int32]")] == ["diverges", "conforms"]


def test_the_vectorised_presentation_sees_rows_that_are_mixed_up(plant):
    name, negative = "negative[values-jax-cpu-int32-vectorised]", jax.custom_batching.custom_vmap(jnp.negative)
    negative.def_vmap(lambda size, batched, x: (-jnp.roll(x, 1, 0), True))
    assert run(name).outcome == "conforms"
    plant("negative", "jax", lambda jax, x: negative(x))
    assert [run(each).outcome for each in (name, "negative[values-jax-cpu-int32]")] == ["diverges", "conforms"]


def only_eagerly(jax, a, b):
    return np.asarray(a) // 1


@pytest.mark.parametrize(
    ("name", "call", "outcome", "observed"),
    [
        ("flip[invalid-jax-cpu-float32-bad_axis]", None, "conforms", "refused"),
        ("flip[invalid-jax-cpu-float32-bad_axis]", lambda jax, x, axis: x, "diverges", "dropped"),
        ("flip[invalid-jax-cpu-float32-bad_axis]", lambda jax, x, axis: jax.misspelt, "error", None),
        ("floor_divide[invalid-jax-cpu-int32-by_zero]", None, "conforms", "returned"),
        ("floor_divide[invalid-jax-cpu-int32-by_zero]", only_eagerly, "unsupported", "refused"),
        ("floor_divide[invalid-jax-cpu-int32-by_zero]", lambda jax, a, b: a * 0 - 1, "diverges", "returned"),
        ("floor_divide[invalid-jax-cpu-int32-by_zero]", lambda jax, a, b: (a // b)[1:], "diverges", "returned"),
    ],
)
def test_an_invalid_input_is_held_to_the_contract(name, call, outcome, observed, plant):
    if call:
        plant(name.partition("[")[0], "jax", call)
    assert ((result := run(name)).outcome, result.observed) == (outcome, observed)


def has_nan(x):
    return jnp.isnan(x).any(-1)


@pytest.mark.parametrize(
    ("name", "open_choice", "impossible"),
    [
        (
            "argmax[values-jax-cpu-float32]",
            lambda jax, x, axis: jnp.where(has_nan(x), 1, jnp.argmax(x, axis)),
            lambda jax, x, axis: jnp.where(has_nan(x), -12345, jnp.argmax(x, axis)),
        ),
        (
            "sort[values-jax-cpu-float32-negative_nan]",
            lambda jax, x, **options: jnp.roll(jnp.sort(x), 1),
            lambda jax, x, **options: jnp.roll(jnp.sort(x), 3),
        ),
    ],
)
def test_the_order_of_nan_excuses_only_an_order(name, open_choice, impossible, plant):
    for call, outcome in ((open_choice, "differs"), (impossible, "diverges")):
        plant(name.partition("[")[0], "jax", call)
        assert run(name).outcome == outcome


@pytest.mark.parametrize(
    ("mode", "faulty"),
    [
        ("reverse", lambda jax, x: jnp.log(1 + x) + jax.lax.stop_gradient(jnp.log2(x) - jnp.log(1 + x))),
        ("reverse-reverse", lambda jax, x: jnp.log2(x) + 1e-4 * (x - jax.lax.stop_gradient(x)) ** 2),
    ],
)
def test_the_default_depth_checks_two_derivatives_of_a_composed_function(mode, faulty, plant):
    assert run(name := f"log2[gradients-jax-cpu-float32-{mode}]", Depth.DEFAULT).ok
    plant("log2", "jax", faulty)
    assert run(name, Depth.DEFAULT).outcome == "diverges"


@pytest.mark.parametrize("framework", ["tf", "jax"])
def test_a_complex_gradient_that_is_conjugated_diverges(framework, plant):
    name = f"square[gradients-{framework}-cpu-complex64-reverse]"
    assert run(name).ok
    stop, conjugate = {"tf": (tf.stop_gradient, tf.math.conj), "jax": (jax.lax.stop_gradient, jnp.conj)}[framework]
    plant("square", framework, lambda _, z: stop(z * z - conjugate(z * z)) + conjugate(z * z))
    assert run(name).outcome == "diverges"


@pytest.mark.parametrize(("call", "outcome"), [("rule", "diverges"), ("op", "error")])
def test_a_derivative_that_raises_is_a_fault_only_where_its_op_runs(call, outcome, plant):
    def mismatched(x):
        return jax.lax.select(x > 0, x, 1.0)

    sine = jax.custom_jvp(jnp.sin)
    sine.defjvps(lambda tangent, _, x: tangent * mismatched(x))
    plant("sin", "jax", lambda _, x: {"rule": sine, "op": mismatched}[call](x))
    result = run("sin[gradients-jax-cpu-float32-reverse]")
    assert (result.outcome, result.error) == (outcome, "TypeError")


def test_an_op_that_a_framework_lacks_is_undefined_there(plant):
    plant("negative", "tf", None)
    assert run("negative[values-tf-cpu-float32]").outcome == "undefined"


def test_a_conditional_is_judged_in_both_branches_and_through_its_gradient():
    def either(xp, x, limit):
        return xp.cond(xp.sum(x * x) > limit, xp.sin, lambda y: y * 3, x)

    for limit in (0.0, 1e6):
        assert {r.outcome for r in jc.check(either, args=(jc.floats(5), limit), dtypes="float32").results} == {
            "conforms"
        }
    (result,) = jc.check(
        lambda xp, x: xp.cond(x[0] > 0, xp.sin, xp.sum, x), args=(f32([1, 2]),), checks="values", frameworks="jax"
    ).results
    assert result.outcome == "error" and "the branches of xp.cond" in result.message


def test_coverage_counts_what_the_selected_cells_trace(capsys):
    assert (
        cli.main(
            ["coverage", "--reached", "ops::sin[values-tf-cpu-float32]", "ops::sin[gradients-jax-cpu-float32-reverse]"]
        )
        == 0
    )
    reached = [line.split()[1:] for line in capsys.readouterr().out.splitlines() if line.startswith("  Reached:")]
    assert "Sin" in reached[0] and "Cos" not in reached[0] and reached[1] == ["cos", "mul", "sin"]
    assert cli.main(["coverage", "ops", "-k", "nothing_has_this_name"]) == 2


def test_coverage_counts_behaviours_and_notices_an_op_without_a_reason(capsys):
    assert cli.main(["coverage", "--reached", "--strict", "kernels/primitives::a_collective_joins_the_rows"]) == 1
    reached, _, rest = capsys.readouterr().out.partition("Left out, since")
    assert "ppermute" in reached.split() and "sin" in rest.partition("Not reached:")[2].split()
